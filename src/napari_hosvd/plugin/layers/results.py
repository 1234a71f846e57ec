"""The layers that show a session's results."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Layer
from psygnal import Signal

from napari_hosvd.methods import METHODS
from napari_hosvd.model.deferred import DeferredArray
from napari_hosvd.model.inputs import get_finest_level, get_layer_shape
from napari_hosvd.model.label_ranges import format_labels
from napari_hosvd.model.pyramids import create_result_levels, create_strided_view
from napari_hosvd.model.requests import DenoiseResponse
from napari_hosvd.model.script_export import Lineage
from napari_hosvd.plugin.layers.conversion import get_derived_kwargs
from napari_hosvd.plugin.napari_compat import replace_voxels
from napari_hosvd.provenance import Provenance, chain_provenance

if TYPE_CHECKING:
    from napari import Viewer

BASELINE_TITLES = {"plain-hosvd": "Plain HOSVD", "hooi": "HOOI"}

# Dark at zero, like a scan's background: white would vanish on the light theme's canvas.
RESIDUAL_COLORMAP = {"name": "residual", "colors": ["#56b4ff", "#101010", "#ffa040"]}
RESIDUAL_SIGMA_COUNT = 3
# Fractions of the source's contrast range: σ if it is unknown, and the least residual limit.
_DEFAULT_SIGMA_FRACTION = 1 / 25
_MIN_LIMIT_FRACTION = 1 / 200


def get_scan_name(layer: Layer) -> str:
    """Return the name of the scan that `layer` was derived from, or else its own."""
    return layer.metadata.get("scan_name", layer.name)


def get_scan_directory(layer: Layer) -> Path | None:
    """Return the directory that contains the file which `layer` was read or derived from."""
    lineage = layer.metadata.get("lineage")
    path = lineage.path if isinstance(lineage, Lineage) else layer.source.path
    return Path(path).parent if path else None


def is_derived_layer(layer: Layer) -> bool:
    return "scan_name" in layer.metadata


def is_result_layer(layer: Layer) -> bool:
    """Return whether `layer` holds a complete denoised image, from this session or a file."""
    record = layer.metadata.get("provenance")
    return (
        isinstance(layer, Image)
        and isinstance(record, dict)
        and str(record.get("method")) in METHODS.keys() | BASELINE_TITLES.keys()
        and not (record.get("part") or record.get("preview"))
    )


def get_layer_lineage(layer: Layer) -> Lineage | None:
    """Return the lineage of `layer`, unless its voxels or its file have changed since."""
    lineage = layer.metadata.get("lineage")
    is_valid = isinstance(lineage, Lineage) and lineage.is_valid_for(get_finest_level(layer))
    return lineage if is_valid else None


def get_residual_limits(source: Image, sigma: float | None) -> tuple[float, float]:
    """Return symmetric contrast limits for a residual of `source` at noise level `sigma`."""
    low, high = source.contrast_limits
    limit = RESIDUAL_SIGMA_COUNT * (sigma or _DEFAULT_SIGMA_FRACTION * (high - low))
    limit = max(limit, _MIN_LIMIT_FRACTION * (high - low))
    return -limit, limit


def create_derived_layer(
    source: Image, data: Any, title: str, provenance: Provenance, **style: Any
) -> Image:
    """Return a layer with the position and the style of `source`. No chunk of `data` is read."""
    options: dict[str, Any] = get_derived_kwargs(source, provenance) | {
        "name": f"{title} {get_scan_name(source)}",
        "rgb": source.rgb,
        "multiscale": source.multiscale,
        "colormap": source.colormap,
        "gamma": source.gamma,
        "contrast_limits": source.contrast_limits,
    }
    options["metadata"]["scan_name"] = get_scan_name(source)
    layer = Image(_convert_for_display(source, data), **options | style)
    _store_complex_values(layer, data)
    if "contrast_limits" not in style:
        layer.contrast_limits_range = source.contrast_limits_range
    return layer


def get_result_provenance(response: DenoiseResponse, source: Image, **details: Any) -> Provenance:
    """Return the record of the result in `response`, chained to the record of its input."""
    result, mask_labels = response.shown, response.request.mask_labels
    if result.is_masked and mask_labels is not None:
        details["mask_labels"] = format_labels(mask_labels)
    return chain_provenance(result.provenance | details, source.metadata.get("provenance"))


def get_display_arrays(source: Image, response: DenoiseResponse) -> tuple[Any, Any]:
    """Return the reconstruction and the residual; lists of levels for a multiscale source."""
    if source.multiscale:
        return create_result_levels(response, source.data)
    return response.shown.data, response.shown.residual


def _store_complex_values(layer: Image, data: Any) -> None:
    finest = data[0] if isinstance(data, list) else data
    if finest.dtype.kind == "c":
        layer.metadata["complex"] = finest
    else:
        layer.metadata.pop("complex", None)


def _convert_for_display(source: Image, data: Any) -> Any:
    """Return the magnitude of complex data, in levels if `source` is multiscale."""
    if not source.multiscale:
        return abs(data) if data.dtype.kind == "c" else data
    levels = data if isinstance(data, list) else create_strided_view(data, source.data)
    return [abs(level) if level.dtype.kind == "c" else level for level in levels]


class ResultLayers:
    """The layers that each run updates in place.

    Attributes
    ----------
    by_role
        The source's layers, under "denoised", "residual" and the keys of `BASELINE_TITLES`.
    changed
        Emitted after a residual or a baseline is shown.
    """

    changed = Signal()

    def __init__(self, get_viewer: Callable[[], Viewer]) -> None:
        self._get_viewer, self._layers = get_viewer, get_viewer().layers
        self.by_role: dict[str, Image] = {}
        self._source: Image | None = None
        # Also the layers of earlier sources, by role and scan name, with their default titles.
        self._owned: dict[tuple[str, str], tuple[Image, str]] = {}

    def set_source(self, source: Image | None) -> None:
        if source is not self._source:
            self._source, self.by_role = source, {}

    def list_kept(self) -> list[Image]:
        """Return the kept and the opened results that have the source's shape."""
        shape = None if self._source is None else get_layer_shape(self._source)
        excluded = [self._source, *(layer for layer, _ in self._owned.values())]
        return [
            layer
            for layer in self._layers
            if is_result_layer(layer) and layer not in excluded and get_layer_shape(layer) == shape
        ]

    def show_denoised(self, response: DenoiseResponse) -> None:
        title = "Denoised preview" if response.is_preview else "Denoised"
        data = get_display_arrays(self._source, response)[0]
        self.update_layer(
            "denoised", title, data, self._get_provenance(response), response.shown.tucker
        )

    def show_residual(self, response: DenoiseResponse) -> None:
        active_layer = self._layers.selection.active
        self.update_layer(
            "residual",
            "Residual",
            get_display_arrays(self._source, response)[1],
            self._get_provenance(response, part="residual"),
            colormap=RESIDUAL_COLORMAP,
            contrast_limits=get_residual_limits(self._source, response.shown.sigma),
            gamma=1,
            visible=False,
        )
        # The controls of a hidden layer would seem to have no effect.
        if active_layer is not None and self._layers.selection.active is not active_layer:
            self._layers.selection.active = active_layer

    def update_layer(
        self,
        role: str,
        title: str,
        data: Any,
        provenance: Provenance,
        tucker: Any = None,
        **style: Any,
    ) -> None:
        """Update the layer that has `role`, or add it. A name that the user gave it is kept."""
        source: Image = self._source
        layer, previous_title = self._find_reusable_layer(role)
        if layer is None:
            layer = create_derived_layer(source, data, title, provenance, **style)
            self.add_layer(layer, source)
        else:
            if role not in self.by_role:
                self._move_above_source(layer)
                layer.contrast_limits = style.get("contrast_limits", source.contrast_limits)
            layer.metadata["provenance"] = provenance
            _store_complex_values(layer, data)
            replace_voxels(self._get_viewer(), layer, _convert_for_display(source, data))
            if layer.name.startswith(previous_title):
                layer.name = title + layer.name.removeprefix(previous_title)
        layer.metadata["tucker"] = tucker
        self._owned = {key: entry for key, entry in self._owned.items() if entry[0] is not layer}
        self.by_role[role], self._owned[role, get_scan_name(source)] = layer, (layer, title)
        if role != "denoised":
            self.changed.emit()

    def add_layer(self, layer: Image, source: Image) -> None:
        """Add a derived layer. If its name is in use, the name of `source` replaces the scan's."""
        if layer.name in self._layers:
            layer.name = layer.name.removesuffix(get_scan_name(source)) + source.name
        self._layers.append(layer)

    def complete_deferred_data(self) -> None:
        """Give each layer that holds a deferred array its voxels, which frees the denoiser."""
        for layer in self.by_role.values():
            if isinstance(layer.data, DeferredArray):
                replace_voxels(self._get_viewer(), layer, np.asarray(layer.data))

    def detach_layer(self, layer: Layer) -> None:
        """Stop updating `layer`. It stays in the viewer as it is."""
        self._owned = {key: entry for key, entry in self._owned.items() if entry[0] is not layer}
        self.by_role = {role: owned for role, owned in self.by_role.items() if owned is not layer}

    def _find_reusable_layer(self, role: str) -> tuple[Image | None, str]:
        """Return the source's layer, or else the unrenamed one of another version of its scan."""
        scan_name = get_scan_name(self._source)
        for (owned_role, owned_scan_name), (layer, title) in self._owned.items():
            is_inherited = (
                role not in self.by_role
                and (owned_role, owned_scan_name) == (role, scan_name)
                and layer.name == f"{title} {scan_name}"
            )
            if (layer is self.by_role.get(role) or is_inherited) and self._is_on_source(layer):
                return layer, title
        return None, ""

    def _is_on_source(self, layer: Image) -> bool:
        source: Image = self._source
        return get_layer_shape(layer) == get_layer_shape(source) and np.array_equal(
            layer.extent.world, source.extent.world
        )

    def _move_above_source(self, layer: Image) -> None:
        if self._source in self._layers[self._layers.index(layer) :]:
            self._layers.move(self._layers.index(layer), len(self._layers))

    def _get_provenance(self, response: DenoiseResponse, **details: Any) -> Provenance:
        if response.is_preview:
            details["preview"] = True
        return get_result_provenance(response, self._source, **details)
