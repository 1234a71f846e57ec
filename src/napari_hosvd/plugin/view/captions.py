"""Painting the titles, side letters and colour bars of the panels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter

from napari_hosvd.model.measurements import format_value

MARGIN = 4
COLOR_BAR_WIDTH = 60
GRADIENT_STOP_COUNT = 9

type ColorTable = tuple[tuple[float, ...], ...]

TOP_LEFT = Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignLeft
TOP_RIGHT = Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignRight
BOTTOM_LEFT = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft
BOTTOM_RIGHT = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignRight
_EDGE_ALIGNMENTS = {
    "up": Qt.AlignmentFlag.AlignTop | Qt.AlignmentFlag.AlignHCenter,
    "down": Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignHCenter,
    "left": Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignLeft,
    "right": Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight,
}


@dataclass(frozen=True)
class ColorBar:
    limits: tuple[float, ...]
    colors: ColorTable


@dataclass(frozen=True)
class Caption:
    """What is drawn over one cell. A second title belongs to the right side of a split."""

    titles: tuple[str, ...]
    color_bar: ColorBar | None
    side_labels: Mapping[str, str]


def sample_colormap(layer: Image, count: int) -> np.ndarray:
    """Return `count` RGBA colours between the contrast limits of `layer`, with its gamma."""
    return layer.colormap.map(np.linspace(0, 1, count) ** layer.gamma)


def create_color_bar(layer: Image) -> ColorBar:
    colors = sample_colormap(layer, GRADIENT_STOP_COUNT).tolist()
    return ColorBar(tuple(layer.contrast_limits), tuple(map(tuple, colors)))


def get_cell_rectangle(canvas: QRect, shape: tuple[int, int], index: int) -> QRect:
    """Return the rectangle of the row-major cell `index` in a grid of this `shape`."""
    row, column = divmod(index, shape[1])
    height, width = canvas.height() / shape[0], canvas.width() / shape[1]
    return QRect(round(column * width), round(row * height), round(width), round(height))


def get_line_height(painter: QPainter) -> int:
    return painter.fontMetrics().height() + MARGIN


def draw_text(painter: QPainter, area: QRect, alignment: Qt.AlignmentFlag, text: str) -> QRect:
    """Draw white text on a dark box inside `area`, elided to fit, and return the box."""
    metrics, area = painter.fontMetrics(), area.adjusted(MARGIN, 2, -MARGIN, -2)
    text = "\n".join(
        metrics.elidedText(line, Qt.TextElideMode.ElideRight, area.width())
        for line in text.splitlines()
    )
    flags = int(alignment)
    box = painter.boundingRect(area, flags, text).adjusted(-MARGIN, -1, MARGIN, 1)
    painter.fillRect(box, QColor(0, 0, 0, 190))
    painter.setPen(QColor("white"))
    painter.drawText(area, flags, text)
    return box


def draw_caption(painter: QPainter, cell: QRect, caption: Caption) -> None:
    title_width = cell.width() // len(caption.titles)
    for index, title in enumerate(caption.titles):
        area = QRect(cell.left() + index * title_width, cell.top(), title_width, cell.height())
        if title:
            draw_text(painter, area, (TOP_LEFT, TOP_RIGHT)[index], title)
    # The top lines hold the title and the value, and the bottom line the colour bar.
    line_height = get_line_height(painter)
    for edge, letter in caption.side_labels.items():
        area = cell.adjusted(0, line_height, 0, -line_height)
        draw_text(painter, area, _EDGE_ALIGNMENTS[edge], letter)
    if caption.color_bar is not None:
        _draw_color_bar(painter, cell, caption.color_bar)


def _draw_color_bar(painter: QPainter, cell: QRect, color_bar: ColorBar) -> None:
    lower, upper = (format_value(limit, 3) for limit in color_bar.limits)
    upper_box = draw_text(painter, cell, BOTTOM_RIGHT, upper)
    width = min(COLOR_BAR_WIDTH, cell.width() // 4)
    bar = QRect(upper_box.left() - width, upper_box.top(), width, upper_box.height())
    gradient = QLinearGradient(bar.left(), 0, bar.right(), 0)
    for index, color in enumerate(color_bar.colors):
        gradient.setColorAt(index / (len(color_bar.colors) - 1), QColor.fromRgbF(*color))
    painter.fillRect(bar, gradient)
    draw_text(painter, cell.adjusted(0, 0, bar.left() - 1 - cell.right(), 0), BOTTOM_RIGHT, lower)
