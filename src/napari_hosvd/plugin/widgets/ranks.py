"""The rank sliders, and the controls that select ranks automatically."""

from typing import NamedTuple

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget
from superqt import QLabeledSlider
from superqt.utils import signals_blocked

from napari_hosvd.plugin.layers.conversion import get_axis_names
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Panel


class _Target(NamedTuple):
    """How the spin box shows one rank goal. `scale` is its value for a setting of 1."""

    text: str
    suffix: str
    limits: tuple[float, float]
    scale: float


_TARGETS = {
    "compression": _Target("Compress", " ×", (1, 10**6), 1),
    "max_error": _Target("Error up to", " %", (0, 100), 100),
}
_INITIAL_GOAL = 10


class RanksPanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.sliders: list[QLabeledSlider] = []
        self._axes: list[tuple[str, int]] = []
        self._slider_container = fill_layout(QWidget())
        self.auto_button = create_button(
            "Auto", "Choose the ranks with the least predicted error.", self._select_automatic_ranks
        )
        self.lock = CheckBox(text="Lock", tooltip="Move the sliders together, at one rank.")
        self.lock.changed.connect(self._set_lock)
        self.target = ComboBox(
            choices=[(target.text, name) for name, target in _TARGETS.items()],
            tooltip="Choose ranks for a compression ratio, or for a limit on ‖residual‖ / ‖input‖.",
        )
        self.target.changed.connect(self._change_target)
        self.goal = FloatSpinBox(step=1, tooltip="The ratio or the error to aim for.")
        self.goal.native.setDecimals(1)
        self.target_button = create_button(
            "Fit", "Choose the ranks that meet this target.", self._fit_target
        )
        fill_layout(
            self,
            self._slider_container,
            create_row(self.auto_button, self.lock),
            create_row(self.target, self.goal, self.target_button),
        )
        self._change_target()
        state.inputs_changed.connect(self._rebuild_sliders)
        state.settings_changed.connect(self._update_from_session)
        state.result_changed.connect(self._update_from_session)
        self._rebuild_sliders()

    def _rebuild_sliders(self) -> None:
        source = self.session.source
        names = [] if source is None else [*get_axis_names(source), "colour"]
        axes = list(zip(names, self.session.shape, strict=False))
        self.setEnabled(source is not None)
        if axes != self._axes:
            self._axes = axes
            if (item := self._slider_container.layout().takeAt(0)) is not None:
                item.widget().hide()
                item.widget().deleteLater()
            self.sliders = [self._create_slider(length) for _, length in axes]
            rows = [(f"Rank {name}", s) for name, s in zip(names, self.sliders, strict=False)]
            self._slider_container.layout().addWidget(create_form(rows))
        self._update_from_session()

    def _create_slider(self, length: int) -> QLabeledSlider:
        slider = QLabeledSlider(Qt.Orientation.Horizontal)
        slider.setRange(1, length)
        slider.setToolTip(
            f"Singular vectors to keep along this axis, of {length}.\n"
            "Fewer remove more noise, and more detail. Click the number to type one."
        )
        slider.valueChanged.connect(self._set_rank)
        return slider

    def _set_rank(self, rank: int) -> None:
        with report_errors(self.session.jobs):
            self.session.set_rank(self.sliders.index(self.sender()), rank)

    def _update_from_session(self) -> None:
        ranks = self.session.ranks
        self._slider_container.setEnabled(ranks is not None)
        for slider, rank in zip(self.sliders, ranks or (), strict=False):
            with signals_blocked(slider):
                slider.setValue(rank)
        self.lock.value = self.session.locked

    def _set_lock(self, locked: bool) -> None:
        self.session.locked = locked

    def _select_automatic_ranks(self) -> None:
        with report_errors(self.session.jobs):
            self.session.auto()

    def _change_target(self) -> None:
        target = _TARGETS[self.target.value]
        self.goal.native.setSuffix(target.suffix)
        self.goal.range = target.limits
        self.goal.value = _INITIAL_GOAL

    def _fit_target(self) -> None:
        name = self.target.value
        with report_errors(self.session.jobs):
            self.session.start(**{name: self.goal.value / _TARGETS[name].scale})
