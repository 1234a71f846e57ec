"""Tensors on disk, on which the functions of `linalg` and `gram` work block by block.

Each block holds whole fibers along one axis. Gram matrices are sums over such blocks, and mode
products map each block to one block of the result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import torch
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.delayed import Delayed

from napari_hosvd.core.backend import gram, linalg
from napari_hosvd.core.backend.chunked import compute_array, get_block_bytes
from napari_hosvd.core.backend.devices import CPU, is_mps_locked, lock_device
from napari_hosvd.core.backend.regions import Region, get_full_region
from napari_hosvd.core.backend.scratch import Chunks, ScratchArray
from napari_hosvd.core.backend.tensors import copy_to_host, get_numpy_dtype, to_numpy, to_tensor
from napari_hosvd.dask_progress import compute_with_progress
from napari_hosvd.memory import get_available_bytes
from napari_hosvd.progress import Progress, ignore_progress

MAX_MEMORY_FRACTION = 1 / 8  # a result that needs more of the available memory stays on disk


@dataclass(frozen=True)
class DiskBackedTensor:
    """The leading corner, of size `shape`, of a scratch array.

    Each block that is read moves to `device`, and then passes through `transforms`.
    """

    scratch: ScratchArray
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    progress: Progress
    transforms: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = ()

    def __getitem__(self, corner: Region) -> "Self | torch.Tensor":
        shape = tuple(len(range(n)[span]) for n, span in zip(self.shape, corner, strict=True))
        return replace(self, shape=shape).load_if_small()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.read_array(get_full_region(self.shape))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read_tensor(self, region: Region) -> torch.Tensor:
        block = to_tensor(self.scratch.read_region(region), self.device)
        for transform in self.transforms:
            block = transform(block)
        return block

    def read_array(self, region: Region) -> np.ndarray:
        return replace(self, device=CPU).read_tensor(region).numpy()

    def load_if_small(self) -> "Self | torch.Tensor":
        """Return an in-memory tensor if the data fits in one block."""
        is_small = self.nbytes <= get_block_bytes()
        return self.read_tensor(get_full_region(self.shape)) if is_small else self

    def to_array(self) -> np.ndarray | da.Array:
        """Return a NumPy array if the data fits in `MAX_MEMORY_FRACTION`, or else a Dask array."""
        is_small = self.nbytes < MAX_MEMORY_FRACTION * get_available_bytes()
        return np.asarray(self) if is_small else self.to_dask()

    def to_dask(self) -> da.Array:
        chunks = [max(sizes) for sizes in self.scratch.chunks]
        read = self._remove_progress().read_array
        return compute_array(read, self.shape, get_numpy_dtype(self), chunks)

    def get_fiber_chunks(self, axis: int, length: int) -> Chunks:
        """Return chunks that span `axis`, and fit in a block even if that axis has `length`."""
        fiber_count = get_block_bytes() // self.dtype.itemsize // length
        sizes = list(self.shape)
        for other in reversed(range(len(sizes))):
            if other != axis:
                sizes[other] = max(1, min(sizes[other], fiber_count))
                fiber_count //= sizes[other]
        return normalize_chunks(tuple(sizes), self.shape)

    def create_tasks(
        self, work: Callable[[torch.Tensor, Region], Any], chunks: Chunks
    ) -> list[Delayed]:
        """Return one task per chunk, which calls `work` with its values and its region."""
        source = self._remove_progress()

        @dask.delayed
        def process_block(region: Region) -> Any:
            with lock_device(source.device):
                return work(source.read_tensor(region), region)

        return [process_block(region) for region in slices_from_chunks(chunks)]

    def _remove_progress(self) -> Self:
        return replace(self, progress=ignore_progress)  # a callback cannot be sent to a cluster


type AnyTensor = torch.Tensor | DiskBackedTensor


def run_tasks(tasks: Sequence[Delayed], progress: Progress) -> tuple[Any, ...]:
    return compute_with_progress(*tasks, progress=progress, is_serial=is_mps_locked())


def _reduce_fibers(
    x: DiskBackedTensor, axis: int, work: Callable[[torch.Tensor], Any], merge: Callable[[Any], Any]
) -> np.ndarray:
    chunks = x.get_fiber_chunks(axis, x.shape[axis])
    parts = x.create_tasks(lambda block, region: copy_to_host(work(block)), chunks)
    while len(parts) > 1:
        parts = [dask.delayed(merge)(parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return run_tasks(parts, x.progress)[0]


@gram.compute_gram.register
def _compute_gram(x: DiskBackedTensor, axis: int, use_double: bool = False) -> np.ndarray:
    return _reduce_fibers(
        x, axis, partial(gram.compute_gram, axis=axis, use_double=use_double), sum
    )


@gram.compute_gram_root.register
def _compute_gram_root(x: DiskBackedTensor, axis: int) -> np.ndarray:
    return _reduce_fibers(x, axis, partial(gram.compute_gram_root, axis=axis), gram.merge_roots)


@linalg.mode_dot.register(DiskBackedTensor)
def _mode_dot(x: DiskBackedTensor, matrix: linalg.Matrix, axis: int) -> Any:
    chunks = x.get_fiber_chunks(axis, max(matrix.shape))
    result_chunks = (*chunks[:axis], (len(matrix),), *chunks[axis + 1 :])
    scratch = ScratchArray(result_chunks, get_numpy_dtype(x))

    def multiply_block(block: torch.Tensor, region: Region) -> None:
        scratch.write_block(region, to_numpy(linalg.mode_dot(block, matrix, axis)))

    run_tasks(x.create_tasks(multiply_block, chunks), x.progress)
    shape = tuple(map(sum, result_chunks))
    return DiskBackedTensor(scratch, shape, x.dtype, x.device, x.progress).load_if_small()


@linalg.square_magnitudes.register
def _square_magnitudes(x: DiskBackedTensor) -> DiskBackedTensor:
    return replace(x, dtype=x.dtype.to_real(), transforms=(*x.transforms, linalg.square_magnitudes))


@linalg.promote_to_double.register
def _promote_to_double(x: DiskBackedTensor) -> DiskBackedTensor:
    return replace(
        x,
        dtype=linalg.get_double_dtype(x),
        device=CPU if x.device.type == "mps" else x.device,
        transforms=(*x.transforms, linalg.promote_to_double),
    )
