"""Detecting the images that a DICOM series lacks. dcm2niix would stack whatever it is given."""

import re
from collections.abc import Iterator

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.dicom.files import Header, SeriesFiles, get_instance_number, read_header
from napari_hosvd.io.dicom.frames import POSITION_TOLERANCE_MM, Stack, count_frames, is_mosaic
from napari_hosvd.io.errors import IncompleteSeriesError

_SPACING_TOLERANCE = 0.05
_PHILIPS_SLICE_COUNT_TAG = (0x2001, 0x1018)
_SIEMENS_PROTOCOL_TAG = (0x0029, 0x1020)
_COUNT_TAGS = [
    *("ImageType", "ImagesInAcquisition", "NumberOfTemporalPositions", "Manufacturer"),
    *((0x2001, 0x0010), _PHILIPS_SLICE_COUNT_TAG, _SIEMENS_PROTOCOL_TAG),
]
_SIEMENS_FIELD_PATTERN = re.compile(
    rb"\b(sSliceArray\.lSize|sKSpace\.lImagesPerSlab|sKSpace\.ucDimension)\s*=\s*(\w+)"
)
_SIEMENS_3D = 4
_DERIVED_TERMS = {"DERIVED", "MIP", "MNIP", "PROJECTION IMAGE"}


def check_complete(series: SeriesFiles, stacks: list[Stack]) -> None:
    """Raise `IncompleteSeriesError` for the first image that is missing."""
    if cause := next(_find_missing_images(series, stacks), None):
        raise IncompleteSeriesError(f"{cause}; allow_incomplete=True reads the images present.")


def count_slice_steps(stack: Stack) -> np.ndarray:
    """Return each gap as a multiple of the smallest; raise `InputError` if one is no multiple."""
    gaps = stack.gaps
    smallest = gaps.min(initial=np.inf)
    steps = np.round(gaps / smallest).astype(int)
    if (abs(gaps - steps * smallest) > _SPACING_TOLERANCE * smallest + POSITION_TOLERANCE_MM).any():
        raise InputError(f"{_describe_widest_gap(stack)}.")
    return steps


def _find_missing_images(series: SeriesFiles, stacks: list[Stack]) -> Iterator[str]:
    if series.truncated_path:
        yield f"The DICOM file {series.truncated_path.name} is damaged or truncated"
    headers = series.headers.values()
    # Several stacks become separate volumes, which dcm2niix checks.
    if len(stacks) == 1:
        yield from _find_missing_slices(stacks[0])
    if all(is_mosaic(header) or count_frames(header) > 1 for header in headers):
        yield from _find_missing_volumes([get_instance_number(header) for header in headers])
    elif len(stacks) == 1:
        yield from _compare_with_stated_counts(series, stacks[0])
        numbers = {get_instance_number(header) for header in headers}
        if len(numbers) <= max(numbers) - min(numbers):  # Philips numbers images in any order
            first_slice = stacks[0].slices[0]
            yield from _find_missing_volumes([frame.instance_number for frame in first_slice])


def _describe_widest_gap(stack: Stack) -> str:
    gaps = stack.gaps
    index = gaps.argmax()
    return (
        f"A slice is missing or the spacing is uneven: slices {index + 1} and {index + 2} "
        f"of {len(gaps) + 1} lie {gaps[index]:.4g} mm apart, and others {gaps.min():.4g} mm"
    )


def _find_missing_slices(stack: Stack) -> Iterator[str]:
    if (count_slice_steps(stack) > 1).any():
        yield _describe_widest_gap(stack)
    counts = np.array([len(frames) for frames in stack.slices])
    if np.ptp(counts):
        yield (
            f"A slice is missing: position {counts.argmin() + 1} of {len(counts)} has "
            f"{counts.min()} images, and others have {counts.max()}"
        )


def _find_missing_volumes(instance_numbers: list[int]) -> Iterator[str]:
    numbers = np.unique(instance_numbers)
    steps = np.diff(numbers)
    if steps.size and np.ptp(steps):
        before, after = numbers[steps.argmax() :][:2]
        yield f"A volume is missing between instance numbers {before} and {after}"


def _compare_with_stated_counts(series: SeriesFiles, stack: Stack) -> Iterator[str]:
    header = read_header(next(iter(series.headers)), _COUNT_TAGS)
    if _DERIVED_TERMS.intersection(header.get("ImageType") or ()):
        return  # it inherits the counts of its source
    slice_count, volume_count = len(stack.slices), len(stack.slices[0])
    stated_volume_count = int(header.get("NumberOfTemporalPositions") or 0)
    # One slice of a stack, or one volume of a long series, is a deliberate export.
    if slice_count == 1:
        return
    if volume_count == 1 and stated_volume_count > 2:
        stated_volume_count = 0
    for noun, count, stated_count in (
        ("slices", slice_count, _get_stated_slice_count(header)),
        ("volumes", volume_count, stated_volume_count),
        ("images", len(stack.frames), int(header.get("ImagesInAcquisition") or 0)),
    ):
        if count < stated_count:
            yield f"Its headers state {stated_count} {noun}, but {count} are present"


def _get_stated_slice_count(header: Header) -> int:
    """Return the slice count in a vendor's private tags; 0 if there is none."""
    manufacturer = str(header.get("Manufacturer")).lower()
    if "philips" in manufacturer and _PHILIPS_SLICE_COUNT_TAG in header:
        value = header[_PHILIPS_SLICE_COUNT_TAG].value
        return int.from_bytes(value, "little") if isinstance(value, bytes) else int(value or 0)
    if "siemens" in manufacturer and _SIEMENS_PROTOCOL_TAG in header:
        matches = _SIEMENS_FIELD_PATTERN.findall(header[_SIEMENS_PROTOCOL_TAG].value or b"")
        fields = {name.decode(): int(value, 0) for name, value in matches}
        is_3d = fields.get("sKSpace.ucDimension") == _SIEMENS_3D
        return fields.get("sKSpace.lImagesPerSlab" if is_3d else "sSliceArray.lSize", 0)
    return 0
