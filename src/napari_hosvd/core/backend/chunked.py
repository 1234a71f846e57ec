"""Dask arrays in blocks that fit in memory, independent of the chunks of their source."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.array.slicing import normalize_index

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.core.backend.regions import Region, get_full_region, get_region_shape
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.dask_progress import get_worker_count
from napari_hosvd.memory import get_available_bytes

LARGEST_BLOCK = 2**25  # bytes
SMALLEST_BLOCK = 2**20
COPIES_PER_THREAD = 12


def get_block_bytes() -> int:
    """Return the block size at which all of Dask's workers fit in the available memory."""
    budget = get_available_bytes() // (COPIES_PER_THREAD * get_worker_count())
    return min(LARGEST_BLOCK, max(budget, SMALLEST_BLOCK))


def as_dask(data: Any) -> da.Array:
    return data if isinstance(data, da.Array) else da.from_array(data, data.chunks, name=False)


def get_block_shape(data: Any) -> tuple[int, ...]:
    """Merge whole chunks of `data` into an approximate cube of at most `get_block_bytes`."""
    shape = list(map(int, data.chunksize if isinstance(data, da.Array) else data.chunks))
    max_voxel_count = get_block_bytes() // get_working_dtype(data.dtype).itemsize
    while 2 * math.prod(shape) <= max_voxel_count:
        partial_axes = [axis for axis, length in enumerate(data.shape) if shape[axis] < length]
        if not partial_axes:
            break
        axis = min(reversed(partial_axes), key=shape.__getitem__)
        shape[axis] = min(2 * shape[axis], data.shape[axis])
    return tuple(min(size, length) for size, length in zip(shape, data.shape, strict=True))


def read_region(data: Any, region: Region) -> np.ndarray:
    """Read `data[region]` from inside a Dask task.

    Adjacent regions read their shared chunks again. As dependencies in the graph, a whole plane
    of those chunks would stay in memory.
    """
    part = data[region]
    return to_numpy(part.compute(scheduler="synchronous") if isinstance(part, da.Array) else part)


class RegionArray(da.Array):
    """A Dask array whose slices compute only their own voxels, not every chunk that they cross."""

    _build: Callable[[Region], da.Array]
    _original_name: str

    @classmethod
    def from_builder(cls, build: Callable[[Region], da.Array], shape: Sequence[int]) -> Self:
        """Return the array whose slice at any region is `build(region)`."""
        plain = build(get_full_region(shape))
        meta = np.empty((0,) * plain.ndim, plain.dtype)
        array = cls(plain.dask, plain.name, plain.chunks, meta=meta)
        array._build, array._original_name = build, plain.name
        return array

    def __getitem__(self, index: Any) -> da.Array:
        items = index if isinstance(index, tuple) else (index,)
        is_basic = all(i is ... or isinstance(i, int | np.integer | slice) for i in items)
        # Assigning to a Dask array changes its name.
        if not is_basic or self.name != self._original_name:
            return super().__getitem__(index)
        items = normalize_index(items, self.shape)
        spans = [range(length)[i] for i, length in zip(items, self.shape, strict=True)]
        if any(isinstance(span, range) and (span.step != 1 or not span) for span in spans):
            return super().__getitem__(index)
        region = tuple(
            slice(s.start, s.stop) if isinstance(s, range) else slice(s, s + 1) for s in spans
        )
        return self._build(region)[tuple(slice(None) if isinstance(s, range) else 0 for s in spans)]


class _RegionSource:
    """An array-like for `da.from_array`: one region of an array that is computed on demand."""

    def __init__(
        self, compute: Callable[[Region], np.ndarray], region: Region, dtype: np.dtype
    ) -> None:
        self.compute, self.region, self.dtype = compute, region, dtype
        self.shape = get_region_shape(region)
        self.ndim = len(region)

    def __getitem__(self, index: Region) -> np.ndarray:
        spans = [range(s.start, s.stop)[i] for s, i in zip(self.region, index, strict=True)]
        return self.compute(tuple(slice(s.start, s.stop) for s in spans)).astype(self.dtype)


def compute_array(
    compute: Callable[[Region], np.ndarray],
    shape: Sequence[int],
    dtype: np.dtype,
    chunks: Sequence[int],
) -> RegionArray:
    """Return the Dask array whose values in any region are `compute(region)`."""

    def build(region: Region) -> da.Array:
        return da.from_array(
            _RegionSource(compute, region, dtype),
            tuple(chunks),
            name=False,
            meta=np.empty((0,) * len(region), dtype),
            getitem=_read_source,
        )

    return RegionArray.from_builder(build, shape)


def _read_source(source: _RegionSource, region: Region, *_: Any, **__: Any) -> np.ndarray:
    # Unlike Dask's own getter, this one is never fused with later indexing.
    return source[region]


def _combine_lazily(
    combine: Callable[[da.Array, da.Array], da.Array], data: Any, result: da.Array
) -> da.Array:
    """Apply `combine` to matching regions of `data` and `result`, in the chunks of `result`."""
    source = as_dask(data)

    def build(region: Region) -> da.Array:
        part = result[region]
        return combine(source[region].rechunk(part.chunks), part)

    return RegionArray.from_builder(build, result.shape)


def restore_missing_voxels(result: da.Array, data: Any) -> da.Array:
    """Return `result`, with NaN wherever `data` is not finite."""
    nan = result.dtype.type(np.nan)
    return _combine_lazily(lambda x, y: da.where(da.isfinite(x), y, nan), data, result)


def compute_lazy_residual(data: Any, result: da.Array) -> da.Array:
    """Return `data - result` as a Dask array."""
    return _combine_lazily(lambda x, y: x.astype(y.dtype) - y, data, result)
