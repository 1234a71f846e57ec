"""The controls for the noise model, the reference and the device."""

from magicgui.widgets import CheckBox, ComboBox
from qtpy.QtWidgets import QLineEdit, QSpinBox
from superqt.utils import signals_blocked

from napari_hosvd.errors import InputError
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Panel
from napari_hosvd.plugin.widgets.scan import InputChoice
from napari_hosvd.settings import DEVICE, NOISE_MODELS

MAX_COIL_COUNT = 128

# Asking torch which of them exist would import it; a missing one raises an error on use.
_DEVICES = (DEVICE, "cpu", "cuda", "mps")


class NoisePanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.model = ComboBox(
            choices=[(model.title(), model) for model in NOISE_MODELS],
            tooltip="Auto decides from the data. Rician removes the noise floor of magnitudes.\n"
            "With ranks set by hand, the floor is removed only if you choose Rician here.",
        )
        self.coil_count = QSpinBox()
        self.coil_count.setMaximum(MAX_COIL_COUNT)
        self.coil_count.setToolTip("The number of coils in a sum-of-squares magnitude image.")
        self.coil_count.setSpecialValueText("Estimated")
        self.coil_count.setKeyboardTracking(False)
        self.flags = {
            "preserve_noise_floor": CheckBox(
                text="Preserve the noise floor",
                tooltip="Keep the expected magnitude, for an analysis that models the floor.",
            ),
            "repair_slices": CheckBox(
                text="Repair dropout slices",
                tooltip="Find slices of a series with signal dropout, and fill them from the\n"
                "other volumes. A labels layer marks the repaired slices.",
            ),
        }
        self.sigma = QLineEdit()
        self.sigma.setPlaceholderText("Estimated")
        self.sigma.setToolTip("The noise's standard deviation, if you know it. Empty estimates it.")
        self.noise_map = InputChoice(
            state,
            "noise_map",
            "A layer with σ for every voxel. It replaces σ.",
            placeholder="Estimated",
        )
        self.map_button = create_button("Show", "Add the map of σ as a layer.", self._add_noise_map)
        self.repeat = InputChoice(
            state,
            "repeat",
            "A second acquisition on the same grid. It measures the noise and scores the result.",
        )
        self.noise_scan = InputChoice(
            state, "noise_scan", "An acquisition without signal, which measures the noise."
        )
        self.reference = InputChoice(
            state, "reference", "A clean image, to measure the error against."
        )
        self.device = ComboBox(
            choices=_DEVICES, tooltip="Where to compute. auto takes a GPU if there is one."
        )
        rows = {
            "Noise model": self.model,
            "Coils": self.coil_count,
            "Noise σ": self.sigma,
            "Noise map": create_row(self.noise_map, self.map_button),
            "Noise scan": self.noise_scan,
            "Repeat": self.repeat,
            "Reference": self.reference,
            "Device": self.device,
        }
        fill_layout(self, create_form(rows), *self.flags.values())
        self._update_from_session()
        self.model.changed.connect(self._set_model)
        self.sigma.editingFinished.connect(self._set_sigma)
        self.device.changed.connect(self._set_device)
        self.coil_count.valueChanged.connect(self._set_coil_count)
        for flag in self.flags.values():
            flag.changed.connect(self._set_flags)
        state.settings_changed.connect(self._update_from_session)
        state.inputs_changed.connect(self._update_from_session)

    def _update_from_session(self) -> None:
        settings = self.session.settings
        with self.model.changed.blocked(), self.device.changed.blocked():
            self.model.value = settings.noise
            if settings.device not in self.device.choices:
                self.device.choices = (*_DEVICES, settings.device)
            self.device.value = settings.device
        with signals_blocked(self.coil_count):
            self.coil_count.setValue(settings.coil_count or 0)
        self.coil_count.setEnabled(settings.noise != "gaussian")
        for name, flag in self.flags.items():
            with flag.changed.blocked():
                flag.value = getattr(settings, name)
        self.flags["repair_slices"].enabled = len(self.session.shape) > 3 or settings.repair_slices
        self.sigma.setText("" if settings.sigma is None else str(settings.sigma))

    def _set_model(self, model: str) -> None:
        coil_count = None if model == "gaussian" else self.session.settings.coil_count
        self._update_session(noise=model, coil_count=coil_count)

    def _set_coil_count(self, coil_count: int) -> None:
        self._update_session(coil_count=coil_count or None)

    def _set_flags(self) -> None:
        self._update_session(**{name: flag.value for name, flag in self.flags.items()})

    def _set_device(self, device: str) -> None:
        self._update_session(device=device)

    def _update_session(self, **changes: object) -> None:
        with report_errors(self.session.jobs):
            self.session.update(**changes)

    def _set_sigma(self) -> None:
        text = self.sigma.text().strip()
        with report_errors(self.session.jobs):
            try:
                sigma = float(text) if text else None
            except ValueError:
                raise InputError(f"σ must be a number such as 12.5, not '{text}'.") from None
            self.session.update(sigma=sigma)
        self._update_from_session()

    def _add_noise_map(self) -> None:
        with report_errors(self.session.tasks):
            self.session.add_noise_map()
