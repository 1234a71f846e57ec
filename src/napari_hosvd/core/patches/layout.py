"""The shapes that a tile's patches may have, and the positions of the patches of each shape.

Every shape is padded to the same number of patches and of voxels. Tiles with different patch
shapes can then be filtered as one batch, and a tile's result does not depend on its batch.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from napari_hosvd.core.patches.indexing import compute_flat_indices
from napari_hosvd.core.patches.matching import choose_branching
from napari_hosvd.core.patches.parameters import PassParameters, PatchSampling
from napari_hosvd.core.patches.tiling import Shape

_MAX_PATCH_LENGTH = 9
_MIN_PATCHES_PER_TILE = 16  # non-overlapping ones; this shrinks the patches of tiny images
_MIN_FILL_FRACTION = 0.84  # of the largest shape's voxel count
_MIN_OVERLAP_COUNT = 2  # patches per voxel


class PatchLayout(NamedTuple):
    """The patches of one shape in a tile. Indices are flat indices into the tile.

    Attributes
    ----------
    origins
        (patches,): the index of each patch's first voxel.
    offsets
        (patch voxels,): the index of each voxel relative to the origin.
    coordinates
        (patches, 3): the origins in units of the patch's edge lengths.
    window
        (patch voxels,): the weight of each voxel in the average; 0 for padding.
    coverage
        (tile voxels,): the sum of the windows over each voxel.
    """

    origins: torch.Tensor
    offsets: torch.Tensor
    coordinates: torch.Tensor
    window: torch.Tensor
    coverage: torch.Tensor


class PatchGeometry:
    """The candidate patch `shapes` for tiles of one shape, and the sizes that they share."""

    def __init__(
        self, tile_shape: Shape, sampling: PatchSampling, parameters: PassParameters
    ) -> None:
        self.shapes = _list_shapes(tile_shape, sampling.patch_size)
        self.voxel_count = int(self.shapes.prod(1).max())
        self._tile_shape, self._kaiser_beta = tile_shape, parameters.kaiser_beta
        # Patches of fewer dimensions or voxels overlap less, so they tolerate a smaller stride.
        dimension_count = sum(length > 1 for length in tile_shape)
        max_stride = min(dimension_count, self.voxel_count // _MIN_OVERLAP_COUNT)
        self._stride = max(min(sampling.stride, max_stride), 1)
        position_count = max(
            int(np.count_nonzero(self._sample_positions(shape))) for shape in self.shapes
        )
        self.branching = choose_branching(position_count / parameters.group_size)
        self.group_count = math.prod(self.branching)
        self._patch_count = math.ceil(position_count / self.group_count) * self.group_count
        self._get_layout = lru_cache(self._build_layout)

    def get_layouts(self, shape_indices: np.ndarray, device: torch.device) -> PatchLayout:
        """Return the layouts of `shapes[shape_indices]`, stacked along a first axis."""
        layouts = [self._get_layout(index, device) for index in shape_indices.tolist()]
        return PatchLayout(*map(torch.stack, zip(*layouts, strict=True)))

    def _sample_positions(self, shape: np.ndarray) -> np.ndarray:
        """Return a mask of the positions in use: a diagonal lattice, completed at the borders."""
        z, y, x = np.ix_(*map(np.arange, self._tile_shape - shape + 1))
        is_used = (z + y) % self._stride == -x % self._stride
        for axis, length in enumerate(shape):
            faces = np.moveaxis(is_used, axis, 0)
            # The lattice misses voxels on the edges, and on faces where the patch is too narrow.
            faces[:, [0, 0, -1, -1], [0, -1, 0, -1]] = True
            faces[[0, -1]] |= shape.sum() - length - 1 < self._stride
        return is_used

    def _build_layout(self, shape_index: int, device: torch.device) -> PatchLayout:
        shape = self.shapes[shape_index]
        positions = np.argwhere(self._sample_positions(shape))
        # Evenly spaced positions are repeated to reach the common count.
        positions = positions[np.arange(self._patch_count) * len(positions) // self._patch_count]
        origins = np.ravel(np.ravel_multi_index(tuple(positions.T), self._tile_shape))
        padding = 0, self.voxel_count - shape.prod()
        offsets = compute_flat_indices([np.arange(length) for length in shape], self._tile_shape)
        windows = np.ix_(*(np.kaiser(length, self._kaiser_beta) for length in shape))
        window = np.ravel(math.prod(windows))
        coverage = np.bincount((origins[:, None] + offsets).ravel(), np.tile(window, len(origins)))
        indices = origins, np.pad(offsets, padding)
        values = positions / shape, np.pad(window, padding), coverage
        return PatchLayout(
            *(torch.tensor(array, device=device) for array in indices),
            *(torch.tensor(array, dtype=torch.float32, device=device) for array in values),
        )


_get_cached_geometry = lru_cache(maxsize=32)(PatchGeometry)


def get_patch_geometry(
    tile_shape: Shape, component_count: int, parameters: PassParameters
) -> PatchGeometry:
    """Return the spatial geometry of patches that span `component_count` components."""
    size, stride = (
        parameters.volume_sampling if component_count == 1 else parameters.series_sampling
    )
    return _get_cached_geometry(
        tile_shape, PatchSampling(size // component_count, stride), parameters
    )


def _list_shapes(tile_shape: Shape, max_voxels: int) -> np.ndarray:
    """Return the patch shapes of nearly `max_voxels` that span at most half of the tile."""
    limits = [min(max(length // 2, min(length, 2)), _MAX_PATCH_LENGTH) for length in tile_shape]
    max_voxels = max(min(max_voxels, math.prod(tile_shape) // _MIN_PATCHES_PER_TILE), 1)
    shapes = np.array(list(itertools.product(*(range(1, limit + 1) for limit in limits))))
    shapes = shapes[shapes.prod(1) <= max_voxels]
    return shapes[shapes.prod(1) >= _MIN_FILL_FRACTION * shapes.prod(1).max()]
