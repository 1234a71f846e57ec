"""Device selection, the fallback to the CPU, and serialized access to Apple's MPS."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.errors import InputError, TooLargeError
from napari_hosvd.typing import Device

CPU = torch.device("cpu")

_ALIASES = {"cuda": "cuda:0", "mps:0": "mps", "cpu:0": "cpu"}
# MPS, cuBLAS and cuSOLVER report a failed allocation as a plain RuntimeError.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED", "Invalid buffer size")

_mps_lock = threading.Lock()
_thread_state = threading.local()


def list_available_devices() -> list[str]:
    """Return the names of the devices that torch reports, fastest first."""
    cuda_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    mps = ["mps"] if torch.backends.mps.is_available() else []
    return [*(f"cuda:{index}" for index in range(cuda_count)), *mps, "cpu"]


@cache
def probe_device(name: str) -> str | None:
    """Run one kernel on the device, and return the error message if that fails.

    torch also reports cards that it has no kernels for, and those of a forked parent process.
    """
    try:
        with lock_device(torch.device(name)):
            torch.ones(1, device=name).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        if not _is_out_of_memory(error):  # which is temporary, and handled by `run_on_device`
            return str(error).partition("\n")[0].rstrip(".")
    return None


def get_array_device(data: Any) -> torch.device:
    """Return the device of a tensor, and the CPU for any other array."""
    return data.device if isinstance(data, torch.Tensor) else CPU


def resolve_device(device: Device, data: Any = None) -> torch.device:
    """Return the device that `device` names, if it can process `data`.

    "auto" selects the device of a tensor, or else the fastest one that can.
    """
    if device == "auto" and isinstance(data, torch.Tensor):
        return data.device
    name = _ALIASES.get(str(device), str(device))
    if name == "cpu":
        return CPU
    names = list_available_devices()
    if device == "auto":
        return torch.device(next(name for name in names if not _find_obstacle(name, data)))
    if name not in names:
        raise InputError(
            f"The device '{device}' is not available here; choose auto, {', '.join(names)}."
        )
    if obstacle := _find_obstacle(name, data):
        raise InputError(f"The device '{device}' cannot be used ({obstacle}); choose auto or cpu.")
    return torch.device(name)


def _find_obstacle(name: str, data: Any) -> str | None:
    """Return the reason why the device cannot process `data`, if there is one."""
    if name == "mps" and is_double_precision(data):
        return "it has no float64"
    return probe_device(name)


def is_double_precision(data: Any) -> bool:
    """Return whether `data` is an array of any kind that is processed as float64 or complex128."""
    dtype = getattr(data, "dtype", None)
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype in (torch.float64, torch.complex128)
    return get_working_dtype(dtype) in (np.float64, np.complex128)


def run_on_device[T](work: Callable[[torch.device], T], device: Device, data: Any = None) -> T:
    """Return `work(resolve_device(device, data))`, while holding `lock_device`.

    Under "auto", `work` runs again on the CPU if the GPU runs out of memory or lacks an operator.
    """
    target = resolve_device(device, data)
    try:
        with lock_device(target):
            return work(target)
    except RuntimeError as error:
        is_unsupported = isinstance(error, NotImplementedError)
        if target == CPU or not (is_unsupported or _is_out_of_memory(error)):
            raise
        cause = "lacks an operator that this job needs" if is_unsupported else "ran out of memory"
        if device != "auto":
            error_type = InputError if is_unsupported else TooLargeError
            raise error_type(f"The device '{device}' {cause}; choose auto or cpu.") from None
    # Outside the handler, whose traceback would keep the GPU's tensors alive.
    warnings.warn(f"{target} {cause}; finishing on the CPU.", stacklevel=3)
    with lock_device(get_array_device(data)):
        return work(CPU)


def _is_out_of_memory(error: Exception) -> bool:
    return any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)


@contextmanager
def lock_device(device: torch.device) -> Iterator[None]:
    """Give this thread exclusive use of MPS, where concurrent calls abort the process.

    It is reentrant, and does nothing for other devices.
    """
    if device.type != "mps" or is_mps_locked():
        yield
        return
    with _mps_lock:
        _thread_state.is_mps_locked = True
        try:
            yield
        finally:
            _thread_state.is_mps_locked = False


def is_mps_locked() -> bool:
    """Return whether this thread holds MPS, and so must not wait for a thread that may need it."""
    return getattr(_thread_state, "is_mps_locked", False)


def _reset_after_fork() -> None:
    global _mps_lock
    _mps_lock = threading.Lock()
    probe_device.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
