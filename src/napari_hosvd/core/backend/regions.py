"""Rectangular regions of an array: one slice per axis, each with a start and a stop."""

from collections.abc import Sequence

from napari_hosvd.errors import InputError

Region = tuple[slice, ...]


def get_full_region(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def get_region_shape(region: Region) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in region)


def check_region(region: Region, shape: Sequence[int]) -> None:
    """Raise `InputError` unless `region` is one non-empty slice for each axis of `shape`."""
    if not (
        isinstance(region, Sequence)
        and len(region) == len(shape)
        and all(isinstance(s, slice) and range(n)[s] for s, n in zip(region, shape, strict=True))
    ):
        raise InputError(
            f"The region must be one non-empty slice per axis of shape {tuple(shape)}, "
            f"not {region!r}."
        )


def get_relative_region(inner: Sequence[slice], outer: Region) -> Region:
    """Return `inner` relative to the origin of `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


def pad_region(region: Region, margins: Sequence[int], shape: Sequence[int]) -> Region:
    """Extend `region` by a margin on both sides of each axis, within `shape`."""
    return tuple(
        slice(max(span.start - margin, 0), min(span.stop + margin, length))
        for span, margin, length in zip(region, margins, shape, strict=True)
    )


def intersect_regions(first: Region, second: Region) -> Region | None:
    """Return the intersection, or None if it is empty."""
    pairs = zip(first, second, strict=True)
    region = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return region if min(get_region_shape(region)) > 0 else None
