"""Deciding which existing files a save may replace or delete.

Sidecars are matched to scans by stem alone, so scans that share a stem also share their sidecars.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from napari_hosvd.errors import HosvdError, InputError
from napari_hosvd.io import names
from napari_hosvd.io.formats import FORMATS
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.reading import read_volume
from napari_hosvd.io.sidecars import SUFFIXES, find_sidecar_paths

_SIDECAR_OWNER_ENDINGS = [
    ending for spec in FORMATS if spec.has_sidecars for ending in spec.list_endings()
]


@dataclass
class SidecarPlan:
    """The sidecars to write, and those of the replaced scan that would no longer be valid."""

    contents: dict[Path, bytes] = field(default_factory=dict)
    obsolete_paths: list[Path] = field(default_factory=list)


def plan_sidecars(scan_path: Path, geometry: Geometry) -> SidecarPlan:
    """Plan to give `scan_path` the sidecars of `geometry`, or raise `InputError`."""
    existing, stem = find_sidecar_paths(scan_path), names.get_scan_stem(scan_path)
    plan, sidecars = SidecarPlan(), geometry.sidecars
    for suffix, content in sidecars.items():
        path = existing.get(suffix, scan_path.with_name(stem + suffix))
        if not (path.is_file() and path.read_bytes() == content):
            plan.contents[path] = content
    surplus = {suffix: path for suffix, path in existing.items() if suffix not in sidecars}
    if affected_paths := [*plan.contents, *surplus.values()]:
        _check_stem_is_unshared(scan_path, affected_paths, geometry)
    for path in plan.contents:
        check_companion(scan_path, path)
    if surplus and scan_path.exists():
        owned_suffixes = _read_owned_suffixes(scan_path, next(iter(surplus.values())))
        plan.obsolete_paths = [path for key, path in surplus.items() if key in owned_suffixes]
    return plan


def check_companion(scan_path: Path, companion_path: Path) -> None:
    """Refuse to replace a companion file, unless the scan that it belongs to is replaced too."""
    if companion_path.exists() and not scan_path.exists():
        raise InputError(
            f"Saving {scan_path.name} would replace {companion_path.name}, which belongs to "
            "something else; move that file or choose another name."
        )


def _check_stem_is_unshared(scan_path: Path, sidecar_paths: list[Path], geometry: Geometry) -> None:
    # New sidecars that came from a file's own header, such as a PAR file's, also describe it.
    is_adding = not any(map(Path.exists, sidecar_paths))
    source_paths = geometry.source.paths if geometry.source and is_adding else ()
    companions = names.find_companion_files(scan_path)
    for path in filter(None, map(companions.get, _SIDECAR_OWNER_ENDINGS)):
        is_same_scan = scan_path.exists() and path.samefile(scan_path)
        is_source = path.absolute() in source_paths
        if not (is_same_scan or is_source or path == names.get_paired_path(scan_path)):
            raise InputError(
                f"{scan_path.name} would share {sidecar_paths[0].name} with {path.name}, but needs "
                "different sidecars; choose another name."
            )


def _read_owned_suffixes(scan_path: Path, sidecar_path: Path) -> Collection[str]:
    """Return the suffixes of the sidecars that were saved together with the existing scan."""
    try:
        metadata = read_volume(scan_path).stored_metadata
    except HosvdError:
        metadata = {}
    if not metadata:
        raise InputError(
            f"Replacing {scan_path.name} would leave {sidecar_path.name}, which describes the "
            "old scan; move that file or choose another name."
        )
    return metadata.get("sidecar_suffixes", SUFFIXES)  # release 0.1.0 did not list them
