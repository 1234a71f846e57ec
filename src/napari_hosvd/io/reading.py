"""Dispatching to the reader of a format, and the steps that follow every reader."""

from dataclasses import replace
from pathlib import Path

from napari_hosvd.io import names
from napari_hosvd.io.errors import UnsupportedFormatError, translate_read_errors
from napari_hosvd.io.formats import DICOM, FORMATS, FormatSpec, import_function
from napari_hosvd.io.kinds import IMAGE_KINDS, find_component, find_declared_kind
from napari_hosvd.io.metadata import parse_provenance
from napari_hosvd.io.series import Series, SeriesSelector
from napari_hosvd.io.sidecars import read_sidecars
from napari_hosvd.io.source import SourceFiles
from napari_hosvd.io.volume import Volume
from napari_hosvd.typing import PathLike


def detect_format(path: Path) -> FormatSpec | None:
    """Return the format of `path` by its contents, or else by its suffix."""
    for spec in FORMATS:
        if spec.detector and import_function(spec.detector)(path):
            return spec
    named = names.get_format(path)
    return None if named is None or named.detector or path.is_dir() else named


def list_series(path: PathLike) -> list[Series]:
    """Return the series of a DICOM or PAR/REC scan; none for a format that holds one scan."""
    with translate_read_errors(path) as path:
        lister = _require_format(path).series_lister
        return import_function(lister)(path) if lister else []


def read_volume(
    path: PathLike, series: SeriesSelector = None, allow_incomplete: bool = False
) -> Volume:
    with translate_read_errors(path) as path:
        spec = _require_format(path)
        read = import_function(spec.reader)
        if spec.series_lister:
            return _complete_volume(read(path, series, allow_incomplete), path, spec)
        return _complete_volume(replace(read(path), name=names.get_scan_stem(path)), path, spec)


def _require_format(path: Path) -> FormatSpec:
    # `is_scan` does not claim a directory that has other files above its DICOM files.
    spec = detect_format(path) or (DICOM if path.is_dir() else None)
    if spec is None:
        *others, last = dict.fromkeys(item.name for item in FORMATS)
        raise UnsupportedFormatError(f"It is not a {', '.join(others)} or {last} file.")
    return spec


def _complete_volume(volume: Volume, path: Path, spec: FormatSpec) -> Volume:
    """Add the sidecars, the provenance, the declared kind and the source files."""
    geometry, metadata = volume.geometry, volume.stored_metadata
    if spec.has_sidecars:
        embedded, beside = geometry.sidecars, read_sidecars(path)
        # Tables beside a file that napari-hosvd wrote are the byte-exact originals.
        sidecars = {**embedded, **beside} if metadata else {**beside, **embedded}
        geometry = replace(geometry, sidecars=sidecars)
    component = volume.component or find_component(volume.name, geometry.sidecars)
    kind = metadata["kind"] if metadata.get("kind") in IMAGE_KINDS else volume.declared_kind
    kind = kind or find_declared_kind(volume.name, geometry, component)
    provenance = parse_provenance(metadata)
    paths = geometry.source.paths if geometry.source else names.list_scan_files(path)
    return replace(
        volume,
        geometry=replace(geometry, source=SourceFiles(paths, provenance, kind)),
        path=path,
        provenance=provenance,
        declared_kind=kind,
        component=component,
    )
