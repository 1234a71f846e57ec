"""Opening a scan of any format, and finding the scans in a directory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from napari_hosvd.errors import InputError
from napari_hosvd.io import names
from napari_hosvd.io.dicom.files import is_dicom, is_dicom_image, select_series_paths
from napari_hosvd.io.formats import DICOM
from napari_hosvd.io.ome_zarr import is_zarr
from napari_hosvd.io.pairing import Partner, find_phase_partner, select_paired_series
from napari_hosvd.io.phase import combine_with_phase
from napari_hosvd.io.reading import detect_format, list_series, read_volume
from napari_hosvd.io.series import Series, SeriesSelector
from napari_hosvd.io.sidecars import find_sidecar_paths
from napari_hosvd.io.volume import Volume
from napari_hosvd.typing import PathLike

__all__ = [
    "deduplicate_paths",
    "find_scans",
    "find_unsupported_files",
    "get_safe_stem",
    "is_scan",
    "list_series",
    "load",
]


def load(
    path: PathLike,
    *,
    series: SeriesSelector = None,
    phase: PathLike | Volume | Series | int | None = None,
    allow_incomplete: bool = False,
) -> Volume:
    """Read a scan, upright and in its own intensity units.

    Parameters
    ----------
    path
        A NIfTI, Analyze, MGH, NRRD, MetaImage, PAR/REC, MINC, AFNI or Tucker file; a DICOM
        directory or one of its files; or a Zarr store, which is opened lazily.
    series
        The DICOM or PAR/REC series to read if there are several: its number, its key, or an item
        of `list_series`.
    phase
        The phase image of a magnitude, or the imaginary part of a real part, which makes the
        result complex: a path, a `Volume`, or a series or series number at `path`. "auto" finds
        it by DICOM, PAR, BIDS or dcm2niix conventions, and reads the scan alone if there is none.
    allow_incomplete
        Whether to read a series that lacks images. Missing inner slices become NaN.

    Returns
    -------
    Volume

    Raises
    ------
    InputError
        If the file is missing, damaged, incomplete or not a volume.
    TooLargeError
        If it does not fit in memory.
    """
    path = Path(path).expanduser()
    is_automatic = isinstance(phase, str) and phase == "auto"
    if phase is not None and series is None:
        series = select_paired_series(path)
    volume = read_volume(path, series, allow_incomplete)
    if phase is None:
        return volume
    if isinstance(phase, Volume):
        return combine_with_phase(volume, phase)
    if isinstance(phase, Series | int):
        partner: Partner | None = Partner(path, phase)
    else:
        partner = find_phase_partner(path, series) if is_automatic else Partner(Path(phase))
    if partner is None:
        return volume
    return combine_with_phase(volume, read_volume(partner.path, partner.series, allow_incomplete))


def is_scan(path: PathLike) -> bool:
    """Return whether `path` has a readable format. Its contents may still be damaged."""
    return detect_format(Path(path).expanduser()) is not None


def get_safe_stem(path: PathLike) -> str:
    """Return a stem for results, which omits file names that scanners derive from the patient's."""
    spec = detect_format(Path(path).expanduser())
    if not (spec and spec.series_lister):
        return names.get_scan_stem(path)
    try:
        first, *_ = list_series(path)
    except InputError:
        return "series"
    return f"series-{first.key}_{first.description}".rstrip("_")


def deduplicate_paths(paths: Iterable[PathLike]) -> list[Path]:
    """Return one path per scan: the first file of each DICOM series and of each pair."""
    candidates = list(dict.fromkeys(Path(path) for path in paths))
    dicom_paths = list(filter(is_dicom_image, candidates))
    duplicates = set(dicom_paths) - set(select_series_paths(dicom_paths))
    for path in candidates:
        if path not in duplicates and (paired_path := names.get_paired_path(path)):
            duplicates.add(paired_path)
    return [path for path in candidates if path not in duplicates]


def find_scans(directory: PathLike) -> list[Path]:
    """Return the scans at or below `directory`, sorted.

    A pair, a store or a DICOM directory counts once. So does a directory that cannot be listed,
    so that loading it reports the cause.
    """
    scans: list[Path] = []
    for parent, files in _walk_files(directory, scans):
        images = set(filter(is_dicom_image, files))
        scans += [parent] if images else []
        scans += [path for path in files if path not in images and _is_main_file(path)]
    return sorted(scans)


def find_unsupported_files(directory: PathLike) -> list[Path]:
    """Return the files at or below `directory` that are no scan and belong to none, sorted."""
    unsupported: list[Path] = []
    for _, files in _walk_files(directory, []):
        remaining = {path for path in files if not is_dicom(path)}
        for scan in list(filter(_is_main_file, remaining)):
            remaining -= {*names.list_scan_files(scan), *find_sidecar_paths(scan).values()}
        unsupported += remaining
    return sorted(unsupported)


def _walk_files(directory: PathLike, leaves: list[Path]) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each directory with its visible files. Stores and unlistable ones go to `leaves`."""
    for name, subdirectories, files in os.walk(
        Path(directory).expanduser(),
        onerror=lambda error: leaves.append(Path(error.filename)),
        followlinks=True,
    ):
        parent = Path(name)
        if is_zarr(parent):
            subdirectories.clear()
            leaves.append(parent)
            continue
        # A link to an ancestor would make the walk infinite.
        ancestors = {path.resolve() for path in (parent, *parent.parents)}
        subdirectories[:] = [
            child
            for child in subdirectories
            if not child.startswith(".") and (parent / child).resolve() not in ancestors
        ]
        yield parent, [parent / file for file in files if not file.startswith(".")]


def _is_main_file(path: Path) -> bool:
    # A voxel file without its header counts, so that it is reported.
    if names.is_voxel_file(path) and (header := names.get_paired_path(path)) and header.exists():
        return False
    return names.get_format(path) not in (None, DICOM)
