"""NIfTI and Analyze files."""

import io
from pathlib import Path
from typing import Any

import nibabel as nib

from napari_hosvd.errors import InputError
from napari_hosvd.io.backends import nibabel_images
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.metadata import (
    Metadata,
    create_geometry,
    create_metadata,
    encode_metadata,
    find_metadata,
)
from napari_hosvd.io.streams import create_stream, open_stream, write_voxels
from napari_hosvd.io.volume import Volume
from napari_hosvd.io.voxels import get_storable_dtype
from napari_hosvd.progress import Progress

_CIFTI_INTENTS = range(3000, 3100)
_PAIR_CLASSES = (nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage, nib.Spm99AnalyzeImage)
# Analyze has no time unit. No MRI series has a repetition time of 100 s or more.
_MIN_MILLISECOND_STEP = 100


def read_nifti(path: Path) -> Volume:
    """Read a single-file image into memory, so that nothing depends on the file afterwards."""
    image_class = nibabel_images.select_image_class(path, nib.Nifti1Image, nib.Nifti2Image)
    file_map = nibabel_images.create_file_map(path)
    with open_stream(path) as stream:
        file_map["image"].fileobj = stream
        image = image_class.from_file_map(file_map, mmap=False)
    # Some programs leave the offset at 0, from where nibabel would read the header as voxels.
    return _read_volume(image, path, image.dataobj.offset or image.header.single_vox_offset)


def read_nifti_pair(path: Path) -> Volume:
    """Read a NIfTI or Analyze pair, given either of its files."""
    image_class = nibabel_images.select_image_class(path, *_PAIR_CLASSES)
    image = image_class.from_file_map(nibabel_images.create_file_map(path), mmap=False)
    return _read_volume(image, path, image.dataobj.offset)


def write_nifti(path: Path, volume: Volume, progress: Progress) -> None:
    """Write a single file, or both files of a pair."""
    header_path, voxel_path = nibabel_images.get_header_and_voxel_paths(path)
    is_pair = header_path != voxel_path
    header, header_stream = _create_file_header(volume, is_pair), io.BytesIO()
    header.write_to(header_stream)
    if is_pair:
        with create_stream(header_path) as stream:
            stream.write(header_stream.getvalue())
    with create_stream(voxel_path) as stream:
        if not is_pair:
            stream.write(header_stream.getvalue().ljust(header.get_data_offset(), b"\0"))
        voxels = volume.geometry.to_file_order(volume.data)
        write_voxels(stream, voxels, header.get_data_dtype(), path.parent, progress)


def _read_volume(image: Any, path: Path, offset: int) -> Volume:
    is_nifti, proxy = isinstance(image, nib.Nifti1Pair), image.dataobj
    if is_nifti and image.header["intent_code"] in _CIFTI_INTENTS:
        raise InputError("It is a CIFTI file, which holds surface data and not a volume.")
    stored, _ = nibabel_images.read_unscaled_voxels(proxy, path, offset)
    metadata = _pop_metadata(image.header) if is_nifti else {}
    geometry = create_geometry(image.header, metadata) if is_nifti else _describe_analyze(image)
    data = nibabel_images.convert_to_upright(
        stored, geometry, proxy.dtype, proxy.slope, proxy.inter
    )
    return Volume(data=data, geometry=geometry, stored_metadata=metadata)


def _pop_metadata(header: nib.Nifti1Header) -> Metadata:
    metadata: Metadata = {}
    for index in reversed(range(len(header.extensions))):
        if record := find_metadata(header.extensions[index].content):
            metadata = record
            del header.extensions[index]
    return metadata


def _describe_analyze(image: Any) -> Geometry:
    """Keep only the geometry, since the header may name the patient.

    Analyze does not state left and right; only SPM's `.mat` file does.
    """
    matrix_path = Path(image.file_map["mat"].filename)
    code = "aligned" if matrix_path.is_file() and matrix_path.stat().st_size else "unknown"
    time_step = float(image.header.get_zooms()[3]) if image.ndim > 3 else 0
    seconds = time_step / 1000 if time_step >= _MIN_MILLISECOND_STEP else time_step
    header = create_header(image.shape, image.affine, code, seconds)
    return Geometry.from_header(header, image.affine)


def _create_file_header(volume: Volume, is_pair: bool) -> nib.Nifti1Header:
    geometry, source = volume.geometry, volume.header
    if isinstance(source, nib.Nifti2Header):
        header_class: type = nib.nifti2.Nifti2PairHeader if is_pair else nib.Nifti2Header
    else:
        header_class = nib.nifti1.Nifti1PairHeader if is_pair else nib.Nifti1Header
    header = header_class(
        source.binaryblock, source.endianness, check=False, extensions=source.extensions
    )
    header["magic"] = header.pair_magic if is_pair else header.single_magic
    header.set_data_dtype(get_storable_dtype(volume.data.dtype))
    header.set_slope_inter(1, 0)
    header.set_data_offset(0)
    if volume.provenance:
        # The source's display range would hide a residual or a noise map.
        header["cal_min"] = header["cal_max"] = 0
    metadata = create_metadata(geometry, volume.provenance, volume.declared_kind)
    if any(metadata.values()):
        header.extensions.append(nib.nifti1.Nifti1Extension("comment", encode_metadata(metadata)))
    return header
