"""Patch-wise HOSVD of a lazy array, block by block."""

import math

import dask.array as da
import numpy as np
import torch

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.core.backend.chunked import compute_array, get_block_bytes, read_region
from napari_hosvd.core.backend.devices import run_on_device
from napari_hosvd.core.backend.regions import Region, pad_region
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.patches.image import NoisyImage, PatchOptions, get_halo
from napari_hosvd.progress import ignore_progress
from napari_hosvd.typing import Array, Device, LazyArray

MIN_CHUNK_LENGTH = 32


def denoise_lazily(
    data: LazyArray, mask: Array | None, options: PatchOptions, device: Device
) -> da.Array:
    """Return the denoised Dask array. Each block is read with its halo, so there are no seams."""
    halo, dtype = get_halo(data.shape), get_working_dtype(data.dtype)

    def compute_block(region: Region) -> np.ndarray:
        padded = pad_region(region, halo, data.shape)
        block = read_region(data, padded)
        block_mask = None if mask is None else read_region(mask, padded[-mask.ndim :])

        def denoise_on_device(target: torch.device) -> torch.Tensor:
            image = NoisyImage(block, block_mask, padded, options, target)
            return image.denoise(region, ignore_progress)

        return to_numpy(run_on_device(denoise_on_device, device, block))

    return compute_array(compute_block, data.shape, dtype, _select_chunks(data.shape, halo, dtype))


def _select_chunks(shape: tuple[int, ...], halo: tuple[int, ...], dtype: np.dtype) -> list[int]:
    """Return chunks with the smallest halo for their size. Axes within the halo are not split."""
    chunks = list(shape)
    split_axes = sorted((k for k in range(len(shape)) if halo[k] < shape[k]), key=shape.__getitem__)
    unsplit_size = math.prod(shape) / math.prod(shape[axis] for axis in split_axes)
    available_voxels = get_block_bytes() / dtype.itemsize / unsplit_size
    for index, axis in enumerate(split_axes):
        length = max(available_voxels ** (1 / (len(split_axes) - index)), MIN_CHUNK_LENGTH)
        chunks[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / length))
        available_voxels /= chunks[axis]
    return chunks
