"""The three plots of the trade-off dock."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QLabel, QSizePolicy, QVBoxLayout, QWidget

if TYPE_CHECKING:
    from napari.utils.theme import Theme

    from napari_hosvd.analysis.tradeoff.curves import Curve, Errors
    from napari_hosvd.analysis.tradeoff.residual import ResidualHistogram
    from napari_hosvd.analysis.tradeoff.summary import TradeOff

# Blue, orange, green and pink: distinguishable with colour blindness, and legible as text.
_DARK_THEME_COLORS = ("#56b4e9", "#f0a028", "#3cc896", "#e68cc8")
_LIGHT_THEME_COLORS = ("#0068a8", "#b85400", "#007a58", "#a83c88")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DASHED = Qt.PenStyle.DashLine


class Plot(QWidget):
    """A fixed view under a heading, whose coloured words are the legend."""

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.heading = QLabel()
        self.heading.setTextFormat(Qt.TextFormat.RichText)
        self.heading.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.view = pg.PlotWidget(enableMenu=False)
        self.view.setMinimumSize(100, 70)
        self.view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.view.setStyleSheet("padding: 0; border: none;")
        self.view.setMouseEnabled(False, False)
        self.view.hideButtons()
        self.view.getPlotItem().setContentsMargins(0, 7, 6, 0)  # space for the outer labels
        self.view.disableAutoRange()
        for widget in (self.heading, self.view):
            widget.setToolTip(tooltip)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.heading)
        layout.addWidget(self.view)
        self.text_color, self.colors = "#000000", _LIGHT_THEME_COLORS

    def set_theme(self, theme: Theme) -> None:
        """Set the colours that the next drawing uses."""
        background = QColor(theme.background.as_hex())
        self.text_color = theme.text.as_hex()
        self.colors = _DARK_THEME_COLORS if background.lightness() < 128 else _LIGHT_THEME_COLORS
        self.view.setBackground(background)
        for side in ("left", "bottom"):
            axis = self.view.getAxis(side)
            axis.setPen(theme.secondary.as_hex())
            axis.setTextPen(self.text_color)
            axis.setStyle(maxTickLevel=1)

    def _set_title(self, title: str, legend: Sequence[tuple[str, str]]) -> None:
        """Set the heading. An empty `legend` hides the axes, which would be a previous scan's."""
        self.view.getPlotItem().setVisible(bool(legend))
        words = (f'<font color="{color}">{html.escape(word)}</font>' for word, color in legend)
        self.heading.setText(f"{title} {' '.join(words)}")

    def _add_line(self) -> pg.PlotCurveItem:
        line = pg.PlotCurveItem(antialias=True)
        self.view.addItem(line)
        return line

    def _add_points(self, **style: Any) -> pg.ScatterPlotItem:
        points = pg.ScatterPlotItem(pen=None, **style)
        points.setZValue(1)
        self.view.addItem(points)
        return points


class ErrorPlot(Plot):
    """Bias, variance and total error against rank. `dragged` gives the rank under the marker."""

    dragged = Signal(float)

    def __init__(self) -> None:
        super().__init__(
            "Relative error in percent against rank; total² = bias² + variance².\n"
            "Drag the vertical line, or click, to move the sliders.\n"
            "The star is the least error on this curve.\n"
            "With a reference, the dots are the exact values of the result on screen."
        )
        self.total, self.bias, self.variance, self.bound = (self._add_line() for _ in range(4))
        self.optimum = self._add_points(symbol="star", size=19)
        self.exact = self._add_points(size=7)
        self.marker = pg.InfiniteLine(movable=True, label="  rank {value:.0f}")
        self.marker.label.setPosition(0.9)
        self.marker.setCursor(Qt.CursorShape.SizeHorCursor)
        self.marker.addMarker("<|>", position=0.9, size=9)
        self.marker.sigDragged.connect(self._on_drag)
        self.view.addItem(self.marker)
        self.view.scene().sigMouseClicked.connect(self._on_click)
        self._min_y_limit = 1.0

    def show_curve(self, trade_off: TradeOff, curve: Curve) -> None:
        ranks = curve.ranks[:, curve.axis]
        legend = list(
            zip(("total", "bias", "variance"), (self.text_color, *self.colors), strict=False)
        )
        for name, color in legend:
            # Qt draws lines wider than one pixel many times more slowly.
            getattr(self, name).setData(ranks, 100 * getattr(curve.errors, name), pen=color)
        min_error = 100 * curve.errors.total.min()
        self.optimum.setData([curve.best[curve.axis]], [min_error], brush=self.colors[2])
        self._min_y_limit = (
            1.5 * max(min_error, 100 * trade_off.errors(trade_off.shape).total) or 1.0
        )
        self.bound.setVisible(trade_off.theorem_2 is not None)
        if trade_off.theorem_2 is not None:
            bound = 100 * trade_off.theorem_2
            self.bound.setData(ranks, bound, pen=pg.mkPen(self.colors[3], style=_DASHED))
            self._min_y_limit = max(self._min_y_limit, 1.25 * bound.min())
            legend.append(("bound", self.colors[3]))
        self.marker.setPen(self.text_color)
        self.marker.label.setColor(self.text_color)
        self.marker.setHoverPen(self.colors[2], width=3)
        self.marker.setBounds((1, len(ranks)))
        self.view.setXRange(0, len(ranks) + 1, padding=0)
        self._set_title("Error, %:", legend)

    def show_rank(self, rank: int, total: float) -> None:
        if not self.marker.moving:
            self.marker.setValue(rank)
        # Doubling keeps the axis still during most of a drag, and a still axis is not redrawn.
        doublings = np.ceil(np.log2(max(105 * total / self._min_y_limit, 1)))
        self.view.setYRange(0, self._min_y_limit * 2**doublings, padding=0)

    def show_exact(self, rank: int, errors: Errors | None) -> None:
        values = [] if errors is None else [errors.total, errors.bias, errors.variance]
        colors = [self.text_color, *self.colors][: len(values)]
        self.exact.setData([rank] * len(values), 100 * np.array(values), brush=colors)

    def clear(self) -> None:
        self._set_title("Error against rank", [])

    def _on_drag(self) -> None:
        self.dragged.emit(self.marker.value())

    def _on_click(self, event: Any) -> None:
        if self.marker.isVisible() and event.button() == Qt.MouseButton.LeftButton:
            self.dragged.emit(self.view.getViewBox().mapSceneToView(event.scenePos()).x())


class SpectrumPlot(Plot):
    """Each axis's singular values and noise floor, with a dot at its rank."""

    def __init__(self) -> None:
        super().__init__(
            "The singular values of each axis, on a logarithmic scale, with a dot at its rank.\n"
            "Dashed: the noise floor, which noise alone would reach."
        )
        self.dots = self._add_points(size=8)
        self.lines: list[pg.PlotCurveItem] = []
        self._logarithms: list[np.ndarray] = []

    def show_spectra(self, trade_off: TradeOff, names: Sequence[str]) -> None:
        self.clear()
        top = max(values[0] for values in trade_off.singular_values) or 1.0
        min_value = max(min(floor.min() for floor in trade_off.noise_floors) / 3, 1e-8 * top)
        for axis, values in enumerate(trade_off.singular_values):
            ranks = np.arange(1, len(values) + 1)
            self._logarithms.append(np.log10(values.clip(min_value)))
            floor = np.log10(trade_off.noise_floors[axis].clip(min_value))
            self.lines += [self._add_line(), self._add_line()]
            self.lines[-2].setData(ranks, self._logarithms[-1], pen=self._get_color(axis))
            self.lines[-1].setData(ranks, floor, pen=pg.mkPen(self._get_color(axis), style=_DASHED))
        max_value = max(top, 10 * min_value, *(floor.max() for floor in trade_off.noise_floors))
        low, high = np.log10([min_value, max_value])
        # pyqtgraph's own logarithmic labels overlap on a low plot.
        powers = range(int(np.ceil(low)), int(np.floor(high)) + 1, int(high - low) // 4 + 1)
        self.view.getAxis("left").setTicks(
            [[(n, "10" + str(n).translate(_SUPERSCRIPTS)) for n in powers]]
        )
        longest = max(map(len, self._logarithms))
        self.view.setRange(xRange=(0, longest + 1), yRange=(low, high), padding=0.02)
        self._set_title("Singular values:", [(n, self._get_color(k)) for k, n in enumerate(names)])

    def show_ranks(self, ranks: Sequence[int]) -> None:
        positions = list(map(min, ranks, map(len, self._logarithms)))
        heights = [values[r - 1] for values, r in zip(self._logarithms, positions, strict=True)]
        self.dots.setData(
            positions, heights, brush=list(map(self._get_color, range(len(positions))))
        )

    def clear(self) -> None:
        while self.lines:
            self.view.removeItem(self.lines.pop())
        self._logarithms = []
        self._set_title("Singular values", [])

    def _get_color(self, axis: int) -> str:
        return self.colors[axis % len(self.colors)]


class ResidualPlot(Plot):
    """The histogram of the residual, and the curve that pure noise would give."""

    def __init__(self) -> None:
        super().__init__(
            "The residual's histogram against the expected noise, in the scan's units,\n"
            "and the ratio of their root mean squares.\n"
            "Wider, or with long tails: anatomy is being removed; raise the ranks.\n"
            "Much narrower: noise is being kept; lower them."
        )
        self.view.hideAxis("left")
        self.observed, self.expected = self._add_line(), self._add_line()

    def show_histogram(self, histogram: ResidualHistogram | None) -> None:
        if histogram is None:
            self._set_title("Residual", [])
            return
        edges, fill = histogram.edges, QColor(self.colors[0])
        fill.setAlpha(150)
        # Heights relative to the noise's peak keep the view's scale bounded in any units.
        peak = histogram.expected.max()
        observed, expected = histogram.observed / peak, histogram.expected / peak
        self.observed.setData(
            edges, observed, stepMode="center", pen=None, fillLevel=0, brush=fill, antialias=False
        )
        self.expected.setData((edges[1:] + edges[:-1]) / 2, expected, pen=self.colors[1])
        top = np.clip(1.05 * observed.max(), 1.5, 4)
        self.view.setRange(xRange=edges[[0, -1]], yRange=(0, top), padding=0)
        ratio = (
            f"{histogram.rms / histogram.expected_rms:.2g}×" if histogram.expected_rms else "and"
        )
        self._set_title(
            "", [("Residual", self.colors[0]), (ratio, self.text_color), ("noise", self.colors[1])]
        )
