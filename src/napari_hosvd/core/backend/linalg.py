"""Mode products and elementwise operations on whole tensors.

`disk_tensor` extends the `singledispatch` functions to data on disk.
"""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import torch

from napari_hosvd.core.backend import torch_compat
from napari_hosvd.core.backend.devices import CPU, lock_device
from napari_hosvd.core.backend.kernels import (
    get_array_module,
    get_native_view,
    map_spans,
    split_for_threads,
)
from napari_hosvd.core.backend.parallel import share_thread_pool
from napari_hosvd.core.backend.tensors import allocate_tensor, get_numpy_dtype, move_tensor

type Matrix = np.ndarray | torch.Tensor
type Factor = Matrix | slice | None
"""A (length, rank) matrix. A slice selects those columns of the identity, and None all of them."""


def convert_matrix_like(matrix: Matrix, x: torch.Tensor) -> torch.Tensor:
    """Return `matrix` with the dtype and device of `x`."""
    if isinstance(matrix, np.ndarray):
        matrix = torch.from_numpy(np.array(matrix, get_numpy_dtype(x), order="C"))
    return move_tensor(matrix, x.device).to(x.dtype)


def get_double_dtype(x: Any) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float64)


@singledispatch
def promote_to_double(x: Any) -> Any:
    """Return `x` in double precision. A tensor on MPS, which has none, moves to the CPU."""
    return (move_tensor(x, CPU) if x.device.type == "mps" else x).to(get_double_dtype(x))


@singledispatch
def mode_dot(x: Any, matrix: Matrix, axis: int) -> Any:
    """Multiply every fiber along `axis` by `matrix`, whose shape is (new length, old length)."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    result = allocate_tensor((*x.shape[:axis], len(matrix), *x.shape[axis + 1 :]), x)
    left = get_native_view(convert_matrix_like(matrix, x))
    fibers = get_native_view(x).reshape(before, -1, after)
    out = get_native_view(result).reshape(before, -1, after)
    matmul = get_array_module(x).matmul

    def multiply_rows(span: slice) -> None:
        matmul(fibers[span, :, 0], left.T, out=out[span, :, 0])

    def multiply_slabs(span: slice) -> None:
        matmul(left, fibers[span], out=out[span])

    def multiply_columns(span: slice) -> None:
        matmul(left, fibers[..., span], out=out[..., span])

    larger = max(x, result, key=torch.numel)
    column_spans = split_for_threads(larger, after)
    if after == 1:
        map_spans(x, multiply_rows, split_for_threads(larger, before))
    elif before >= 4 * len(column_spans):
        map_spans(x, multiply_slabs, split_for_threads(larger, before))
    else:
        map_spans(x, multiply_columns, column_spans)
    return result


@share_thread_pool()
def multiply_modes(x: Any, matrices: dict[int, Matrix]) -> Any:
    """Apply `mode_dot` for each axis and matrix, in the order with the fewest operations."""

    def get_priority(axis: int) -> tuple[float, int]:
        new_length, old_length = matrices[axis].shape
        # In a tie, the largest product uses axis 0.
        return 1 / old_length - 1 / new_length, axis if new_length <= old_length else -axis

    for axis in sorted(matrices, key=get_priority):
        x = mode_dot(x, matrices[axis], axis)
    return x


def project_tensor(x: Any, factors: Sequence[Factor]) -> Any:
    """Return the coordinates of `x` in the columns of each axis's factor."""
    if any(isinstance(factor, slice) for factor in factors):
        x = x[tuple(factor if isinstance(factor, slice) else slice(None) for factor in factors)]
    matrices = {k: u.conj().T for k, u in enumerate(factors) if not isinstance(u, slice | None)}
    return multiply_modes(x, matrices)


def expand_core(core: Any, factors: Sequence[Matrix | None]) -> Any:
    """Return the tensor whose coordinates in `factors` are `core`. None skips an axis."""
    return multiply_modes(core, {k: u for k, u in enumerate(factors) if u is not None})


def subtract_tensors(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Return `a - b` for tensors of one shape and dtype."""

    @np.errstate(invalid="ignore")  # an infinite voxel minus itself is NaN, as intended
    def subtract_span(span: slice) -> None:
        get_array_module(a).subtract(left[span], right[span], out=out[span])

    with lock_device(a.device):
        result = allocate_tensor(tuple(a.shape), a)
        left, right, out = (get_native_view(x).reshape(-1) for x in (a, b, result))
        map_spans(a, subtract_span, split_for_threads(a, len(out)))
    return result


@singledispatch
def square_magnitudes(x: Any) -> Any:
    """Return |x|², elementwise."""
    if x.is_complex():
        return x.abs().square_()
    result = allocate_tensor(tuple(x.shape), x)
    values, out, square = get_native_view(x), get_native_view(result), get_array_module(x).square
    map_spans(x, lambda span: square(values[span], out=out[span]), split_for_threads(x, len(x)))
    return result


def compute_energy(x: torch.Tensor) -> float:
    """Return ‖x‖² in the precision of `x`. Overflow or a missing voxel makes it non-finite."""
    flat = get_native_view(x).reshape(-1)

    def compute_span_energy(span: slice) -> float:
        return float(get_array_module(x).vdot(flat[span], flat[span]).real)

    return sum(map_spans(x, compute_span_energy, split_for_threads(x, len(flat))))


def multiply_transposed(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Return `a @ b.mT` for batches of a few large float32 matrices."""
    if a.device != CPU or not torch_compat.HAS_ONEDNN:
        return a @ b.mT
    products = [torch_compat.multiply_with_onednn(x, y.T) for x, y in zip(a, b, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]
