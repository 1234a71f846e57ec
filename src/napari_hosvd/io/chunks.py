"""Computing a Dask array into a file."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_hosvd.progress import Progress
from napari_hosvd.typing import LazyArray

BUFFER_BYTES = 1 << 22


def store_chunks(data: Any, target: Any, progress: Progress) -> None:
    """Compute each chunk of a Dask array once, and assign it to `target`."""
    from napari_hosvd.dask_progress import compute_with_progress

    compute_with_progress(data.store(target, lock=False, compute=False), progress=progress)


def iterate_bytes(
    data: LazyArray, dtype: np.dtype, scratch_directory: Path, progress: Progress
) -> Iterator[bytes]:
    """Yield the voxels of a Dask array in C order, `BUFFER_BYTES` at a time."""
    # Slabs cut across chunks and would compute each many times, so chunks go to disk first.
    with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
        raw_file = _RawFile(Path(directory, "voxels").absolute(), data.shape, dtype)
        with raw_file.path.open("wb") as stream:
            stream.truncate(math.prod(data.shape) * dtype.itemsize)
        store_chunks(data, raw_file, progress)
        with raw_file.path.open("rb") as stream:
            while buffer := stream.read(BUFFER_BYTES):
                yield buffer


@dataclass
class _RawFile:
    """A zero-filled array on disk. A memory map would raise SIGBUS on a full disk."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def __setitem__(self, region: tuple[slice, ...], block: np.ndarray) -> None:
        block = np.ascontiguousarray(block, self.dtype)
        if not block.view(np.uint8).any():
            return
        # Voxels are contiguous in the file from the last axis that the block does not span.
        partial_axes = [axis for axis in range(block.ndim) if block.shape[axis] < self.shape[axis]]
        run_axis = max(partial_axes, default=0)
        indices = np.indices((*block.shape[:run_axis], *[1] * (block.ndim - run_axis)))
        offsets = np.ravel_multi_index(
            [index + span.start for index, span in zip(indices, region, strict=True)], self.shape
        )
        with self.path.open("r+b") as stream:
            for offset, run in zip(offsets.flat, block.reshape(offsets.size, -1), strict=True):
                stream.seek(offset * self.dtype.itemsize)
                stream.write(run.view(np.uint8).data)
