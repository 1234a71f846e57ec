"""Building the `Volume` that `save` writes from its arguments."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.image_kind import ImageKind
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.kinds import IMAGE_KINDS, LABEL_INTENTS, LABEL_KINDS
from napari_hosvd.io.sidecars import filter_valid_sidecars
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import cast_exactly, convert_to_array
from napari_hosvd.methods import METHODS
from napari_hosvd.provenance import Provenance, chain_provenance, create_provenance
from napari_hosvd.validation import check_choice

# From NIFTI_INTENT_GENMATRIX on, an intent describes the array's layout, and not a statistic.
_FIRST_LAYOUT_INTENT = 1004


def resolve_geometry(shape: tuple[int, ...], like: Volume | None) -> Geometry:
    if like is None:
        return Geometry.from_array(shape)
    if not isinstance(like, Volume):
        raise InputError(f"like must be a Volume, as load returns, not a {type(like).__name__}.")
    return like.geometry.fit_to_shape(shape)


def resolve_provenance(data: Any, like: Volume | None, given: Provenance | None) -> Provenance:
    """Return `given`, or else the record of `data` chained to that of `like`."""
    if given:
        return given
    record = getattr(data, "provenance", None) or create_provenance("unrecorded")
    return chain_provenance(record, like.provenance if like else None)


def add_source_checksum(provenance: Provenance | None, geometry: Geometry) -> Provenance | None:
    """Record the checksum of the file that the data derives from. A mere copy gains nothing."""
    source = geometry.source
    if not (provenance and source) or provenance == source.provenance or not source.checksum:
        return provenance
    return {"source_checksum": source.checksum} | provenance


def create_output_volume(
    data: Any, like: Volume | None, provenance: Provenance | None, kind: ImageKind | None = None
) -> Volume:
    """Return the volume to write for `data`, which is a `Volume`, a `Denoised` or an array."""
    if kind is not None:
        check_choice("kind", kind, IMAGE_KINDS)
    if isinstance(like, Volume) and data is like.data:
        data = like
    if isinstance(data, Volume):
        array, like, levels = convert_to_array(data.data), like or data, data.coarser_levels
        provenance = provenance or data.provenance
        kind = kind or (data.kind if data.declared_kind else None)
        geometry = resolve_geometry(array.shape, like)
    else:
        array, levels = convert_to_array(data.data if hasattr(data, "residual") else data), ()
        geometry = resolve_geometry(array.shape, like)
        provenance = resolve_provenance(data, like, provenance)
    if kind in LABEL_KINDS:
        array, geometry = _convert_to_labels(array), _describe_labels(geometry)
    elif like and not _is_same_quantity(provenance, geometry):
        geometry = _describe_derived_map(geometry, provenance, like.geometry.shape)
    return Volume(
        data=array,
        geometry=geometry,
        coarser_levels=levels,
        provenance=add_source_checksum(provenance, geometry),
        declared_kind=kind,
    )


def _convert_to_labels(array: Any) -> Any:
    """Return integers of a type that FSL, FreeSurfer and ITK-SNAP all read."""
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if array.dtype.kind in "iu" and array.dtype.itemsize <= 4:
        return array
    return cast_exactly(array, np.int32, "Labels must be integers below 2³¹.")


def _describe_labels(geometry: Geometry) -> Geometry:
    header = geometry.header.copy()
    if header["intent_code"] not in LABEL_INTENTS:
        header.set_intent("label")
    header["cal_min"] = header["cal_max"] = 0
    is_source_labels = geometry.source and geometry.source.declared_kind in LABEL_KINDS
    return replace(geometry, header=header, sidecars=geometry.sidecars if is_source_labels else {})


def _is_same_quantity(provenance: Provenance | None, geometry: Geometry) -> bool:
    """Return whether the data is its source, or a denoised estimate of it."""
    if provenance is None or (geometry.source and provenance == geometry.source.provenance):
        return True
    return provenance.get("method") in METHODS and "part" not in provenance


def _describe_derived_map(
    geometry: Geometry, provenance: Provenance | None, source_shape: tuple[int, ...]
) -> Geometry:
    """Remove what describes the source's values: its intent and, for a noise map, its gradients."""
    header, sidecars = geometry.header.copy(), geometry.sidecars
    if header["intent_code"] < _FIRST_LAYOUT_INTENT or geometry.shape != source_shape:
        header.set_intent("none")
    if provenance and provenance.get("method") == "estimate_noise":
        sidecars = filter_valid_sidecars(sidecars, has_same_volumes=False, has_same_slices=True)
    return replace(geometry, header=header, sidecars=sidecars)
