"""Gram matrices of unfoldings, accumulated over blocks of columns.

`disk_tensor` extends the `singledispatch` functions to data on disk.
"""

import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from napari_hosvd.core.backend.kernels import (
    BLOCK_SIZE,
    get_array_module,
    get_native_view,
    map_spans,
    split_for_threads,
    split_range,
)
from napari_hosvd.core.backend.linalg import promote_to_double
from napari_hosvd.core.backend.tensors import copy_to_host

_GPU_BLOCK_SIZE = 2**24  # elements: saturates the GPU, and bounds the temporary copies
_GPU_SUM_LENGTH = 512  # terms of one float32 sum


def _to_host_double(array: Any) -> np.ndarray:
    array = copy_to_host(array)
    return array.astype(np.result_type(array.dtype, np.float64), copy=False)


def _map_column_blocks[R](x: torch.Tensor, axis: int, work: Callable[[Any], R]) -> list[R]:
    """Apply `work` to each block of columns of the unfolding, which is never formed whole."""
    length, module = x.shape[axis], get_array_module(x)
    moved = module.moveaxis(get_native_view(x), axis, 0)
    block_size = max(BLOCK_SIZE if module is np else _GPU_BLOCK_SIZE, 4 * length**2)
    count = math.ceil(x.numel() / block_size)
    thread_count = len(split_for_threads(x, x.numel()))
    if count > thread_count:
        count = math.ceil(count / thread_count) * thread_count
    else:
        count = min(thread_count, 2 * count)
    split_axis = max(range(1, x.ndim), key=lambda other: min(moved.shape[other], count))

    def process_block(span: slice) -> R:
        return work(moved[(slice(None),) * split_axis + (span,)].reshape(length, -1))

    return map_spans(x, process_block, split_range(moved.shape[split_axis], count))


@singledispatch
def compute_gram(x: Any, axis: int, use_double: bool = False) -> Any:
    """Return A·Aᴴ in float64 for the unfolding A along `axis`: a tensor on a GPU, or else NumPy.

    The products use the dtype of `x`, or double precision if `use_double`.
    """

    def compute_block_gram(block: Any) -> Any:
        if isinstance(block, torch.Tensor):
            return _compute_gpu_gram(promote_to_double(block) if use_double else block)
        block = _to_host_double(block) if use_double else block
        return block @ block.conj().T

    first, *others = _map_column_blocks(x, axis, compute_block_gram)
    total = first if isinstance(first, torch.Tensor) else _to_host_double(first)
    for part in others:
        total += part
    return total


def _compute_gpu_gram(block: torch.Tensor) -> torch.Tensor:
    """Multiply short groups of columns in one batch, and sum the products in float64."""
    width = max(_GPU_SUM_LENGTH, len(block))
    if remainder := block.shape[1] % width:
        block = functional.pad(block, (0, width - remainder))
    groups = block.unflatten(1, (-1, width)).movedim(1, 0)
    return promote_to_double(groups @ groups.mH).sum(0)


def merge_roots(roots: Sequence[np.ndarray]) -> np.ndarray:
    """Return one square root of the sum of the Gram matrices of `roots`."""
    return np.transpose(np.linalg.qr(np.hstack(roots).T, mode="r"))


@singledispatch
def compute_gram_root(x: Any, axis: int) -> np.ndarray:
    """Return L with L·Lᴴ = `compute_gram(x, axis)`. QR is slow, but does not square the data."""
    if x.shape[axis] ** 2 > x.numel():
        return np.moveaxis(_to_host_double(x), axis, 0).reshape(x.shape[axis], -1)
    return merge_roots(_map_column_blocks(x, axis, lambda a: merge_roots([_to_host_double(a)])))
