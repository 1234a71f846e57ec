"""Opening Zarr stores as Dask arrays."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import CHANNEL_AXIS, PLAIN_AXES, TIME_AXIS
from napari_hosvd.io.backends.units import convert_to_millimeters, convert_to_seconds
from napari_hosvd.io.errors import translate_read_errors
from napari_hosvd.io.geometry import Geometry, create_spatial_affine
from napari_hosvd.io.headers import set_repetition_time
from napari_hosvd.io.metadata import METADATA_KEY, Metadata, parse_geometry
from napari_hosvd.io.ome_zarr import get_ome_attributes
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import convert_to_array

_AXIS_TYPES = {"t": TIME_AXIS, "c": CHANNEL_AXIS} | dict.fromkeys(PLAIN_AXES, "space")


@dataclass(frozen=True)
class _Axis:
    """One axis of the finest level. `step` and `origin` are in `unit`."""

    index: int
    name: str
    type: str
    unit: str | None
    step: float
    origin: float


class _CheckedArray:
    """A Zarr array whose corrupt chunks raise `InputError` whenever they are read."""

    def __init__(self, array: Any, path: Path) -> None:
        self._array, self._path = array, path.resolve()
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        self.chunks = array.chunks

    def __getitem__(self, region: Any) -> np.ndarray:
        with translate_read_errors(self._path):
            return self._array[region]


def read_zarr(path: Path) -> Volume:
    """Open a store without reading a voxel."""
    # Chunks are read later, perhaps after the working directory has changed.
    root = zarr.open(path.resolve(), mode="r")
    attributes = get_ome_attributes(root)
    image = next(iter(attributes.get("multiscales", ())), None)
    levels = [convert_to_array(_CheckedArray(array, path)) for array in _list_arrays(root, image)]
    metadata: Any = root.attrs.get(METADATA_KEY, {})
    if not image:
        geometry = Geometry.from_array(levels[0].shape)
    elif metadata:
        geometry, levels = _read_own_image(image, levels, metadata)
    else:
        geometry, levels = _read_foreign_image(image, levels)
    return Volume(
        data=levels[0],
        coarser_levels=tuple(levels[1:]),
        geometry=geometry,
        declared_kind="labels" if "image-label" in attributes else None,
        stored_metadata=metadata,
    )


def _list_arrays(root: Any, image: dict[str, Any] | None) -> list[Any]:
    if isinstance(root, zarr.Array):
        return [root]
    if image:
        return [root[level["path"]] for level in image["datasets"]]
    if len(arrays := list(root.array_values())) != 1:
        members = ", ".join(sorted(root)) or "nothing"
        raise InputError(f"It is not one image; open one of its members ({members}).")
    return arrays


def _parse_axes(image: dict[str, Any], axis_count: int) -> tuple[list[_Axis], list[_Axis]]:
    """Return the non-spatial axes with time last, and the spatial axes as (z,) y, x."""
    steps, origins = np.ones(axis_count), np.zeros(axis_count)
    for owner in (image["datasets"][0], image):
        for transform in owner.get("coordinateTransformations", ()):
            steps = steps * transform.get("scale", 1)
            origins = origins * transform.get("scale", 1) + transform.get("translation", 0)
    axes = []
    # Before version 0.4, axes were bare names, or always these five.
    for index, entry in enumerate(image.get("axes", "tczyx"[-axis_count:])):
        fields = entry if isinstance(entry, dict) else {"name": entry}
        name = fields["name"].lower()
        axis_type = fields.get("type") or _AXIS_TYPES.get(name, name)
        axes.append(_Axis(index, name, axis_type, fields.get("unit"), steps[index], origins[index]))
    spatial_axes = [axis for axis in axes if axis.type == "space"]
    if not 2 <= len(spatial_axes) <= 3:
        raise InputError(f"It has {len(spatial_axes)} spatial axes, and an image has 2 or 3.")
    if {axis.name for axis in spatial_axes} <= set(PLAIN_AXES):
        spatial_axes.sort(key=lambda axis: PLAIN_AXES.index(axis.name))
    other_axes = [axis for axis in axes if axis.type != "space"]
    return sorted(other_axes, key=lambda axis: axis.type == TIME_AXIS), spatial_axes


def _create_affine(spatial_axes: list[_Axis], positions: list[int]) -> np.ndarray:
    return create_spatial_affine(
        [convert_to_millimeters(axis.step, axis.unit) for axis in spatial_axes],
        [convert_to_millimeters(axis.origin, axis.unit) for axis in spatial_axes],
        positions,
    )


def _apply_time_step(geometry: Geometry, other_axes: list[_Axis]) -> Geometry:
    seconds = other_axes and convert_to_seconds(other_axes[-1].step, other_axes[-1].unit)
    if not seconds or np.isclose(seconds, geometry.repetition_time or 0):
        return geometry
    header = geometry.header.copy()
    set_repetition_time(header, seconds)
    return replace(geometry, header=header)


def _read_own_image(
    image: dict[str, Any], levels: list[Any], metadata: Metadata
) -> tuple[Geometry, list[Any]]:
    """Restore the embedded header, with any later edits to the OME transforms."""
    other_axes, spatial_axes = _parse_axes(image, levels[0].ndim)
    if "volume_axes" in metadata:  # release 0.1.0 stored the axes in array order
        order = [axis.index for axis in (*other_axes, *spatial_axes)]
        levels = [level.transpose(order) for level in levels]
    geometry = parse_geometry(metadata, levels[0].shape)
    saved = create_spatial_affine(geometry.spacing, geometry.origin, geometry.spatial_axes)
    to_saved = np.linalg.inv(saved) @ _create_affine(spatial_axes, geometry.spatial_axes)
    if not np.allclose(to_saved, np.eye(4), atol=1e-3):
        geometry = geometry.regrid(geometry.shape, to_saved)
    return _apply_time_step(geometry, other_axes), levels


def _read_foreign_image(image: dict[str, Any], levels: list[Any]) -> tuple[Geometry, list[Any]]:
    """Reorder another program's axes, and drop the non-spatial ones of length 1."""
    shape = levels[0].shape
    other_axes, spatial_axes = _parse_axes(image, len(shape))
    order = [axis.index for axis in (*other_axes, *spatial_axes)]
    selection = [slice(None) if shape[axis.index] > 1 else 0 for axis in other_axes]
    other_axes = [axis for axis in other_axes if shape[axis.index] > 1]
    levels = [level.transpose(order)[(*selection, ...)] for level in levels]
    if len(spatial_axes) == 2 and other_axes:
        levels = [level[..., None, :, :] for level in levels]
    to_world = _create_affine(spatial_axes, [0, 1, 2][-len(spatial_axes) :])
    geometry = replace(
        Geometry.from_array(levels[0].shape, to_world),
        volume_axes=tuple(axis.type for axis in other_axes),
    )
    return _apply_time_step(geometry, other_axes), levels
