"""The dock that shows how bias and variance trade off as the ranks change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from napari import Viewer
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QMainWindow,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import qdebounced, qthrottled, signals_blocked

from napari_hosvd.plugin.layers.conversion import get_axis_names
from napari_hosvd.plugin.viewer_session import session
from napari_hosvd.plugin.widgets.controls import (
    StatusLine,
    create_button,
    create_plain_label,
    report_errors,
)
from napari_hosvd.plugin.widgets.tradeoff_plots import ErrorPlot, ResidualPlot, SpectrumPlot
from napari_hosvd.plugin.widgets.tradeoff_results import (
    TradeOffCalculator,
    TradeOffResult,
    describe_errors,
)
from napari_hosvd.plugin.workers import create_background_queue

if TYPE_CHECKING:
    from napari_hosvd.analysis.tradeoff.curves import Curve

# The least intervals between updates, which leave the processor to the rank sliders.
MARKER_INTERVAL_MS = 40
HISTOGRAM_INTERVAL_MS = 200
EXACT_ERROR_DELAY_MS = 350

_EMPTY_RESULT = TradeOffResult("Denoise a scan to see how its error depends on the ranks.")


class TradeoffWidget(QWidget):
    """Error curves, singular values, the theorems' terms and the residual's histogram."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._session = session(napari_viewer)
        self._calculator = TradeOffCalculator()
        self._is_hidden = False
        self.jobs = create_background_queue(self)
        self.result = _EMPTY_RESULT
        self.curve: Curve | None = None
        self._curve_kind: tuple[int, bool] | None = None
        self._create_controls()
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        options = {"leading": False, "parent": self}
        self._schedule_drawing = qthrottled(self._draw_ranks, MARKER_INTERVAL_MS, **options)
        self._schedule_analysis = qthrottled(self._start_analysis, HISTOGRAM_INTERVAL_MS, **options)
        self._schedule_exact_analysis = qdebounced(
            self._start_exact_analysis, EXACT_ERROR_DELAY_MS, **options
        )
        self._session.inputs_changed.connect(self._reset_result)
        self._session.settings_changed.connect(self._on_settings_changed)
        self._session.result_changed.connect(self._on_result_changed)
        napari_viewer.events.theme.connect(self._apply_theme)
        self._apply_theme()
        self._on_result_changed()

    def _create_controls(self) -> None:
        self.description = create_plain_label()
        self.description.setToolTip(
            "Curves are measured if a reference is selected_index, and else estimated."
        )
        self.axis_choice = QComboBox()
        self.axis_choice.setToolTip(
            "Which rank the curves vary: all together, or one while the others stay.\n"
            "Together, they are plotted against the rank of the longest axis.\n"
            "The lock and 2D images make all ranks equal."
        )
        self.axis_choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.axis_choice.currentIndexChanged.connect(self._on_settings_changed)
        self.best_button = create_button(
            "Go to best", "Move the sliders to the least error.", self._select_best_ranks
        )
        self.errors, self.spectra, self.residual = ErrorPlot(), SpectrumPlot(), ResidualPlot()
        self.errors.dragged.connect(self._set_ranks_from_marker)
        self.summary = create_plain_label()
        self.summary.setToolTip(
            "All relative to the signal's norm. Variance is the norm of the noise that is kept.\n"
            "Theorem 1 bounds the error by an unknown multiple of variance term + ξ, if each\n"
            "axis's gap ratio is large. It describes a trend; it is no guarantee.\n"
            "Theorem 2's bound, for 2D images, always holds."
        )
        header = QHBoxLayout()
        header.addWidget(self.description, 1)
        header.addWidget(self.axis_choice)
        header.addWidget(self.best_button)
        self._plots = QBoxLayout(QBoxLayout.Direction.LeftToRight)
        for plot, stretch in ((self.errors, 9), (self.spectra, 7), (self.residual, 5)):
            self._plots.addWidget(plot, stretch)
        self.status = StatusLine(self.jobs)
        self.status.hide()
        self.jobs.changed.connect(self._show_status)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 2, 6, 2)
        layout.setSpacing(2)
        layout.addLayout(header)
        layout.addLayout(self._plots, 1)
        layout.addWidget(self.summary)
        layout.addWidget(self.status)

    def sizeHint(self) -> QSize:
        return QSize(340, 240)

    def resizeEvent(self, event: Any) -> None:
        is_wide = self.width() > 1.2 * self.height()
        directions = QBoxLayout.Direction
        self._plots.setDirection(directions.LeftToRight if is_wide else directions.TopToBottom)

    def hideEvent(self, event: Any) -> None:
        """Stop all work while the dock is hidden."""
        self._is_hidden = True
        self.jobs.cancel("")

    def showEvent(self, event: Any) -> None:
        self._is_hidden = False
        if isinstance(window := self.window(), QMainWindow):
            # Under the canvas only: across the whole window it would not fit a laptop's screen.
            window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)
            window.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self._on_result_changed()

    def _show_status(self) -> None:
        is_first_analysis = self.jobs.busy and self.result is _EMPTY_RESULT
        self.status.setVisible(is_first_analysis or bool(self.jobs.message))

    def _apply_theme(self) -> None:
        theme = get_theme(self._viewer.theme)
        for plot in (self.errors, self.spectra, self.residual):
            plot.set_theme(theme)
        result, self.result = self.result, _EMPTY_RESULT
        self._show_result(result)

    def _reset_result(self) -> None:
        self.jobs.cancel("")
        self._calculator = TradeOffCalculator()
        self._show_result(_EMPTY_RESULT)
        if self._session.response is not None:
            self._on_result_changed()

    def _on_settings_changed(self) -> None:
        if not self._is_hidden:
            self._schedule_drawing()

    def _on_result_changed(self) -> None:
        if self._session.response is None:
            self._reset_result()
        elif not self._is_hidden:
            self._on_settings_changed()
            self._schedule_analysis()
            self._schedule_exact_analysis()

    def _start_analysis(self, include_exact: bool = False) -> None:
        response = self._session.response
        if response is not None and not (response.is_deferred or self._is_hidden):
            work = partial(self._calculator.analyze_response, response, include_exact)
            self.jobs.submit("Computing the trade-off", work, self._show_result, interrupt=False)

    def _start_exact_analysis(self) -> None:
        if self._session.reference is not None and not self._session.jobs.busy:
            self._start_analysis(include_exact=True)

    def _show_result(self, result: TradeOffResult) -> None:
        trade_off = result.trade_off
        if trade_off is None or trade_off is not self.result.trade_off:
            self.curve = None
            names = get_axis_names(self._session.source) if trade_off else []
            self._list_axes(names)
            if trade_off is None:
                self.errors.clear()
                self.spectra.clear()
                self.summary.clear()
            else:
                self.spectra.show_spectra(trade_off, names)
        self.result = result
        self.description.setText(result.description)
        self.best_button.setEnabled(self._session.source is not None)
        self.residual.show_histogram(result.histogram)
        self._draw_ranks()

    def _list_axes(self, names: Sequence[str]) -> None:
        selected_index = self.axis_choice.currentIndex()
        with signals_blocked(self.axis_choice):
            self.axis_choice.clear()
            self.axis_choice.addItems(["All ranks", *(f"Rank {name}" for name in names)])
            self.axis_choice.setCurrentIndex(
                selected_index if 0 < selected_index <= len(names) else 0
            )

    def _draw_ranks(self) -> None:
        trade_off, ranks = self.result.trade_off, self._session.ranks
        is_equal = self._session.locked or len(self._session.shape) == 2
        self.axis_choice.setEnabled(trade_off is not None and not is_equal)
        if trade_off is None or ranks is None:
            return
        curve, kind = self.curve, (self.axis_choice.currentIndex(), is_equal)
        # Keep a curve while the ranks are on it, or it would drift from under a dragged marker.
        is_reusable = curve and (is_equal or curve.ranks_at(ranks[curve.axis]) == ranks)
        if curve is None or not is_reusable or kind != self._curve_kind:
            curve = trade_off.curve(ranks, axis=kind[0] - 1 if kind[0] else None, equal=is_equal)
            self.curve, self._curve_kind = curve, kind
            self.errors.show_curve(trade_off, curve)
        rank = min(ranks) if len(ranks) == 2 else ranks[curve.axis]
        exact = self.result.exact if self.result.ranks == ranks else None
        errors = exact or trade_off.errors(ranks)
        self.errors.show_rank(rank, errors.total)
        self.errors.show_exact(rank, exact)
        self.spectra.show_ranks(ranks)
        self.summary.setText(describe_errors(trade_off, ranks, errors))

    def _set_ranks_from_marker(self, rank: float) -> None:
        if self.curve is not None and (ranks := self.curve.ranks_at(rank)) != self._session.ranks:
            self._session.ranks = ranks

    def _select_best_ranks(self) -> None:
        trade_off = self.result.trade_off
        if self.curve is not None and self._session.locked:
            self._session.ranks = self.curve.best
        elif trade_off is not None and trade_off.measured:
            self._session.ranks = trade_off.best_ranks
        else:
            with report_errors(self._session.jobs):
                self._session.auto()
