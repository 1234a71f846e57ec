"""Recognising a Zarr store, and preserving its members when its image is replaced."""

import shutil
from pathlib import Path
from typing import Any

from napari_hosvd.io.errors import translate_read_errors


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def get_ome_attributes(node: Any) -> dict[str, Any]:
    """Return the OME attributes, which version 0.5 nests under "ome"."""
    attributes = dict(node.attrs)
    return dict(attributes.get("ome", attributes))


def copy_other_members(store_path: Path, staged_path: Path) -> None:
    """Copy all but the image arrays of an existing store, such as its labels and attributes."""
    if not is_zarr(store_path):
        return
    import zarr

    with translate_read_errors(store_path):
        root = zarr.open(store_path, mode="r")
        if isinstance(root, zarr.Array):
            return
        images = get_ome_attributes(root).get("multiscales", [])[:1]
        excluded = {store_path / level["path"] for image in images for level in image["datasets"]}
    excluded.add(store_path / ".zmetadata")  # it caches the replaced arrays' metadata

    def list_excluded_names(directory: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(directory, name) in excluded]

    shutil.copytree(store_path, staged_path, symlinks=True, ignore=list_excluded_names)
