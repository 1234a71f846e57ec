"""Copying a Dask or Zarr array, in one pass, into a form that can be read along any axis.

A mode product needs whole fibers, which most chunkings scatter over the entire volume.
"""

import math
from typing import Any

import dask
import numpy as np
import torch
from dask.array.core import slices_from_chunks

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.core.backend.chunked import as_dask, get_block_bytes, get_block_shape
from napari_hosvd.core.backend.devices import CPU
from napari_hosvd.core.backend.disk_tensor import AnyTensor, DiskBackedTensor, run_tasks
from napari_hosvd.core.backend.linalg import promote_to_double
from napari_hosvd.core.backend.missing_values import (
    check_finite_voxels,
    compute_finite_peak,
    condition_tensor,
    fill_missing,
    needs_double,
)
from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.backend.scratch import ScratchArray
from napari_hosvd.core.backend.tensors import to_tensor
from napari_hosvd.progress import Progress
from napari_hosvd.typing import LazyArray


def load_disk_tensor(
    data: LazyArray, device: torch.device, progress: Progress
) -> tuple[AnyTensor, Any]:
    """Return the equivalent of `condition_tensor` for lazy data.

    If the data is larger than one block, the mask of missing voxels is replaced by True.
    """
    dtype = get_working_dtype(data.dtype)
    if math.prod(data.shape) * dtype.itemsize <= get_block_bytes():
        return condition_tensor(to_tensor(as_dask(data), device))
    source = as_dask(data).rechunk(get_block_shape(data))
    scratch = ScratchArray(source.chunks, dtype)

    @dask.delayed
    def store_block(values: np.ndarray, region: Region) -> tuple[float, int]:
        block = to_tensor(values, CPU)
        missing = ~block.isfinite()
        scratch.write_block(
            region, (fill_missing(block, missing) if missing.any() else block).numpy()
        )
        return compute_finite_peak(block, missing), int(missing.count_nonzero())

    tasks = list(map(store_block, source.to_delayed().flat, slices_from_chunks(source.chunks)))
    peaks, missing_counts = zip(*run_tasks(tasks, progress), strict=True)
    check_finite_voxels(sum(missing_counts) < source.size)
    tensor = DiskBackedTensor(scratch, source.shape, getattr(torch, dtype.name), device, progress)
    if needs_double(max(peaks)):
        tensor = promote_to_double(tensor)
    return tensor, any(missing_counts) or None
