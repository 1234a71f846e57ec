"""The part of a result that reports display and measure, read once into memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from napari_hosvd.arrays import is_lazy
from napari_hosvd.planes import PLANES, find_thin_plane, get_plane_axis
from napari_hosvd.reporting.figures import Tile, compute_contrast_limits

if TYPE_CHECKING:
    from napari_hosvd.io.volume import Volume
    from napari_hosvd.typing import Array

RESIDUAL_RANGE = 3  # in units of σ
THUMBNAIL_SIZE = 160  # pixels

_MAX_LAZY_VOXELS = 2**22
_MAX_SAMPLE_VOXELS = 2**20
_MAX_SLICE_SIDE = 1024
# The sagittal slice avoids the midline, which shows the facial profile and little cortex.
_PLANE_POSITIONS = (0.5, 0.5, 0.35)
_THIN_STACK_POSITIONS = (0.25, 0.5, 0.75)

type SliceIndex = tuple[int | slice, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class SlicePair:
    """One slice before and after denoising. The field names are the keys of the stored file."""

    before: np.ndarray
    after: np.ndarray
    spacing: np.ndarray
    upright: bool

    def create_tiles(self, sigma: float, captions: tuple[str, str] = ("", "")) -> list[Tile]:
        """Return the input and the result under one contrast, and the residual on ±3 `sigma`."""
        before, after = map(_convert_to_real, (self.before, self.after))
        limits, residual_limit = compute_contrast_limits(before), RESIDUAL_RANGE * sigma
        create_tile = partial(Tile, spacing=self.spacing.tolist(), upright=bool(self.upright))
        return [
            create_tile(before, captions[0], limits=limits),
            create_tile(after, captions[1], limits=limits),
            create_tile(
                before - after,
                limits=(-residual_limit, residual_limit) if sigma else None,
                diverging=True,
            ),
        ]

    def save(self, path: Path) -> None:
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**stored)


class Preview:
    """The input and the result as real NumPy arrays; a central block if they are lazy.

    Attributes
    ----------
    region
        The index of `before` and `after` in the whole arrays.
    """

    def __init__(self, volume: Volume, denoised: Array) -> None:
        self.volume = volume
        shape = volume.data.shape
        sides = _limit_block_shape(shape) if is_lazy(volume.data) else shape
        self.region = tuple(
            slice((length - side) // 2, (length + side) // 2)
            for length, side in zip(shape, sides, strict=True)
        )
        self.before, self.after = (
            _convert_to_real(np.asarray(array[self.region])) for array in (volume.data, denoised)
        )

    @cached_property
    def volume_index(self) -> tuple[int, ...]:
        """The volume of median brightness. In a diffusion series, the first is not typical."""
        if self.before.ndim <= 3:
            return ()
        sums = np.nansum(self.before[..., ::2, ::2, ::2], axis=(-3, -2, -1), dtype=np.float64)
        median_index = np.argsort(sums, axis=None)[sums.size // 2]
        return tuple(map(int, np.unravel_index(median_index, sums.shape)))

    def get_whole_volume_index(self) -> list[int]:
        """Return `volume_index` as an index into the whole arrays."""
        offsets = (part.start for part in self.region)
        return [index + offset for index, offset in zip(self.volume_index, offsets, strict=False)]

    def sample_foreground(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the input and the result at a sample of bright voxels, as (volumes, voxels)."""
        step = math.ceil((self.before.size / _MAX_SAMPLE_VOXELS) ** (1 / 2))
        volume_count = math.prod(self.before.shape[:-3])
        before, after = (
            array[..., ::step, ::step].reshape(volume_count, -1)
            for array in (self.before, self.after)
        )
        is_finite = np.isfinite(before).all(axis=0) & np.isfinite(after).all(axis=0)
        before, after = before[:, is_finite], after[:, is_finite]
        # Selecting by the input would select positive noise.
        brightness = np.abs(after).mean(axis=0)
        is_foreground = brightness >= brightness.sum() / max(brightness.size, 1)
        return before[:, is_foreground], after[:, is_foreground]

    def list_slices(self) -> dict[str, SliceIndex]:
        """Return, by caption, a slice in each plane, or three slices of a thin stack."""
        shape = self.before.shape
        if len(shape) == 2:
            return {"Image": self._create_index(None, 0, _MAX_SLICE_SIDE)}
        thin_plane = find_thin_plane(shape)
        positions = (
            [(thin_plane, position) for position in _THIN_STACK_POSITIONS]
            if thin_plane
            else zip(PLANES, _PLANE_POSITIONS, strict=True)
        )
        slices = {}
        for plane, position in positions:
            axis = get_plane_axis(plane)
            index = int(position * shape[axis])
            name = plane if self.volume.orientation else self.volume.axis_labels[axis]
            caption = f"{name.capitalize()} slice {self.region[axis].start + index}"
            slices[caption] = self._create_index(axis, index, _MAX_SLICE_SIDE)
        return slices

    def get_slice_pair(self, index: SliceIndex) -> SlicePair:
        is_displayed = [isinstance(part, slice) for part in index]
        return SlicePair(
            before=self.before[index],
            after=self.after[index],
            spacing=np.array(self.volume.spacing)[is_displayed],
            upright=self.volume.geometry.is_anatomical,
        )

    def get_thumbnail(self) -> SlicePair:
        """Return the central axial slice, or the central slice of a thin stack, subsampled."""
        shape = self.before.shape
        axis = get_plane_axis(find_thin_plane(shape) or PLANES[0]) if len(shape) > 2 else None
        index = shape[axis] // 2 if axis else 0
        return self.get_slice_pair(self._create_index(axis, index, 2 * THUMBNAIL_SIZE))

    def _create_index(self, axis: int | None, index: int, max_side: int) -> SliceIndex:
        """Select slice `index` of the negative `axis`, with a stride that limits its size."""
        shape = self.before.shape
        axes = range(-min(len(shape), 3), 0)
        step = math.ceil(min(shape[other] for other in axes if other != axis) / max_side)
        spatial = (index if other == axis else slice(None, None, step) for other in axes)
        return (*self.volume_index, *spatial)


def _convert_to_real(array: np.ndarray) -> np.ndarray:
    """Return the magnitude of complex data, and integers as floats that can be subtracted."""
    real = np.abs(array) if np.iscomplexobj(array) else array
    return real.astype(np.promote_types(real.dtype, np.float32), copy=False)


def _limit_block_shape(shape: tuple[int, ...]) -> list[int]:
    sides = list(shape)
    while math.prod(sides) > _MAX_LAZY_VOXELS:
        longest_axis = sides.index(max(sides))
        sides[longest_axis] = math.ceil(sides[longest_axis] / 2)
    return sides
