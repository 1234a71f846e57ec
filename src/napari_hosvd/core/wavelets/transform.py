"""One level of a periodic wavelet transform, as banded matrix products."""

from functools import lru_cache

import numpy as np
import pywt
import torch
from scipy import sparse

from napari_hosvd.core.backend.tensors import allocate_tensor

_BAND_ROWS = 16
_CACHE_BLOCK_SIZE = 2**20  # voxels that every band reads before the next block


def decompose_level(data: torch.Tensor, wavelet: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the coefficients of one level, and a buffer of the same size."""
    even_shape = torch.Size(length + length % 2 for length in data.shape)
    buffers = [allocate_tensor(even_shape, data), allocate_tensor(even_shape, data)]
    return _apply_bands(data, buffers, even_shape, wavelet, inverse=False), buffers[data.ndim % 2]


def reconstruct_level(
    coefficients: torch.Tensor, buffer: torch.Tensor, shape: torch.Size, wavelet: str
) -> torch.Tensor:
    """Invert `decompose_level` for data of this `shape`. It overwrites both tensors."""
    return _apply_bands(coefficients, [buffer, coefficients], shape, wavelet, inverse=True)


def get_subband(coefficients: torch.Tensor, parity: int) -> torch.Tensor:
    """Return the all-low-pass (0) or all-high-pass (1) subband. Each axis interleaves the two."""
    return coefficients[(slice(parity, None, 2),) * coefficients.ndim]


def get_filter_centers(data: torch.Tensor, wavelet: str) -> torch.Tensor:
    """Return the voxel with the largest weight in each coefficient of the finest subband."""
    high_pass = np.abs(pywt.Wavelet(wavelet).dec_hi)
    shift = len(high_pass) // 2 - int(high_pass.argmax())
    starts = [shift % 2 if length % 2 == 0 else 0 for length in data.shape]
    subsampled = data[tuple(slice(start, None, 2) for start in starts)]
    return subsampled.contiguous().roll([-(shift // 2)] * data.ndim, list(range(data.ndim)))


def _apply_bands(
    data: torch.Tensor, buffers: list[torch.Tensor], shape: torch.Size, wavelet: str, inverse: bool
) -> torch.Tensor:
    """Filter every axis, which gives `shape`, alternating between the two buffers."""
    # Each step moves the last axis to the front, so all steps are plain matrix products.
    lengths = zip(data.shape[::-1], shape[::-1], strict=True)
    for step, (old_length, new_length) in enumerate(lengths):
        source = data.view(-1, old_length).T
        data = buffers[step % 2].view(-1)[: new_length * source.shape[1]].view(new_length, -1)
        bands = _build_bands(
            new_length if inverse else old_length, wavelet, inverse, data.dtype, data.device
        )
        width = max(_CACHE_BLOCK_SIZE // old_length, 1) if data.is_cpu else source.shape[1]
        for part, out in zip(source.split(width, 1), data.split(width, 1), strict=True):
            for rows, columns, block, beta in bands:
                out[rows].addmm_(block, part[columns], beta=beta)
    return data.view(shape)


@lru_cache(maxsize=64)
def _build_bands(
    length: int, wavelet: str, inverse: bool, dtype: torch.dtype, device: torch.device
) -> list[tuple[slice, slice, torch.Tensor, int]]:
    """Split the transform's matrix into dense blocks. `beta` is 1 if one adds to another."""
    filters = np.array(pywt.Wavelet(wavelet).filter_bank[:2])
    even_length, tap_count = length + length % 2, filters.shape[1]
    row, tap = np.indices((even_length, tap_count)).reshape(2, -1)
    column = (row - row % 2 + tap_count // 2 - tap) % even_length
    if inverse:
        matrix = sparse.csr_array((filters[row % 2, tap], (column, row)))[:length]
    else:
        # An odd axis repeats its last sample.
        matrix = sparse.csr_array((filters[row % 2, tap], (row, column.clip(max=length - 1))))
    bands = []
    for start in range(0, matrix.shape[0], _BAND_ROWS):
        rows = slice(start, start + _BAND_ROWS)
        strip = matrix[rows]
        used_columns = np.unique(strip.indices)
        # At either end the filter wraps around, which gives a second group of columns.
        groups = np.split(used_columns, np.flatnonzero(np.diff(used_columns) > 1) + 1)
        for index, group in enumerate(groups):
            columns = slice(int(group[0]), int(group[-1]) + 1)
            block = torch.from_numpy(strip[:, columns].toarray()).to(dtype).to(device)
            bands.append((rows, columns, block, min(index, 1)))
    return bands
