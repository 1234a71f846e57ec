"""The format, the stem and the companion files that a file name implies."""

import os
import re
from pathlib import Path

from napari_hosvd.io import formats
from napari_hosvd.typing import PathLike

PAIRS = tuple(spec.suffixes for spec in formats.FORMATS if spec.is_pair)
"""The suffix of the header file and that of the voxel file, for each two-file format."""
(TUCKER_SUFFIX,) = formats.TUCKER.suffixes
(ZARR_SUFFIX,) = formats.ZARR.suffixes

_ENDING_PATTERN = re.compile(
    rf"(?:\.ome(?=\.zarr))?({'|'.join(map(re.escape, formats.READABLE_SUFFIXES))})$", re.IGNORECASE
)


def get_format_suffix(path: PathLike) -> str:
    """Return the suffix in lower case and without ".gz"; "" if no format has it."""
    match = _ENDING_PATTERN.search(Path(path).name)
    return match[1].lower().removesuffix(".gz") if match else ""


def get_format(path: PathLike) -> formats.FormatSpec | None:
    """Return the format that the suffix of `path` denotes."""
    return formats.FORMATS_BY_SUFFIX.get(get_format_suffix(path))


def get_scan_stem(path: PathLike) -> str:
    """Return the name of a file or directory without its format's suffix."""
    return _ENDING_PATTERN.sub("", Path(path).name)


def find_companion_files(path: Path) -> dict[str, Path]:
    """Return the siblings that start with the stem of `path`, by their lower-case ending."""
    stem = get_scan_stem(path)
    sibling_names = os.listdir(path.parent) if path.parent.is_dir() else []  # noqa: PTH208
    names = sorted(name for name in sibling_names if name.startswith(stem))
    return {name[len(stem) :].lower(): path.with_name(name) for name in names}


def get_paired_path(path: Path) -> Path | None:
    """Return the other file of a pair, whether or not it exists; None for other formats."""
    spec, stem = get_format(path), get_scan_stem(path)
    if not (spec and spec.is_pair):
        return None
    suffix, ending = get_format_suffix(path), path.name[len(stem) :]
    other_suffix = spec.suffixes[1 - spec.suffixes.index(suffix)]
    compression, companions = ending[len(suffix) :], find_companion_files(path)
    for candidate in (other_suffix + compression.lower(), other_suffix, f"{other_suffix}.gz"):
        if candidate in companions:
            return companions[candidate]
    other_suffix = other_suffix.upper() if ending.isupper() else other_suffix
    return path.with_name(stem + other_suffix + compression)


def get_detached_path(path: Path) -> Path | None:
    """Return the voxel file that is written for a detached header; None for other formats."""
    spec = get_format(path)
    if not (spec and spec.detached_suffixes):
        return None
    return path.with_name(get_scan_stem(path) + spec.detached_suffixes[0])


def is_voxel_file(path: Path) -> bool:
    return get_format_suffix(path) in (voxel_suffix for _, voxel_suffix in PAIRS)


def list_scan_files(path: Path) -> list[Path]:
    """Return the existing files that hold the header and the voxels of the scan at `path`."""
    paths = [path, get_paired_path(path)]
    if (spec := get_format(path)) and spec.detached_suffixes:
        paths += map(find_companion_files(path).get, spec.detached_suffixes)
    return [member for member in paths if member and member.exists()]
