"""Slices as images, and labelled grids of them as PNG files."""

import json
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.provenance import Provenance
from napari_hosvd.typing import PathLike

TILE_SIZE = 256

_OUTLIER_PERCENTILE = 0.5
_PADDING = 6
_LINE_HEIGHT = 19
_TEXT_COLOR = (235, 235, 235)
_BACKGROUND_COLOR = (24, 24, 24)
BLUE_WHITE_RED = np.array([(33, 102, 172), (247, 247, 247), (178, 24, 43)])


@dataclass(frozen=True, eq=False)
class Tile:
    """One slice of a grid.

    Attributes
    ----------
    image
        A 2D array. Complex values are shown by their magnitude.
    caption
        Text under the slice; it may have several lines.
    limits
        The values shown as black and white; by default `compute_contrast_limits` of this slice.
    spacing
        The height and width of a voxel.
    upright
        Whether the slice was indexed from `Volume.data`, and is to be shown radiologically:
        superior or anterior at the top, the patient's right or anterior at the left.
    diverging
        Whether to use a blue-white-red scale centred on zero, as for a residual.
    """

    image: np.ndarray
    caption: str = ""
    _: KW_ONLY
    limits: tuple[float, float] | None = None
    spacing: Sequence[float] = (1.0, 1.0)
    upright: bool = False
    diverging: bool = False

    @property
    def extent(self) -> tuple[float, float]:
        """The height and width in the unit of `spacing`."""
        height, width = np.abs(np.multiply(self.image.shape, self.spacing)).tolist()
        return height, width


def _to_real(image: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(image) if np.iscomplexobj(image) else image, np.float64)


def compute_contrast_limits(image: np.ndarray, *, diverging: bool = False) -> tuple[float, float]:
    """Return a non-empty display range that excludes outliers, symmetric if `diverging`."""
    values = _to_real(image)
    values = values[np.isfinite(values)]
    if diverging:
        values = np.concatenate([values, -values])
    for percentile in (_OUTLIER_PERCENTILE, 0) if values.size else ():
        low, high = np.percentile(values, (percentile, 100 - percentile))
        if low < high:
            return float(low), float(high)
    return (-1.0, 1.0) if diverging else (0.0, 1.0)


def render_tile(tile: Tile) -> Image.Image:
    """Render `tile` with one pixel per voxel."""
    low, high = tile.limits or compute_contrast_limits(tile.image, diverging=tile.diverging)
    normalized = (_to_real(tile.image) - low) / (high - low or 1)
    normalized = np.nan_to_num(normalized, nan=0.5 if tile.diverging else 0).clip(0, 1)
    if tile.upright:
        normalized = normalized[::-1, ::-1]
    if tile.diverging:
        channels = [np.interp(normalized, (0, 0.5, 1), stops) for stops in BLUE_WHITE_RED.T]
        pixels = np.stack(channels, -1)
    else:
        pixels = 255 * normalized
    return Image.fromarray(pixels.round().astype(np.uint8))


def render_scaled_tile(tile: Tile, size: int) -> Image.Image:
    """Render `tile` at its physical aspect ratio, with `size` pixels on its longer side."""
    height, width = (max(round(size * side / max(tile.extent)), 1) for side in tile.extent)
    # Interpolation would look like denoising.
    return render_tile(tile).resize((width, height), Image.Resampling.NEAREST)


@cache
def _load_font() -> ImageFont.FreeTypeFont:
    # Pillow's default font lacks Greek and accented glyphs; VisPy bundles one that has them.
    path = distribution("vispy").locate_file("vispy/util/fonts/data/OpenSans-Regular.ttf")
    return ImageFont.truetype(str(path), 14)


def _elide_text(line: str, width: float) -> str:
    """Replace the middle of `line` with an ellipsis if it is wider than `width` pixels."""
    text, retained_count = line, min(len(line) // 2, int(width))
    while retained_count and _load_font().getlength(text) > width:
        text = f"{line[:retained_count]}…{line[-retained_count:]}"
        retained_count -= 1
    return text


def _measure_text_height(texts: Sequence[str]) -> int:
    return _LINE_HEIGHT * max((len(text.splitlines()) for text in texts), default=0)


def render_slice_grid(
    rows: Sequence[Sequence[Tile | None]],
    *,
    title: str = "",
    column_labels: Sequence[str] = (),
    row_labels: Sequence[str] = (),
    tile_size: int = TILE_SIZE,
) -> Image.Image:
    """Draw slices in a labelled grid.

    Parameters
    ----------
    rows
        The tiles, row by row. Rows may differ in length, and None leaves a position empty.
    title, column_labels, row_labels
        Text above the grid, above each column and to the left of each row.
    tile_size
        The width of a column, and the longer side of each slice, in pixels.
    """
    images = [
        [render_scaled_tile(tile, tile_size) if tile else None for tile in row] for row in rows
    ]
    image_heights = [max((image.height for image in row if image), default=0) for row in images]
    row_heights = [
        max(
            height + _measure_text_height([tile.caption for tile in row if tile]),
            _measure_text_height(row_labels),
        )
        + _PADDING
        for row, height in zip(rows, image_heights, strict=True)
    ]
    label_widths = [
        _load_font().getlength(line) for text in row_labels for line in text.splitlines()
    ]
    label_width = min(math.ceil(max(label_widths, default=0)), tile_size)
    left = _PADDING + (label_width + _PADDING if row_labels else 0)
    top = _PADDING + _measure_text_height([title]) + _measure_text_height(column_labels) + _PADDING
    column_width = tile_size + _PADDING
    width = left + column_width * max(map(len, rows), default=1)
    figure = Image.new("RGB", (width, top + sum(row_heights)), _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(figure)

    def draw_text(text: str, x: float, y: float, available_width: float) -> None:
        for line_index, line in enumerate(text.splitlines()):
            position = (x + available_width / 2, y + line_index * _LINE_HEIGHT)
            draw.text(
                position, _elide_text(line, available_width), _TEXT_COLOR, _load_font(), anchor="ma"
            )

    draw_text(title, 0, _PADDING // 2, width)
    for column, label in enumerate(column_labels):
        draw_text(
            label, left + column * column_width, _PADDING + _measure_text_height([title]), tile_size
        )
    for index, row in enumerate(rows):
        height = image_heights[index]
        if row_labels:
            label = row_labels[index]
            draw_text(
                label,
                _PADDING,
                top + max(height - _measure_text_height([label]), 0) / 2,
                label_width,
            )
        for column, (tile, image) in enumerate(zip(row, images[index], strict=True)):
            if tile and image:
                x = left + column * column_width
                corner = (
                    x + (tile_size - image.width) // 2,
                    top + (height - image.height) // 2,
                )
                figure.paste(image, corner)
                draw_text(tile.caption, x, top + height, tile_size)
        top += row_heights[index]
    return figure


def save_png(path: PathLike, figure: Image.Image, *, provenance: Provenance | None = None) -> None:
    """Write `figure` atomically, with `provenance` as JSON in a text chunk of that name."""
    png_info = PngImagePlugin.PngInfo()
    if provenance:
        png_info.add_text("provenance", json.dumps(provenance))
    with write_atomically(path) as temporary_path:
        figure.save(temporary_path, "PNG", pnginfo=png_info, compress_level=1)
