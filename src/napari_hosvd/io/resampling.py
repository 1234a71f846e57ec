"""Moving a mask, a reference or a noise map onto the grid of a scan, in world space."""

import itertools
import math
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.errors import InputError
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.volume import Volume
from napari_hosvd.memory import check_available_memory

# In voxels. It covers the rounding of a qform, and of affines that other programs wrote.
_GRID_TOLERANCE = 0.05


def is_same_grid(first: Geometry, second: Geometry) -> bool:
    """Return whether equal spatial indices of two upright arrays denote the same position."""
    if first.spatial_shape != second.spatial_shape:
        return False
    if _is_bare_array(first) or _is_bare_array(second):
        return True
    if first.has_position != second.has_position:
        return False
    if not first.has_position:  # assumed origins differ between formats
        return np.allclose(first.upright_affine[:3, :3], second.upright_affine[:3, :3], atol=1e-3)
    corners = np.array(list(itertools.product(*((0, n - 1) for n in first.spatial_shape))))
    offsets = apply_affine(_get_index_transform(first, second), corners) - corners
    return bool(np.abs(offsets).max() < _GRID_TOLERANCE)


def resample_to_grid(volume: Volume, like: Volume, is_labels: bool = False) -> Any:
    """Return the voxels of `volume` on the spatial grid of `like`.

    Parameters
    ----------
    volume, like
        Non-spatial axes of `volume` are kept; those of `like` are ignored.
    is_labels
        Whether to take the nearest voxel, and 0 outside the field of view of `volume`. Otherwise
        interpolation is linear, and voxels outside are NaN.

    Returns
    -------
    array
        `volume.data` itself if the grids are equal, and otherwise a NumPy array.

    Raises
    ------
    InputError
        If the grids differ and a position is unknown, or if they do not overlap.
    """
    source, target = volume.geometry, like.geometry
    if is_same_grid(source, target):
        return volume.data
    from scipy.ndimage import affine_transform

    for scan, other in ((volume, like), (like, volume)):
        if not scan.geometry.has_position:
            raise InputError(
                f"'{scan.name}' (shape {scan.data.shape}) does not state its position, so it "
                f"cannot be aligned with '{other.name}' (shape {other.data.shape}); "
                "give it that scan's grid and header."
            )
    dtype = volume.data.dtype if is_labels else get_working_dtype(volume.data.dtype)
    shape = (*source.shape[:-3], *target.spatial_shape)
    check_available_memory(
        (math.prod(shape) + math.prod(source.shape)) * (dtype.itemsize + 1),
        f"Resampling '{volume.name}'",
    )
    transform = _get_index_transform(target, source)
    options = {"matrix": transform, "output_shape": target.spatial_shape}
    field_of_view = np.ones(source.spatial_shape, bool)
    is_inside = affine_transform(field_of_view, order=0, mode="grid-constant", **options)
    if not is_inside.any():
        raise InputError(f"'{volume.name}' lies outside the field of view of '{like.name}'.")
    voxels = np.asarray(volume.data, dtype).reshape(*source.shape[:-3], *source.spatial_shape)
    result = np.empty(shape, dtype)
    order = 0 if is_labels else 1
    for index in np.ndindex(shape[:-3]):
        result[index] = affine_transform(voxels[index], order=order, mode="nearest", **options)
    result[..., ~is_inside] = 0 if is_labels else np.nan
    return result.reshape(target.shape) if len(target.shape) < 3 == len(shape) else result


def _is_bare_array(geometry: Geometry) -> bool:
    """Return whether the data was saved without any scan, so that only its indices are known."""
    return geometry.is_plain and not geometry.has_position


def _get_index_transform(source: Geometry, target: Geometry) -> np.ndarray:
    """Return the matrix from upright indices of `source` to those of `target`."""
    return np.linalg.inv(target.upright_affine) @ source.upright_affine
