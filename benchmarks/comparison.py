"""The time that comparing, measuring and exporting take in a real window. Needs a display."""

import tempfile
import time
from pathlib import Path

import napari
import nibabel
import numpy as np
from qtpy.QtWidgets import QApplication

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    format_shape,
    get_benchmark_ranks,
    print_table,
    resample_sample,
)

SHAPES = [(64, 64, 64), PAPER_SHAPE, (30, 48, 96, 96)]
ATLAS_LABEL_COUNT = 100
TILT_DEGREES = 15


def time_action(state, action):
    """Return the seconds until `action` is done and painted, and the GUI thread's CPU seconds."""
    start = np.array([time.perf_counter(), time.thread_time()])
    action()
    state.wait()
    QApplication.processEvents()
    return [time.perf_counter(), time.thread_time()] - start


def open_array(viewer, path, data, tilt_degrees=0):
    matrix = nibabel.eulerangles.euler2mat(x=np.radians(tilt_degrees))
    affine = nibabel.affines.from_matvec(matrix, -matrix @ data.shape[:-4:-1] / 2)
    nibabel.Nifti1Image(data.T, affine).to_filename(path)
    (layer,) = viewer.open(path, plugin="napari-hosvd")
    return layer


def measure_actions(viewer, shape, directory):
    """Yield the name and the times of each action on a scan of this `shape`."""
    state, data = nh.session(viewer), nh.add_noise(resample_sample(shape))
    tilted = open_array(viewer, directory / "tilted.nii", data, TILT_DEGREES)
    state.source = open_array(viewer, directory / "scan.nii", data)
    state.ranks = get_benchmark_ranks(shape)
    time_action(state, state.wait)
    kept, roi, atlas = state.keep(), state.add_roi_layer(), state.add_roi_layer()
    roi.data[20:30, 20:30, 20:30] = 1
    atlas.data[:] = np.linspace(1, ATLAS_LABEL_COUNT, len(atlas.data))[:, None, None]
    atlas.visible = False
    time_action(state, roi.refresh)
    actions = {
        "Slice a tilted scan": tilted.refresh,
        "Enter Side by side, with labels": state.compare,
        "Add a kept result, with scores": lambda: state.add_comparison(kept),
        "Measure a painted region": lambda: state.measure_rois(roi),
        "Measure an atlas": lambda: state.measure_rois(atlas),
        "Measure a profile": lambda: state.measure_profile((20, 0, 0), (20, 63, 63)),
        "Export a PNG figure": lambda: state.export_figure(directory / "figure.png"),
        "Enter Flicker": state.flicker,
        "Exchange the flickered images": state.flicker,
        "Leave the comparison": lambda: state.compare(False),
    }
    if len(shape) > 3:
        actions["Measure a time course"] = lambda: state.measure_time_course((20, 20, 20))
        actions["Add tSNR maps"] = state.add_tsnr_maps
    for name, action in actions.items():
        yield name, time_action(state, action)
    time_action(state, viewer.layers.clear)


def main():
    viewer, cells = napari.Viewer(), {}
    with tempfile.TemporaryDirectory() as directory:
        for shape in SHAPES:
            for name, (total, gui) in measure_actions(viewer, shape, Path(directory)):
                cells.setdefault(name, {})[shape] = f"{1000 * total:,.0f} ({1000 * gui:,.0f})"
    print_table(
        ["Milliseconds (of which on the GUI thread)", *map(format_shape, SHAPES)],
        [[name, *(row.get(shape, "") for shape in SHAPES)] for name, row in cells.items()],
    )
    viewer.close()


if __name__ == "__main__":
    main()
