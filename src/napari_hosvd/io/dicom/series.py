"""Listing, selecting and reading DICOM series."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from napari_hosvd.io.dicom import conversion, verification
from napari_hosvd.io.dicom.completeness import check_complete
from napari_hosvd.io.dicom.files import (
    IDENTIFIER_TAGS,
    SeriesFiles,
    find_series,
    is_dicom_image,
    read_header,
    read_listed_series,
)
from napari_hosvd.io.dicom.frames import group_into_stacks
from napari_hosvd.io.dicom.placeholders import add_placeholders, mark_placeholders
from napari_hosvd.io.errors import SeveralSeriesError, translate_read_errors
from napari_hosvd.io.kinds import Component
from napari_hosvd.io.privacy import extract_safe_terms
from napari_hosvd.io.series import Series, SeriesSelector, create_selection_error, get_series_key
from napari_hosvd.io.source import SourceFiles
from napari_hosvd.io.volume import Volume
from napari_hosvd.typing import PathLike

__all__ = ["Series", "SeveralSeriesError", "list_related_series", "list_series", "read_dicom"]

MAX_SERIES_NUMBER_STEP = 2
"""From a magnitude series to its phase. Siemens may store a filtered copy between them."""
_MAX_PROBED_FILES = 10


def list_series(path: PathLike) -> list[Series]:
    """Return the series in a DICOM directory, or the parts of the one that a file belongs to."""
    with translate_read_errors(path) as path:
        return list(_iterate_parts(find_series(path)))


def list_related_series(series: Series, path: Path) -> list[Series]:
    """Return the series of the same acquisition, at `path` or in a sibling directory."""
    directory = series.files[0].parent
    directories = [path if path.is_dir() else directory, *_find_next_directories(series)]
    return [
        part
        for candidates in map(find_series, directories)
        for number, files in candidates.items()
        if _identify_acquisition(files) == series.acquisition
        for part in _iterate_parts({number: files})
    ]


def read_dicom(path: Path, series: SeriesSelector, allow_incomplete: bool) -> Volume:
    key = get_series_key(series)
    if isinstance(series, Series):
        candidates = {series.key.partition("_")[0]: read_listed_series(series.files)}
    else:
        candidates = find_series(path)
    selected_key = key or (next(iter(candidates)) if len(candidates) == 1 else "")
    number = selected_key.partition("_")[0]
    files = candidates.get(number)
    volume = files and _read_part(files, selected_key.removeprefix(number), allow_incomplete)
    if not (files and volume):
        raise create_selection_error(path, key, _iterate_parts(candidates))
    return replace(
        volume,
        geometry=replace(volume.geometry, source=SourceFiles(files.headers)),
        name=str(_describe_series(selected_key, files)),
        series=selected_key,
    )


def _read_part(files: SeriesFiles, part: str, allow_incomplete: bool) -> Volume | None:
    """Return None if the series has no such part."""
    stacks = group_into_stacks(files)
    blank_positions: list[np.ndarray] = []
    if not allow_incomplete:
        check_complete(files, stacks)
    with tempfile.TemporaryDirectory() as directory:
        if allow_incomplete and len(stacks) == 1:
            files, blank_positions = add_placeholders(files, stacks[0], Path(directory))
            stacks = group_into_stacks(files)
        result = conversion.convert_series(files, Path(directory), allow_incomplete)
        if len(result.parts) == 1:
            verification.check_single_plane(stacks)
        if part not in result.parts:
            return None
        volume = conversion.read_part(result, part, files.first_header)
    volume = replace(volume, geometry=verification.verify_position(volume.geometry, stacks))
    return mark_placeholders(volume, stacks[0], blank_positions) if blank_positions else volume


def _iterate_parts(candidates: dict[str, SeriesFiles]) -> Iterator[Series]:
    for number, files in candidates.items():
        with tempfile.TemporaryDirectory() as directory:
            parts = conversion.list_parts(files, Path(directory))
        for part, output_path in parts.items():
            yield _describe_series(number + part, files, conversion.get_part_component(output_path))


def _describe_series(key: str, files: SeriesFiles, component: Component = "magnitude") -> Series:
    header = files.first_header
    identifiers = [header.get(tag) or "" for tag in IDENTIFIER_TAGS]
    description = extract_safe_terms(str(header.get("SeriesDescription") or ""), identifiers)
    return Series(key, description, files.paths, component, _identify_acquisition(files))


def _identify_acquisition(files: SeriesFiles) -> Hashable:
    """Return the study, start time, echo times, positions and size of a series."""
    headers = files.headers.values()
    tags = ("StudyInstanceUID", "EchoTime", "ImagePositionPatient", "Rows", "Columns")
    start_time = min(str(header.get("AcquisitionTime") or "") for header in headers)
    values = (frozenset(str(header.get(tag)) for header in headers) for tag in tags)
    return (start_time.partition(".")[0], len(headers), *values)


def _find_next_directories(series: Series) -> Iterator[Path]:
    """Yield the sibling directories that start with a later series of the same study."""
    directory, header = series.files[0].resolve().parent, read_header(series.files[0])
    with suppress(OSError):
        for sibling in directory.parent.glob("*/"):
            first_file = next(
                filter(is_dicom_image, islice(sibling.glob("*"), _MAX_PROBED_FILES)), None
            )
            other = read_header(first_file) if first_file and sibling != directory else {}
            step = int(other.get("SeriesNumber") or 0) - int(header.get("SeriesNumber") or 0)
            is_same_study = other.get("StudyInstanceUID") == header.get("StudyInstanceUID")
            if is_same_study and 0 < step <= MAX_SERIES_NUMBER_STEP:
                yield sibling
