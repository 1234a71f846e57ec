"""Transforms between a layer's indices, the viewer's world and the scanner's coordinates.

Matrices are 4×4 and act on (z, y, x). A scan's `scale` and `translate` omit its tilt. Its
`affine` holds the registration to the viewer's reference scan, followed by any user transform.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import Affine

from napari_hosvd.io.geometry import Geometry, create_spatial_affine

type LayerState = Mapping[str, Any]

_TRANSFORM_NAMES = ("scale", "translate", "rotate", "shear")
TOLERANCE = 1e-4

# An ordered weak set. napari passes writers no viewer in which to find a painted layer's scan.
_opened_geometries: WeakKeyDictionary[Geometry, None] = WeakKeyDictionary()


def get_geometry(layer: Layer) -> Geometry | None:
    """Return the geometry of the file that `layer` was read or derived from."""
    geometry = layer.metadata.get("geometry")
    return geometry if isinstance(geometry, Geometry) else None


def create_transform_kwargs(geometry: Geometry) -> dict[str, np.ndarray]:
    """Return `scale` and `translate`, rounded so that napari's sums of them are exact.

    napari counts slices by truncation, so a rounding error would hide the last one.
    """
    _opened_geometries[geometry] = None
    scale = np.array(geometry.spacing, np.float32)
    quantum = np.spacing(scale).astype(float)
    translate = (geometry.origin / quantum).round() * quantum
    return {"scale": scale.astype(float), "translate": translate}


def is_on_grid(
    geometry: Geometry, shape: Sequence[int], scale: Sequence[float], translate: Sequence[float]
) -> bool:
    """Return whether a layer with these attributes has the voxel grid of `geometry`."""
    return (
        tuple(shape[-3:]) == geometry.shape[-3:]
        and np.allclose(scale[-3:], geometry.spacing[-3:], atol=TOLERANCE)
        and np.allclose(translate[-3:], geometry.origin[-3:], atol=TOLERANCE)
    )


def find_opened_geometry(shape: Sequence[int], state: LayerState) -> Geometry | None:
    """Return the geometry of the most recently opened scan that has this layer's grid."""
    for geometry in reversed(list(_opened_geometries)):
        if is_on_grid(geometry, shape, state["scale"], state["translate"]):
            return geometry
    return None


def compute_scanner_transform(geometry: Geometry) -> np.ndarray:
    """Return the matrix from a scan's untilted coordinates (z, y, x) to RAS millimetres."""
    return geometry.upright_affine @ np.linalg.inv(_create_untilted_transform(geometry))


def get_registration(metadata: Mapping[str, Any]) -> np.ndarray:
    """Return the part of a layer's `affine` that registers it to the reference scan."""
    return metadata.get("registration", np.eye(4))


def compute_layer_geometry(shape: tuple[int, ...], state: LayerState) -> Geometry:
    """Return the geometry to save a layer with: its scan's, moved and cropped as the layer is."""
    parent = state.get("metadata", {}).get("geometry")
    if not isinstance(parent, Geometry) or len(parent.spatial_axes) != min(len(shape), 3):
        to_world = _compute_layer_transform(state, len(shape), [0, 1, 2][-len(shape) :])
        # napari's default transform states no position.
        return Geometry.from_array(shape, None if np.allclose(to_world, np.eye(4)) else to_world)
    axes = parent.spatial_axes
    to_world = _compute_layer_transform(state, len(shape), axes)
    to_parent = np.linalg.inv(_create_untilted_transform(parent)) @ to_world
    if shape[-3:] == parent.shape[-3:]:
        # A layer that was given the metadata but no scale still has the parent's voxels.
        if any(np.allclose(matrix, np.eye(4), atol=TOLERANCE) for matrix in (to_parent, to_world)):
            return parent.fit_to_shape(shape)
    elif np.allclose(to_parent[:3, 3], 0, atol=TOLERANCE) or not to_world[:3, 3].any():
        warnings.warn(
            f"The layer '{state.get('name')}' changed shape but not translate, so its position "
            "in the scanner is unknown; it is saved without position and orientation.",
            stacklevel=1,
        )
        center = np.array([0, 0, 0, 1.0])
        center[axes] = (np.array(shape[-3:]) - 1) / 2
        to_parent[:, 3] += np.linalg.inv(parent.upright_affine)[:, 3] - to_parent @ center
        return parent.regrid(shape, to_parent).mark_as_assumed()
    return parent.regrid(shape, to_parent)


def _create_untilted_transform(geometry: Geometry) -> np.ndarray:
    return create_spatial_affine(geometry.spacing, geometry.origin, geometry.spatial_axes)


def _compute_layer_transform(state: LayerState, ndim: int, axes: list[int]) -> np.ndarray:
    """Return the matrix from a layer's indices to millimetres, without its registration."""
    components = {name: state[name] for name in _TRANSFORM_NAMES if state.get(name) is not None}
    matrix = Affine(ndim=ndim, **components).affine_matrix
    if state.get("affine") is not None:
        matrix = np.asarray(state["affine"]) @ matrix
    for axis, unit in enumerate(state.get("units") or ()):
        if hasattr(unit, "is_compatible_with") and unit.is_compatible_with("mm"):
            matrix[axis] *= (1 * unit).m_as("mm")
    transform, size = np.eye(4), len(axes) + 1
    transform[np.ix_([*axes, 3], [*axes, 3])] = matrix[-size:, -size:]
    return np.linalg.inv(get_registration(state.get("metadata", {}))) @ transform
