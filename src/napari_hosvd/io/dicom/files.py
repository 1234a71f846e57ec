"""Finding DICOM files, and grouping them into series."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_hosvd.errors import InputError
from napari_hosvd.io.formats import DICOM
from napari_hosvd.io.names import get_format

IDENTIFIER_TAGS = (
    *("PatientName", "PatientID", "PatientBirthDate", "OtherPatientIDs", "OtherPatientNames"),
    "AccessionNumber",
)
_INSTANCE_TAGS = (
    *("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "EchoNumbers", "ImageType"),
)
_TAGS = [
    *IDENTIFIER_TAGS,
    *_INSTANCE_TAGS,
    *("StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"),
    *("AcquisitionTime", "EchoTime", "ImageOrientationPatient", "PixelSpacing"),
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsStored", "PixelRepresentation"),
    *("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"),
]
_INDEX_NAME = "DICOMDIR"
_PREAMBLE_BYTES = 128
_MAX_DEPTH = 5
_MAX_PROBED_FILES = 2000

type Header = Any
"""A `pydicom.Dataset`. pydicom is imported only when a DICOM file is read."""
type SeriesIdentity = tuple[int, str]


@dataclass
class SeriesFiles:
    """The header of each file in a series, and a further file that ends within its header."""

    headers: dict[Path, Header] = field(default_factory=dict)
    truncated_path: Path | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.headers, *filter(None, [self.truncated_path]))

    @property
    def first_header(self) -> Header:
        return next(iter(self.headers.values()))


def is_dicom(path: Path) -> bool:
    """Return whether a file has DICOM's magic number or, as old files lack that, its suffix."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        stream.seek(_PREAMBLE_BYTES)
        return stream.read(4) == b"DICM" or get_format(path) is DICOM


def is_dicom_image(path: Path) -> bool:
    return path.name.upper() != _INDEX_NAME and is_dicom(path)


def is_dicom_path(path: Path) -> bool:
    """Return whether `path` is a DICOM file, or a directory that leads only to such files."""
    if not path.is_dir():
        return is_dicom(path)
    files = _iterate_files(path, is_exhaustive=False)
    return any(map(is_dicom, itertools.islice(files, _MAX_PROBED_FILES)))


def get_instance_number(header: Header) -> int:
    return int(header.get("InstanceNumber") or 0)


def get_transfer_syntax(header: Header) -> Any:
    from pydicom.uid import UID, ImplicitVRLittleEndian

    return UID(header.file_meta.get("TransferSyntaxUID") or ImplicitVRLittleEndian)


def is_deflated(header: Header) -> bool:
    """Return whether the whole file, including its header, is compressed."""
    from pydicom.uid import DeflatedExplicitVRLittleEndian

    return get_transfer_syntax(header) == DeflatedExplicitVRLittleEndian


def find_series(path: Path) -> dict[str, SeriesFiles]:
    """Return the series below a directory, or the one that a file belongs to, by number."""
    is_image = is_dicom_image(path)
    directory = path if path.is_dir() else path.parent
    files = sorted(directory.iterdir()) if is_image else _iterate_files(directory)
    headers = _read_headers(files)
    groups = _group_by_series(headers)
    series: dict[str, SeriesFiles] = {}
    for identity in sorted(groups):
        if not is_image or identity == _get_identity(headers[directory / path.name]):
            keys = (f"{identity[0]}{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
            series[next(key for key in keys if key not in series)] = groups[identity]
    if not series:
        raise InputError("It holds no complete DICOM image.")
    return series


def read_listed_series(files: Sequence[Path]) -> SeriesFiles:
    """Return a series that `find_series` found earlier, without searching its directory."""
    groups = list(_group_by_series(_read_headers(files)).values())
    if len(groups) != 1 or len(groups[0].paths) != len(files):
        raise InputError("Its files have changed since they were listed.")
    return groups[0]


def select_series_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the first of these DICOM files for each series and directory."""
    selected: dict[tuple[Path, SeriesIdentity], Path] = {}
    for path in paths:
        selected.setdefault((path.parent, _get_identity(read_header(path))), path)
    return list(selected.values())


def read_header(path: Path, tags: list[Any] = _TAGS) -> Header:
    """Return as much of `tags` as can be read, which for an unrelated file is nothing."""
    import pydicom

    header = pydicom.Dataset()
    # pydicom's warnings quote values, which may identify the patient.
    with warnings.catch_warnings(action="ignore"):
        with suppress(Exception), path.open("rb") as stream:
            dataset = pydicom.dcmread(
                stream, stop_before_pixels=True, force=True, specific_tags=tags
            )
            # Values are decoded on first use, which may raise.
            list(dataset), list(dataset.file_meta), _get_identity(dataset)
            if not (stream.read(1) or is_deflated(dataset)):
                dataset.pop("Rows", None)  # the file ends where its pixels should start
            return dataset
        with suppress(Exception):
            header.file_meta = pydicom.filereader.read_file_meta_info(path)
            list(header.file_meta)
    return header


def _read_headers(files: Iterable[Path]) -> dict[Path, Header]:
    return {file: read_header(file) for file in files if is_dicom_image(file)}


def _group_by_series(headers: dict[Path, Header]) -> dict[SeriesIdentity, SeriesFiles]:
    groups: dict[SeriesIdentity, SeriesFiles] = {}
    instances = set()
    for file, header in headers.items():
        # A copy of a file counts once.
        instance = str([_get_identity(header), *map(header.get, _INSTANCE_TAGS)])
        if _has_pixels(header) and instance not in instances:
            instances.add(instance)
            groups.setdefault(_get_identity(header), SeriesFiles()).headers[file] = header
    for file, header in headers.items():
        if not _has_pixels(header):
            for group in groups.values():
                if _is_truncated_member(group, file, header):
                    group.truncated_path = file
    return groups


def _iterate_files(directory: Path, is_exhaustive: bool = True, depth: int = 0) -> Iterator[Path]:
    """Yield visible files. Unless `is_exhaustive`, a directory with files ends the descent."""
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.is_file()]
    yield from files
    if depth < _MAX_DEPTH and (is_exhaustive or not files):
        for entry in entries:
            if entry.is_dir() and os.access(entry, os.R_OK):
                yield from _iterate_files(entry, is_exhaustive, depth + 1)


def _get_identity(header: Header) -> SeriesIdentity:
    return int(header.get("SeriesNumber") or 0), str(header.get("SeriesInstanceUID"))


def _has_pixels(header: Header) -> bool:
    return bool(header.get("Rows") and header.get("Columns"))


def _is_truncated_member(group: SeriesFiles, file: Path, header: Header) -> bool:
    """Return whether a file that ends within its header may be an image of this series."""

    def get_storage_uid(owner: Header, name: str) -> Any:
        return getattr(owner, "file_meta", {}).get(f"MediaStorageSOP{name}UID")

    sibling_path, sibling = next(iter(group.headers.items()))
    instance_uids = (get_storage_uid(member, "Instance") for member in group.headers.values())
    return (
        file.parent == sibling_path.parent
        and get_storage_uid(header, "Class") is not None
        and get_storage_uid(header, "Class") == get_storage_uid(sibling, "Class")
        and _get_identity(sibling)[1].startswith(header.get("SeriesInstanceUID") or "")
        and get_storage_uid(header, "Instance") not in instance_uids
    )
