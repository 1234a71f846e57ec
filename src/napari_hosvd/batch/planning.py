"""The plan of a batch: its scans, the path of each result, and the files that it skips."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_hosvd.batch.bids.dataset import BidsIndex, find_dataset_root, is_dataset_root
from napari_hosvd.batch.bids.selection import BidsFilter
from napari_hosvd.batch.companions import attach_companions, find_tables, group_echoes
from napari_hosvd.batch.discovery import SearchResult, is_plain_directory, search_inputs
from napari_hosvd.batch.inputs import InputPaths
from napari_hosvd.batch.manifest import STATE_DIRECTORY
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.rows import Row, Status
from napari_hosvd.batch.scan import Scan
from napari_hosvd.errors import HosvdError, InputError
from napari_hosvd.io import names
from napari_hosvd.io.dicom.files import is_dicom
from napari_hosvd.io.formats import DICOM
from napari_hosvd.io.load import find_scans, list_series
from napari_hosvd.io.ome_zarr import is_zarr
from napari_hosvd.io.reading import detect_format

_PRESERVED_FORMATS = (".nii", names.ZARR_SUFFIX)
_DEFAULT_EXTENSION = ".nii.gz"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The work of one batch.

    Attributes
    ----------
    base_directory
        The input directory that the output directory mirrors.
    groups
        The scans that are denoised together: one scan, or the echoes of one acquisition.
    tables
        The files that are copied unchanged, such as the events of a task, by their path relative
        to the output directory.
    """

    base_directory: Path
    groups: list[tuple[Scan, ...]]
    skipped_rows: list[Row]
    tables: dict[Path, Path]

    @property
    def scans(self) -> list[Scan]:
        return [scan for group in self.groups for scan in group]


def plan_batch(inputs: Sequence[Path], options: BatchOptions) -> Plan:
    """Find the scans in `inputs`, and give each a distinct output. It writes nothing."""
    for path in filter(None, (*inputs, options.mask)):
        if not os.path.lexists(path):
            raise InputError(f"'{path}' does not exist.")
    # Symbolic links are not resolved, since cohorts are often assembled from them.
    paths = [path.resolve() if ".." in path.parts else path.absolute() for path in inputs]
    _check_filter(paths, options.bids_filter)
    base_directory = _find_base_directory(paths)
    _check_output_directory(options, base_directory)

    found = search_inputs(paths, options.output_directory, options.bids_filter)
    if not found.scans:
        listing = ", ".join(f"'{path}'" for path in inputs)
        reasons = " ".join(dict.fromkeys(found.skipped.values()))
        details = f" Each file is skipped for one of these reasons: {reasons}" if reasons else ""
        raise InputError(f"There is no scan to denoise in {listing}.{details}")
    scans = [scan for path in sorted(found.scans) for scan in _create_scans(path, base_directory)]
    index = BidsIndex()
    scans, phase_rows = attach_companions(scans, options, index)
    scans = _assign_distinct_outputs(scans)
    _check_outputs(scans, options)
    tables = {
        path.relative_to(base_directory): table for path, table in find_tables(scans, index).items()
    }
    return Plan(
        base_directory=base_directory,
        groups=group_echoes(scans, options.settings),
        skipped_rows=[*phase_rows, *_create_skipped_rows(found, scans, tables, base_directory)],
        tables=tables,
    )


def _check_filter(paths: Sequence[Path], bids_filter: BidsFilter) -> None:
    has_labels = bids_filter.participants or bids_filter.sessions
    for path in paths:
        needs_root = has_labels or (bids_filter.suffixes and not find_dataset_root(path))
        if needs_root and not is_dataset_root(path):
            raise InputError(
                f"'{path}' has no dataset_description.json, so it cannot be filtered by "
                "participant, session or suffix."
            )


def _find_base_directory(paths: Sequence[Path]) -> Path:
    """Return the deepest directory that contains `paths` and the BIDS datasets they are in."""
    directories = [
        find_dataset_root(path) or (path if is_plain_directory(path) else path.parent)
        for path in paths
    ]
    try:
        return Path(os.path.commonpath(directories))
    except ValueError:
        raise InputError("The inputs are on different drives; run a batch for each.") from None


def _check_output_directory(options: BatchOptions, base_directory: Path) -> None:
    directory = options.output_directory
    if directory.is_file() or is_zarr(directory):
        raise InputError(f"The output must be a directory for the results, not '{directory}'.")
    if directory == base_directory.resolve():
        raise InputError(f"The output directory '{directory}' is also the input directory.")
    # Without this check, `batch sub-*` with no output would write into the last subject.
    is_new = not (options.force or (directory / STATE_DIRECTORY).is_dir())
    if is_new and directory.is_dir() and find_scans(directory):
        raise InputError(
            f"The output directory '{directory}' contains scans that no batch wrote; "
            "choose another, or add --force."
        )


def _create_scans(path: Path, base_directory: Path) -> Iterator[Scan]:
    """Yield the scan of a file, or one scan for each series of a DICOM directory or a PAR file."""
    relative_path = path.relative_to(base_directory)
    file_format = detect_format(path) or (DICOM if path.is_dir() else None)
    if file_format and file_format.series_lister:
        # Scanners name these files after the patient, so only their directory is mirrored.
        directory = relative_path if path.is_dir() else relative_path.parent
        label = directory.as_posix() if directory.name else file_format.name
        yield from _create_series_scans(path, directory, label)
        return
    is_preserved = names.get_format_suffix(path) in _PRESERVED_FORMATS
    name = path.name if is_preserved else names.get_scan_stem(path) + _DEFAULT_EXTENSION
    yield Scan(
        inputs=InputPaths(image=path),
        output=relative_path.with_name(name),
        label=relative_path.as_posix(),
        dataset_root=find_dataset_root(path),
    )


def _create_series_scans(path: Path, directory: Path, label: str) -> Iterator[Scan]:
    try:
        all_series = list_series(path)
    except HosvdError:  # loading fails in the same way, which gives the input its row
        output = directory / f"series{_DEFAULT_EXTENSION}"
        yield Scan(inputs=InputPaths(image=path), output=output, label=label)
        return
    for series in all_series:
        stem = re.sub(r"[^\w-]+", "_", f"series-{series.key} {series.description}").strip("_")
        yield Scan(
            inputs=InputPaths(image=path, series=series),
            output=directory / f"{stem}{_DEFAULT_EXTENSION}",
            label=f"{label}, series {series.key}",
        )


def _assign_distinct_outputs(scans: list[Scan]) -> list[Scan]:
    """Append the input's format to an output name that is taken, in any letter case.

    A BIDS name cannot be extended, so `_check_outputs` rejects its duplicate.
    """
    taken: set[str] = set()
    outputs = {}
    # A file whose own name can be kept has priority.
    for scan in sorted(scans, key=lambda scan: scan.output.name != scan.inputs.image.name):
        output, stem = scan.output, names.get_scan_stem(scan.output)
        extension = output.name.removeprefix(stem)
        while output.as_posix().casefold() in taken and not scan.bids_name:
            stem += "_" + (names.get_format_suffix(scan.inputs.image).lstrip(".") or "dicom")
            output = output.with_name(stem + extension)
        taken.add(output.as_posix().casefold())
        outputs[scan] = output
    return [replace(scan, output=outputs[scan]) for scan in scans]


def _check_outputs(scans: Sequence[Scan], options: BatchOptions) -> None:
    """Raise `InputError` if an output would replace an input or another output."""
    inputs = (path for scan in scans for path in vars(scan.inputs).values())
    taken = {path.resolve() for path in inputs if isinstance(path, Path)}
    for output_kind in ("result", *options.extra_outputs):
        for scan in scans:
            output = scan.output.with_name(scan.get_output_name(output_kind))
            path = (options.output_directory / output).resolve()
            if path in taken:
                raise InputError(
                    f"An output of {scan.label} would replace '{path}', an input or another output."
                )
            taken.add(path)


def _create_skipped_rows(
    found: SearchResult, scans: Sequence[Scan], tables: dict[Path, Path], base_directory: Path
) -> list[Row]:
    """Return a row for each skipped path. Sidecars and tables that are carried have none."""
    carried = set(tables.values()).union(*(scan.inputs.sidecars.files for scan in scans))
    dicom_directories = set(filter(is_plain_directory, found.scans))
    reasons = dict(found.skipped)
    for scan in scans:
        for role, path in (("phase", scan.inputs.phase), ("noise scan", scan.inputs.noise_scan)):
            if isinstance(path, Path) and path in reasons:
                reasons[path] = f"It is the {role} of {scan.label}."
    rows = []
    for path in sorted(reasons.keys() - carried):
        label = path.relative_to(base_directory)
        # In a DICOM export any file may be named after the patient.
        if is_dicom(path) or dicom_directories.intersection(path.parents):
            label = label.with_name(f"*{path.suffix if path.suffix[1:].isalpha() else ''}")
        rows.append(Row(input=label.as_posix(), status=Status.SKIPPED, message=reasons[path]))
    return list(dict.fromkeys(rows))
