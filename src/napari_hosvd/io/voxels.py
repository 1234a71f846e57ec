"""Validating voxel arrays and converting their types, for every reader and writer."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_hosvd.arrays import is_lazy
from napari_hosvd.errors import InputError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.io.streams import make_contiguous
from napari_hosvd.memory import check_available_memory

MAX_AXIS_COUNT = 7
"""The limit of NIfTI."""


def check_stored_shape(path: Path, shape: Sequence[int], bytes_per_voxel: int) -> None:
    """Refuse a header whose `shape` is not that of an image, or does not fit in memory."""
    shape = tuple(map(int, shape))
    if not 2 <= len(shape) <= MAX_AXIS_COUNT or min(shape) < 1:
        raise InputError(f"Its header gives the shape {shape}, which is not an image.")
    check_available_memory(
        math.prod(shape) * bytes_per_voxel,
        f"Reading {path}, whose header claims {format_ranks(shape)} voxels,",
    )


def convert_to_native(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """Return a writable, C-contiguous array in native byte order."""
    dtype = (dtype or array.dtype).newbyteorder("=")
    return np.require(make_contiguous(array, dtype), requirements="W")


def convert_to_array(data: Any) -> Any:
    """Return a Dask array for lazy `data`, and otherwise a NumPy array."""
    if hasattr(data, "to_tensor"):
        data = data.to_tensor()
    if hasattr(data, "detach"):
        data = data.detach().resolve_conj().cpu().numpy()
    if is_lazy(data):
        import dask.array as da

        if not isinstance(data, da.Array):
            # With a content-derived name, napari's cache would show the store before a save.
            data = da.from_array(data, data.chunks, name=False)
    elif np.ma.is_masked(data):
        data = data.astype(np.promote_types(data.dtype, np.float32)).filled(np.nan)
    else:
        data = np.asarray(data)
    if data.dtype.kind not in "biufc" or not 2 <= data.ndim <= MAX_AXIS_COUNT or 0 in data.shape:
        raise InputError(
            f"An image has numbers along 2 to {MAX_AXIS_COUNT} axes, "
            f"but this has type {data.dtype} and shape {data.shape}."
        )
    return data


def get_storable_dtype(dtype: np.dtype) -> np.dtype:
    """Return the native type that file formats use for `dtype`."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))


def cast_exactly(data: Any, dtype: type[np.generic], message: str) -> Any:
    """Convert a NumPy or Dask array to `dtype`; raise `InputError(message)` if a value changes."""
    if is_lazy(data):
        return data.map_blocks(cast_exactly, dtype, message, meta=np.empty((0,) * data.ndim, dtype))
    with np.errstate(invalid="ignore"):
        converted = data.astype(dtype)
    if not np.array_equal(converted, data):
        raise InputError(message)
    return converted


def check_real(data: Any, path: Path) -> None:
    if data.dtype.kind == "c":
        raise InputError(f"{path.name} cannot hold complex data; save it as .nii.gz.")
