"""The parameters of a sweep, and their validation. Imports no torch."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from napari_hosvd.errors import InputError
from napari_hosvd.planes import find_thin_plane, get_plane_axis
from napari_hosvd.typing import Ranks
from napari_hosvd.validation import check_ranks

# The values of the paper's Figure 1.
LEVELS = (0.01, 0.05, 0.1, 0.2)
RANKS = (50, 65, 80)
WAVELETS = ("db6", "sym8")

AUTO = "auto"
UNSMOOTHED = "none"
DEFAULT_PLANE = "sagittal"
MAX_CELLS = 400
_MIN_UNSCALED_LENGTH = 100  # a smaller scan gets proportionally smaller default ranks

type RankChoice = int | Sequence[int] | str


def get_default_ranks(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the paper's ranks, scaled down for a small scan."""
    scale = min(max(shape) / _MIN_UNSCALED_LENGTH, 1)
    return tuple(dict.fromkeys(max(round(rank * scale), 1) for rank in RANKS))


def parse_rank(text: str) -> RankChoice:
    """Parse "65", "40x50x60" or "auto"."""
    if text.lower() == AUTO:
        return AUTO
    first, *others = map(int, re.split("[xX×]", text))
    return (first, *others) if others else first


def resolve_rank(choice: Any, shape: Sequence[int]) -> Ranks | None:
    """Return one rank per axis, or None for automatic. An integer is capped by each axis."""
    if choice is None or (isinstance(choice, str) and choice == AUTO):
        return None
    if not isinstance(choice, Integral):
        return check_ranks(choice, shape)
    if not 1 <= int(choice) <= max(shape):
        raise InputError(
            f"A rank must be between 1 and the longest axis, {max(shape)}, not {choice}."
        )
    return tuple(min(int(choice), length) for length in shape)


def convert_to_list(name: str, values: Any) -> list[Any]:
    """Return `values` as a non-empty list. A scalar becomes a list of length 1."""
    items = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not items:
        raise InputError(f"A sweep needs at least one {name}.")
    return items


def select_display_slice(
    shape: Sequence[int], plane: str | None, index: int | None
) -> tuple[tuple[int | slice, ...], str | None]:
    """Return the array index of the slice to display, and its plane; None for a 2D image."""
    if len(shape) == 2:
        return (slice(None), slice(None)), None
    if plane is None:
        # The paper's sagittal slice of a thin stack would be only a few voxels wide.
        plane = find_thin_plane(shape) or DEFAULT_PLANE
    axis = get_plane_axis(plane)
    length = shape[axis]
    index = length // 2 if index is None else index
    if not (isinstance(index, Integral) and 0 <= index < length):
        raise InputError(f"The {plane} slice must be between 0 and {length - 1}, not {index!r}.")
    array_index: list[int | slice] = [*[0] * (len(shape) - 3), *[slice(None)] * 3]
    array_index[axis] = int(index)
    return tuple(array_index), plane
