"""Widgets over the canvas that follow the mouse, which Qt repaints without a new OpenGL frame."""

from collections.abc import Callable

from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import QEvent, QObject, QPoint, QRect, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_hosvd.model.measurements import format_value
from napari_hosvd.plugin.napari_compat import get_canvas
from napari_hosvd.plugin.view.captions import (
    BOTTOM_LEFT,
    BOTTOM_RIGHT,
    TOP_LEFT,
    TOP_RIGHT,
    draw_text,
    get_cell_rectangle,
    get_line_height,
)
from napari_hosvd.plugin.view.comparison import Comparison

CROSSHAIR_COLOR = (80, 230, 120, 170)
CROSSHAIR_GAP = 6
SPLIT_HANDLE_WIDTH = 15


def get_cursor_point(viewer: ViewerModel) -> list[float]:
    """Return the world coordinates of the cursor in the slice on screen."""
    dims, position = viewer.dims, viewer.cursor.position
    is_current = dims.ndisplay == 2 and len(position) == dims.ndim
    return [
        (position if is_current and axis in dims.displayed else dims.point)[axis]
        for axis in range(dims.ndim)
    ]


def get_cursor_value(viewer: ViewerModel, layer: Image) -> float | None:
    """Return the voxel of a visible scalar layer under the cursor, if there is one."""
    if viewer.dims.ndisplay != 2 or layer.rgb:
        return None
    value = layer.get_value(get_cursor_point(viewer), world=True)
    # A multiscale layer returns (level, value).
    value = value[1] if isinstance(value, tuple) else value
    return None if value is None else float(value)


class CursorOverlay(QWidget):
    """Draws the position, and in a comparison the crosshair and each panel's value."""

    def __init__(self, comparison: Comparison, describe_position: Callable[[bool], str]) -> None:
        viewer = comparison.viewer
        canvas = get_canvas(viewer)
        super().__init__(canvas)
        self._comparison, self._describe_position = comparison, describe_position
        self._mouse_position: QPoint | None = None
        self.split_handle = SplitHandle(comparison, canvas)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.resize(canvas.size())
        canvas.installEventFilter(self)
        viewer.cursor.events.position.connect(self._request_repaint)
        comparison.changed.connect(self._request_repaint)
        self.show()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
            self.split_handle.update_geometry()
        elif event.type() == QEvent.Type.MouseMove:
            self._mouse_position = event.position().toPoint()
        elif event.type() == QEvent.Type.Leave:
            self._mouse_position = None
            self.update()
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._comparison.viewer is None or self._comparison.viewer.dims.ndisplay != 2:
            return
        with QPainter(self) as painter:
            if self._mouse_position is not None:
                self._draw_panels(painter, self._mouse_position)
            if text := self._describe_position(self._mouse_position is not None):
                area, alignment = self.rect(), BOTTOM_LEFT
                if self._comparison.active:
                    # The first panel has the side letters, and the last line the colour bars.
                    area, alignment = (
                        area.adjusted(0, 0, 0, -get_line_height(painter)),
                        BOTTOM_RIGHT,
                    )
                draw_text(painter, area, alignment, text)

    def _request_repaint(self) -> None:
        self.update()

    def _draw_panels(self, painter: QPainter, mouse_position: QPoint) -> None:
        comparison, layout = self._comparison, self._comparison.layout
        if layout is None:
            return
        cell_size = get_cell_rectangle(self.rect(), layout.shape, 0).size()
        offset = QPoint(
            mouse_position.x() % cell_size.width(), mouse_position.y() % cell_size.height()
        )
        for index, cell in enumerate(layout.cells):
            area = get_cell_rectangle(self.rect(), layout.shape, index)
            if cell and comparison.mode == "panels":
                _draw_crosshair(painter, area, area.topLeft() + offset)
            area.adjust(0, get_line_height(painter), 0, 0)
            panels = comparison.get_shown_panels(cell)
            for panel, alignment in zip(panels, (TOP_LEFT, TOP_RIGHT), strict=False):
                if (value := get_cursor_value(comparison.viewer, panel.layer)) is not None:
                    draw_text(painter, area, alignment, format_value(value))


def _draw_crosshair(painter: QPainter, area: QRect, center: QPoint) -> None:
    x, y = center.x(), center.y()
    painter.setPen(QColor(*CROSSHAIR_COLOR))
    painter.drawLine(area.left(), y, x - CROSSHAIR_GAP, y)
    painter.drawLine(x + CROSSHAIR_GAP, y, area.right(), y)
    painter.drawLine(x, area.top(), x, y - CROSSHAIR_GAP)
    painter.drawLine(x, y + CROSSHAIR_GAP, x, area.bottom())


class SplitHandle(QWidget):
    """An invisible strip over the divider of the split mode, by which it is dragged."""

    def __init__(self, comparison: Comparison, canvas: QWidget) -> None:
        super().__init__(canvas)
        self._comparison = comparison
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setStyleSheet("background: transparent")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        comparison.changed.connect(self.update_geometry)
        comparison.display_changed.connect(self.update_geometry)
        self.update_geometry()

    def update_geometry(self) -> None:
        comparison, canvas = self._comparison, self.parentWidget()
        left = round(comparison.split_position * canvas.width()) - SPLIT_HANDLE_WIDTH // 2
        self.setGeometry(left, 0, SPLIT_HANDLE_WIDTH, canvas.height())
        self.setVisible(comparison.active and comparison.mode == "split")

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x = self.x() + event.position().x()
        self._comparison.split_position = x / self.parentWidget().width()
