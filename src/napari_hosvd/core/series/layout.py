"""Which axes of an image are spatial."""

import math
from collections.abc import Iterator, Sequence

import torch

from napari_hosvd.core.backend.regions import Region, get_full_region, get_region_shape

_CPU_SLAB_VOXELS = 2**19  # temporaries stay in the cache
_GPU_SLAB_VOXELS = 2**25


class AxisLayout:
    """The axes of an image: non-spatial axes, up to three spatial axes, trailing axes of length 1.

    Attributes
    ----------
    series_shape
        The lengths of the non-spatial axes; empty for a plane or a volume.
    spatial_shape
        Always three lengths; a plane has one slice.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        stop = len(shape)
        while stop > 2 and shape[stop - 1] == 1:
            stop -= 1
        self.spatial_axes = range(max(stop - 3, 0), stop)
        self.series_shape = self.shape[: self.spatial_axes.start]
        self.spatial_shape = self.select_spatial(self.shape, 1)
        self.volume_count = math.prod(self.series_shape)

    def select_spatial[T](self, per_axis: Sequence[T], default: T) -> tuple[T, ...]:
        """Return the three spatial items of `per_axis`, with `default` for a plane's slice axis."""
        return (default, *(per_axis[axis] for axis in self.spatial_axes))[-3:]

    def replace_spatial[T](self, per_axis: Sequence[T], spatial: Sequence[T]) -> tuple[T, ...]:
        """Return `per_axis` with its spatial items replaced by the three of `spatial`."""
        axes = self.spatial_axes
        return (*per_axis[: axes.start], *spatial[-len(axes) :], *per_axis[axes.stop :])

    def expand_region(self, spatial_region: Region) -> Region:
        """Return the region that holds `spatial_region` of every volume."""
        return self.replace_spatial(get_full_region(self.shape), spatial_region)


def split_into_slabs(
    region: Region, axis: int, device: torch.device, min_length: int = 1
) -> Iterator[Region]:
    """Split `region` along `axis`, to bound the size of temporaries on `device`."""
    voxel_count = _CPU_SLAB_VOXELS if device.type == "cpu" else _GPU_SLAB_VOXELS
    shape, span = get_region_shape(region), region[axis]
    length = max(voxel_count * shape[axis] // math.prod(shape), min_length, 1)
    for start in range(span.start, span.stop, length):
        yield (*region[:axis], slice(start, min(start + length, span.stop)), *region[axis + 1 :])
