"""Starting the viewer, and opening the docks in it."""

import os
from collections.abc import Sequence
from typing import Any

import napari
from npe2 import PluginManager
from qtpy.QtCore import QSize
from qtpy.QtGui import QGuiApplication

from napari_hosvd.plugin.viewer_session import session
from napari_hosvd.typing import PathLike

_PLUGIN_NAME = "napari-hosvd"
_WINDOW_SIZE = QSize(1500, 900)
_TITLE_BAR_HEIGHT = 30


def view(paths: Sequence[PathLike] = (), *, demo: bool = False) -> None:
    """Open napari with the Workflow dock, and return when its window is closed.

    Parameters
    ----------
    paths
        The files to open. The first scan among them becomes the source.
    demo
        Add noise to the scan, or else to the sample brain, and show it beside its result.
    """
    viewer = napari.Viewer()
    # napari's default window is too small for four panels beside a dock.
    screen = QGuiApplication.primaryScreen().availableGeometry()
    if viewer.window.geometry()[2] < min(_WINDOW_SIZE.width(), screen.width()):
        size = _WINDOW_SIZE.boundedTo(screen.size() - QSize(0, _TITLE_BAR_HEIGHT))
        top = screen.y() + _TITLE_BAR_HEIGHT
        viewer.window.set_geometry(screen.x(), top, size.width(), size.height())
    start_workflow(viewer, paths, demo=demo)
    napari.run()


def start_workflow(
    viewer: napari.Viewer, paths: Sequence[PathLike] = (), *, demo: bool = False
) -> Any:
    """Do what `view` does in an open viewer, without blocking, and return the Workflow widget."""
    workflow = open_dock(viewer, "Workflow")
    state = session(viewer)
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    if paths:
        workflow.load.open_paths(paths)
    elif demo:
        state.open_sample()

    def simulate_noise() -> None:
        if state.source is not None:
            state.add_noise()
            state.tasks.call_after(state.compare)

    if demo:
        state.tasks.call_after(simulate_noise)
    return workflow


def open_dock(viewer: napari.Viewer, name: str) -> Any:
    """Show the dock that has `name` in the Plugins menu, and return its widget."""
    manifest, window = PluginManager.instance().get_manifest(_PLUGIN_NAME), viewer.window
    entry = {entry.display_name: entry for entry in manifest.contributions.widgets or ()}[name]
    # `add_plugin_dock_widget` uses another title than the menu, which would open a second dock.
    title = f"{name} ({manifest.display_name})"
    if title not in window.dock_widgets:
        widget = entry.get_callable()(viewer)
        window.add_dock_widget(
            widget, name=title, area=entry.default_dock_area, tabify=entry.tabify
        )
    widget = window.dock_widgets[title]
    widget.parent().show()
    widget.parent().raise_()
    return widget
