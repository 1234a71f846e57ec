"""The parts of the comparison view that are drawn with OpenGL, and so appear in screenshots."""

import numpy as np
import pyqtgraph
from napari.layers import Image, Layer
from qtpy.QtCore import QRect
from qtpy.QtGui import QColor, QImage, QPainter
from vispy.scene import Node
from vispy.visuals.filters import Clipper

from napari_hosvd.plugin import napari_compat
from napari_hosvd.plugin.napari_compat import LayerVisual
from napari_hosvd.plugin.view.captions import (
    Caption,
    create_color_bar,
    draw_caption,
    get_cell_rectangle,
)
from napari_hosvd.plugin.view.comparison import Comparison
from napari_hosvd.plugin.view.orientation import get_side_labels
from napari_hosvd.plugin.view.panels import INTENSITY, PanelLayout
from napari_hosvd.plugin.view.sparse_image import SparseImage

# Draw orders above those of napari's layers, which are their indices.
FOREGROUND_ORDER = 10_000
CAPTION_ORDER = 10**7
DIVIDER_COLOR = (255, 200, 40)


class ComparisonRenderer:
    """Draws captions, the split, and copies of labels, shapes and points in every panel.

    napari rebuilds its scene graph on many events, so this is synchronized before each frame.
    Captions are one texture, because napari's text overlays compile shaders for every cell.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._canvas = napari_compat.get_scene_canvas(comparison.viewer)
        self._caption_node: Node | None = None
        self._caption_state: tuple[object, ...] = ()
        self._copies: dict[tuple[Layer, int], LayerVisual] = {}
        self._clippers = Clipper(), Clipper()
        self._clipped_nodes: list[Node] = []
        self._canvas.events.draw.connect(self._synchronize, position="first")
        napari_compat.hide_brush_box(comparison.viewer)
        comparison.changed.connect(self._synchronize)
        comparison.display_changed.connect(self._request_frame)
        comparison.viewer.layers.events.renamed.connect(self._request_frame)

    def _request_frame(self) -> None:
        self._canvas.update()

    def _synchronize(self, event: object = None) -> None:
        layout = self._comparison.layout
        self._update_copies(layout)
        self._update_clipping(layout)
        if layout is not None:
            self._update_captions(layout)
        elif self._caption_node is not None and self._caption_node.visible:
            self._caption_node.visible = False

    def _update_copies(self, layout: PanelLayout | None) -> None:
        viewer = self._comparison.viewer
        cells = () if layout is None else layout.cells
        layers = [
            layer
            for layer in viewer.layers
            if cells and layer.visible and not isinstance(layer, Image)
        ]
        views = napari_compat.get_grid_views(viewer)
        indices = [index for index, cell in enumerate(cells[: len(views)]) if cell and index > 0]
        for layer, index in list(self._copies):
            if layer not in layers or index not in indices:
                self._copies.pop((layer, index)).close()
        for order, layer in enumerate(layers, FOREGROUND_ORDER):
            if (original := napari_compat.get_layer_visual(viewer, layer)) is None:
                continue
            napari_compat.set_draw_order(viewer, original, order)
            for index in indices:
                if (layer, index) not in self._copies:
                    self._copies[layer, index] = napari_compat.create_layer_visual(viewer, layer)
                visual = self._copies[layer, index]
                if visual.node.parent is not views[index].scene:
                    visual.node.parent = views[index].scene
                napari_compat.set_draw_order(viewer, visual, order)

    def _update_clipping(self, layout: PanelLayout | None) -> None:
        """Clip superimposed panels at the divider, which the flicker mode puts at an edge."""
        comparison, nodes = self._comparison, []
        if layout is not None and comparison.mode != "panels":
            visuals = [
                napari_compat.get_layer_visual(comparison.viewer, panel.layer)
                for panel in layout.panels
            ]
            nodes = [visual.node for visual in visuals if visual is not None]
        if nodes != self._clipped_nodes:
            for node, clipper in zip(self._clipped_nodes, self._clippers, strict=False):
                node.detach(clipper)
            for node, clipper in zip(nodes, self._clippers, strict=False):
                node.attach(clipper)
            self._clipped_nodes = nodes
        if nodes:
            is_split = comparison.mode == "split"
            fraction = comparison.split_position if is_split else 1 - comparison.flicker_index
            width, height = self._canvas.physical_size
            self._clippers[0].bounds = (0, 0, fraction * width, height)
            self._clippers[1].bounds = (fraction * width, 0, width, height)

    def _update_captions(self, layout: PanelLayout) -> None:
        comparison = self._comparison
        captions = self._create_captions(layout)
        divider = comparison.split_position if comparison.mode == "split" else None
        state = captions, layout.shape, divider, self._canvas.physical_size
        if self._caption_node is None:
            self._caption_node = SparseImage(parent=self._canvas.scene)
            self._caption_node.order = CAPTION_ORDER
        if state != self._caption_state or not self._caption_node.visible:
            self._caption_state = state
            pixels = self._paint_captions(captions, layout, divider)
            self._caption_node.set_image(pixels, self._canvas.size)
            self._caption_node.visible = True

    def _create_captions(self, layout: PanelLayout) -> dict[int, Caption]:
        """Return the caption of each cell. The first has the letters and the shared colour bar."""
        comparison, captions = self._comparison, {}
        for index, cell in enumerate(layout.cells):
            if not cell:
                captions[index] = Caption((comparison.summary,), None, {})
                continue
            panels = comparison.get_shown_panels(cell)
            layer = panels[0].layer
            has_color_bar = not layer.rgb and (index == 0 or panels[0].quantity != INTENSITY)
            captions[index] = Caption(
                titles=tuple(panel.title for panel in panels),
                color_bar=create_color_bar(layer) if has_color_bar else None,
                side_labels=get_side_labels(comparison.viewer) if index == 0 else {},
            )
        return captions

    def _paint_captions(
        self, captions: dict[int, Caption], layout: PanelLayout, divider: float | None
    ) -> np.ndarray:
        width, height = map(round, self._canvas.physical_size)
        pixels = np.zeros((height, width, 4), np.uint8)
        image = pyqtgraph.functions.ndarray_to_qimage(pixels, QImage.Format.Format_RGBA8888)
        image.setDevicePixelRatio(self._canvas.pixel_scale)
        area = QRect(0, 0, *map(int, self._canvas.size))
        with QPainter(image) as painter:
            painter.setFont(self._canvas.native.font())
            if divider is not None:
                left = round(divider * area.width()) - 1
                painter.fillRect(left, 0, 2, area.height(), QColor(*DIVIDER_COLOR))
            for index, caption in captions.items():
                draw_caption(painter, get_cell_rectangle(area, layout.shape, index), caption)
        return pixels
