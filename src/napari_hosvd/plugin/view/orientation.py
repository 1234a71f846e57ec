"""Displaying scans upright and in register, with a letter at each side of the image."""

import weakref
from collections.abc import Iterable

import numpy as np
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay
from napari.layers import Layer
from napari.utils.events import Event

from napari_hosvd.io.axes import ANATOMICAL_AXES
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.model.inputs import unwrap_proxy
from napari_hosvd.planes import find_thin_plane, get_plane_axis
from napari_hosvd.plugin.layers.transforms import get_geometry, get_registration
from napari_hosvd.plugin.view.registration import (
    get_anatomical_geometry,
    inherit_geometry,
    register_layer,
)
from napari_hosvd.validation import check_choice

CONVENTIONS = ("radiological", "neurological")

_PATIENT_RIGHT_EDGES = dict(zip(CONVENTIONS, ("left", "right"), strict=True))
_OVERLAY_POSITIONS = {
    "up": "top_center",
    "down": "bottom_center",
    "left": "middle_left",
    "right": "middle_right",
}
_OPPOSITE_EDGES = {"up": "down", "down": "up", "left": "right", "right": "left"}
_SIDE_LABEL_EVENTS = {
    "order",
    "ndisplay",
    "orientation",
    "visible",
    "axis_labels",
    "scale",
    "rotate",
    "affine",
}


def show_upright(viewer: ViewerModel, convention: str | None = None) -> None:
    """Put superior or anterior at the top, and label the sides.

    Parameters
    ----------
    convention
        "radiological" has the patient's right on the left of the screen, and "neurological" on
        the right. The default is the viewer's previous one, initially radiological.
    """
    view = watch_for_scans(viewer)
    if convention is not None:
        check_choice("convention", convention, CONVENTIONS)
        view.convention = convention
    view.orient_camera()


def show_plane(viewer: ViewerModel, plane: str) -> None:
    """Show "axial", "coronal" or "sagittal" slices. A 2D image has only its own plane."""
    dims = viewer.dims
    normal_axis = dims.ndim + get_plane_axis(plane)
    if dims.ndim >= 3:
        axes = [axis for axis in range(dims.ndim) if axis != normal_axis]
        dims.ndisplay = 2
        dims.order = (*axes[:-2], normal_axis, *axes[-2:])


def show_own_plane(viewer: ViewerModel, geometry: Geometry) -> None:
    """Show a thin stack in the plane of its slices."""
    if plane := find_thin_plane(geometry.shape):
        show_plane(viewer, plane)


def get_convention(viewer: ViewerModel) -> str:
    return watch_for_scans(viewer).convention


def get_side_labels(viewer: ViewerModel) -> dict[str, str]:
    """Return the letter at the "up", "down", "left" and "right" edges, if the layers agree."""
    dims = viewer.dims
    displayed_labels = {
        tuple(
            layer.axis_labels[axis - dims.ndim] if dims.ndim - axis <= layer.ndim else ""
            for axis in dims.displayed
        )
        for layer in viewer.layers
        if layer.visible and set(layer.axis_labels) & set(ANATOMICAL_AXES) and _is_upright(layer)
    }
    if dims.ndisplay != 2 or len(displayed_labels) != 1:
        return {}
    sides = {}
    directions = map(str, viewer.scene.camera.orientation2d)
    for label, direction in zip(displayed_labels.pop(), directions, strict=True):
        if label in ANATOMICAL_AXES:
            sides[_OPPOSITE_EDGES[direction]], sides[direction] = label.split("→")
    return sides


def _is_upright(layer: Layer) -> bool:
    """Return whether the layer's axes run along the viewer's, as its axis labels assume."""
    step = np.subtract(layer.data_to_world([1] * layer.ndim), layer.data_to_world([0] * layer.ndim))
    if "registration" in layer.metadata:
        step[-3:] = np.linalg.solve(get_registration(layer.metadata)[:3, :3], step[-3:])
    return np.allclose(step, np.abs(layer.scale), rtol=0.25)


class AnatomicalView:
    """One viewer's convention, side labels and reference scan."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = weakref.proxy(viewer)
        self.convention = CONVENTIONS[0]
        self.reference_geometry: Geometry | None = None
        self._has_side_overlays = True
        self._initial_orientation: tuple[str, str] | None = None
        self._has_scan = _find_scan_geometry(viewer.layers) is not None
        for emitter in (viewer.layers.events.inserted, viewer.layers.events.removed):
            emitter.connect(self._on_layers_changed, position="last")
        for emitter in (
            viewer.layers.events,
            viewer.dims.events.order,
            viewer.dims.events.ndisplay,
            viewer.scene.camera.events.orientation,
        ):
            emitter.connect(self._on_view_changed)
        self._register_layers()

    def orient_camera(self) -> None:
        camera = self._viewer.scene.camera
        self._initial_orientation = self._initial_orientation or camera.orientation2d
        camera.orientation2d = ("up", _PATIENT_RIGHT_EDGES[self.convention])
        self._update_side_overlays()

    def set_reference(self, layer: Layer) -> None:
        """Slice along the axes of `layer`, and display the other scans in register with it."""
        self.reference_geometry = get_anatomical_geometry(layer) or self.reference_geometry
        self._register_layers()

    def set_side_overlays_enabled(self, is_enabled: bool) -> None:
        self._has_side_overlays = is_enabled
        self._update_side_overlays()

    def _register_layers(self) -> None:
        layers = list(self._viewer.layers)
        geometries = [g for layer in layers if (g := get_anatomical_geometry(layer))]
        if self.reference_geometry not in geometries:
            self.reference_geometry = next(iter(geometries), None)
        if self.reference_geometry is not None:
            layers.sort(key=lambda layer: get_geometry(layer) is not self.reference_geometry)
            for layer in layers:
                inherit_geometry(layer, layers)
                register_layer(layer, self.reference_geometry)

    def _on_layers_changed(self) -> None:
        viewer = self._viewer
        self._register_layers()
        geometry = _find_scan_geometry(viewer.layers)
        if geometry and not self._has_scan:
            self.orient_camera()
            show_own_plane(viewer, geometry)
            # napari starts at the middle volume; a diffusion series has its b = 0 image first.
            for axis in range(viewer.dims.ndim - 3):
                viewer.dims.set_current_step(axis, 0)
        elif self._has_scan and not geometry and self._initial_orientation:
            # Other images would remain upside down and mirrored.
            viewer.scene.camera.orientation2d = self._initial_orientation
            self._initial_orientation = None
        self._has_scan = geometry is not None
        self._update_side_overlays()

    def _on_view_changed(self, event: Event) -> None:
        if event.type in _SIDE_LABEL_EVENTS:
            self._update_side_overlays()

    def _update_side_overlays(self) -> None:
        sides, overlays = get_side_labels(self._viewer), self._viewer.canvas.overlays
        for edge, position in _OVERLAY_POSITIONS.items():
            name = f"hosvd_side_{edge}"
            if name not in overlays:
                overlays[name] = TextOverlay(position=position, gridded=True)
            is_visible = self._has_side_overlays and edge in sides
            overlays[name].update({"text": sides.get(edge, ""), "visible": is_visible})


def _find_scan_geometry(layers: Iterable[Layer]) -> Geometry | None:
    geometries = filter(None, map(get_geometry, layers))
    return next((geometry for geometry in geometries if not geometry.is_plain), None)


_views: weakref.WeakKeyDictionary[ViewerModel, AnatomicalView] = weakref.WeakKeyDictionary()


def watch_for_scans(viewer: ViewerModel) -> AnatomicalView:
    """Orient and register the scans that `viewer` gets from now on, and return its view state."""
    viewer = unwrap_proxy(viewer)
    if viewer not in _views:
        _views[viewer] = AnatomicalView(viewer)
    return _views[viewer]
