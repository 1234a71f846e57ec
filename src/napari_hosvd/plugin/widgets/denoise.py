"""The controls that choose a denoising method and run it."""

from magicgui.widgets import FloatSpinBox
from napari import Viewer
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QLineEdit, QPushButton

from napari_hosvd.methods import METHODS, MethodSpec
from napari_hosvd.model.inputs import is_phase_used
from napari_hosvd.model.label_ranges import format_labels, parse_labels
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Dock, Panel, Section, create_heading
from napari_hosvd.plugin.widgets.noise import NoisePanel
from napari_hosvd.plugin.widgets.provenance import ProvenancePanel
from napari_hosvd.plugin.widgets.ranks import RanksPanel
from napari_hosvd.plugin.widgets.result import ResultPanel
from napari_hosvd.plugin.widgets.scan import InputChoice, ScanPanel


class DenoisePanel(Panel):
    """One button per registered method, and the options of the current one."""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.method_buttons = {name: self._create_button(spec) for name, spec in METHODS.items()}
        self.ranks = RanksPanel(state)
        self.strength = FloatSpinBox(
            max=100, step=0.05, tooltip="Above 1 smooths more; below 1 keeps more texture."
        )
        self.strength.native.setKeyboardTracking(False)
        self.mask_choice = InputChoice(
            state,
            "mask",
            "Denoise only where this labels layer is painted. Denoise again after painting.",
            placeholder="Whole scan",
        )
        self.mask_labels = QLineEdit()
        self.mask_labels.setPlaceholderText("All")
        self.mask_labels.setToolTip("The mask's labels to denoise, such as 17, 53, 1000-1035.")
        self.phase_choice = InputChoice(
            state, "phase", "The scan's phase image. It improves the result at low SNR."
        )
        self._options = create_form(
            {
                "Strength": self.strength,
                "Mask": self.mask_choice,
                "Labels": self.mask_labels,
                "Phase": self.phase_choice,
            }
        )
        self.noise = NoisePanel(state)
        self.advanced = Section(
            "Noise, reference and device", "Override what is estimated from the data.", self.noise
        )
        fill_layout(
            self,
            create_row(*self.method_buttons.values()),
            self.ranks,
            self._options,
            self.advanced,
        )
        self._update_from_session()
        self.strength.changed.connect(self._set_strength)
        self.mask_labels.editingFinished.connect(self._set_mask_labels)
        for signal in (state.settings_changed, state.inputs_changed, state.result_changed):
            signal.connect(self._update_from_session)

    def _create_button(self, spec: MethodSpec) -> QPushButton:
        tooltip = f"{spec.label}: {spec.description}.\nEvery later change updates the result."
        button = create_button(spec.action, tooltip, self._run_method)
        button.setObjectName(spec.name)
        button.setCheckable(True)
        button.setStyleSheet("font-weight: bold")
        return button

    def _update_from_session(self) -> None:
        state, spec = self.session, self.session.settings.method_spec
        for name, button in self.method_buttons.items():
            button.setEnabled(state.source is not None)
            button.setChecked(state.is_active and name == spec.name)
        with self.strength.changed.blocked():
            self.strength.value = min(state.settings.strength, self.strength.max)
        self.ranks.setVisible(state.is_active and spec.produces_tucker)
        self.mask_labels.setText(format_labels(state.mask_labels or ()))
        for control, is_visible in (
            (self.strength.native, "strength" in spec.options),
            (self.mask_choice, spec.supports_mask),
            (self.mask_labels, spec.supports_mask and state.mask is not None),
            (self.phase_choice, is_phase_used(["phase"], state.settings)),
        ):
            self._options.layout().setRowVisible(control, is_visible)

    def _set_strength(self, strength: float) -> None:
        self.session.update(strength=strength)

    def _set_mask_labels(self) -> None:
        with report_errors(self.session.jobs):
            self.session.mask_labels = parse_labels(self.mask_labels.text())

    def _run_method(self) -> None:
        """Switch to a method and reuse its result, or run the current one from scratch."""
        state, method = self.session, self.sender().objectName()
        with report_errors(state.jobs):
            (state.run if method == state.settings.method else state.start)(method=method)
        self._update_from_session()


class DenoisingDock(Dock):
    """A dock that stops the work and frees its memory when it is closed."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.denoise = DenoisePanel(self.session)
        self.result = ResultPanel(self.session)
        self.provenance = ProvenancePanel(self.session)

    def changeEvent(self, event: QEvent) -> None:
        # napari closes a dock by removing its widget.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.session.compare(False)
            self.session.release()
        super().changeEvent(event)


class DenoiseWidget(DenoisingDock):
    """Denoise a layer, compare the result with it, and save it."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.scan = ScanPanel(self.session)
        self.set_panels(
            self.scan,
            self.denoise,
            create_heading("Compare and save"),
            self.result,
            self.provenance,
        )
