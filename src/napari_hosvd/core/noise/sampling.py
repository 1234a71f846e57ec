"""Reading a bounded, evenly spaced sample of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.noise.field import Field
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.typing import Array

type Indices = tuple[np.ndarray, ...]

MIN_BLOCK_SIDE = 4
MIN_BLOCK_VOXELS = 56
MIN_STRIDE = 2
MAX_NODES_PER_AXIS = 160
MAX_LAZY_VOXELS = 2**27
"""A larger lazy array is read only in `RUN_COUNT` contiguous runs along each spatial axis."""
RUN_COUNT = 3


def select_evenly(shape: Sequence[int], max_count: float) -> Indices:
    """Return evenly spaced indices per axis, with at most `max_count` combinations."""
    counts = list(shape)
    while math.prod(counts) > max(max_count, 1):
        longest = max(counts)
        counts[counts.index(longest)] = longest - math.ceil(longest / 32)
    axes = zip(shape, counts, strict=True)
    return tuple(((np.arange(count) + 0.5) * length / count).astype(int) for length, count in axes)


def read_voxels(data: Any, indices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the voxels at the outer product of `indices`. Only they leave a tensor's device."""
    if is_lazy(data):
        import dask.array as da  # slow to import

        unique, inverse = zip(*map(np.unique_inverse, indices), strict=True)
        selection = da.asarray(data)
        for axis, index in enumerate(unique):
            selection = da.take(selection, index, axis)
        return read_voxels(np.asarray(selection), inverse)
    for axis, index in enumerate(indices):
        if np.array_equal(index, np.arange(data.shape[axis])):
            continue
        if isinstance(data, np.ndarray) and data.flags.c_contiguous:
            data = data.take(index, axis)  # faster, but it would copy all of a strided array
        else:
            data = data[(slice(None),) * axis + (index,)]
    return to_numpy(data)


def read_unfolding(data: Array, axis: int, rows: np.ndarray, max_column_count: int) -> np.ndarray:
    """Return the `rows` of the unfolding along `axis`, in evenly spaced columns."""
    indices = list(select_evenly(np.delete(data.shape, axis).tolist(), max_column_count))
    indices.insert(axis, rows)
    return np.moveaxis(read_voxels(data, indices), axis, 0).reshape(len(rows), -1)


def is_oversized(data: Array) -> bool:
    """Return whether `data` is lazy and too large to read every chunk of."""
    return is_lazy(data) and math.prod(data.shape) > MAX_LAZY_VOXELS


@dataclass(frozen=True, eq=False)
class BlockGrid:
    """Blocks of one `size` on a rectilinear grid over the spatial axes of an image.

    Attributes
    ----------
    shape
        The shape of the image, including the axes that index volumes.
    starts
        Per spatial axis, the first index of each block. A block is a node of the grid.
    """

    shape: tuple[int, ...]
    size: tuple[int, ...]
    starts: Indices

    @classmethod
    def create(cls, data: Array, max_count: float) -> Self:
        """Return a grid of at most `max_count` blocks, which overlap by at most half."""
        shape = tuple(data.shape)
        lengths = np.array(shape[len(AxisLayout(shape).series_shape) :])
        side = MIN_BLOCK_SIDE
        while np.minimum(lengths, side).prod() < MIN_BLOCK_VOXELS and side < lengths.max():
            side += 1
        size = np.minimum(lengths, side)
        spans, stride = lengths - size, float(MIN_STRIDE)
        while True:
            counts = np.minimum(np.ceil(spans / stride).astype(int) + 1, MAX_NODES_PER_AXIS)
            if counts.prod() <= max(max_count, 1):
                break
            stride *= 1.03
            spans = spans * (spans >= stride)
        space_starts = _space_in_runs if is_oversized(data) else _space_evenly
        return cls(shape, tuple(size.tolist()), tuple(map(space_starts, lengths, size, counts)))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.starts))

    @property
    def series_shape(self) -> tuple[int, ...]:
        return self.shape[: -len(self.size)]

    @property
    def centers(self) -> Indices:
        axes = zip(self.starts, self.size, strict=True)
        return tuple(starts + (side - 1) / 2 for starts, side in axes)

    @cached_property
    def overlap(self) -> float:
        """The number of blocks per independent block."""
        axes = zip(self.starts, self.size, strict=True)
        return float(math.prod(compute_overlaps(*axis).sum(1).mean() for axis in axes))

    @property
    def offsets(self) -> Indices:
        """Per spatial axis, the index of every block's first voxel, then of every second, …"""
        axes = zip(self.starts, self.size, strict=True)
        return tuple(np.add.outer(np.arange(side), starts).ravel() for starts, side in axes)

    def read_blocks(self, data: Array, volumes: Indices) -> np.ndarray:
        """Return the blocks of the selected `volumes`, as (volume, voxel, node)."""
        voxels = read_voxels(data, (*volumes, *self.offsets))
        voxels = voxels.reshape(-1, *np.ravel([self.size, self.counts], "F"))
        voxels = voxels.transpose(0, *range(1, voxels.ndim, 2), *range(2, voxels.ndim, 2))
        return voxels.reshape(len(voxels), math.prod(self.size), -1)

    def create_field(self, values: np.ndarray) -> Field:
        """Return the interpolant of one value per node, which is the same in every volume."""
        if np.ptp(values) == 0:
            return Field.constant(values[0], self.shape)
        axes = zip(self.shape[-len(self.size) :], self.centers, strict=True)
        spatial = [np.interp(np.arange(length), at, np.arange(len(at))) for length, at in axes]
        grid = np.array(values.reshape(self.counts), np.float32, ndmin=len(self.shape))
        return Field(grid, (*map(np.zeros, self.series_shape), *spatial))

    def evaluate_field(self, field: Field, volumes: Indices) -> np.ndarray:
        """Return the values of `field` in the selected `volumes`, as (volume, node)."""
        indices = (*volumes, *(center.astype(int) for center in self.centers))
        values = np.broadcast_to(field.select(indices).values(), tuple(map(len, indices)))
        return values.reshape(-1, math.prod(self.counts))


def compute_overlaps(starts: np.ndarray, side: int) -> np.ndarray:
    """Return the fraction of voxels that each pair of blocks shares along one axis."""
    return (1 - np.abs(np.subtract.outer(starts, starts)) / side).clip(0)


def _space_evenly(length: int, side: int, count: int) -> np.ndarray:
    if count == 1:
        return np.array([(length - side) // 2])
    return np.linspace(0, length - side, count).round().astype(int)


def _space_in_runs(length: int, side: int, count: int) -> np.ndarray:
    if count * side >= length // 2 or count < RUN_COUNT:
        return _space_evenly(length, side, count)
    run = np.arange(count // RUN_COUNT) * side
    middles = (np.arange(RUN_COUNT) + 0.5) * length / RUN_COUNT
    return np.add.outer((middles - (run[-1] + side) / 2).astype(int), run).ravel()
