"""Keeping a session's inputs consistent with the layers of its viewer."""

import weakref

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event

from napari_hosvd.errors import InputError
from napari_hosvd.image_kind import check_intensity
from napari_hosvd.model.inputs import ROLES, ArrayLoader, unwrap_proxy
from napari_hosvd.plugin.layers.alignment import (
    find_alignment,
    is_unpositioned_copy,
    move_onto_source,
)
from napari_hosvd.plugin.layers.results import is_derived_layer, is_result_layer
from napari_hosvd.plugin.session_base import BaseViewerSession

_TRANSFORM_EVENTS = ("scale", "translate", "rotate", "shear", "affine")


def get_layer_kind(layer: Layer) -> str:
    """Return the `Volume.kind` that `layer` was opened with."""
    return layer.metadata.get("kind", "intensity")


def is_scan_layer(layer: Layer | None) -> bool:
    """Return whether `layer` is an intensity image that the session did not create."""
    is_original_image = isinstance(layer, Image) and not is_derived_layer(layer)
    return is_original_image and get_layer_kind(layer) == "intensity"


class InputTrackingMixin(BaseViewerSession):
    """Assigns opened layers to roles, aligns them with the source, and follows their changes."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        self._index_transforms: dict[str, np.ndarray] = {}
        self._phase_layers: weakref.WeakKeyDictionary[Layer, weakref.ref[Layer]] = (
            weakref.WeakKeyDictionary()
        )
        viewer.layers.events.inserted.connect(self._on_layer_inserted)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        for layer in viewer.layers:
            self._connect_layer(layer)

    def select_default_source(self) -> None:
        """Select the active or else the topmost scan, preferring one that is not a result."""
        layers = self.viewer.layers
        scans = filter(is_scan_layer, [layers.selection.active, *reversed(layers)])
        self.source = min(scans, key=is_result_layer, default=None)

    def set_input(self, role: str, layer: Layer | None) -> None:
        layer = unwrap_proxy(layer)
        is_dependent = role != "source" and self.accepts_input(role, layer)
        if is_dependent and is_unpositioned_copy(layer, self.source):
            move_onto_source(layer, self.source)
        super().set_input(role, layer)

    def prepare_alignment(self, role: str, layer: Layer) -> ArrayLoader:
        alignment = find_alignment(layer, self.source)
        if alignment is None:
            return super().prepare_alignment(role, layer)
        if not ROLES[role].allows_resampling:
            raise InputError(
                f"The {ROLES[role].label} must be on the source's voxel grid, but '{layer.name}' "
                "has another shape or position, and resampling would change its noise."
            )
        self._check_shape(role, layer, alignment.shape)
        alignment.check_overlap()
        return alignment.resample

    def assign_opened_layer(self, layer: Layer, *, may_be_input: bool) -> None:
        """Make an opened file the source or its phase, unless it complements the source.

        With `may_be_input`, so does an image on the grid of a displayed result, as it may be
        meant as the reference or the noise map.
        """
        if isinstance(layer, Image) and get_layer_kind(layer) == "phase":
            if self.phase is None and self.accepts_input("phase", layer):
                self.phase = layer
                self.tasks.set_status(f"Patches will use '{layer.name}' as the phase.")
            elif self.source is None:
                self.tasks.set_status(f"'{layer.name}' is a phase image; open its magnitude.")
            return
        if not is_scan_layer(layer) or layer is self.source:
            return
        may_complement = is_result_layer(layer) or (may_be_input and self.response is not None)
        if not (may_complement and self.accepts_input("noise_scan", layer)):
            self.source = layer

    def _create_loader(self, role: str, layer: Layer) -> ArrayLoader:
        is_labels = ROLES[role].is_labels
        if role == "source" and isinstance(layer, Labels):
            check_intensity("labels", f"'{layer.name}'")
        if not isinstance(layer, Labels if is_labels else Image):
            raise InputError(
                f"The {ROLES[role].label} must be {'a labels' if is_labels else 'an image'} "
                f"layer, not {type(layer).__name__}."
            )
        return super()._create_loader(role, layer)

    def _submit_request(self) -> None:
        # The denoiser judges only the voxels; a file's header or name can tell more.
        is_automatic = self.settings.sigma is None and not self.settings.list_rank_goals()
        if self.source is not None and is_automatic and self.noise_map is None:
            check_intensity(get_layer_kind(self.source), f"'{self.source.name}'")
        super()._submit_request()

    def _on_input_changed(self, role: str, *, is_new_layer: bool) -> None:
        self._index_transforms = self._compute_index_transforms()
        super()._on_input_changed(role, is_new_layer=is_new_layer)
        if role == "source" and is_new_layer and self.source in self.viewer.layers:
            self._move_slice_into_source()
            phase = self._phase_layers.pop(self.source, lambda: None)()
            if phase in self.viewer.layers and self.accepts_input("phase", phase):
                self.phase = phase
        elif role == "phase":
            self._phase_layers.pop(self.source, None)
            if self.phase is not None:
                self._phase_layers[self.source] = weakref.ref(self.phase)

    def _compute_index_transforms(self) -> dict[str, np.ndarray]:
        transforms = {}
        for role, layer in self.inputs.items():
            if layer is not None and layer is not self.source:
                alignment = find_alignment(layer, self.source)
                transforms[role] = np.eye(4) if alignment is None else alignment.index_transform
        return transforms

    def _move_slice_into_source(self) -> None:
        """Move the sliders, since with several scans the slice may lie outside the source."""
        dims = self.viewer.dims
        extent = self.viewer.layers.get_extent([self.source]).world.T
        for axis, (low, high) in enumerate(extent, dims.ndim - len(extent)):
            if not low <= dims.point[axis] <= high:
                dims.set_point(axis, (low + high) / 2)

    def _connect_layer(self, layer: Layer) -> None:
        layer.events.data.connect(self._on_data_replaced)
        for name in _TRANSFORM_EVENTS:
            layer.events[name].connect(self._on_layer_moved)

    def _on_layer_inserted(self, event: Event) -> None:
        layer = event.value
        self._connect_layer(layer)
        if layer.source.path or layer.source.sample:
            self.assign_opened_layer(layer, may_be_input=True)
        elif self.source is None:
            self.select_default_source()

    def _on_layer_removed(self, event: Event) -> None:
        layer = event.value
        layer.events.data.disconnect(self._on_data_replaced)
        for name in _TRANSFORM_EVENTS:
            layer.events[name].disconnect(self._on_layer_moved)
        for role in ROLES:
            if self.inputs[role] is layer:
                self.set_input(role, None)
        if self.source is None:
            self.select_default_source()
        if not self.viewer.layers:
            # napari's selection would retain its last layer, and so a whole volume.
            self.viewer.layers.selection.clear()

    def _on_data_replaced(self, event: Event) -> None:
        # A Tucker file saved from the layer would otherwise hold the old voxels.
        event.source.metadata.pop("tucker", None)
        event.source.metadata.pop("kind", None)
        self._reload_layer(event.source)

    def _on_layer_moved(self, event: Event) -> None:
        if event.source not in self.inputs.values():
            return
        previous_transforms = self._index_transforms
        for role, transform in self._compute_index_transforms().items():
            if not np.allclose(transform, previous_transforms[role]):
                self._reload_layer(self.inputs[role])

    def _reload_layer(self, layer: Layer) -> None:
        try:
            self.reload_input(layer)
        except InputError as error:
            self.tasks.set_status(str(error))
