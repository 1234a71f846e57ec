"""Steps that the readers of nibabel's formats share."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.fileholders import FileHolder

from napari_hosvd.errors import InputError
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.names import get_paired_path, get_scan_stem, is_voxel_file
from napari_hosvd.io.streams import open_stream
from napari_hosvd.io.voxels import check_stored_shape, convert_to_native

_SNIFF_BYTES = 1024
_READ_BYTES = 1 << 20
_MAX_TRAILER_BYTES = 1 << 24
# nibabel's own scaling holds the stored voxels and two float64 arrays.
_SCALING_BYTES_PER_VOXEL = 20


def create_file_map(path: Path) -> dict[str, FileHolder]:
    """Return nibabel's description of the files. Its own would miss suffixes of mixed case."""
    header_path, voxel_path = get_header_and_voxel_paths(path)
    matrix_path = path.with_name(f"{get_scan_stem(path)}.mat")
    paths = {"header": header_path, "image": voxel_path, "mat": matrix_path}
    return {role: FileHolder(str(member)) for role, member in paths.items()}


def get_header_and_voxel_paths(path: Path) -> tuple[Path, Path]:
    paired_path = get_paired_path(path)
    if paired_path is None:
        return path, path
    if not paired_path.exists():
        raise InputError(f"The other file of its pair, {paired_path.name}, is missing.")
    return (paired_path, path) if is_voxel_file(path) else (path, paired_path)


def select_image_class(path: Path, *image_classes: Any) -> Any:
    """Return the first of `image_classes` whose header the file starts with."""
    with open_stream(get_header_and_voxel_paths(path)[0]) as stream:
        start = stream.read(_SNIFF_BYTES)
    for image_class in image_classes:
        if image_class.header_class.may_contain_header(start):
            return image_class
    raise InputError("It does not start with a complete header, so it is truncated or no scan.")


def read_scaled_voxels(image: Any, path: Path) -> np.ndarray:
    """Read through nibabel's proxy, for formats whose scaling varies within the file."""
    check_stored_shape(path, image.shape, _SCALING_BYTES_PER_VOXEL)
    return np.asarray(image.dataobj)


def read_unscaled_voxels(proxy: Any, path: Path, offset: int) -> tuple[np.ndarray, bytes]:
    """Return the voxels of an `ArrayProxy` and the bytes after them, verifying gzip's checksum."""
    shape, dtype = tuple(map(int, proxy.shape)), proxy.dtype
    if dtype.kind not in "iufc":
        raise InputError("Its voxels are colours, not intensities.")
    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    # Memory holds the stored voxels and their upright copy.
    check_stored_shape(path, shape, dtype.itemsize + max(dtype.itemsize, 4 * is_scaled))
    buffer = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    position, voxel_path = 0, get_header_and_voxel_paths(path)[1]
    with open_stream(voxel_path) as stream:
        stream.seek(offset)
        while position < buffer.size:
            byte_count = stream.readinto(buffer[position : position + _READ_BYTES])
            if not byte_count:
                raise EOFError(f"{voxel_path.name} has {position:,} of {buffer.size:,} voxel bytes")
            position += byte_count
        trailer = stream.read(_MAX_TRAILER_BYTES)
    return buffer.view(dtype).reshape(shape, order="F"), trailer


def convert_to_upright(
    stored: np.ndarray,
    geometry: Geometry,
    file_dtype: np.dtype,
    slope: float = 1,
    intercept: float = 0,
) -> np.ndarray:
    """Return upright voxels in the scan's units, as float32 if that holds `file_dtype`."""
    is_float = (slope, intercept) != (1, 0) or stored.dtype.kind == "f"
    dtype = np.promote_types(file_dtype, np.float32) if is_float else stored.dtype
    data = convert_to_native(geometry.to_upright(stored), dtype)
    if slope != 1:
        data *= slope
    if intercept != 0:
        data += intercept
    return data
