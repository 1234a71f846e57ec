"""The layers that a session works on."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from psygnal import Signal

from napari_hosvd.arrays import is_spatial_match
from napari_hosvd.errors import InputError
from napari_hosvd.model.inputs import (
    ROLES,
    ArrayLoader,
    LayerArray,
    compute_checksum,
    convert_to_array,
    get_finest_level,
    get_layer_shape,
    unwrap_proxy,
)
from napari_hosvd.validation import check_integer

if TYPE_CHECKING:
    from napari.layers import Layer


def _create_input_property(role: str, doc: str) -> Any:
    return property(
        lambda self: self.inputs[role], lambda self, layer: self.set_input(role, layer), doc=doc
    )


class InputSelection:
    """Assigns layers to the roles in `ROLES`, and keeps a loader for the array of each."""

    inputs_changed = Signal()

    source = _create_input_property("source", "The image to denoise. Setting it clears the others.")
    reference = _create_input_property("reference", "The clean image to measure errors against.")
    mask = _create_input_property("mask", "The labels layer that restricts patch denoising.")
    noise_map = _create_input_property("noise_map", "The image that gives σ for each voxel.")
    phase = _create_input_property("phase", "The phase image that belongs to the source.")
    repeat = _create_input_property("repeat", "A second acquisition of the source.")
    noise_scan = _create_input_property("noise_scan", "An acquisition without signal.")

    def __init__(self) -> None:
        self.inputs: dict[str, Layer | None] = dict.fromkeys(ROLES)
        self._loaders: dict[str, ArrayLoader] = {}
        self._mask_labels: tuple[int, ...] | None = None
        self._mask_checksum: int | None = None

    @property
    def data(self) -> LayerArray | None:
        """The source's array: NumPy, or Dask for a lazy layer."""
        return None if self.source is None else self._loaders["source"]()

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.data is None else tuple(self.data.shape)

    @property
    def mask_labels(self) -> tuple[int, ...] | None:
        """The values of the mask layer to denoise, such as atlas regions; None for all but 0."""
        return self._mask_labels

    @mask_labels.setter
    def mask_labels(self, labels: Iterable[int] | None) -> None:
        values = [] if labels is None else list(labels)
        for value in values:
            check_integer("mask label", value)
        if (unique_labels := tuple(sorted(set(map(int, values)))) or None) != self._mask_labels:
            self._mask_labels = unique_labels
            self._on_input_changed("mask", is_new_layer=False)

    def set_input(self, role: str, layer: Layer | None) -> None:
        """Assign `layer` to `role`, or raise `InputError` and change nothing."""
        layer = unwrap_proxy(layer)
        if layer is self.inputs[role]:
            return
        self._store_input(role, layer)
        if role == "source":
            for dependent_role in ROLES.keys() - {role}:
                self._store_input(dependent_role, None)
        if role in ("source", "mask"):
            self._mask_labels = None
        self._on_input_changed(role, is_new_layer=True)

    def reload_input(self, layer: Layer) -> None:
        """Update the roles of `layer` after its data or its position has changed.

        A layer that no longer fits the source loses its role, and `InputError` is raised.
        """
        changed_roles = [role for role in ROLES if self.inputs[role] is layer]
        errors = []
        for role in ROLES if "source" in changed_roles else changed_roles:
            try:
                self._store_input(role, self.inputs[role])
            except InputError as error:
                self._store_input(role, None)
                errors.append(error)
        for role in changed_roles:
            self._on_input_changed(role, is_new_layer=False)
        if errors:
            raise errors[0]

    def accepts_input(self, role: str, layer: Layer) -> bool:
        try:
            self._create_loader(role, layer)
        except InputError:
            return False
        return True

    def get_input_array(self, layer: Layer) -> LayerArray:
        """Return the full-resolution array of `layer`, on its own grid."""
        return convert_to_array(get_finest_level(layer))

    def prepare_alignment(self, role: str, layer: Layer) -> ArrayLoader:
        """Return a loader of `layer` on the source's grid; raise `InputError` if there is none."""
        array = self.get_input_array(layer)
        self._check_shape(role, layer, array.shape)
        return lambda: array

    def _check_shape(self, role: str, layer: Layer, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless `layer`, with `shape` on the source's grid, fits `role`."""
        # A noise scan may have any number of volumes.
        compared_shape = shape[-3:] if role == "noise_scan" else shape
        if compared_shape != self.shape and not (
            ROLES[role].is_spatial and is_spatial_match(compared_shape, self.shape)
        ):
            raise InputError(
                f"The {ROLES[role].label} must have the source's shape, {self.shape}, "
                f"but '{layer.name}' has shape {get_layer_shape(layer)}."
            )

    def _create_loader(self, role: str, layer: Layer) -> ArrayLoader:
        if role == "source":
            array = self.get_input_array(layer)
            return lambda: array
        if self.source is None or layer is self.source:
            raise InputError(f"The {ROLES[role].label} must be a layer other than the source.")
        return cache(self.prepare_alignment(role, layer))

    def _store_input(self, role: str, layer: Layer | None) -> None:
        # Requests share the dictionary, so it is replaced instead of modified.
        loaders = {other: loader for other, loader in self._loaders.items() if other != role}
        if layer is not None:
            loaders[role] = self._create_loader(role, layer)
        self.inputs[role], self._loaders = layer, loaders

    def _reload_painted_mask(self) -> bool:
        """Reload the mask if its voxels were edited in place, and return whether they were."""
        if self.mask is None:
            return False
        previous_checksum = self._mask_checksum
        self._mask_checksum = compute_checksum(self.get_input_array(self.mask))
        if self._mask_checksum == previous_checksum:
            return False
        self._store_input("mask", self.mask)
        return True

    def _on_input_changed(self, role: str, *, is_new_layer: bool) -> None:
        self.inputs_changed.emit()
