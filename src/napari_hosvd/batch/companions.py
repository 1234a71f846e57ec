"""What accompanies each scan of a batch: phase, mask, noise scan, sidecars, tables and echoes."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import nibabel as nib

from napari_hosvd.batch.bids.dataset import BidsIndex, find_stimuli
from napari_hosvd.batch.bids.derivatives import derive_gradient_name
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.rows import Row, Status
from napari_hosvd.batch.scan import Scan
from napari_hosvd.errors import HosvdError
from napari_hosvd.io.pairing import find_phase_partner, match_phase_series
from napari_hosvd.io.series import Series
from napari_hosvd.settings import Settings

# FSL's gradient tables, and the tables of BIDS-like names outside a dataset.
_TABLE_PATTERNS = ("bvals", "bvecs", "*aslcontext.tsv", "*events.tsv")


def attach_companions(
    scans: Sequence[Scan], options: BatchOptions, index: BidsIndex
) -> tuple[list[Scan], list[Row]]:
    """Complete the inputs of `scans`. Those that are the phase of another become skipped rows."""
    phases = _find_phases(scans) if options.use_phase else {}
    magnitude_labels = {_identify_source(phase): scan.label for scan, phase in phases.items()}
    remaining_scans, rows = [], []
    for scan in scans:
        if label := magnitude_labels.get(_identify_source(scan.inputs.series or scan.inputs.image)):
            message = f"It is the phase of {label}."
            rows.append(Row(input=scan.label, status=Status.SKIPPED, message=message))
        else:
            remaining_scans.append(_attach_inputs(scan, phases.get(scan), options, index))
    return remaining_scans, rows


def _identify_source(source: Path | Series | str) -> Hashable:
    """Identify a series by a file too, since keys repeat across directories."""
    return (source.files[0], source.key) if isinstance(source, Series) else source


def _find_phases(scans: Sequence[Scan]) -> dict[Scan, Path | Series]:
    """Return the phase or imaginary image of each scan that has one."""
    phases: dict[Scan, Path | Series] = {}
    acquisitions: dict[Hashable, dict[Scan, Series]] = {}
    for scan in scans:
        image, series = scan.inputs.image, scan.inputs.series
        if isinstance(series, Series):
            # DICOM exports often put the phase series in a sibling directory.
            scope = image.parent if image.is_dir() else image
            acquisitions.setdefault((scope, series.acquisition), {})[scan] = series
            continue
        with suppress(HosvdError):  # loading fails in the same way, which gives the scan its row
            if partner := find_phase_partner(image):
                phases[scan] = partner.path
    for related in acquisitions.values():
        for scan, series in related.items():
            if phase := match_phase_series(series, related.values()):
                phases[scan] = phase
    return phases


def _attach_inputs(
    scan: Scan, phase: Path | Series | None, options: BatchOptions, index: BidsIndex
) -> Scan:
    image, name, masks = scan.inputs.image, scan.bids_name, options.mask_directory
    inputs = replace(
        scan.inputs,
        phase=phase,
        is_phase_optional=not scan.is_real_part,
        allow_incomplete=options.allow_incomplete,
        sidecars=index.find_sidecars(image),
        mask=_find_mask(scan, masks, index) if masks else options.mask,
        noise_scan=index.find_noise_scan(image, name) if name else None,
    )
    scan = replace(scan, inputs=inputs)
    return replace(scan, output=scan.output.with_name(scan.get_output_name("result")))


def _find_mask(scan: Scan, masks: Path, index: BidsIndex) -> Path | None:
    if scan.dataset_root and scan.bids_name:
        directory = masks / scan.inputs.image.parent.relative_to(scan.dataset_root)
        return index.find_mask(directory, scan.bids_name)
    path = masks / scan.output
    return path if path.exists() else None


def find_tables(scans: Sequence[Scan], index: BidsIndex) -> dict[Path, Path]:
    """Return the tables that `scans` need, by the input path whose mirror they are copied to."""
    tables: dict[Path, Path] = {}
    directories = set()
    for scan in scans:
        image, name = scan.inputs.image, scan.bids_name
        if name and scan.dataset_root:
            for table in set(index.find_tables(image, name)).difference(tables):
                tables |= {path: path for path in (table, *find_stimuli(table, scan.dataset_root))}
            for table in scan.inputs.sidecars.gradient_files:
                tables[image.with_name(derive_gradient_name(name, table.suffix))] = table
        elif not scan.inputs.series:
            directories.add(image.parent)
    for directory, pattern in product(directories, _TABLE_PATTERNS):
        tables |= {table: table for table in directory.glob(pattern)}
    return tables


def group_echoes(scans: Sequence[Scan], settings: Settings) -> list[tuple[Scan, ...]]:
    """Group the BIDS images that differ only in their echo, in the order of the echoes."""
    groups: dict[Hashable, list[Scan]] = {}
    for scan in scans:
        # Explicit ranks are those of a single image.
        key = _get_acquisition_key(scan) if settings.ranks is None else None
        groups.setdefault(key or scan, []).append(scan)
    return [tuple(sorted(group, key=_get_echo_index)) for group in groups.values()]


def _get_echo_index(scan: Scan) -> int:
    return int(scan.bids_name.entities.get("echo", 0)) if scan.bids_name else 0


def _get_acquisition_key(scan: Scan) -> Hashable | None:
    name = scan.bids_name
    if not name or "echo" not in name.entities:
        return None
    try:
        header = nib.Nifti1Image.from_filename(scan.inputs.image).header
    except Exception:  # a damaged echo fails alone, when it is loaded
        return None
    acquisition = scan.inputs.image.with_name(str(name.replace_entities(echo=None)))
    grid = (header.get_data_shape(), header.get_best_affine().round(3).tobytes())
    return acquisition, grid, scan.inputs.phase is None, scan.inputs.mask
