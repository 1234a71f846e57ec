"""FreeSurfer's MGH and MGZ files."""

import struct
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, header_dtype

from napari_hosvd.errors import InputError
from napari_hosvd.io.backends import nibabel_images
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.metadata import (
    create_geometry,
    create_metadata,
    encode_metadata,
    find_metadata,
)
from napari_hosvd.io.streams import create_stream, open_stream, write_voxels
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import cast_exactly, check_real, get_storable_dtype
from napari_hosvd.progress import Progress

_ACQUISITION_FIELDS = ("tr", "flip_angle", "te", "ti")
_COMMAND_LINE_TAG = 3
_MILLISECONDS_PER_SECOND = 1000


def read_mgh(path: Path) -> Volume:
    image = nib.MGHImage.from_file_map(nibabel_images.create_file_map(path), mmap=False)
    stored, trailer = nibabel_images.read_unscaled_voxels(image.dataobj, path, DATA_OFFSET)
    with open_stream(path) as stream:  # nibabel sets the flag after it assumes an orientation
        (fields,) = np.frombuffer(stream.read(header_dtype.itemsize), header_dtype)
    acquisition = {field: float(image.header[field]) for field in _ACQUISITION_FIELDS}
    header = create_header(
        stored.shape,
        image.affine,
        "scanner" if fields["goodRASFlag"] else "unknown",
        acquisition["tr"] / _MILLISECONDS_PER_SECOND if stored.ndim > 3 else None,
    )
    metadata = find_metadata(trailer)
    geometry = create_geometry(header, metadata, image.affine, acquisition=acquisition)
    data = nibabel_images.convert_to_upright(stored, geometry, stored.dtype)
    return Volume(data=data, geometry=geometry, stored_metadata=metadata)


def write_mgh(path: Path, volume: Volume, progress: Progress) -> None:
    data, geometry = volume.data, volume.geometry
    check_real(data, path)
    if data.ndim > 4:
        raise InputError(f"{path.name} cannot hold {data.ndim} axes; save it as .nii.gz.")
    dtype = get_storable_dtype(data.dtype)
    if dtype.kind == "f":
        dtype = np.dtype(np.float32)
    elif dtype.name not in ("uint8", "int16", "int32"):
        message = f"{path.name} cannot hold integers of 2³¹ or more; save it as .nii.gz."
        data, dtype = cast_exactly(data, np.int32, message), np.dtype(np.int32)
    shape = (*(*geometry.stored_shape, 1)[:3], *data.shape[:-3])
    header = nib.MGHImage(np.broadcast_to(np.zeros((), dtype), shape), geometry.affine).header
    header["goodRASFlag"] = geometry.has_position
    for field, value in geometry.acquisition.items():
        header[field] = value
    if geometry.repetition_time:
        header["tr"] = _MILLISECONDS_PER_SECOND * geometry.repetition_time
    metadata = create_metadata(geometry, volume.provenance, volume.declared_kind)
    tag_content = encode_metadata(metadata) + b"\0"
    # nibabel's binary block is the header and then the footer, which follows the voxels.
    footer_start = header_dtype.itemsize
    with create_stream(path) as stream:
        stream.write(header.binaryblock[:footer_start].ljust(DATA_OFFSET, b"\0"))
        voxels = geometry.to_file_order(data)
        write_voxels(stream, voxels, header.get_data_dtype(), path.parent, progress)
        stream.write(header.binaryblock[footer_start:])
        stream.write(struct.pack(">iq", _COMMAND_LINE_TAG, len(tag_content)) + tag_content)
