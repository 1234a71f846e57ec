"""Cutting a tensor into blocks of one shape, each of which is completed on its own."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from napari_hosvd.core.backend.regions import Region

# A small part of a series holds few tissues, so its rank across the volumes is low. On real
# diffusion repeats (`benchmarks.completion`), these blocks gain 1 dB over whole slices.
SERIES_BLOCK_SIDE = 32
SERIES_BLOCK_THICKNESS = 2
VOLUME_BLOCK_SIDE = 100
HALO = 1


class Block(NamedTuple):
    """The `window` that is fitted, and the `centre` of it that is kept."""

    window: Region
    centre: Region


def list_blocks(shape: Sequence[int], slice_axis: int | None) -> list[Block]:
    """Cover `shape` with blocks that hold every volume. Only a series has a `slice_axis`."""

    def get_side(axis: int) -> int:
        if len(shape) < 3 or axis < len(shape) - 3:
            return shape[axis]
        if slice_axis is None:
            return VOLUME_BLOCK_SIDE
        return SERIES_BLOCK_THICKNESS if axis == slice_axis else SERIES_BLOCK_SIDE

    spans = (_split_axis(length, get_side(axis)) for axis, length in enumerate(shape))
    return [Block(*zip(*pairs, strict=True)) for pairs in itertools.product(*spans)]


def _split_axis(length: int, side: int) -> list[tuple[slice, slice]]:
    step = math.ceil(length / max(round(length / side), 1))
    size = min(step + 2 * HALO, length)
    spans = []
    for start in range(0, length, step):
        first = min(max(start - HALO, 0), length - size)
        spans.append((slice(first, first + size), slice(start, min(start + step, length))))
    return spans
