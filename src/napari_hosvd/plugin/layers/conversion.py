"""Conversion between volumes and napari layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_hosvd.arrays import binarize_mask
from napari_hosvd.errors import InputError
from napari_hosvd.io.volume import Volume
from napari_hosvd.model import script_export
from napari_hosvd.model.inputs import get_finest_level
from napari_hosvd.plugin.layers.contrast import estimate_contrast_limits
from napari_hosvd.plugin.layers.transforms import (
    LayerState,
    compute_layer_geometry,
    create_transform_kwargs,
    find_opened_geometry,
)
from napari_hosvd.provenance import Provenance
from napari_hosvd.typing import Array

type LayerData = tuple[Array | list[Array], dict[str, Any], str]

_GRID_METADATA_KEYS = ("geometry", "registration")


def create_layer_data(volume: Volume) -> LayerData:
    """Return the data, arguments and type of the layer that shows `volume` in millimetres.

    Atlases and masks become Labels layers. The tilt is kept in `metadata["geometry"]`. A complex
    scan shows its magnitude, and keeps its values in `metadata["complex"]`.
    """
    geometry = volume.geometry
    is_labels = volume.kind in ("labels", "mask")
    metadata: dict[str, Any] = {"geometry": geometry, "kind": volume.kind}
    if volume.provenance:
        metadata["provenance"] = volume.provenance
    levels = [volume.data, *volume.coarser_levels]
    if is_labels:
        levels = [_convert_to_labels(level, volume.kind) for level in levels]
    elif volume.data.dtype.kind == "c":
        metadata["complex"] = volume.data
        levels = [abs(level) for level in levels]
    metadata["lineage"] = script_export.create_lineage(volume, levels[0])
    spatial_count = len(geometry.spatial_axes)
    unit = "mm" if not geometry.is_plain or set(geometry.spacing[-3:]) != {1} else "pixel"
    kwargs = {
        "name": volume.name,
        **create_transform_kwargs(geometry),
        "units": ["pixel"] * (len(geometry.shape) - spatial_count) + [unit] * spatial_count,
        "axis_labels": volume.axis_labels,
        "metadata": metadata,
        "multiscale": len(levels) > 1,
    }
    data = levels if len(levels) > 1 else levels[0]
    if is_labels:
        return data, kwargs, "labels"
    if not geometry.is_plain and isinstance(levels[0], np.ndarray):
        kwargs["contrast_limits"] = estimate_contrast_limits(levels[0])
    return data, kwargs | {"rgb": False}, "image"


def get_grid_kwargs(source: Layer, ndim: int | None = None) -> dict[str, Any]:
    """Return the arguments of a layer on the grid of `source`, or of its last `ndim` axes."""
    start = 0 if ndim is None else max(source.ndim - ndim, 0)
    kwargs = {
        name: getattr(source, name)[start:]
        for name in ("scale", "translate", "units", "axis_labels")
    }
    kwargs["affine"] = source.affine.affine_matrix[start:, start:]
    kwargs["rotate"] = source.rotate[start:, start:]
    kwargs["shear"] = source.shear if start == 0 else None
    kwargs["metadata"] = {
        key: source.metadata[key] for key in _GRID_METADATA_KEYS if key in source.metadata
    }
    return kwargs


def get_derived_kwargs(source: Image, provenance: Provenance) -> dict[str, Any]:
    """Return the arguments of `add_image` for a result on the voxels of `source`."""
    kwargs = get_grid_kwargs(source)
    kwargs["metadata"]["provenance"] = provenance
    return kwargs | {"rgb": False}


def get_axis_names(layer: Layer) -> tuple[str, ...]:
    """Return a name for each axis, in place of napari's default, which is a negative number."""
    return tuple(
        f"axis {axis}" if label.removeprefix("axis ").lstrip("-").isdigit() or not label else label
        for axis, label in enumerate(layer.axis_labels)
    )


def get_layer_voxels(layer: Layer) -> Any:
    """Return the finest level; its complex values if the layer shows their magnitude."""
    return _select_voxels(get_finest_level(layer), layer.metadata)


def convert_layer_to_volume(layer: Image | Labels) -> Volume:
    """Return `layer` as a volume in scanner coordinates, to save or to pass as `like`."""
    data, state, layer_type = layer.as_layer_data_tuple()
    return create_volume(data, state, is_labels=layer_type == "labels")


def create_volume(data: Any, state: LayerState, *, is_labels: bool = False) -> Volume:
    """Return a volume from the `data` and `state` that napari passes to writers."""
    name, metadata = state.get("name", "layer"), state.get("metadata", {})
    if state.get("rgb"):
        raise InputError(f"The layer '{name}' is RGB; split it into its channels first.")
    finest, *coarser = data if state.get("multiscale") else [data]
    voxels = _select_voxels(finest, metadata)
    shape = tuple(voxels.shape)
    if is_labels and "geometry" not in metadata:
        state = {**state, "metadata": {"geometry": find_opened_geometry(shape, state)}}
    return Volume(
        data=voxels,
        coarser_levels=tuple(coarser) if voxels is finest else (),
        geometry=compute_layer_geometry(shape, state),
        name=name,
        declared_kind="labels" if is_labels else None,
        provenance=metadata.get("provenance"),
    )


def _convert_to_labels(data: Any, kind: str) -> Any:
    if data.dtype.kind in "iu":
        return data
    is_labelled = binarize_mask(data)
    if kind == "mask":
        return is_labelled.astype(np.uint8)
    return np.where(is_labelled, data.round(), 0).astype(np.int32)


def _select_voxels(displayed: Any, metadata: Mapping[str, Any]) -> Any:
    values = metadata.get("complex")
    if values is None or values.shape != displayed.shape:
        return displayed
    # The layer's data may have been replaced. Equal Dask graphs have equal names.
    if isinstance(values, np.ndarray):
        is_current = np.allclose(abs(values), displayed, atol=0, equal_nan=True)
    else:
        is_current = abs(values).name == getattr(displayed, "name", None)
    return values if is_current else displayed
