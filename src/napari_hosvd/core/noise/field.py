"""A function of position, stored on a coarse grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Field:
    """A multilinear interpolant, optionally with a factor per volume.

    Attributes
    ----------
    grid
        The values at the nodes. It has as many axes as the image.
    coordinates
        Per axis, each voxel's fractional index into `grid`.
    volume_scale
        Factors that broadcast to the image, or None if every factor is 1.
    """

    grid: np.ndarray
    coordinates: tuple[np.ndarray, ...]
    volume_scale: np.ndarray | None = None

    @classmethod
    def from_grid(cls, grid: np.ndarray, shape: Sequence[int]) -> Self:
        """Return a field whose outermost nodes lie on the outermost voxels."""
        axes = zip(grid.shape, shape, strict=True)
        return cls(grid, tuple(np.linspace(0, count - 1, length) for count, length in axes))

    @classmethod
    def constant(cls, value: float, shape: Sequence[int]) -> Self:
        return cls.from_grid(np.full((1,) * len(shape), value, np.float32), shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coordinates))

    @property
    def is_constant(self) -> bool:
        return self.grid.size == 1 and self.volume_scale is None

    def values(self) -> np.ndarray:
        """Return the value at each voxel. An axis along which it is constant has length 1."""
        values = self.grid
        # The last axis comes first, so that the largest step copies whole slices.
        for axis, coordinate in reversed(list(enumerate(self.coordinates))):
            if values.shape[axis] == 1:
                continue
            lower_index = coordinate.astype(np.intp)
            weight = (coordinate - lower_index).astype(values.dtype)
            interpolated = values.take(lower_index, axis)
            if weight.any():
                slope = np.diff(values, axis=axis).take(lower_index, axis, mode="clip")
                slope *= weight.reshape(-1, *[1] * (values.ndim - 1 - axis))
                interpolated += slope
            values = interpolated
        return values if self.volume_scale is None else values * self.volume_scale

    def select(self, indices: Sequence[slice | np.ndarray]) -> Self:
        """Return the field at the outer product of `indices`, which has one entry per axis."""
        node_slices, coordinates, scale = [], [], self.volume_scale
        for axis, (coordinate, index) in enumerate(zip(self.coordinates, indices, strict=True)):
            selected = coordinate[index]
            first, last = int(selected.min()), int(np.ceil(selected.max()))
            node_slices.append(slice(first, last + 1))
            coordinates.append(selected - first)
            if scale is not None and scale.shape[axis] > 1:
                scale = scale.take(np.arange(len(coordinate))[index], axis)
        grid = self.grid[tuple(node_slices)]
        return replace(self, grid=grid, coordinates=tuple(coordinates), volume_scale=scale)
