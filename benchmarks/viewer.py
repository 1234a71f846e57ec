"""The latency of the docks, and how long they block the window. It needs a display."""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import pyttb
from qtpy.QtCore import QEvent, QEventLoop, QTimer
from qtpy.QtWidgets import QApplication

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    format_shape,
    get_benchmark_ranks,
    load_scan,
    measure_seconds,
    print_table,
    resample_sample,
)
from napari_hosvd.plugin.launch import open_dock

SCAN_NAMES = ("scans/uih_t1_slab", "scans/ms01_FLAIR", "series/siemens_dwi")
DRAG_STEP_COUNT = 9
SCROLL_STEP_COUNT = 12
POLL_INTERVAL_MS = 1


def format_milliseconds(duration):
    return f"{1000 * duration:,.0f} ms"


def measure_action(action, is_done):
    """Return the seconds from `action()` until `is_done()`, and the event loop's longest stall."""
    loop, timer, times = QEventLoop(), QTimer(interval=POLL_INTERVAL_MS), [time.perf_counter()]

    def poll():
        times.append(time.perf_counter())
        if is_done():
            loop.quit()

    timer.timeout.connect(poll)
    action()
    timer.start()
    loop.exec()
    timer.stop()
    QApplication.processEvents()  # the pending repaint
    times.append(time.perf_counter())
    return times[-1] - times[0], max(np.diff(times))


def reset_session(state):
    state.viewer.layers.clear()
    state.update(method="one-step")
    state.wait()
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def measure_slider(dock, first_rank):
    """Return the median seconds until the residual layer has its slice, and until the repaint."""
    state, update_times = dock.session, []
    slider, ranks = dock.denoise.ranks.sliders[-1], itertools.count(first_rank + 1)
    layer = state.results.by_role["residual"]
    connection = layer.events.data.connect(lambda: update_times.append(time.perf_counter()))

    def move_slider():
        update_times.clear()
        start_time = time.perf_counter()
        measure_action(lambda: slider.setValue(next(ranks)), lambda: update_times)
        return update_times[0] - start_time, time.perf_counter() - start_time

    samples = [move_slider() for _ in range(DRAG_STEP_COUNT)]
    layer.events.data.disconnect(connection)
    return map(statistics.median, zip(*samples, strict=True))


def measure_scrolling(viewer):
    """Return the longest event, a change of slice or a repaint, over consecutive slices."""
    dims, axis, times = viewer.dims, viewer.dims.order[-3], [time.perf_counter()]
    for _ in range(SCROLL_STEP_COUNT):
        dims.set_current_step(axis, (dims.current_step[axis] + 1) % dims.nsteps[axis])
        times.append(time.perf_counter())
        QApplication.processEvents()
        times.append(time.perf_counter())
    return max(np.diff(times))


def measure_scan(dock, name, data):
    """Return one table row, measured in the side-by-side view."""
    state, ranks = dock.session, get_benchmark_ranks(data.shape)
    tensor = pyttb.tensor(data.astype(np.float64))
    peer = measure_seconds(lambda: pyttb.hosvd(tensor, 0, ranks=list(ranks), verbosity=0).full(), 3)
    state.source = state.viewer.add_image(data, rgb=False)
    state.ranks = ranks
    state.compare()
    measure_action(state.wait, lambda: True)
    until_slice, until_repaint = measure_slider(dock, ranks[-1])
    measure_action(state.wait, lambda: True)
    scrolling = measure_scrolling(state.viewer)
    previous = state.response
    state.run(method="patch")
    preview, _ = measure_action(lambda: None, lambda: state.response is not previous)
    busy_scrolling = measure_scrolling(state.viewer)
    reset_session(state)
    times = map(format_milliseconds, (until_repaint, scrolling, preview, busy_scrolling))
    slider_columns = format_milliseconds(until_slice), f"{peer / until_slice:.1f}×"
    return [name, format_shape(data.shape), format_milliseconds(peer), *slider_columns, *times]


def measure_actions(dock, directory):
    state, viewer, ranks = dock.session, dock.session.viewer, dock.denoise.ranks
    data = resample_sample(PAPER_SHAPE)
    path = nh.save(directory / "scan.nii.gz", data)
    baseline = statistics.median(
        measure_action(lambda: viewer.add_image(data), lambda: True)[1] for _ in range(3)
    )
    reset_session(state)
    yield ["napari adds a layer", *[format_milliseconds(baseline)] * 2, "1.0×"]
    actions = {
        "Open": lambda: dock.load.open_paths([path]),
        "Smooth": dock.prepare.smooth_button.click,
        "Add noise": dock.prepare.noise_button.click,
        "Tune ranks, with scores": dock.denoise.method_buttons["one-step"].click,
        "Side by side": dock.result.compare_button.click,
        "Move a slider, with scores": lambda: ranks.sliders[0].setValue(len(data) // 5),
        "Auto, with scores": ranks.auto_button.click,
        "Sagittal": dock.result.plane_buttons["sagittal"].click,
        "Leave side by side": dock.result.compare_button.click,
        "Keep": dock.result.keep_button.click,
        "Show the noise map": dock.denoise.noise.map_button.click,
        "Copy as Python": state.script,
        "Save": lambda: state.save(directory / "denoised.nii.gz"),
    }
    for name, action in actions.items():
        duration, stall = measure_action(action, lambda: not state.busy)
        yield [name, *map(format_milliseconds, (duration, stall)), f"{stall / baseline:.1f}×"]
    reset_session(state)


def list_scans():
    yield "sample brain", nh.add_noise(resample_sample(PAPER_SHAPE))
    for name in SCAN_NAMES:
        yield Path(name).name, load_scan(name).data


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 740)
    dock = open_dock(viewer, "Workflow")
    nh.denoise_patches(
        nh.wavelet_smooth(nh.add_noise(resample_sample((32, 32, 32))))
    )  # imports torch
    header = "Scan, Shape, pyttb, Slider to slice, × pyttb, Repainted, Scrolling, Patch preview"
    rows = (measure_scan(dock, *scan) for scan in list_scans())
    print_table([*header.split(", "), "Scrolling during patches"], rows)
    with tempfile.TemporaryDirectory() as directory:
        print_table(
            [f"Action at {format_shape(PAPER_SHAPE)}", "Until done", "Longest stall", "× a layer"],
            measure_actions(dock, Path(directory)),
        )
    viewer.close()


if __name__ == "__main__":
    main()
