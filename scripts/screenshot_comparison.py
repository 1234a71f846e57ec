"""Write docs/compare.png and docs/measure.png from the bundled sample. Without a display, run

xvfb-run -a -s "-screen 0 1366x768x24" python scripts/screenshot_comparison.py
"""

from pathlib import Path

import napari
from PIL import Image
from qtpy.QtTest import QTest

import napari_hosvd as nh
from napari_hosvd.plugin.launch import open_dock

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
REPAINT_DELAY_MS = 500


def save_screenshot(state, name):
    for _ in range(2):
        state.wait()
        QTest.qWait(REPAINT_DELAY_MS)
    pixels = state.viewer.screenshot(canvas_only=False, flash=False)
    Image.fromarray(pixels).convert("RGB").save(DOCS_DIRECTORY / name, optimize=True)


def main():
    viewer = napari.Viewer()
    viewer.theme = "dark"
    viewer.window.resize(1366, 768)
    state = nh.session(viewer)
    state.open_sample()
    state.wait()
    state.add_noise(level=0.2)
    state.wait()
    state.ranks = (25, 25, 25)
    state.wait()
    kept = state.keep()
    state.auto()
    state.wait()
    open_dock(viewer, "Compare")
    state.add_comparison(kept)
    state.compare()
    save_screenshot(state, "compare.png")

    state.remove_comparison(kept)
    open_dock(viewer, "Measure")
    labels = state.add_roi_layer()
    depth = viewer.dims.current_step[0]
    labels.paint((depth, 165, 72), 1)
    labels.paint((depth, 122, 88), 2)
    save_screenshot(state, "measure.png")
    viewer.close()


if __name__ == "__main__":
    main()
