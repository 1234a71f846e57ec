"""Rules about array kinds and masks. They need no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_hosvd.errors import InputError


def is_lazy(data: object) -> bool:
    """Return whether `data` is read chunk by chunk, as Dask, Zarr and chunked HDF5 arrays are."""
    return getattr(data, "chunks", None) is not None


def get_working_dtype(dtype: np.dtype) -> np.dtype:
    """Return float32, unless `dtype` is double precision or complex."""
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize >= 8 else np.float32)


def is_spatial_match(shape: Sequence[int], data_shape: Sequence[int]) -> bool:
    """Return whether `shape` is `data_shape`, with or without the leading non-spatial axes."""
    return tuple(shape) in (tuple(data_shape), tuple(data_shape)[-3:])


def check_mask_shape(shape: Sequence[int], data_shape: Sequence[int], name: str = "mask") -> None:
    """Raise `InputError` unless `shape` is that of the data or of one of its volumes."""
    if not is_spatial_match(shape, data_shape):
        raise InputError(
            f"The {name} has shape {tuple(shape)}, but the data has shape {tuple(data_shape)}."
        )


def binarize_mask(mask: Any) -> Any:
    """Return a boolean array of the same kind as `mask`, false where it is 0 or NaN."""
    return (mask != 0) & (mask == mask)


def is_complex(data: Any) -> bool:
    """Return whether an array of any kind holds complex values."""
    return "complex" in str(data.dtype)
