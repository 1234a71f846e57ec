"""Anatomical planes of arrays in the order of `Volume.data`."""

from collections.abc import Sequence

from napari_hosvd.validation import check_choice

PLANES = ("axial", "coronal", "sagittal")
THIN_STACK_RATIO = 3


def get_plane_axis(plane: str) -> int:
    """Return the negative index of the axis that is perpendicular to `plane`."""
    check_choice("plane", plane, PLANES)
    return PLANES.index(plane) - 3


def find_thin_plane(shape: Sequence[float]) -> str | None:
    """Return the slice plane of a thin stack; None if its spatial axes have similar lengths."""
    lengths = list(shape[-3:])
    if len(lengths) < 3 or THIN_STACK_RATIO * min(lengths) >= max(lengths):
        return None
    return PLANES[lengths.index(min(lengths))]
