"""A plot of one curve per image, for profiles and time courses."""

import html
from itertools import cycle

import numpy as np
import pyqtgraph as pg
from napari.components import ViewerModel
from napari.utils.events import Event
from napari.utils.theme import get_theme
from qtpy.QtWidgets import QSizePolicy

from napari_hosvd.model.measurements import Curves
from napari_hosvd.plugin.widgets.tradeoff_plots import Plot

MIN_HEIGHT = 260


class CurvePlot(Plot):
    """Draws the input in the theme's text colour, and each result in a colour of its own."""

    def __init__(self, viewer: ViewerModel, tooltip: str) -> None:
        super().__init__(tooltip)
        self.curves: Curves | None = None
        self.heading.setWordWrap(True)
        self.heading.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.view.setMinimumHeight(MIN_HEIGHT)
        self.layout().setStretchFactor(self.view, 1)
        viewer.events.theme.connect(self._on_theme_changed)
        self.set_theme(get_theme(viewer.theme))
        self.set_curves(None)

    def set_curves(self, curves: Curves | None) -> None:
        self.curves = curves
        self.view.clear()
        legend = []
        if curves is not None:
            colors = cycle([self.text_color, *self.colors])
            for index, ((name, values), color) in enumerate(
                zip(curves.values.items(), colors, strict=False)
            ):
                pen = pg.mkPen(color, width=2 if index else 1)
                finite_values = np.where(np.isfinite(values), values, np.nan)
                self._add_line().setData(curves.positions, finite_values, pen=pen, connect="finite")
                legend.append((f"■\N{NO-BREAK SPACE}{name}", color))
            self.view.setLabel("bottom", html.escape(curves.unit))
            self.view.getAxis("bottom").enableAutoSIPrefix(False)
            self.view.autoRange()
        self._set_title("", legend)

    def _on_theme_changed(self, event: Event) -> None:
        self.set_theme(get_theme(event.value))
        self.set_curves(self.curves)
