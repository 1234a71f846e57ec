"""Conversions between the caller's arrays and torch tensors."""

import math
from typing import Any

import numpy as np
import torch
from dask import is_dask_collection

from napari_hosvd.arrays import get_working_dtype, is_lazy
from napari_hosvd.core.backend.devices import CPU, is_mps_locked, lock_device
from napari_hosvd.dask_progress import compute_with_progress
from napari_hosvd.errors import InputError

_SINGLE_DTYPES = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def get_numpy_dtype(tensor: Any) -> np.dtype:
    return np.dtype(str(tensor.dtype).removeprefix("torch."))


def get_tensor_dtype(data: torch.Tensor) -> torch.dtype:
    """Return the equivalent of `get_working_dtype` for a tensor."""
    return torch.promote_types(data.dtype, torch.float32)


def check_image(data: Any) -> Any:
    """Return `data` as a NumPy, torch, Dask or Zarr array, if it is an image. Reads no voxel."""
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "biufc":
        data = np.ma.filled(data.astype(get_working_dtype(data.dtype)), np.nan)
    if not isinstance(data, torch.Tensor):
        if is_lazy(data):
            data = getattr(getattr(data, "variable", None), "data", data)  # unwrap xarray
        else:
            try:
                data = np.asarray(data)
            except ValueError:
                raise InputError("The data must be a rectangular array of numbers.") from None
        if data.dtype.kind not in "biufc":
            raise InputError(f"The data must be an array of numbers, not of type {data.dtype}.")
    if any(map(math.isnan, data.shape)):
        raise InputError("The Dask array's shape is unknown; call its compute_chunk_sizes().")
    if 0 in data.shape:
        raise InputError(f"The data is empty: its shape is {tuple(data.shape)}.")
    if data.ndim < 2:
        raise InputError(f"The data must have at least 2 axes, not {data.ndim}.")
    return data


def check_in_memory(data: Any, job: str) -> None:
    """Raise `InputError` if `data` is lazy, which `job` does not support."""
    if is_lazy(data):
        raise InputError(
            f"{job} needs the whole volume in memory, and this one is read in chunks; "
            "load it, or a crop of it, with numpy.asarray first."
        )


def copy_to_host(array: np.ndarray | torch.Tensor) -> np.ndarray:
    """Return `array` as NumPy, with its dtype unchanged. Data on the CPU is not copied."""
    if isinstance(array, np.ndarray):
        return array
    with lock_device(array.device):
        tensor = array.detach().resolve_conj()
        if tensor.device != CPU:
            tensor = _allocate_on_host(tensor.shape, tensor).copy_(tensor)
        return tensor.numpy()


def to_numpy(data: Any) -> np.ndarray:
    """Return a C-ordered array of the working dtype. It may share memory with `data`."""
    if isinstance(data, torch.Tensor):
        return to_tensor(data, CPU).numpy()
    if is_dask_collection(data):
        (data,) = compute_with_progress(data, is_serial=is_mps_locked())
    array = np.asarray(data)
    array = np.require(array, get_working_dtype(array.dtype), ["C", "A"])
    # A flipped axis of length 1 counts as contiguous, but keeps its negative stride.
    return array.reshape(-1).reshape(array.shape)


def to_tensor(data: Any, device: torch.device) -> torch.Tensor:
    """Return a contiguous tensor of the working dtype. It may alias `data`: do not write to it.

    On MPS, which has no float64, double precision data is rounded to single precision.
    """
    if not isinstance(data, torch.Tensor):
        # Unlike from_numpy, DLPack accepts read-only arrays without a warning.
        data = torch.from_dlpack(to_numpy(data))
    with lock_device(data.device):
        tensor = data.detach().resolve_conj()
        return move_tensor(tensor.to(get_tensor_dtype(tensor)), device).contiguous()


def move_tensor(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`. Only MPS changes the dtype, from double to single precision."""
    if tensor.device == device:
        return tensor
    if device == CPU:
        return torch.from_numpy(copy_to_host(tensor))
    if device.type == "mps":
        tensor = tensor.to(_SINGLE_DTYPES.get(tensor.dtype, tensor.dtype))
    with lock_device(device):
        return tensor.to(device)


def convert_like_input(result: torch.Tensor, data: Any) -> Any:
    """Return `result` as a tensor on the device of `data` if that is one, or else as NumPy."""
    if isinstance(data, torch.Tensor):
        return move_tensor(result, data.device)
    return copy_to_host(result)


def allocate_tensor(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    """Return an uninitialized tensor with the dtype and device of `like`."""
    return _allocate_on_host(shape, like) if like.device == CPU else like.new_empty(shape)


def _allocate_on_host(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    # NumPy requests huge pages, which make the first write several times faster.
    return torch.from_numpy(np.empty(shape, get_numpy_dtype(like)))
