"""The search for scans in the inputs of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_hosvd.batch.bids.dataset import DESCRIPTION_NAME, find_dataset_root, is_dataset_root
from napari_hosvd.batch.bids.selection import BidsFilter
from napari_hosvd.batch.manifest import STATE_DIRECTORY
from napari_hosvd.io import names, sidecars
from napari_hosvd.io.dicom.files import is_dicom_image
from napari_hosvd.io.load import find_scans, find_unsupported_files, is_scan
from napari_hosvd.io.ome_zarr import is_zarr

UNSUPPORTED_FORMAT = "It is not an image in a supported format."


@dataclass
class SearchResult:
    """The paths of the scans that were found, and the reason for each path that is skipped."""

    scans: set[Path] = field(default_factory=set)
    skipped: dict[Path, str] = field(default_factory=dict)


def is_plain_directory(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def search_inputs(
    paths: Sequence[Path], output_directory: Path, bids_filter: BidsFilter
) -> SearchResult:
    """Find the scans at or below the absolute `paths`, other than the results of a batch."""
    found = SearchResult()
    files = [path for path in paths if not is_plain_directory(path)]
    _add_files(found, files, is_only_input=len(paths) == 1)
    for directory in filter(is_plain_directory, paths):
        if is_dataset_root(directory):
            _search_dataset(found, directory, output_directory, bids_filter)
        else:
            _search_directory(found, directory, output_directory)
    # Reading a DICOM directory includes its subdirectories.
    found.scans -= {
        path
        for path in found.scans
        if is_plain_directory(path) and found.scans.intersection(path.parents)
    }
    for path in filter(find_dataset_root, found.scans.copy()):
        if reason := bids_filter.find_skip_reason(path):
            found.scans.remove(path)
            found.skipped[path] = reason
    return found


def list_scan_files(path: Path) -> list[Path]:
    """Return the header, the voxel file and the sidecars of the scan at `path`."""
    return [*names.list_scan_files(path), *sidecars.find_sidecar_paths(path).values()]


def _add_files(found: SearchResult, files: Sequence[Path], *, is_only_input: bool) -> None:
    """Add files that were named one by one, usually by a shell pattern."""
    dicom_files: dict[Path, list[Path]] = {}
    scans = {path for path in files if is_only_input or is_scan(path)}
    for path in scans:
        header = names.get_paired_path(path)
        if is_dicom_image(path):
            dicom_files.setdefault(path.parent, []).append(path)
        else:
            has_header = header and names.is_voxel_file(path) and header.exists()
            found.scans.add(header if header and has_header else path)
    for directory, (first, *others) in dicom_files.items():
        found.scans.add(directory if others else first)
    used = scans.union(*map(list_scan_files, scans.difference(*dicom_files.values())))
    found.skipped |= dict.fromkeys(set(files) - used, UNSUPPORTED_FORMAT)


def _search_dataset(
    found: SearchResult, root: Path, output_directory: Path, bids_filter: BidsFilter
) -> None:
    for directory in bids_filter.list_directories(root):
        _search_directory(found, directory, output_directory)
    for path in root.iterdir():
        is_other = not path.name.startswith(("sub-", ".")) and path.name != DESCRIPTION_NAME
        if is_other and (path.is_dir() or is_scan(path)):
            found.skipped[path] = "It is outside the subject directories of the BIDS dataset."
        elif is_other:
            found.skipped[path] = UNSUPPORTED_FORMAT


def _search_directory(found: SearchResult, directory: Path, output_directory: Path) -> None:
    def is_input(path: Path) -> bool:
        """Return whether `path` is outside the output directory of this or an earlier batch."""
        return not any(
            parent.resolve() == output_directory or (parent / STATE_DIRECTORY).is_dir()
            for parent in path.parents
            if directory in parent.parents
        )

    found.scans.update(filter(is_input, find_scans(directory)))
    unsupported_files = filter(is_input, find_unsupported_files(directory))
    found.skipped |= dict.fromkeys(unsupported_files, UNSUPPORTED_FORMAT)
