"""The regions of a layer that are computed first, because they are on screen."""

import math

import numpy as np
from napari import Viewer
from napari.layers import Image

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.regions import Region, get_region_shape
from napari_hosvd.model.inputs import get_finest_level, get_layer_shape

# Patches denoise this many voxels in about half a second on two cores (benchmarks/viewer.py).
PREVIEW_VOXEL_COUNT = 350_000
SERIES_PREVIEW_VOXEL_COUNT = 1_100_000
# For lazy data the preview is all that is shown, so it may take longer.
LAZY_PREVIEW_VOXEL_COUNT = 2_000_000
MIN_PREVIEW_SLICE_COUNT = 3
MAX_PREVIEW_SLICE_COUNT = 7
MAX_PREVIEW_VOLUME_COUNT = 32
MIN_PREVIEW_SIDE_LENGTH = 32


def find_displayed_region(viewer: Viewer, layer: Image) -> Region | None:
    """Return the slice of `layer` on screen; None if the display needs more than one slice."""
    if viewer.dims.ndisplay == 3 or layer.multiscale or layer.rgb:
        return None
    return _find_centered_region(viewer, layer, max(get_layer_shape(layer)), 1, 1)


def find_preview_region(viewer: Viewer, layer: Image) -> Region:
    """Return a slab around the slice on screen, thinned and then cropped to the voxel limit."""
    max_voxel_count = SERIES_PREVIEW_VOXEL_COUNT if layer.ndim > 3 else PREVIEW_VOXEL_COUNT
    if is_lazy(get_finest_level(layer)):
        max_voxel_count = LAZY_PREVIEW_VOXEL_COUNT

    def find_region(side_length: int, slice_count: int) -> Region:
        return _find_centered_region(
            viewer, layer, side_length, slice_count, MAX_PREVIEW_VOLUME_COUNT
        )

    def count_voxels(side_length: int, slice_count: int) -> int:
        return math.prod(get_region_shape(find_region(side_length, slice_count)))

    side_length = max(get_layer_shape(layer))
    slice_count = max_voxel_count // count_voxels(side_length, 1)
    slice_count = min(max(slice_count, MIN_PREVIEW_SLICE_COUNT), MAX_PREVIEW_SLICE_COUNT)
    if count_voxels(side_length, slice_count) > max_voxel_count:
        side_length = math.isqrt(max_voxel_count // count_voxels(1, slice_count))
    return find_region(max(side_length, MIN_PREVIEW_SIDE_LENGTH), slice_count)


def _find_centered_region(
    viewer: Viewer, layer: Image, side_length: int, slice_count: int, volume_count: int
) -> Region:
    """Return a region of `layer` of at most this size, centred on the camera and the sliders."""
    dims, shape = viewer.dims, get_layer_shape(layer)
    axis_offset, displayed_axes = dims.ndim - layer.ndim, dims.order[-2:]
    point = list(dims.point)
    for axis, center in zip(displayed_axes, viewer.scene.camera.center[-2:], strict=True):
        point[axis] = center
    region = []
    for axis, index in enumerate(np.round(layer.world_to_data(point))):
        if axis + axis_offset in displayed_axes:
            max_size = side_length
        else:
            max_size = slice_count if axis >= layer.ndim - 3 else volume_count
        size = min(max_size, shape[axis])
        start = int(np.clip(index - size // 2, 0, shape[axis] - size))
        region.append(slice(start, start + size))
    color_axis = [slice(0, shape[-1])] if layer.rgb else []
    return (*region, *color_axis)
