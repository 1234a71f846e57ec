"""The state of the comparison view, and the restoration of the user's view after it."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from napari import Viewer
from napari.layers import Image, Layer
from napari.utils.events import Event, EventEmitter
from psygnal import Signal

from napari_hosvd.plugin.layers.contrast import ContrastLink
from napari_hosvd.plugin.napari_compat import assign_grid_cells, defer_scene_update
from napari_hosvd.plugin.view.orientation import watch_for_scans
from napari_hosvd.plugin.view.panels import INTENSITY, RESIDUAL, Panel, PanelLayout

MODES = ("panels", "split", "flicker")
FIT_MARGIN = 0.02


class Comparison:
    """Shows image layers as panels, and every other visible layer over each panel.

    Attributes
    ----------
    layout
        The panels on screen; None outside the view.
    mode
        One of `MODES`. "split" and "flicker" superimpose two panels.
    """

    changed = Signal()
    display_changed = Signal()
    visibility_toggled = Signal(object)

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = weakref.ref(viewer)
        self.layout: PanelLayout | None = None
        self.mode = MODES[0]
        self._split_position = 0.5
        self._flicker_index = 0
        self._is_updating = False
        self._summary = ""
        self._intensity_link, self._residual_link = ContrastLink(), ContrastLink()
        self._previous_grid: dict[str, Any] = {}
        self._previous_view: tuple[Any, ...] = ()
        self._previous_attributes: dict[Layer, dict[str, Any]] = {}
        self._fit_zoom = 1.0

    @property
    def viewer(self) -> Viewer:
        return self._viewer()

    @property
    def active(self) -> bool:
        return self.layout is not None

    @property
    def panels(self) -> list[Panel]:
        return [] if self.layout is None else self.layout.panels

    @property
    def split_position(self) -> float:
        """The divider's position, from 0 at the left edge of the canvas to 1 at the right."""
        return self._split_position

    @split_position.setter
    def split_position(self, position: float) -> None:
        self._split_position = min(max(position, 0.0), 1.0)
        self.display_changed.emit()

    @property
    def flicker_index(self) -> int:
        """Which of the two panels the flicker mode shows."""
        return self._flicker_index

    @flicker_index.setter
    def flicker_index(self, index: int) -> None:
        self._flicker_index = index
        self.display_changed.emit()

    @property
    def summary(self) -> str:
        """The text that is displayed in a cell without a panel."""
        return self._summary

    @summary.setter
    def summary(self, summary: str) -> None:
        if summary != self._summary:
            self._summary = summary
            self.display_changed.emit()

    def get_shown_panels(self, cell: tuple[Panel, ...]) -> tuple[Panel, ...]:
        """Return the panels of `cell` that are on screen, from left to right."""
        return (cell[self.flicker_index],) if self.mode == "flicker" else cell

    def show(self, layout: PanelLayout, mode: str, source: Image, results: list[Image]) -> None:
        """Enter the view or change its panels.

        `results` follow the contrast of `source` even while hidden, and keep it afterwards.
        """
        self._link_contrast(source, results, layout)
        viewer, previous_layout = self.viewer, self.layout
        cell_indices = {
            panel.layer: index for index, cell in enumerate(layout.cells) for panel in cell
        }
        toggled_layers = [
            layer
            for layer in viewer.layers
            if isinstance(layer, Image) and layer.visible != (layer in cell_indices)
        ]
        if (layout, mode) == (previous_layout, self.mode) and not toggled_layers:
            return
        self._is_updating = True
        with defer_scene_update(viewer):
            if previous_layout is None:
                self._enter()
            self.layout, self.mode = layout, mode
            for layer in toggled_layers:
                self._save_attribute(layer, "visible", layer.visible)
                layer.visible = not layer.visible
            assign_grid_cells(viewer, cell_indices)
            viewer.canvas.grid.update({"enabled": True, "shape": layout.shape, "stride": 1})
        self._is_updating = False
        if previous_layout is None or previous_layout.shape != layout.shape:
            self._fit_camera()
        self.changed.emit()

    def leave(self) -> None:
        """Restore visibility and the camera. The plane and the contrast stay as they are."""
        if self.layout is None:
            return
        viewer, self.layout = self.viewer, None
        for emitter, callback in self._list_connections():
            emitter.disconnect(callback)
        self._intensity_link.set_layers([])
        self._residual_link.set_layers([])
        with defer_scene_update(viewer):
            assign_grid_cells(viewer, {})
            viewer.canvas.grid.update(self._previous_grid)
            for layer, attributes in self._previous_attributes.items():
                for name, value in attributes.items():
                    setattr(layer, name, value)
            watch_for_scans(viewer).set_side_overlays_enabled(True)
        self._previous_attributes = {}
        displayed_axes, zoom, center = self._previous_view
        if displayed_axes == viewer.dims.displayed:
            viewer.scene.camera.update({"zoom": zoom, "center": center})
        else:
            viewer.fit_to_view()
        self.changed.emit()

    def release_layer(self, layer: Layer) -> None:
        """Drop the references to a layer that was removed from the viewer."""
        self._previous_attributes.pop(layer, None)

    def get_image_size(self, layer: Image) -> list[float]:
        """Return the height and width of `layer` on screen, in world units."""
        extent = layer.extent
        size = extent.world[1] - extent.world[0] + extent.step
        offset = self.viewer.dims.ndim - layer.ndim
        return [size[max(axis - offset, 0)] for axis in self.viewer.dims.displayed[-2:]]

    def _enter(self) -> None:
        viewer = self.viewer
        camera = viewer.scene.camera
        self._previous_view = viewer.dims.displayed, camera.zoom, camera.center
        self._previous_grid = viewer.canvas.grid.model_dump()
        watch_for_scans(viewer).set_side_overlays_enabled(False)
        for emitter, callback in self._list_connections():
            emitter.connect(callback)

    def _list_connections(self) -> list[tuple[EventEmitter, Callable[[Event], None]]]:
        viewer = self.viewer
        return [
            (viewer.layers.events, self._on_layer_event),
            (viewer.canvas.grid.events.enabled, self._on_grid_toggled),
            (viewer.canvas.events.size, self._on_canvas_resized),
            (viewer.events.reset_view, self._on_view_reset),
        ]

    def _on_layer_event(self, event: Event) -> None:
        if event.type == "visible" and not self._is_updating:
            layer = self.viewer.layers[event.index]
            if isinstance(layer, Image):
                # The eye icon adds or removes a panel; it must not cover the result afterwards.
                self._save_attribute(layer, "visible", not layer.visible)
                self.visibility_toggled.emit(layer)

    def _on_grid_toggled(self, event: Event) -> None:
        if not self.viewer.canvas.grid.enabled:
            self._previous_grid["enabled"] = False
            self.leave()

    def _on_view_reset(self, event: Event) -> None:
        self._fit_zoom = self.viewer.scene.camera.zoom

    def _on_canvas_resized(self, event: Event) -> None:
        """Keep the panels filling the canvas, unless the user has zoomed."""
        if min(self.viewer.canvas.size) > 0 and math.isclose(
            self.viewer.scene.camera.zoom, self._fit_zoom, rel_tol=1e-3
        ):
            self._fit_camera()

    def _fit_camera(self) -> None:
        self.viewer.fit_to_view(layers=self._intensity_link.layers[:1], margin=FIT_MARGIN)

    def _link_contrast(self, source: Image, results: list[Image], layout: PanelLayout) -> None:
        def list_layers(quantity: str) -> list[Image]:
            return [panel.layer for panel in layout.panels if panel.quantity == quantity]

        layers = list(dict.fromkeys([source, *results, *list_layers(INTENSITY)]))
        for layer in layers[1:]:
            if layer not in results:
                self._save_attribute(layer, "contrast_limits", layer.contrast_limits)
        self._intensity_link.set_layers(layers)
        self._residual_link.set_layers(list_layers(RESIDUAL))

    def _save_attribute(self, layer: Layer, name: str, value: object) -> None:
        """Record the value that `leave` restores, unless an earlier one is recorded."""
        self._previous_attributes.setdefault(layer, {}).setdefault(name, value)
