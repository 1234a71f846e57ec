"""The contents of a comparison figure. Only rendering them imports matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.typing import PathLike
from napari_hosvd.validation import check_integer

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
DEFAULT_WIDTH = 2400
MIN_WIDTH = 200


@dataclass(frozen=True)
class ColorScale:
    """A colour bar's label, its lower and upper limit, and its RGBA colours."""

    label: str
    limits: tuple[float, float]
    colors: np.ndarray = field(compare=False)


@dataclass(frozen=True, eq=False)
class FigureImage:
    """A 2D or RGB(A) array, and the 3×3 matrix from its (row, column) to the figure's (y, x)."""

    pixels: np.ndarray
    transform: np.ndarray


@dataclass(frozen=True, eq=False)
class FigurePanel:
    title: str
    image: FigureImage
    scale: ColorScale


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparisonFigure:
    """The contents of a figure.

    Attributes
    ----------
    rows
        The panels. None leaves a cell empty.
    overlays
        RGBA images that are drawn over every panel.
    x_limits, y_limits
        The coordinates at the left and right, and at the bottom and top, of every panel.
    unit
        The unit of those coordinates, for the scale bar.
    side_labels
        The letters at the "up", "down", "left" and "right" edges.
    """

    title: str
    rows: Sequence[Sequence[FigurePanel | None]]
    overlays: Sequence[FigureImage] = ()
    x_limits: tuple[float, float]
    y_limits: tuple[float, float]
    unit: str
    side_labels: Mapping[str, str]


def check_figure_options(path: PathLike, width: int) -> None:
    """Raise `InputError` unless the suffix of `path` and `width` are supported."""
    check_integer("width", width, MIN_WIDTH)
    if Path(path).suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(
            f"The figure's path must end in {', '.join(FIGURE_SUFFIXES)}, not {Path(path).name!r}."
        )
