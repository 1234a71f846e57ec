"""Reading an estimate and its reference together, one tile at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from napari_hosvd.arrays import binarize_mask, check_mask_shape, is_lazy
from napari_hosvd.core.backend.devices import is_double_precision, run_on_device
from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.backend.tensors import check_image, to_tensor
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress
from napari_hosvd.typing import Array, Device

_SMALL_TILE = 2**18  # voxels: fits a CPU's cache
_LARGE_TILE = 2**23  # voxels: amortizes a read from disk or a kernel launch
_LAST_AXIS_PENALTY = 16  # long rows along the last axis keep the inner loops fast


@dataclass(frozen=True)
class TiledPair:
    """An estimate, its reference and an optional mask, all of matching shapes."""

    estimate: Any
    reference: Any
    mask: Any
    device: torch.device

    def list_regions(self, overlap: Sequence[int]) -> list[Region]:
        """Return regions that cover the data, each sharing `overlap` voxels with the next."""
        lazy = [array for array in (self.reference, self.estimate) if is_lazy(array)]
        max_size = _SMALL_TILE if self.device.type == "cpu" and not lazy else _LARGE_TILE
        lengths = [n - extra for n, extra in zip(self.reference.shape, overlap, strict=True)]
        chunks = [int(np.max(sizes)) for sizes in lazy[0].chunks] if lazy else [1] * len(lengths)
        steps = _select_tile_shape(lengths, overlap, chunks, max_size)
        spans = (
            [slice(start, start + step + extra) for start in range(0, length, step)]
            for length, step, extra in zip(lengths, steps, overlap, strict=True)
        )
        return list(itertools.product(*spans))

    def read_tiles(
        self, overlap: Sequence[int], progress: Progress
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]]:
        """Yield the estimate, the reference and the mask of each region that the mask touches."""
        regions = self.list_regions(overlap)
        for index, region in enumerate(regions):
            progress(index, len(regions))
            x, y = (to_tensor(a[region], self.device) for a in (self.estimate, self.reference))
            if self.mask is None:
                yield x, y, None
                continue
            mask = binarize_mask(to_tensor(self.mask[region[-self.mask.ndim :]], self.device))
            if mask.any():
                yield x, y, mask.expand(x.shape)
        progress(len(regions), len(regions))


def run_on_pair(
    work: Callable[[TiledPair], float],
    estimate: Array,
    reference: Array,
    mask: Array | None,
    device: Device,
) -> float:
    """Validate the arrays, and call `work` with them on a device that supports both."""
    arrays = check_image(estimate), check_image(reference)
    shape, reference_shape = (tuple(array.shape) for array in arrays)
    if shape != reference_shape:
        raise InputError(
            f"The estimate has shape {shape}, but the reference has {reference_shape}."
        )
    if mask is not None:
        mask = check_image(mask)
        check_mask_shape(mask.shape, shape)
    most_restrictive = max(arrays, key=lambda x: (is_double_precision(x), torch.is_tensor(x)))
    return run_on_device(lambda d: work(TiledPair(*arrays, mask, d)), device, most_restrictive)


def _select_tile_shape(
    lengths: Sequence[int], overlap: Sequence[int], chunks: Sequence[int], max_size: int
) -> list[int]:
    """Halve `lengths` down to `max_size` voxels: between chunks, and where overlap costs least."""
    steps = list(lengths)

    def get_split_priority(axis: int) -> tuple[bool, float]:
        cost = (overlap[axis] + 1e-9) * (_LAST_AXIS_PENALTY if axis == len(steps) - 1 else 1)
        return steps[axis] > chunks[axis], (steps[axis] - 1) / cost

    while math.prod(steps) > max_size:
        axis = max(range(len(steps)), key=get_split_priority)
        unit = chunks[axis] if steps[axis] > chunks[axis] else 1
        steps[axis] = math.ceil(steps[axis] / unit / 2) * unit
    return steps
