"""Optional smoothing and noise simulation, for experiments with a known ground truth."""

import pywt
from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, SpinBox
from napari import Viewer

from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Dock, Panel
from napari_hosvd.plugin.widgets.scan import ScanPanel
from napari_hosvd.settings import NOISE, NOISE_LEVEL, NOISE_MODELS, SEED, WAVELET

_ORTHOGONAL_FAMILIES = ("db", "sym", "coif")


class PreparePanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.wavelet = ComboBox(
            choices=[name for family in _ORTHOGONAL_FAMILIES for name in pywt.wavelist(family)],
            value=WAVELET,
            tooltip="The wavelet to smooth with. The paper uses db6 and sym8.",
        )
        self.smooth_button = create_button(
            "Smooth",
            "Add a wavelet-smoothed copy, to serve as the ground truth.",
            self._smooth_source,
        )
        self.options = {
            "model": ComboBox(
                choices=[(model.title(), model) for model in NOISE_MODELS if model != NOISE],
                tooltip="Gaussian as in the paper, or Rician as in magnitude images.",
            ),
            "level": FloatSpinBox(
                value=NOISE_LEVEL,
                max=10,
                step=0.01,
                tooltip="λ: the noise's σ as a fraction of the root mean square intensity.",
            ),
            "variation": FloatSpinBox(
                value=1,
                min=1,
                max=10,
                step=0.5,
                tooltip="How many times stronger the noise is at the centre than at the corners.",
            ),
            "zero_fill": FloatSpinBox(
                value=1,
                min=1,
                max=8,
                step=0.5,
                tooltip="The k-space zero-filling in plane. Above 1, the noise is correlated.",
            ),
            "seed": SpinBox(
                value=SEED, max=2**31 - 1, tooltip="The same seed gives the same noise."
            ),
            "masked": CheckBox(
                text="Zero background", tooltip="Zero the background, as scanners do."
            ),
        }
        self.options["level"].native.setDecimals(3)
        self.noise_button = create_button(
            "Add noise",
            "Add a noisy copy to denoise. The clean scan becomes its reference.",
            self._add_noise,
        )
        options = self.options
        rows = {
            "Wavelet": create_row(self.wavelet, self.smooth_button),
            "Noise": options["model"],
            "Level λ": options["level"],
            "Variation": options["variation"],
            "Zero-filling": options["zero_fill"],
            "Seed": options["seed"],
            "": create_row(options["masked"], self.noise_button),
        }
        fill_layout(self, create_form(rows))
        state.inputs_changed.connect(self._update_buttons)
        state.tasks.changed.connect(self._update_buttons)
        self._update_buttons()

    def _smooth_source(self) -> None:
        with report_errors(self.session.tasks):
            self.session.smooth(wavelet=self.wavelet.value)

    def _add_noise(self) -> None:
        with report_errors(self.session.tasks):
            self.session.add_noise(
                **{name: control.value for name, control in self.options.items()}
            )

    def _update_buttons(self) -> None:
        for control in (self.smooth_button, self.noise_button):
            control.setEnabled(self.session.source is not None and not self.session.tasks.busy)


class PrepareWidget(Dock):
    """Smooth a scan and add known noise to it."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.scan = ScanPanel(self.session)
        self.prepare = PreparePanel(self.session)
        self.set_panels(self.scan, self.prepare)
