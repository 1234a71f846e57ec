"""The panels of a comparison, and their arrangement in a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from napari.layers import Image

from napari_hosvd.plugin.layers.results import get_scan_name

type Size = Sequence[float]
type GridShape = tuple[int, int]

INTENSITY = "Intensity"
RESIDUAL = "Residual (input − result)"


def get_short_name(layer: Image) -> str:
    """Return the name of `layer` without that of the scan which it was derived from."""
    return layer.name.removesuffix(f" {get_scan_name(layer)}")


@dataclass(frozen=True)
class Panel:
    """An image layer with its own title.

    Attributes
    ----------
    role
        A prefix for the title, such as "Input".
    quantity
        `INTENSITY` or `RESIDUAL`. Panels of one quantity share their contrast limits; a panel
        without one keeps its own.
    """

    layer: Image
    role: str = ""
    quantity: str | None = None

    @property
    def title(self) -> str:
        return f"{self.role}: {self.layer.name}" if self.role else get_short_name(self.layer)


@dataclass(frozen=True)
class PanelLayout:
    """Panels in row-major order. A cell holds none, one, or two that are superimposed."""

    shape: GridShape
    cells: tuple[tuple[Panel, ...], ...]

    @property
    def panels(self) -> list[Panel]:
        return [panel for cell in self.cells for panel in cell]


def compute_fit_zoom(shape: GridShape, canvas_size: Size, image_size: Size) -> float:
    """Return the zoom at which an image fills one cell. Sizes are (height, width)."""
    return min(
        canvas / count / image
        for count, canvas, image in zip(shape, canvas_size, image_size, strict=True)
    )


def arrange_panels(panels: Sequence[Panel], canvas_size: Size, image_size: Size) -> PanelLayout:
    """Return the layout with the largest images, with a penalty for empty cells."""
    count = len(panels)

    def compute_score(shape: GridShape) -> float:
        return compute_fit_zoom(shape, canvas_size, image_size) * (count / math.prod(shape)) ** 2

    shapes = [(rows, math.ceil(count / rows)) for rows in range(1, count + 1)]
    shape = max(shapes, key=compute_score)
    # A spare cell displays the scores.
    return PanelLayout(shape, (*((panel,) for panel in panels), ())[: math.prod(shape)])


def arrange_pairs(
    pairs: Sequence[tuple[Panel, Panel | None]], canvas_size: Size, image_size: Size
) -> PanelLayout:
    """Return a layout with the second panel of each pair below the first, or beside it."""
    cells = [[() if panel is None else (panel,) for panel in pair] for pair in pairs]
    wide, tall = (2, len(pairs)), (len(pairs), 2)
    if compute_fit_zoom(tall, canvas_size, image_size) > compute_fit_zoom(
        wide, canvas_size, image_size
    ):
        return PanelLayout(tall, tuple(cell for pair in cells for cell in pair))
    return PanelLayout(wide, tuple(pair[row] for row in range(2) for pair in cells))
