"""The Tucker tensor that a fit returns."""

from collections.abc import Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
import torch
from tensorly.tucker_tensor import TuckerTensor

from napari_hosvd.arrays import get_working_dtype, is_lazy
from napari_hosvd.core.backend.chunked import compute_array, get_block_shape
from napari_hosvd.core.backend.devices import CPU, lock_device
from napari_hosvd.core.backend.disk_loading import load_disk_tensor
from napari_hosvd.core.backend.disk_tensor import AnyTensor, DiskBackedTensor
from napari_hosvd.core.backend.linalg import Matrix, convert_matrix_like, expand_core
from napari_hosvd.core.backend.regions import Region, check_region, get_full_region
from napari_hosvd.core.backend.tensors import (
    copy_to_host,
    get_tensor_dtype,
    move_tensor,
    to_numpy,
    to_tensor,
)
from napari_hosvd.progress import ignore_progress
from napari_hosvd.typing import Array, Ranks


class Tucker(TuckerTensor):
    """A TensorLy Tucker tensor whose reconstruction is fast, and needs no particular backend.

    Parameters
    ----------
    core, factors
        All NumPy arrays or all tensors. A core too large for memory is a Dask array.
    dtype
        Of the reconstruction. float32 data that needed a float64 fit keeps its core in float64.
    chunks
        If given, `to_tensor` returns a Dask array with these chunks.
    lower_bound
        If given, `to_tensor` and `reconstruct_region` replace smaller values by it.
    """

    def __init__(
        self,
        core: Any,
        factors: Sequence[Any],
        *,
        dtype: Any = None,
        chunks: Sequence[int] | None = None,
        lower_bound: float | None = None,
    ) -> None:
        # TensorLy's constructor would pass the arrays through its global backend.
        self.core, self.factors = core, list(factors)
        self.shape = tuple(len(factor) for factor in factors)
        self.rank = tuple(core.shape)
        self.dtype = core.dtype if dtype is None else dtype
        self.chunks = chunks
        self.lower_bound = lower_bound

    @classmethod
    def from_fit(cls, core: Any, factors: Sequence[Matrix], ranks: Ranks, data: Array) -> Self:
        """Convert a fit to the array type of `data`."""
        if tuple(core.shape) != ranks:
            core, factors = _pad_to_ranks(core, factors, ranks)
        if isinstance(data, torch.Tensor):
            core = move_tensor(core, data.device)
            factors = [convert_matrix_like(factor, core) for factor in factors]
            return cls(core, factors, dtype=get_tensor_dtype(data))
        core = core.to_array() if isinstance(core, DiskBackedTensor) else copy_to_host(core)
        return cls(
            core,
            [np.array(copy_to_host(factor), core.dtype, order="C") for factor in factors],
            dtype=get_working_dtype(data.dtype),
            chunks=get_block_shape(data) if is_lazy(data) else None,
        )

    def to_tensor(self) -> Any:
        """Return the reconstruction."""
        if is_lazy(self.core):
            return self._expand_from_disk(self.factors)
        if self.chunks:
            return compute_array(self.reconstruct_region, self.shape, self.dtype, self.chunks)
        return self.reconstruct_region(get_full_region(self.shape))

    def reconstruct_region(self, region: Region) -> Any:
        """Return `to_tensor()[region]` in memory, computing only that region.

        `region` has one slice per axis.
        """
        check_region(region, self.shape)
        rows = [factor[span] for factor, span in zip(self.factors, region, strict=True)]
        if is_lazy(self.core):
            return to_numpy(self._expand_from_disk(rows))
        if isinstance(self.core, torch.Tensor):
            with lock_device(self.core.device):
                return self._expand_core(self.core, rows).to(self.dtype)
        values = self._expand_core(to_tensor(self.core, CPU), rows).numpy()
        return values.astype(self.dtype, copy=False)

    def _expand_core(self, core: torch.Tensor, rows: Sequence[Matrix]) -> torch.Tensor:
        values = expand_core(core, rows)
        return values if self.lower_bound is None else values.clamp_(min=self.lower_bound)

    def _expand_from_disk(self, rows: Sequence[Matrix]) -> da.Array:
        result = expand_core(load_disk_tensor(self.core, CPU, ignore_progress)[0], rows)
        is_on_disk = isinstance(result, DiskBackedTensor)
        values = (result.to_dask() if is_on_disk else da.asarray(result.numpy())).astype(self.dtype)
        return values if self.lower_bound is None else values.clip(float(self.lower_bound))


def get_effective_ranks(ranks: Any) -> np.ndarray:
    """Limit each rank to the product of the others, as any fit does. Rows are separate tuples."""
    return np.minimum(ranks, np.prod(ranks, axis=-1, keepdims=True) // ranks)


def _pad_to_ranks(
    core: AnyTensor, factors: Sequence[Matrix], ranks: Ranks
) -> tuple[AnyTensor, list[np.ndarray]]:
    """Add orthonormal columns with zero weight where step 2 found fewer than `ranks`."""

    def extend_basis(factor: np.ndarray, rank: int) -> np.ndarray:
        length, count = factor.shape
        basis, _ = np.linalg.qr(np.hstack([factor, np.eye(length, rank - count)]))
        return np.hstack([factor, basis[:, count:]])

    embeddings = [np.eye(rank, count) for rank, count in zip(ranks, core.shape, strict=True)]
    return expand_core(core, embeddings), list(map(extend_basis, map(copy_to_host, factors), ranks))
