"""Overlaying scans of different tilts in one viewer, without resampling their data.

The viewer's axes are those of one reference scan. Every other scan gets the affine transform
between the two, and is displayed as an oblique section.
"""

from collections.abc import Sequence

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_hosvd.io.geometry import Geometry
from napari_hosvd.plugin.layers.transforms import (
    TOLERANCE,
    compute_scanner_transform,
    get_geometry,
    get_registration,
    is_on_grid,
)
from napari_hosvd.plugin.napari_compat import enable_oblique_slicing


def get_anatomical_geometry(layer: Layer) -> Geometry | None:
    """Return the geometry of a 3D or 4D layer whose position in the scanner is known."""
    geometry = get_geometry(layer)
    is_volume = isinstance(layer, Image | Labels) and layer.ndim >= 3
    if is_volume and geometry and geometry.is_anatomical and len(geometry.shape) >= 3:
        return geometry
    return None


def inherit_geometry(layer: Layer, candidates: Sequence[Layer]) -> None:
    """Give a layer without a geometry that of the first candidate with the same voxel grid."""
    if "geometry" in layer.metadata or not isinstance(layer, Image | Labels) or layer.ndim < 3:
        return
    parents = [
        candidate
        for candidate in candidates
        if (geometry := get_anatomical_geometry(candidate))
        and is_on_grid(geometry, layer.level_shapes[0], layer.scale, layer.translate)
    ]
    # napari's New Labels button copies the affine, and with it the parent's registration.
    for parent in parents:
        if np.allclose(_get_spatial_affine(parent), _get_spatial_affine(layer)):
            layer.metadata["geometry"] = get_geometry(parent)
            layer.metadata["registration"] = get_registration(parent.metadata)
            return
    if parents:
        layer.metadata["geometry"] = get_geometry(parents[0])


def register_layer(layer: Layer, reference: Geometry) -> None:
    """Set the `affine` that displays `layer` along the axes of `reference`."""
    if (geometry := get_anatomical_geometry(layer)) is None:
        return
    registration = _round_to_identity(
        np.linalg.solve(compute_scanner_transform(reference), compute_scanner_transform(geometry))
    )
    previous = get_registration(layer.metadata)
    if not np.array_equal(registration[:3, :3], np.eye(3)):
        enable_oblique_slicing(layer)
    if not np.array_equal(registration, previous):
        user_transform = _round_to_identity(np.linalg.solve(previous, _get_spatial_affine(layer)))
        affine = layer.affine.affine_matrix.copy()
        affine[-4:, -4:] = registration @ user_transform
        layer.metadata["registration"] = registration
        layer.affine = affine


def _get_spatial_affine(layer: Layer) -> np.ndarray:
    return layer.affine.affine_matrix[-4:, -4:]


def _round_to_identity(matrix: np.ndarray) -> np.ndarray:
    """Remove rounding errors, which would make parallel slices oblique."""
    if np.allclose(matrix, np.eye(4), rtol=0, atol=TOLERANCE):
        return np.eye(4)
    if np.allclose(matrix[:3, :3], np.eye(3), rtol=0, atol=TOLERANCE):
        matrix[:3, :3] = np.eye(3)
    return matrix
