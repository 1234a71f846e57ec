"""Voxels as byte streams. Gzip uses ISA-L, which is several times as fast as zlib."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, igzip_threaded

from napari_hosvd.io import chunks
from napari_hosvd.progress import Progress

_THREAD_COUNT = min(os.cpu_count() or 1, 8)
_GZIP_BLOCK_BYTES = 1 << 19
_GZIP_MAGIC = b"\x1f\x8b"


def open_stream(path: Path) -> Any:
    """Open `path` for reading, through gzip if its contents are compressed."""
    # Browsers decompress downloads without renaming them.
    with path.open("rb") as stream:
        is_compressed = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return igzip.open(path) if is_compressed else path.open("rb")


def compress_stream(stream: Any) -> Any:
    """Return a writer that appends a gzip member to `stream`."""
    return igzip_threaded.open(stream, "wb", 1, threads=_THREAD_COUNT, block_size=_GZIP_BLOCK_BYTES)


@contextmanager
def create_stream(path: Path) -> Iterator[Any]:
    """Open `path` for writing, through gzip if its suffix is ".gz" or ".mgz"."""
    with path.open("wb") as stream:
        if path.suffix.lower() not in (".gz", ".mgz"):
            yield stream
            return
        with compress_stream(stream) as compressed_stream:
            yield compressed_stream


def write_voxels(
    stream: Any, voxels: Any, dtype: np.dtype, scratch_directory: Path, progress: Progress
) -> None:
    """Write a NumPy or Dask array of at least three axes in C order, one slab at a time."""
    if not isinstance(voxels, np.ndarray):
        for buffer in chunks.iterate_bytes(voxels, dtype, scratch_directory, progress):
            stream.write(buffer)
        return
    slab_size = max(chunks.BUFFER_BYTES // (math.prod(voxels.shape[-2:]) * dtype.itemsize), 1)
    slabs = [
        voxels[index][start : start + slab_size]
        for index in np.ndindex(voxels.shape[:-3])
        for start in range(0, voxels.shape[-3], slab_size)
    ]
    for done_count, slab in enumerate(slabs, 1):
        stream.write(make_contiguous(slab, dtype).reshape(-1).view(np.uint8).data)
        progress(done_count, len(slabs))


def make_contiguous(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return `np.ascontiguousarray(array, dtype)`, about twice as fast for a transposed volume."""
    if array.ndim < 3 or array.flags.c_contiguous or abs(array.strides[-1]) == array.itemsize:
        return np.require(array, dtype, "C")
    result = np.empty(array.shape, dtype)
    fastest_axis = int(np.argmin(np.abs(array.strides[:-1])))
    source, target = (np.moveaxis(operand, fastest_axis, -1) for operand in (array, result))
    # A copied plane stays in the CPU cache while it is transposed.
    for index in np.ndindex(source.shape[:-2]):
        target[index] = source[index].copy()
    return result
