"""The JSON record that napari-hosvd embeds in the files that it writes."""

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np

from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.headers import get_stated_affine
from napari_hosvd.io.sidecars import SUFFIXES
from napari_hosvd.provenance import Provenance

METADATA_KEY = "napari-hosvd"
_JSON_PREFIX = f'{{"{METADATA_KEY}":'.encode()

type Metadata = Mapping[str, Any]


def create_metadata(
    geometry: Geometry,
    provenance: Provenance | None,
    kind: str | None = None,
    *,
    include_header: bool = False,
) -> dict[str, Any]:
    """Return the record. `include_header` embeds the NIfTI header and the sidecars."""
    metadata: dict[str, Any] = {
        "provenance": provenance,
        "plain": geometry.is_plain,
        "kind": kind,
        "volume_axes": geometry.axis_labels[:-3],
        "assumed_affine": None if geometry.has_position else geometry.affine,
    }
    if include_header:
        header, stream = geometry.header.copy(), io.BytesIO()
        header.set_data_offset(0)
        header.write_to(stream)
        metadata |= {
            "nifti_version": 2 if isinstance(header, nib.Nifti2Header) else 1,
            "header": _encode_base64(stream.getvalue()),
            "sidecars": {key: _encode_base64(text) for key, text in geometry.sidecars.items()},
        }
    else:
        metadata["sidecar_suffixes"] = list(geometry.sidecars)
    # Provenance may hold NumPy scalars and arrays.
    return json.loads(json.dumps(metadata, default=lambda value: value.tolist()))


def create_geometry(
    header: nib.Nifti1Header,
    metadata: Metadata,
    assumed_affine: np.ndarray | None = None,
    **fields: Any,
) -> Geometry:
    """Return the geometry of `header`, completed by what only `metadata` can state."""
    is_plain = bool(metadata.get("plain"))
    if metadata.get("assumed_affine"):
        assumed_affine = np.array(metadata["assumed_affine"], float).reshape(4, 4)
        # Another program may have oriented the file since.
        is_plain &= get_stated_affine(header) is None
    if metadata.get("volume_axes"):
        fields["volume_axes"] = tuple(map(str, metadata["volume_axes"]))
    return Geometry.from_header(header, assumed_affine, is_plain=is_plain, **fields)


def parse_geometry(metadata: Metadata, shape: tuple[int, ...]) -> Geometry:
    """Return the geometry in a record with an embedded header, for data of this `shape`."""
    header_class = {1: nib.Nifti1Header, 2: nib.Nifti2Header}[metadata["nifti_version"]]
    header = header_class.from_fileobj(io.BytesIO(base64.b64decode(metadata["header"])))
    encoded = metadata["sidecars"]
    sidecars = {key: base64.b64decode(encoded[key]) for key in SUFFIXES if key in encoded}
    return create_geometry(header, metadata, sidecars=sidecars).fit_to_shape(shape)


def parse_provenance(metadata: Metadata) -> Provenance | None:
    provenance = metadata.get("provenance")
    return provenance if isinstance(provenance, dict) else None


def encode_metadata(metadata: Metadata) -> bytes:
    return json.dumps({METADATA_KEY: metadata}).encode()


def find_metadata(content: bytes) -> Metadata:
    """Return the record that `content` ends with; empty if it has none."""
    start = content.find(_JSON_PREFIX)
    return dict(json.loads(content[start:].rstrip(b"\0"))[METADATA_KEY]) if start >= 0 else {}


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
