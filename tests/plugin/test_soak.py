"""A leak test over many rounds of opening, tuning and closing."""

import ctypes
import gc
import platform
import threading
import weakref

import numpy as np
import psutil
import pytest
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

import napari_hosvd as nh
from napari_hosvd.plugin.widgets.workflow import WorkflowWidget

WARM_UP_ROUND_COUNT = 2


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _names.split())


def measure_allocated_bytes():
    # With glibc, resident memory varies by tens of megabytes with the earlier tests.
    if platform.libc_ver()[0] != "glibc":
        return psutil.Process().memory_info().rss
    get_info = ctypes.CDLL(None).mallinfo2
    get_info.restype = MallocInfo
    info = get_info()
    return info.uordblks + info.hblkhd


# A real window is slow, but only there can the comparison leak.
@pytest.mark.parametrize(
    ("kind", "round_count", "change_count"), [("model", 20, 25), ("viewer", 3, 2)]
)
def test_repeated_use_leaks_no_memory_or_thread(
    request, qtbot, tmp_path, kind, round_count, change_count
):
    viewer = request.getfixturevalue(kind)
    data = np.random.default_rng(0).normal(size=(32, 48, 48)).astype(np.float32)
    path, threads = nh.save(tmp_path / "a.nii", data), set(threading.enumerate())
    qtbot.addWidget(dock := WorkflowWidget(viewer))
    state, arrays, measurements = dock.session, [], []
    for round_index in range(1, WARM_UP_ROUND_COUNT + round_count + 1):
        state.open(path)
        state.wait()
        state.compare() if kind == "viewer" else state.run()
        state.wait()
        for rank in range(3, 3 + change_count):
            dock.denoise.ranks.sliders[0].setValue(rank)
            state.jobs.wait()
            arrays += [weakref.ref(layer.data) for layer in viewer.layers]
        assert state.result.ranks[0] == 2 + change_count
        viewer.layers.clear()
        state.wait()
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        gc.collect()  # as a real window does whenever a layer goes
        if round_index >= WARM_UP_ROUND_COUNT:
            assert not any(array() is not None for array in arrays)
            arrays.clear()
            measurements.append([len(gc.get_objects()), measure_allocated_bytes()])
    # A leak grows in every round, whereas the allocator and the GL driver grow in isolated steps.
    object_count, allocated_bytes = round_count * np.median(np.diff(measurements, axis=0), axis=0)
    # One leaked layer or grid is thousands of objects.
    assert object_count < 500
    assert allocated_bytes < 15e6
    assert set(threading.enumerate()) <= threads
