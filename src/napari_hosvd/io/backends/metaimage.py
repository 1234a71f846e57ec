"""MetaImage files, as ITK and ITK-SNAP use them, through SimpleITK."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib
from nibabel.affines import from_matvec, voxel_sizes

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import CHANNEL_AXIS
from napari_hosvd.io.chunks import iterate_bytes
from napari_hosvd.io.geometry import LPS_TO_RAS
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.metadata import METADATA_KEY, create_geometry, create_metadata
from napari_hosvd.io.names import list_scan_files
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import (
    check_real,
    check_stored_shape,
    convert_to_native,
    get_storable_dtype,
)
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress

_IMAGE_IO = "MetaImageIO"
_MAX_AXIS_COUNT = 5
# MetaIO cannot read a longer header value.
_MAX_FIELD_LENGTH = 32_000
_ZLIB_OR_GZIP = 32 + 15
_HEADER_BYTES = 1 << 16
# ITK's copy and ours, of voxels of up to 8 bytes.
_BYTES_PER_VOXEL = 12
_ORIENTATION_PATTERN = re.compile(rb"^\s*(TransformMatrix|Orientation|Rotation)\s*=", re.MULTILINE)
_COMPRESSED_SIZE_PATTERN = re.compile(rb"^CompressedDataSize\s*=\s*(\d+)", re.MULTILINE)


def read_metaimage(path: Path) -> Volume:
    """Read an image of up to five axes. Its channels, if any, become the first array axis."""
    image = _read_image(path)
    stored = sitk.GetArrayFromImage(image).T
    has_channels = image.GetNumberOfComponentsPerPixel() > 1
    if has_channels:
        stored = np.moveaxis(stored, 0, -1)
        stored = stored[:, :, None] if image.GetDimension() == 2 else stored
    metadata = json.loads(image.GetMetaData(METADATA_KEY)) if METADATA_KEY in image else {}
    with path.open("rb") as stream:
        header_text = stream.read(_HEADER_BYTES)
    if match := _COMPRESSED_SIZE_PATTERN.search(header_text):
        _verify_checksum(list_scan_files(path)[-1], int(match[1]))
    # ITK reports the identity if the file has no orientation.
    is_stated = _ORIENTATION_PATTERN.search(header_text)
    code = "scanner" if is_stated and not metadata.get("assumed_affine") else "unknown"
    affine = _get_affine(image)
    time_step = image.GetSpacing()[3] if image.GetDimension() > 3 else None
    header = create_header(stored.shape, affine, code, metadata.get("repetition_time", time_step))
    volume_axes = (CHANNEL_AXIS,) if has_channels else ()
    geometry = create_geometry(header, metadata, affine, volume_axes=volume_axes)
    data = convert_to_native(geometry.to_upright(stored))
    return Volume(data=data, geometry=geometry, stored_metadata=metadata)


def write_metaimage(path: Path, volume: Volume, progress: Progress) -> None:
    """Write uncompressed voxels. SimpleITK needs all of them in memory."""
    geometry = volume.geometry
    check_real(volume.data, path)
    if volume.data.ndim > _MAX_AXIS_COUNT:
        raise InputError(f"{path.name} cannot hold {volume.data.ndim} axes; save it as .nii.gz.")
    metadata = create_metadata(geometry, volume.provenance, volume.declared_kind)
    # The spacing of the fourth axis has no unit, so it cannot say that there is no time step.
    metadata_text = json.dumps(metadata | {"repetition_time": geometry.repetition_time})
    if len(metadata_text) > _MAX_FIELD_LENGTH:
        raise InputError(f"{path.name} cannot hold so long a provenance; save it as .nii.gz.")
    image = sitk.GetImageFromArray(_compute_voxels(volume, path, progress), isVector=False)
    axis_count = image.GetDimension()
    affine, spacing = LPS_TO_RAS @ geometry.affine, voxel_sizes(geometry.affine)
    direction = np.eye(axis_count)
    direction[:3, :3] = affine[:3, :3] / spacing
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing([*spacing.tolist(), geometry.repetition_time or 1, 1][:axis_count])
    image.SetOrigin([*affine[:3, 3].tolist(), 0, 0][:axis_count])
    image.SetMetaData(METADATA_KEY, metadata_text)
    itk_path = path.with_suffix(path.suffix.lower())  # ITK would replace any other suffix
    try:
        sitk.WriteImage(image, itk_path, imageIO=_IMAGE_IO)
    except RuntimeError as error:
        raise OSError(str(error).rpartition("Reason: ")[2].strip()) from error
    itk_path.rename(path)
    progress(1, 1)


def _read_image(path: Path) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_IMAGE_IO)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_stored_shape(
            path, reader.GetSize(), _BYTES_PER_VOXEL * reader.GetNumberOfComponents()
        )
        return reader.Execute()
    except RuntimeError as error:
        # ITK's message has its own source paths and an unrelated errno.
        raise ValueError("its header is invalid, or its voxels are missing") from error


def _verify_checksum(voxel_path: Path, compressed_size: int) -> None:
    """Raise if the zlib stream is corrupt, for which ITK returns wrong voxels without an error."""
    content = voxel_path.read_bytes()
    if len(content) >= compressed_size:  # else the header names a voxel file with another stem
        isal_zlib.decompress(content[-compressed_size:], _ZLIB_OR_GZIP)


def _get_affine(image: Any) -> np.ndarray:
    axis_count = image.GetDimension()
    spatial = slice(min(axis_count, 3))
    steps = np.reshape(image.GetDirection(), (axis_count, axis_count)) * image.GetSpacing()
    matrix, origin = np.eye(3), np.zeros(3)
    matrix[spatial, spatial], origin[spatial] = steps[spatial, spatial], image.GetOrigin()[spatial]
    return LPS_TO_RAS @ from_matvec(matrix, origin)


def _compute_voxels(volume: Volume, path: Path, progress: Progress) -> np.ndarray:
    voxels, dtype = (
        volume.geometry.to_file_order(volume.data),
        get_storable_dtype(volume.data.dtype),
    )
    check_available_memory(
        2 * math.prod(voxels.shape) * dtype.itemsize, f"Saving {path.name}", "save it as .nrrd"
    )
    if isinstance(voxels, np.ndarray):
        return convert_to_native(voxels, dtype)
    content = b"".join(iterate_bytes(voxels, dtype, path.parent, progress))
    return np.frombuffer(content, dtype).reshape(voxels.shape)
