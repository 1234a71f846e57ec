"""Presenting DICOM files in a form that dcm2niix reads correctly."""

import shutil
import warnings
from contextlib import suppress
from pathlib import Path

from napari_hosvd.io.dicom.files import Header, is_deflated

_COMPONENT_TERMS = ("P", "R", "I", "REAL", "IMAGINARY")


def stage_input(source: Path, header: Header, target: Path, is_decoding: bool) -> None:
    """Link `source` as `target`, or write a corrected copy. `is_decoding` decodes its pixels."""
    if is_decoding or is_deflated(header) or _ends_with_component(header):
        # pydicom's warnings quote values, which may identify the patient.
        with warnings.catch_warnings(action="ignore"):
            _write_corrected_copy(source, target, is_decoding)
        return
    # Windows reserves symbolic links for administrators, and hard links for one drive.
    for create_link in (target.symlink_to, target.hardlink_to):
        with suppress(OSError):
            create_link(source.resolve())
            return
    shutil.copyfile(source, target)


def _ends_with_component(header: Header) -> bool:
    """Return whether dcm2niix would overlook the component, which it expects between terms."""
    return list(header.get("ImageType") or [""])[-1] in _COMPONENT_TERMS


def _write_corrected_copy(source: Path, target: Path, is_decoding: bool) -> None:
    import pydicom

    dataset = pydicom.dcmread(source, force=True)
    if _ends_with_component(dataset):
        dataset.ImageType = [*dataset.ImageType, "NONE"]
    if is_decoding:
        pixels, interpretation = dataset.pixel_array, dataset.PhotometricInterpretation
        dataset.set_pixel_data(pixels, interpretation, dataset.BitsStored)
        # dcm2niix loses its position in private sequences and compressed icons.
        for element in list(dataset):
            if element.VR == "SQ" and (element.is_private or element.keyword.startswith("Icon")):
                del dataset[element.tag]
    if is_deflated(dataset):
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.save_as(target)
