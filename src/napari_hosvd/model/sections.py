"""Sections through a volume that is tilted against the plane on screen."""

from collections.abc import Sequence

import numpy as np

from napari_hosvd.typing import Array


def extract_section(
    data: Array, data_to_world: np.ndarray, point: Sequence[float], displayed_axes: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels that a world plane intersects, without interpolation.

    Parameters
    ----------
    data
        Axes: (volumes,) space (, colour). Only the intersected slab is read.
    data_to_world
        The homogeneous matrix from indices to world coordinates.
    point
        A point of the plane, with one world coordinate per axis of `data` except colour.
    displayed_axes
        The two spatial axes that span the plane.

    Returns
    -------
    section
        The voxel nearest to the plane for each pair of indices along `displayed_axes`, and 0
        where the plane is outside the volume.
    section_to_data
        The homogeneous matrix from the section's indices to those of `data`.
    """
    ndim = len(point)
    if ndim == 2:
        return np.asarray(data).swapaxes(0, displayed_axes[0]), np.eye(3)
    row_axis, column_axis = displayed_axes
    (normal_axis,) = set(range(ndim - 3, ndim)) - set(displayed_axes)
    # The plane's equation, solved for the index along the normal axis.
    equation = data_to_world[normal_axis].copy()
    equation[-1] -= point[normal_axis]
    section_to_data = np.eye(ndim + 1)
    section_to_data[normal_axis] -= equation / equation[normal_axis]
    row_slope, column_slope, offset = section_to_data[normal_axis, [row_axis, column_axis, -1]]
    section_to_data[normal_axis, normal_axis] = 1

    rows, columns = np.ogrid[: data.shape[row_axis], : data.shape[column_axis]]
    depths = np.rint(row_slope * rows + column_slope * columns + offset).astype(int)
    is_inside = (depths >= 0) & (depths < data.shape[normal_axis])
    section = np.zeros(depths.shape + data.shape[ndim:], data.dtype)
    volume_index = np.rint(np.linalg.solve(data_to_world, [*point, 1])[: ndim - 3]).astype(int)
    has_volume = np.all((volume_index >= 0) & (volume_index < data.shape[: ndim - 3]))
    if has_volume and is_inside.any():
        depths = depths[is_inside]
        region: list[int | slice] = [*volume_index.tolist(), *[slice(None)] * 3]
        region[normal_axis] = slice(depths.min(), depths.max() + 1)
        slab = np.asarray(data[tuple(region)])
        axes = [axis - ndim + 3 for axis in (normal_axis, row_axis, column_axis)]
        slab = np.moveaxis(slab, axes, range(3))
        section[is_inside] = slab[(depths - depths.min(), *np.nonzero(is_inside))]
    return section, section_to_data
