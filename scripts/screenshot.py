"""Create the manual's pictures from the bundled sample. Without a display, run it as

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshot.py
"""

import time
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtWidgets import QApplication

from napari_hosvd.plugin.launch import open_dock

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
TUTORIAL_WINDOW_SIZE = (1280, 760)
README_WINDOW_SIZE = (1440, 940)
NOISE_LEVEL = 0.3
ANIMATED_RANKS = (170, 130, 95, 65, 45, 30, 20, 12, 6, 20, 60)
ANIMATION_WIDTH = 720
FRAME_DURATION_MS = 650
REPAINT_SECONDS = 0.3


def wait_until(is_done):
    """Run the event loop until `is_done()` has been true for long enough to repaint."""
    deadline = time.monotonic() + REPAINT_SECONDS
    while time.monotonic() < deadline:
        QApplication.processEvents()
        time.sleep(0.01)
        if not is_done():
            deadline = time.monotonic() + REPAINT_SECONDS


def capture_window(state):
    wait_until(lambda: not state.busy)
    state.viewer.status = "Ready"
    return Image.fromarray(state.viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")


def save_screenshot(state, name):
    # A palette makes the file a third of the size.
    image = capture_window(state).quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1)
    image.save(DOCS_DIRECTORY / name, optimize=True)


def save_animation(dock, name):
    """Record the canvas and the dock while the locked sliders move."""
    state, frames = dock.session, []
    state.locked = True
    for rank in ANIMATED_RANKS:
        dock.denoise.ranks.sliders[0].setValue(rank)
        frame = capture_window(state)
        left = dock.window().centralWidget().x()
        frame = frame.crop((left, 0, frame.width, frame.height))
        frame.thumbnail((ANIMATION_WIDTH, frame.height))
        frames.append(frame.quantize(32))
    state.locked = False
    first, *others = frames
    options = {"duration": FRAME_DURATION_MS, "loop": 0, "optimize": True}
    first.save(DOCS_DIRECTORY / name, save_all=True, append_images=others, **options)


def main():
    (DOCS_DIRECTORY / "images").mkdir(exist_ok=True)
    viewer = napari.Viewer()
    viewer.theme = "dark"
    viewer.window.resize(*TUTORIAL_WINDOW_SIZE)
    dock = open_dock(viewer, "Workflow")
    state = dock.session

    state.open_sample()
    state.wait()
    dock.preparation.expand(animate=False)
    dock.prepare.options["level"].value = NOISE_LEVEL
    dock.prepare.noise_button.click()
    state.wait()
    state.source.contrast_limits = (0, 255)
    viewer.fit_to_view()
    save_screenshot(state, "images/tutorial-noise.png")

    dock.preparation.collapse(animate=False)
    dock.denoise.method_buttons["one-step"].click()
    state.compare()
    save_screenshot(state, "images/tutorial-ranks.png")
    save_animation(dock, "images/rank-tuning.gif")

    dock.denoise.method_buttons["patch"].click()
    save_screenshot(state, "images/tutorial-patches.png")

    viewer.window.resize(*README_WINDOW_SIZE)
    plots = open_dock(viewer, "Trade-off")
    state.auto()
    state.show_plane("sagittal")
    viewer.dims.set_point(2, -10)
    wait_until(lambda: not (state.busy or plots.jobs.busy) and plots.result.exact is not None)
    viewer.fit_to_view()
    save_screenshot(state, "screenshot.png")
    viewer.close()


if __name__ == "__main__":
    main()
