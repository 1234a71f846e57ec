"""Rendering a comparison figure as PNG, SVG or PDF."""

import math
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D

from napari_hosvd.errors import InputError
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.reporting.comparison import (
    DEFAULT_WIDTH,
    ColorScale,
    ComparisonFigure,
    FigureImage,
    FigurePanel,
    check_figure_options,
)
from napari_hosvd.typing import PathLike

MAX_PIXEL_COUNT = 10**8

# Lengths in inches.
_FIGURE_WIDTH = 8.0
_MARGIN = 0.08
_TITLE_HEIGHT = 0.32
_PANEL_TITLE_HEIGHT = 0.24
_COLOR_BAR_HEIGHT = 0.55
_MAX_ROW_HEIGHT = 7.0

_FONT_SIZE = 9
_EDGE_POSITIONS = {
    "up": (0.5, 0.98, "center", "top"),
    "down": (0.5, 0.02, "center", "bottom"),
    "left": (0.02, 0.5, "left", "center"),
    "right": (0.98, 0.5, "right", "center"),
}
_TEXT_BOX = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}


def write_comparison_figure(
    path: PathLike, contents: ComparisonFigure, *, width: int = DEFAULT_WIDTH
) -> Path:
    """Write `contents` atomically, `width` pixels wide, in the format of the suffix of `path`."""
    check_figure_options(path, width)
    path = Path(path).expanduser()
    figure = draw_comparison_figure(contents)
    if width**2 * figure.get_figheight() / _FIGURE_WIDTH > MAX_PIXEL_COUNT:
        raise InputError(f"A width of {width} gives more than {MAX_PIXEL_COUNT:,} pixels.")
    # Text stays editable in vector formats.
    with (
        mpl.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "savefig.bbox": "standard"}),
        write_atomically(path) as temporary_path,
    ):
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=width / _FIGURE_WIDTH)
    return path


def draw_comparison_figure(contents: ComparisonFigure) -> Figure:
    row_count, column_count = len(contents.rows), max(map(len, contents.rows))
    aspect_ratio = np.ptp(contents.y_limits) / np.ptp(contents.x_limits)
    cell_width = (_FIGURE_WIDTH - _MARGIN) / column_count
    panel_height = min((cell_width - _MARGIN) * aspect_ratio, _MAX_ROW_HEIGHT)
    cell_height = panel_height + _PANEL_TITLE_HEIGHT
    height = _TITLE_HEIGHT + row_count * cell_height + _COLOR_BAR_HEIGHT
    figure = Figure(figsize=(_FIGURE_WIDTH, height), facecolor="white")

    def add_axes(*bounds: float) -> Axes:
        return figure.add_axes(tuple(np.divide(bounds, [_FIGURE_WIDTH, height] * 2)))

    figure.suptitle(
        _shorten(contents.title, _FIGURE_WIDTH, _FONT_SIZE + 2),
        y=1 - _MARGIN / height,
        fontsize=_FONT_SIZE + 2,
        fontweight="bold",
        parse_math=False,
    )
    scales: dict[ColorScale, None] = {}
    for row_index, row in enumerate(contents.rows):
        bottom = height - _TITLE_HEIGHT - (row_index + 1) * cell_height
        for column_index, panel in enumerate(row):
            if panel is None:
                continue
            left = _MARGIN + column_index * cell_width
            axes = add_axes(left, bottom, cell_width - _MARGIN, panel_height)
            _draw_panel(axes, panel, contents, cell_width)
            if len(figure.axes) == 1:
                _draw_annotations(axes, contents)
            scales[panel.scale] = None
    for index, scale in enumerate(scales):
        bar_width = _FIGURE_WIDTH / len(scales)
        axes = add_axes((index + 0.15) * bar_width, 0.38, 0.7 * bar_width, 0.09)
        figure.colorbar(_create_mappable(scale), cax=axes, orientation="horizontal")
        axes.set_xlabel(scale.label, fontsize=_FONT_SIZE - 1, labelpad=1, parse_math=False)
        axes.tick_params(labelsize=_FONT_SIZE - 1, pad=1, length=2)
    return figure


def _create_mappable(scale: ColorScale) -> ScalarMappable:
    return ScalarMappable(Normalize(*scale.limits), ListedColormap(scale.colors))


def _shorten(text: str, width: float, font_size: float) -> str:
    """Elide `text` to about `width` inches, at 0.6 em per character."""
    length = int(width * 72 / (0.6 * font_size))
    return text if len(text) <= length else text[: length - 1] + "…"


def _draw_panel(axes: Axes, panel: FigurePanel, contents: ComparisonFigure, width: float) -> None:
    mappable, pixels = _create_mappable(panel.scale), panel.image.pixels
    if pixels.ndim == 2:
        pixels = mappable.to_rgba(pixels, bytes=True)
    else:
        pixels = np.clip(mappable.norm(pixels[..., :3]), 0, 1)
    for image in (FigureImage(pixels, panel.image.transform), *contents.overlays):
        matrix = image.transform[np.ix_([1, 0, 2], [1, 0, 2])]
        transform = Affine2D(matrix) + axes.transData
        axes.imshow(image.pixels, transform=transform, interpolation="nearest", origin="lower")
    axes.set(xlim=contents.x_limits, ylim=contents.y_limits, xticks=[], yticks=[])
    axes.set_facecolor("black")
    title = _shorten(panel.title, width, _FONT_SIZE - 1)
    axes.set_title(title, fontsize=_FONT_SIZE - 1, pad=3, parse_math=False)


def _draw_annotations(axes: Axes, contents: ComparisonFigure) -> None:
    """Draw the side letters, and a scale bar of 1, 2 or 5 times a power of ten."""
    style: dict[str, Any] = {
        "transform": axes.transAxes,
        "color": "white",
        "fontsize": _FONT_SIZE,
        "bbox": _TEXT_BOX,
    }
    for edge, letter in contents.side_labels.items():
        x, y, horizontal, vertical = _EDGE_POSITIONS[edge]
        axes.text(x, y, letter, ha=horizontal, va=vertical, **style)
    field_of_view = np.ptp(contents.x_limits)
    max_length = 0.3 * field_of_view
    power = 10.0 ** math.floor(math.log10(max_length))
    length = max(step * power for step in (1, 2, 5) if step * power <= max_length)
    outline = [withStroke(linewidth=4, foreground="black")]
    axes.plot(
        [0.04, 0.04 + length / field_of_view],
        [0.04, 0.04],
        transform=axes.transAxes,
        color="white",
        linewidth=2,
        solid_capstyle="butt",
        path_effects=outline,
        gid="scale_bar",
    )
    axes.text(0.04, 0.06, f"{length:g} {contents.unit}", va="bottom", **style)
