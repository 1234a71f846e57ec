"""Arrays whose voxels are computed when they are read, for display during a slider drag."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from napari_hosvd.core.backend.regions import Region, get_region_shape


class DeferredArray(NDArrayOperatorsMixin):
    """A read-only array that computes a slice on its own, and every voxel for any other access.

    Parameters
    ----------
    compute_region
        Returns the voxels of one region.
    compute_all
        Returns the whole array, which it must cache.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        compute_region: Callable[[Region], np.ndarray],
        compute_all: Callable[[], np.ndarray],
    ) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)
        self._compute_region, self._compute_all = compute_region, compute_all

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple) else (key,)
        region = self._convert_to_region(indices)
        if region is None or sum(length > 1 for length in get_region_shape(region)) > 2:
            return self._compute_all()[key]
        squeeze = tuple(slice(None) if isinstance(index, slice) else 0 for index in indices)
        return self._compute_region(region)[squeeze]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._compute_all(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        arrays = [np.asarray(x) if isinstance(x, DeferredArray) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Forward the public attributes of `numpy.ndarray`, such as `mean`, to the whole array."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._compute_all(), name)

    def _convert_to_region(self, indices: tuple[Any, ...]) -> Region | None:
        """Return the non-empty region that `indices` select; None for any other indexing."""
        if len(indices) > self.ndim or not all(type(index) in (int, slice) for index in indices):
            return None
        region = []
        padded_indices = indices + (slice(None),) * (self.ndim - len(indices))
        for index, length in zip(padded_indices, self.shape, strict=True):
            selected = range(length)[index]
            if isinstance(selected, int):
                selected = range(selected, selected + 1)
            if selected.step != 1 or not selected:
                return None
            region.append(slice(selected.start, selected.stop))
        return tuple(region)
