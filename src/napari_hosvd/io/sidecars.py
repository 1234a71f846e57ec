"""The contents of the `.bval`, `.bvec` and `.json` files beside a scan.

They are copied byte for byte. Gradient directions refer to the stored axes, which saving restores.
"""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.names import find_companion_files

_B_VALUE_SUFFIXES = (".bval", ".bvals")
_B_VECTOR_SUFFIXES = (".bvec", ".bvecs")
SUFFIXES = (*_B_VALUE_SUFFIXES, *_B_VECTOR_SUFFIXES, ".json")
_MAX_BYTES = 64_000_000

type Sidecars = Mapping[str, bytes]


def find_sidecar_paths(scan_path: Path) -> dict[str, Path]:
    """Return the existing sidecars, in any letter case, by suffix."""
    companions = find_companion_files(scan_path).items()
    return {suffix: path for suffix, path in companions if suffix in SUFFIXES and path.is_file()}


def read_sidecars(scan_path: Path) -> dict[str, bytes]:
    paths = find_sidecar_paths(scan_path)
    for path in paths.values():
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(
                f"{path.name} is over {_MAX_BYTES // 10**6} MB, too large to be the "
                f"sidecar of {scan_path.name}; rename it."
            )
    return {suffix: path.read_bytes() for suffix, path in paths.items()}


def has_gradients(sidecars: Sidecars) -> bool:
    return not sidecars.keys().isdisjoint(_B_VECTOR_SUFFIXES)


def parse_json_sidecar(sidecars: Sidecars) -> dict[str, Any]:
    """Return the fields of the JSON sidecar; none if it is absent or is not a JSON object."""
    try:
        fields = json.loads(sidecars.get(".json", b"{}"))
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def encode_json_sidecar(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, indent=2).encode()


def parse_b_values(sidecars: Sidecars) -> np.ndarray | None:
    """Return the b-values of a row or a column; None if the table is absent or malformed."""
    return _parse_table(sidecars, _B_VALUE_SUFFIXES)


def parse_world_gradients(sidecars: Sidecars, affine: np.ndarray) -> np.ndarray | None:
    """Return one RAS direction per row; None if the table is absent or malformed."""
    values = _parse_table(sidecars, _B_VECTOR_SUFFIXES)
    if values is None or values.size % 3:
        return None
    content = next(sidecars[suffix] for suffix in _B_VECTOR_SUFFIXES if suffix in sidecars)
    is_fsl_layout = len(content.strip().splitlines()) == 3
    vectors = values.reshape(3, -1).T if is_fsl_layout else values.reshape(-1, 3)
    return vectors @ _get_gradient_frame(affine).T


def create_gradient_sidecars(
    b_values: np.ndarray, world_gradients: np.ndarray, affine: np.ndarray
) -> dict[str, bytes]:
    """Return FSL tables for RAS `world_gradients`, one row per volume, and a scan's `affine`."""
    vectors = np.linalg.solve(_get_gradient_frame(affine), world_gradients.T).round(6) + 0.0
    tables = {".bval": io.BytesIO(), ".bvec": io.BytesIO()}
    np.savetxt(tables[".bval"], [b_values], "%g")
    np.savetxt(tables[".bvec"], vectors, "%g")
    return {suffix: table.getvalue() for suffix, table in tables.items()}


def filter_valid_sidecars(
    sidecars: Sidecars, *, has_same_volumes: bool, has_same_slices: bool
) -> dict[str, bytes]:
    """Return the sidecars that remain valid after volumes or slices were removed from a scan."""
    valid = {key: text for key, text in sidecars.items() if has_same_volumes or key == ".json"}
    if ".json" in valid and not has_same_slices:
        try:
            fields = dict(json.loads(valid[".json"]))
        except (ValueError, TypeError) as error:
            raise InputError(f"The scan's JSON sidecar is not a JSON object: {error}.") from None
        fields.pop("SliceTiming", None)
        valid[".json"] = encode_json_sidecar(fields)
    return valid


def _parse_table(sidecars: Sidecars, suffixes: tuple[str, ...]) -> np.ndarray | None:
    content = next((sidecars[suffix] for suffix in suffixes if suffix in sidecars), b"")
    try:
        values = np.array(content.decode("utf-8-sig").split(), float)
    except ValueError:
        return None
    return values if values.size else None


def _get_gradient_frame(affine: np.ndarray) -> np.ndarray:
    """Return FSL's gradient axes in RAS: the stored axes, the first negated if right-handed."""
    frame = affine[:3, :3] / nib.affines.voxel_sizes(affine)
    return frame * (-1, 1, 1) if np.linalg.det(frame) > 0 else frame
