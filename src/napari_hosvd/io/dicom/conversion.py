"""Converting the files of one DICOM series with dcm2niix."""

import json
import math
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.backends.nifti import read_nifti
from napari_hosvd.io.dicom.files import Header, SeriesFiles, get_transfer_syntax
from napari_hosvd.io.dicom.frames import count_frames
from napari_hosvd.io.dicom.inputs import stage_input
from napari_hosvd.io.kinds import Component
from napari_hosvd.io.series import COMPONENT_SUFFIXES
from napari_hosvd.io.sidecars import encode_json_sidecar, read_sidecars
from napari_hosvd.io.volume import Volume
from napari_hosvd.memory import check_available_memory

_STEM = "series"
_INPUT_DIRECTORY = "input"
_MAX_LISTED_FILES = 24_000
_BYTES_PER_PIXEL = 8
# dcm2niix adds resampled copies and overlays under these names.
_EXTRA_SUFFIXES = ("_Eq", "_Tilt", "_ADC", "_ROI")
_UNEVEN = "A slice of the DICOM series is missing, or its spacing is uneven."
_UNKNOWN_MOSAIC = (
    "It is a Siemens mosaic without the private tags that give the number and the order of its "
    "slices; export it again with those tags."
)
_FATAL_WARNINGS = {
    **dict.fromkeys(("Interslice distance varies", "Missing images", "not divisible"), _UNEVEN),
    **dict.fromkeys(
        ("Guessing this is a mosaic", "Mosaic inferred without CSA", "MOSAIC but number of slices"),
        _UNKNOWN_MOSAIC,
    ),
}
_PARSE_WARNING = "Assuming final tag is Pixel Data"
_ORIENTATION_WARNINGS = (
    *("Unable to determine spatial orientation", "Unable to determine slice direction"),
    *("Bogus spatial matrix", "Segami coordinates"),
)
# Any other text may have been typed at the scanner, or may identify the visit.
_SAFE_TEXT_FIELDS = {
    *("Modality", "Manufacturer", "ManufacturersModelName", "MRAcquisitionType", "ImageType"),
    *("ScanningSequence", "SequenceVariant", "PhaseEncodingDirection", "PhaseEncodingAxis"),
    *("SliceEncodingDirection", "Units", "ConversionSoftware", "ConversionSoftwareVersion"),
}


@dataclass(frozen=True)
class Conversion:
    """One run of dcm2niix. `parts` has the output files by part name, "" if there is one."""

    parts: dict[str, Path]
    log: str
    is_successful: bool


def get_part_component(path: Path) -> Component:
    """Return the component that dcm2niix's name for an output file states."""
    components = (
        component
        for component, suffix in COMPONENT_SUFFIXES.items()
        if suffix and suffix[1:] in path.stem.split("_")
    )
    return next(components, "magnitude")


def list_parts(series: SeriesFiles, directory: Path) -> dict[str, Path]:
    """Return the volumes, such as echoes, that a series divides into, without their voxels."""
    conversion = _run_dcm2niix(series, directory / "list", ".json")
    # Parts that differ only in matrix size or bit depth overwrite each other's sidecar.
    if len({(h.Rows, h.Columns, h.get("BitsStored")) for h in series.headers.values()}) > 1 or (
        "not stacked" in conversion.log and len(conversion.parts) == 1
    ):
        conversion = _run_dcm2niix(series, directory / "convert", ".nii")
    return conversion.parts or {"": Path(_STEM)}


def convert_series(series: SeriesFiles, directory: Path, allow_incomplete: bool) -> Conversion:
    """Write a NIfTI file for each part of a series below `directory`."""
    headers = series.headers.values()
    if (series.first_header.get("SamplesPerPixel") or 1) > 1:
        raise InputError("Its pixels are colours, not intensities.")
    pixel_count = sum(header.Rows * header.Columns * count_frames(header) for header in headers)
    check_available_memory(_BYTES_PER_PIXEL * pixel_count, "This DICOM series")
    conversion = _run_dcm2niix(series, directory / "direct", ".nii")
    if not conversion.is_successful:
        with suppress(Exception):  # pydicom has no decoder for some transfer syntaxes
            conversion = _run_dcm2niix(series, directory / "decoded", ".nii", is_decoding=True)
    for warning, message in _FATAL_WARNINGS.items():
        # After `allow_incomplete`, "Missing images" refers to whole volumes.
        if warning in conversion.log and not (allow_incomplete and warning == "Missing images"):
            raise InputError(message)
    if not conversion.is_successful:
        raise InputError(
            "A file of the DICOM series is damaged or truncated, or in a form that neither "
            "dcm2niix nor pydicom decodes."
        )
    _check_pixel_count(conversion, pixel_count, series.first_header)
    return conversion


def read_part(conversion: Conversion, part: str, header: Header) -> Volume:
    """Read one output file, keeping no free text."""
    path = conversion.parts[part]
    _extend_sign(path, header)
    volume = read_nifti(path)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        volume.header[field] = b""
    volume.header.extensions.clear()
    sidecars = read_sidecars(path)
    fields = json.loads(sidecars[".json"].decode(errors="replace"), strict=False)
    sidecars[".json"] = encode_json_sidecar(
        {
            name: value
            for name, value in fields.items()
            if name in _SAFE_TEXT_FIELDS
            or not (name.startswith("Patient") or '"' in json.dumps(value))
        }
    )
    geometry = replace(volume.geometry, sidecars=sidecars)
    if any(warning in conversion.log for warning in _ORIENTATION_WARNINGS):
        geometry = geometry.mark_as_assumed()
    return replace(volume, geometry=geometry, component=get_part_component(path))


def _run_dcm2niix(
    series: SeriesFiles, directory: Path, output_suffix: str, is_decoding: bool = False
) -> Conversion:
    import dcm2niix

    (directory / _INPUT_DIRECTORY).mkdir(parents=True)
    # On Windows dcm2niix opens only ASCII paths, so it gets relative, numbered links.
    input_names = [f"{_INPUT_DIRECTORY}/{index:07d}.dcm" for index in range(len(series.headers))]
    for name, (path, header) in zip(input_names, series.headers.items(), strict=True):
        stage_input(path, header, directory / name, is_decoding)
    # A list fixes the order of the files, and with it the names of the parts.
    (directory / "files.txt").write_text("".join(f"{name}\n" for name in input_names), newline="")
    is_listed = len(input_names) <= _MAX_LISTED_FILES
    inputs = ["-s", "y", "files.txt"] if is_listed else [_INPUT_DIRECTORY]
    sidecar_mode = "o" if output_suffix == ".json" else "y"
    # "-g i" ignores the user's saved defaults, which could crop, rescale or identify.
    options = ["-g", "i", "-b", sidecar_mode, "-ba", "y", "-z", "n", "-f", _STEM, "-o", "."]
    process = subprocess.run(
        [dcm2niix.bin, *options, *inputs],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    parts = _find_parts(directory, output_suffix)
    has_failed = process.returncode or _PARSE_WARNING in process.stdout
    return Conversion(parts, process.stdout, bool(parts) and not has_failed)


def _find_parts(directory: Path, suffix: str) -> dict[str, Path]:
    paths = [
        path
        for path in sorted(directory.glob(f"{_STEM}*{suffix}"))
        if not any(extra in path.name for extra in _EXTRA_SUFFIXES)
    ]
    if len(paths) == 1:
        return {"": paths[0]}
    return {f"_{path.stem.removeprefix(_STEM).lstrip('_') or 'main'}": path for path in paths}


def _check_pixel_count(conversion: Conversion, pixel_count: int, header: Header) -> None:
    """Refuse an output that omits images. Only a mosaic has padding to lose."""
    paths = list(conversion.parts.values())
    # Where dcm2niix removes a derived trace image, the "_ADC" file has every volume.
    paths += paths[0].parent.glob("*_ADC.nii")
    shapes = [nib.Nifti1Image.from_filename(path).shape for path in paths]
    is_tiled = not {header.Rows, header.Columns} <= set(shapes[0])
    voxel_count = sum(map(math.prod, shapes))
    if voxel_count < pixel_count and not is_tiled:
        raise InputError(f"dcm2niix converted only {voxel_count:,} of its {pixel_count:,} pixels.")


def _extend_sign(path: Path, header: Header) -> None:
    """Restore negative pixels, which an unsigned JPEG codestream holds as two's complement."""
    bit_count = header.get("BitsStored") or 16
    is_compressed = get_transfer_syntax(header).is_compressed
    if not (header.get("PixelRepresentation") and is_compressed and bit_count < 16):
        return
    proxy: Any = nib.Nifti1Image.from_filename(path).dataobj
    if proxy.dtype.kind == "f":
        return  # dcm2niix has applied a scaling that differs between slices
    pixels = np.memmap(path, proxy.dtype, "r+", proxy.offset)
    if pixels.min() >= 0 and pixels.max() < 1 << bit_count:
        pixels[pixels >= 1 << (bit_count - 1)] -= 1 << bit_count
        pixels.flush()
