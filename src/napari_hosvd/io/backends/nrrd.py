"""NRRD files, as 3D Slicer and ITK-SNAP use them, through pynrrd."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import CHANNEL_AXIS, TIME_AXIS
from napari_hosvd.io.backends.units import convert_to_millimeters, convert_to_seconds
from napari_hosvd.io.geometry import LPS_TO_RAS
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.metadata import METADATA_KEY, create_geometry, create_metadata
from napari_hosvd.io.names import get_detached_path, list_scan_files
from napari_hosvd.io.sidecars import create_gradient_sidecars, parse_world_gradients
from napari_hosvd.io.streams import compress_stream, write_voxels
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import (
    check_real,
    check_stored_shape,
    convert_to_native,
    get_storable_dtype,
)
from napari_hosvd.progress import Progress

_LPS = "left-posterior-superior"
_SIGNS_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys((_LPS, "lps"), (-1, -1, 1)),
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_GRADIENT_PREFIX = "DWMRI_gradient_"
# pynrrd holds the compressed bytes and two copies of voxels of up to 8 bytes.
_BYTES_PER_VOXEL = 12

type NrrdHeader = Mapping[str, Any]


def read_nrrd(path: Path) -> Volume:
    """Read a scan, a series, a diffusion scan with its gradients, or a Slicer segmentation."""
    with path.open("rb") as stream:
        fields = nrrd.read_header(stream)
        check_stored_shape(path, fields["sizes"], _BYTES_PER_VOXEL)
        if "data file" in fields and not path.name.isascii():  # pynrrd drops those characters
            fields["data file"] = list_scan_files(path)[-1].name
        stored = nrrd.read_data(fields, stream, str(path))
    kinds = [kind.lower() for kind in fields.get("kinds", ["domain"] * stored.ndim)]
    if any("color" in kind or kind == "complex" for kind in kinds):
        raise InputError("Its voxels are colours or complex pairs, not intensities.")
    spatial_axes = _find_spatial_axes(fields, kinds)
    # Time becomes the fourth axis, as in NIfTI.
    other_axes = sorted(
        (axis for axis in range(stored.ndim) if axis not in spatial_axes),
        key=lambda axis: kinds[axis] != "time",
    )
    stored = stored.transpose(*spatial_axes, *other_axes)
    if other_axes and len(spatial_axes) < 3:
        stored = np.expand_dims(stored, 2)
    affine, code = _read_affine(fields, spatial_axes)
    header = create_header(stored.shape, affine, code, _read_time_step(fields, other_axes))
    metadata = json.loads(fields.get(METADATA_KEY, "{}"))
    sidecars = _read_gradients(fields, affine)
    is_channel = [kinds[axis] for axis in other_axes] == ["vector"] and not sidecars
    geometry = create_geometry(
        header, metadata, affine, sidecars=sidecars, volume_axes=(CHANNEL_AXIS,) * is_channel
    )
    return Volume(
        data=convert_to_native(geometry.to_upright(stored)),
        geometry=geometry,
        declared_kind="labels" if "Segment0_ID" in fields else None,
        stored_metadata=metadata,
    )


def write_nrrd(path: Path, volume: Volume, progress: Progress) -> None:
    """Write gzip-compressed voxels after the header, or in a detached file for ".nhdr"."""
    check_real(volume.data, path)
    dtype = get_storable_dtype(volume.data.dtype)
    voxels = volume.geometry.to_file_order(volume.data)
    fields = _create_fields(volume, voxels.shape[::-1], dtype)
    detached_path = get_detached_path(path)
    with path.open("wb") as stream:
        # nrrd.write would hold lazy data in memory, and compresses several times as slowly.
        nrrd.writer._write_header(stream, fields)
        if detached_path:  # the line replaces the header's final empty one, and may not be ASCII
            stream.seek(-1, 1)
            stream.write(f"data file: {detached_path.name}\n".encode())
    with (detached_path or path).open("ab") as stream, compress_stream(stream) as compressed:
        write_voxels(compressed, voxels, dtype, path.parent, progress)


def _find_spatial_axes(fields: NrrdHeader, kinds: list[str]) -> list[int]:
    if "space directions" in fields:
        is_spatial = [_is_direction(direction) for direction in fields["space directions"]]
    else:
        is_spatial = [kind in _SPATIAL_KINDS for kind in kinds]
    axes = np.flatnonzero(is_spatial)[:3].tolist()
    if len(axes) < 2:
        raise InputError(f"It has {len(axes)} spatial axes, so it is not an image.")
    return axes


def _is_direction(direction: Any) -> bool:
    return direction is not None and not np.isnan(direction).any() and any(direction[:3])


def _read_affine(fields: NrrdHeader, spatial_axes: list[int]) -> tuple[np.ndarray, str]:
    """Return the transform to RAS millimetres, and its NIfTI code."""
    matrix, origin = np.eye(3), np.zeros(3)
    if "space directions" in fields:
        directions = np.array([fields["space directions"][axis][:3] for axis in spatial_axes])
        matrix[: directions.shape[1], : len(directions)] = directions.T
        origin[: directions.shape[1]] = fields.get("space origin", origin)[: directions.shape[1]]
        units = fields.get("space units", [])
    else:
        spacings = np.array(fields.get("spacings", np.ones(fields["dimension"])))[spatial_axes]
        matrix[np.diag_indices(len(spacings))] = np.nan_to_num(spacings, nan=1)
        units = [fields["units"][axis] for axis in spatial_axes] if "units" in fields else []
    if len(spatial_axes) == 2:
        normal = np.cross(matrix[:, 0], matrix[:, 1])
        matrix[:, 2] = normal / np.linalg.norm(normal)
    scale = [convert_to_millimeters(1, unit) for unit in (*units, None, None, None)[:3]]
    signs = _get_signs_to_ras(fields)
    is_stated = signs is not None and "space directions" in fields
    # ITK takes any other space for LPS.
    to_ras = np.diag([*np.multiply(signs or _SIGNS_TO_RAS[_LPS], scale), 1])
    return to_ras @ from_matvec(matrix, origin), "scanner" if is_stated else "unknown"


def _get_signs_to_ras(fields: NrrdHeader) -> tuple[int, ...] | None:
    return _SIGNS_TO_RAS.get(fields.get("space", "").lower().removesuffix("-time"))


def _read_time_step(fields: NrrdHeader, other_axes: list[int]) -> float | None:
    if not (other_axes and "spacings" in fields and "units" in fields):
        return None
    return convert_to_seconds(fields["spacings"][other_axes[0]], fields["units"][other_axes[0]])


def _read_gradients(fields: NrrdHeader, affine: np.ndarray) -> dict[str, bytes]:
    """Convert NA-MIC's convention, in which a vector's squared norm scales the nominal b-value."""
    keys = sorted(key for key in fields if key.startswith(_GRADIENT_PREFIX))
    if not keys or "DWMRI_b-value" not in fields:
        return {}
    vectors = np.array([fields[key].split() for key in keys], float)
    norms = np.linalg.norm(vectors, axis=1)
    b_values = float(fields["DWMRI_b-value"]) * (norms / (norms.max() or 1)) ** 2
    directions = vectors / np.where(norms > 0, norms, 1)[:, None]
    world_gradients = directions @ np.array(fields.get("measurement frame", np.eye(3)))
    world_gradients *= _get_signs_to_ras(fields) or _SIGNS_TO_RAS[_LPS]
    return create_gradient_sidecars(b_values.round(2), world_gradients, affine)


def _create_fields(volume: Volume, sizes: tuple[int, ...], dtype: np.dtype) -> dict[str, Any]:
    geometry, other_count = volume.geometry, len(sizes) - 3
    fields: dict[str, Any] = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": len(sizes),
        "sizes": sizes,
        "kinds": ["domain"] * 3 + ["list"] * other_count,
        "endian": "little",
        "encoding": "gzip",
    }
    spacings = np.full(len(sizes), np.nan)
    if geometry.has_position:
        affine = LPS_TO_RAS @ geometry.affine
        fields["space"], fields["space origin"] = _LPS, affine[:3, 3]
        fields["space directions"] = np.vstack(
            [affine[:3, :3].T, np.full((other_count, 3), np.nan)]
        )
    else:
        spacings[:3] = voxel_sizes(geometry.affine)
    if geometry.repetition_time:
        spacings[3] = geometry.repetition_time
        fields["units"] = ["s" if axis == 3 else "" for axis in range(len(sizes))]
    if not np.isnan(spacings).all():
        fields["spacings"] = spacings
    if other_count > 1 and geometry.axis_labels[-4] == TIME_AXIS:
        fields["kinds"][3] = "time"
    metadata = create_metadata(geometry, volume.provenance, volume.declared_kind)
    return fields | _create_gradient_fields(volume) | {METADATA_KEY: json.dumps(metadata)}


def _create_gradient_fields(volume: Volume) -> dict[str, str]:
    b_values = volume.b_values
    gradients = parse_world_gradients(volume.geometry.sidecars, volume.affine)
    if b_values is None or gradients is None or len(gradients) != len(b_values):
        return {}
    scales = np.sqrt(b_values / (b_values.max() or 1))
    vectors = scales[:, None] * gradients @ LPS_TO_RAS[:3, :3]
    return {"modality": "DWMRI", "DWMRI_b-value": f"{b_values.max():g}"} | {
        f"{_GRADIENT_PREFIX}{index:04d}": " ".join(f"{value:.8g}" for value in vector)
        for index, vector in enumerate(vectors)
    }
