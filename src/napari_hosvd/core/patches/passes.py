"""Running one pass over a grid of tiles, one slab at a time, so that memory is bounded."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import Mapper
from napari_hosvd.core.backend.regions import Region, get_relative_region
from napari_hosvd.core.patches.filtering import TileFilter
from napari_hosvd.core.patches.indexing import (
    FIXED_POINT_SCALE,
    accumulate_values,
    compute_flat_indices,
)
from napari_hosvd.core.patches.tiling import TileGrid, replace_span

type Reader = Callable[[Region], torch.Tensor]
"""Returns (volumes, z, y, x) for a spatial region, with unit noise and NaN where missing."""

type Slabs = Iterator[tuple[Region, torch.Tensor]]
"""Consecutive regions along one axis, each with its voxels."""

# Small batches stay in the cache, but many threads then wait for the interpreter lock.
_CPU_BATCH_VOXELS_PER_THREAD = 16_000
_CPU_BATCH_THREAD_RANGE = (3, 12)
_MPS_BATCH_VOXELS = 2**21
_CUDA_BYTES_PER_VOXEL = 4096  # of the card's total memory; a batch uses under half of that
_MIN_TILES_PER_SLAB = 32


@dataclass(frozen=True, eq=False)
class PassRunner:
    """Applies `tile_filter` to `grid`, in slabs along `axis`.

    `on_batch` is called with the number of voxels in each finished batch of tiles.
    """

    tile_filter: TileFilter
    grid: TileGrid
    axis: int
    device: torch.device
    mapper: Mapper
    on_batch: Callable[[int], None]

    def run(self, read_noisy: Reader, read_guide: Reader) -> Slabs:
        """Yield the estimate of the grid's region; the guide is the pilot or the noisy image."""
        axis, grid = self.axis, self.grid
        batch_size = _get_batch_voxels(self.device) // grid.tile_voxels
        slabs = grid.split_into_slabs(axis, max(_MIN_TILES_PER_SLAB, batch_size))
        stops = [slab.region[axis].start for slab in slabs[1:]] + [grid.region[axis].stop]
        submitted = prefetch_items(
            self._submit_slab(slab, read_noisy, read_guide) for slab in slabs
        )
        overlap = None
        for slab, stop, (guide, sums, voxel_counts) in zip(slabs, stops, submitted, strict=True):
            for voxel_count in voxel_counts:
                self.on_batch(voxel_count)
            if overlap is not None:
                sums.narrow(axis + 1, 0, overlap.shape[axis + 1]).add_(overlap)
            start = slab.region[axis].start
            sums, overlap = sums.tensor_split([stop - start], axis + 1)
            change = sums[:-1].div_(sums[-1].clamp_(min=1))
            estimate = guide.narrow(axis + 1, 0, stop - start) + change
            yield replace_span(slab.region, axis, start, stop), estimate

    def _submit_slab(
        self, slab: TileGrid, read_noisy: Reader, read_guide: Reader
    ) -> tuple[torch.Tensor, torch.Tensor, Iterator[int]]:
        """Submit the slab's tiles to the mapper in batches.

        Returns
        -------
        guide
            The slab of the guide image.
        sums
            The sum of the weighted changes and, as one more volume, of the weights.
        voxel_counts
            The size of each batch as it finishes; `sums` is complete after the last one.
        """
        has_pilot = self.tile_filter.parameters.has_pilot
        guide = read_guide(slab.region).contiguous()
        noisy = read_noisy(slab.region).contiguous() if has_pilot else guide
        volume_count, *shape = noisy.shape
        sums = guide.new_zeros(volume_count + 1, *shape, dtype=torch.float32)
        sums_lock = threading.Lock()
        origins, offsets = (
            torch.tensor(compute_flat_indices(coordinates, shape), device=self.device)
            for coordinates in (
                [starts - starts[0] for starts in slab.starts],
                [np.arange(length) for length in slab.tile_shape],
            )
        )

        def gather_tiles(image: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
            rows = image.flatten(1).expand(len(indices), -1, -1)
            values = rows.gather(2, indices[:, None].expand(-1, volume_count, -1))
            return values.unflatten(2, slab.tile_shape)

        def filter_batch(batch_origins: torch.Tensor) -> int:
            indices = batch_origins[:, None] + offsets
            noisy_tiles = gather_tiles(noisy, indices)
            guide_tiles = gather_tiles(guide, indices) if has_pilot else noisy_tiles
            parts = self.tile_filter.filter_tiles(guide_tiles, noisy_tiles)
            values = torch.cat([part.transpose(0, 1) for part in parts])
            values = values.flatten(1).mul_(FIXED_POINT_SCALE)
            with sums_lock:
                accumulate_values(sums.flatten(1), indices.ravel(), values)
            return indices.numel()

        batch_size = max(_get_batch_voxels(self.device) // (slab.tile_voxels * volume_count), 1)
        return guide, sums, self.mapper(filter_batch, origins.split(batch_size))


def prefetch_items[T](items: Iterable[T]) -> Iterator[T]:
    """Yield each item after evaluating the next one, so that the workers always have tasks."""
    iterator = iter(items)
    pending = list(itertools.islice(iterator, 1))
    while pending:
        pending.extend(itertools.islice(iterator, 1))
        yield pending.pop(0)


def create_slab_reader(slabs: Slabs, axis: int) -> Reader:
    """Return a reader of regions that ascend along `axis`; it discards the slabs before them."""
    buffer: list[tuple[Region, torch.Tensor]] = []

    def read_region(region: Region) -> torch.Tensor:
        while not buffer or buffer[-1][0][axis].stop < region[axis].stop:
            buffer.append(next(slabs))
        while buffer[0][0][axis].stop <= region[axis].start:
            buffer.pop(0)
        joined = torch.cat([values for _, values in buffer], axis + 1)
        return joined[:, *get_relative_region(region, buffer[0][0])]

    return read_region


def _get_batch_voxels(device: torch.device) -> int:
    if device.type == "cuda":
        # Total instead of free memory, so that a card repeats its batches and its result.
        return torch.cuda.get_device_properties(device).total_memory // _CUDA_BYTES_PER_VOXEL
    if device.type == "cpu":
        return _CPU_BATCH_VOXELS_PER_THREAD * int(
            np.clip(torch.get_num_threads(), *_CPU_BATCH_THREAD_RANGE)
        )
    return _MPS_BATCH_VOXELS
