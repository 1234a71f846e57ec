"""Writing OME-Zarr stores."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.core import normalize_chunks

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import PLAIN_AXES, TIME_AXIS, VOLUME_AXIS
from napari_hosvd.io.chunks import store_chunks
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.kinds import LABEL_KINDS
from napari_hosvd.io.metadata import METADATA_KEY, create_metadata
from napari_hosvd.io.ome_zarr import get_ome_attributes, is_zarr
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import convert_to_array
from napari_hosvd.progress import Progress

_CHUNK_BYTES = 1 << 24
_MAX_CHUNK_BYTES = 1 << 28
_MAX_AXIS_COUNT = 5
_WRITE_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.02


@dataclass
class _GuardedArray:
    """A Zarr array that accepts writes only while `marker_directory` exists."""

    array: Any
    marker_directory: Path

    def __setitem__(self, region: tuple[slice, ...], block: np.ndarray) -> None:
        with tempfile.NamedTemporaryFile(dir=self.marker_directory):
            self.array[region] = block


def write_ome_zarr(path: Path, volume: Volume, progress: Progress) -> None:
    """Write OME-Zarr 0.4, which most programs read, or 0.5 into an existing Zarr 3 group."""
    geometry = volume.geometry
    if len(geometry.shape) > _MAX_AXIS_COUNT:
        raise InputError(
            f"OME-Zarr holds at most {_MAX_AXIS_COUNT} axes, not {len(geometry.shape)}."
        )
    zarr_format: Any = None if is_zarr(path) else 2
    group = zarr.open_group(path.absolute(), zarr_format=zarr_format, use_consolidated=False)
    # OME puts time first, and `Volume.data` puts it next to space.
    order = [*reversed(range(len(geometry.shape[:-3]))), *range(-len(geometry.spatial_axes), 0)]
    datasets = []
    for index, level in enumerate((volume.data, *volume.coarser_levels)):
        if str(index) in group:
            raise InputError(f"{path.name} has a member '{index}' that is not part of its image.")
        chunked = _rechunk_uniformly(convert_to_array(level).transpose(order))
        target = group.create_array(
            str(index),
            shape=chunked.shape,
            chunks=chunked.chunksize,
            dtype=chunked.dtype,
            **_get_array_options(group, geometry),
        )
        with _guard_writes(target, path.absolute().parent) as guarded_target:
            store_chunks(chunked, guarded_target, progress)
        transforms = _create_transforms(geometry, level.shape, order)
        datasets.append({"path": str(index), "coordinateTransformations": transforms})
    _write_attributes(group, volume, {"axes": _describe_axes(geometry), "datasets": datasets})


@contextmanager
def _guard_writes(array: Any, scratch_directory: Path) -> Iterator[_GuardedArray]:
    """Let no write outlast the block.

    A cluster may start a task after its cancellation, and Zarr would recreate the deleted store.
    """
    marker_directory = scratch_directory / "running-writes"
    marker_directory.mkdir()
    try:
        yield _GuardedArray(array, marker_directory)
    except BaseException:
        deadline = time.monotonic() + _WRITE_TIMEOUT_SECONDS
        while marker_directory.exists() and time.monotonic() < deadline:
            try:
                marker_directory.rmdir()  # fails while a write holds a marker
            except OSError:
                time.sleep(_POLL_SECONDS)
        raise
    shutil.rmtree(marker_directory)


def _get_array_options(group: zarr.Group, geometry: Geometry) -> dict[str, Any]:
    if group.metadata.zarr_format == 2:
        return {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    return {"dimension_names": [axis["name"] for axis in _describe_axes(geometry)]}


def _rechunk_uniformly(data: Any) -> Any:
    """Give each Zarr chunk one Dask chunk, so that no two tasks write the same file."""
    chunks = normalize_chunks("auto", data.shape, _CHUNK_BYTES, data.dtype)
    if isinstance(data, np.ndarray):
        data = da.from_array(data, chunks, name=False)
    elif np.prod(data.chunksize) * data.dtype.itemsize > _MAX_CHUNK_BYTES:
        data = data.rechunk(chunks)
    return data.rechunk(data.chunksize)


def _describe_axes(geometry: Geometry) -> list[dict[str, str]]:
    """Return the axes in stored order. OME allows one time axis and one channel axis."""
    time_axis = {"name": "t", "type": "time"}
    if geometry.repetition_time:
        time_axis["unit"] = "second"
    labels = geometry.axis_labels[:-3]
    axes = [time_axis, {"name": "c", "type": "channel"}]
    if len(labels) == 1 and labels[0] not in (TIME_AXIS, VOLUME_AXIS):
        axes.remove(time_axis)
    return axes[: len(labels)] + [
        {"name": PLAIN_AXES[axis], "type": "space", "unit": "millimeter"}
        for axis in geometry.spatial_axes
    ]


def _create_transforms(
    geometry: Geometry, level_shape: tuple[int, ...], order: list[int]
) -> list[dict[str, Any]]:
    scale = np.divide(geometry.shape, level_shape) * geometry.spacing
    translation = geometry.origin + (scale - geometry.spacing) / 2
    if _describe_axes(geometry)[0].get("unit") == "second":
        scale[-4] *= geometry.repetition_time
    return [
        {"type": "scale", "scale": scale[order].tolist()},
        {"type": "translation", "translation": translation[order].tolist()},
    ]


def _write_attributes(group: zarr.Group, volume: Volume, image: dict[str, Any]) -> None:
    """Replace the first image's description, and keep any other attributes."""
    is_version_2 = group.metadata.zarr_format == 2
    version = {"version": "0.4"} if is_version_2 else {}
    ome = get_ome_attributes(group) if is_version_2 or "ome" in group.attrs else {}
    ome["multiscales"] = [version | image, *ome.get("multiscales", [])[1:]]
    if volume.declared_kind in LABEL_KINDS:
        ome.setdefault("image-label", version)
    else:
        ome.pop("image-label", None)
    attributes = ome if is_version_2 else dict(group.attrs) | {"ome": ome | {"version": "0.5"}}
    attributes[METADATA_KEY] = create_metadata(
        volume.geometry, volume.provenance, volume.declared_kind, include_header=True
    )
    group.attrs.put(attributes)
