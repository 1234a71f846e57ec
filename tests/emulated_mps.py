"""An emulation of Apple's MPS device on the CPU, with the restrictions of the real one.

It rejects float64, operands on different devices and conversion to NumPy, and records calls that
could overlap with those of another thread.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from napari_hosvd.core.backend import devices

MPS = torch.device("mps", 0)
DEVICE_PROPERTIES = {"device": MPS, "is_mps": True, "is_cpu": False}
METADATA_METHODS = {"__get__", "__len__", "dim", "is_complex", "numel", "size", "view"}
INDEXING_METHODS = {"__getitem__", "__setitem__"}


class MpsTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class MpsMode(TorchFunctionMode):
    def __init__(self, unlocked_calls):
        super().__init__()
        self.unlocked_calls = unlocked_calls

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        has_mps_input = any(isinstance(x, MpsTensor) for x in tensors)
        if name == "__get__" and has_mps_input and function.__self__.__name__ in DEVICE_PROPERTIES:
            return DEVICE_PROPERTIES[function.__self__.__name__]
        target = pop_target_device(name, args, kwargs)
        if not has_mps_input and target != "mps":
            if target and name not in ("to", "cpu"):
                kwargs["device"] = target
            return function(*args, **kwargs)
        is_slicing = name == "__getitem__" and len(tensors) == 1
        if not (name in METADATA_METHODS or is_slicing or devices.is_mps_locked()):
            self.record_unlocked_call()
        if name in ("numpy", "__array__", "__dlpack__") and not kwargs.get("force"):
            raise TypeError("can't convert mps:0 device type tensor to numpy.")
        if name in ("to", "cpu") and target:
            dtypes = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.dtype)]
            dtype = next(iter(dtypes), tensors[-1].dtype)
            if has_mps_input and dtype in (torch.float64, torch.complex128):
                raise TypeError("A copy from MPS cannot also convert to float64.")
            result = args[0].to(dtype, copy=(target == "mps") != has_mps_input)
        else:
            check_operands(name, tensors, target)
            result = function(*args, **kwargs)
        if target == "cpu" or name == "copy_":
            return args[0] if name == "copy_" else result.as_subclass(torch.Tensor)
        if isinstance(result, torch.Size):
            return result
        return tree_map_only(torch.Tensor, place_on_mps, result)

    def record_unlocked_call(self):
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("napari_hosvd"):
            frame = frame.f_back
        if frame:
            self.unlocked_calls.add(f"{frame.f_globals['__name__']}.{frame.f_code.co_name}")


def pop_target_device(name, args, kwargs):
    """Return the type of the device that a call names, and remove it from `kwargs`."""
    device = "cpu" if name == "cpu" else kwargs.pop("device", None)
    if name == "to" and len(args) > 1 and not isinstance(args[1], torch.dtype):
        device = MPS if isinstance(args[1], MpsTensor) else getattr(args[1], "device", args[1])
    return device and torch.device(device).type


def check_operands(name, tensors, target):
    if target or name == "copy_":
        return
    # A tensor on MPS accepts indices on the CPU.
    operands = tensors[:1] if name in INDEXING_METHODS else [x for x in tensors if x.ndim]
    if not all(isinstance(x, MpsTensor) for x in operands):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device.")


def place_on_mps(tensor):
    if tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype.")
    return tensor if isinstance(tensor, MpsTensor) else tensor.as_subclass(MpsTensor)


@contextmanager
def emulate_mps():
    """Make MPS the only GPU, in all threads. Yield the functions that used it without the lock."""
    unlocked_calls = set()
    run_thread = threading.Thread.run

    def run_thread_with_mode(thread):
        with MpsMode(unlocked_calls):
            run_thread(thread)

    with (
        pytest.MonkeyPatch.context() as patch,
        MpsMode(unlocked_calls),
        ThreadPoolExecutor(2) as pool,
        dask.config.set(pool=pool),  # the threads of Dask's default pool outlive the emulation
    ):
        patch.setattr(threading.Thread, "run", run_thread_with_mode)
        patch.setattr(devices, "list_available_devices", lambda: ["mps", "cpu"])
        patch.setattr(devices, "probe_device", lambda name: None)
        yield unlocked_calls
