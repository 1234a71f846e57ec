"""Saving arrays and results."""

from pathlib import Path
from typing import Any

from napari_hosvd.errors import InputError
from napari_hosvd.image_kind import ImageKind
from napari_hosvd.io import names
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.io.contents import create_output_volume
from napari_hosvd.io.formats import FORMATS, TUCKER, ZARR, FormatSpec, import_function
from napari_hosvd.io.ome_zarr import copy_other_members, is_zarr
from napari_hosvd.io.ownership import SidecarPlan, check_companion, plan_sidecars
from napari_hosvd.io.volume import Volume
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.provenance import Provenance
from napari_hosvd.typing import PathLike


def save(
    path: PathLike,
    data: Any,
    *,
    like: Volume | None = None,
    kind: ImageKind | None = None,
    provenance: Provenance | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write an image. An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    path
        Ends in .nii, .nii.gz, .hdr, .img, .mgh, .mgz, .nrrd, .nhdr, .mha, .mhd, .zarr (OME-Zarr)
        or .tucker.
    data
        A `Denoised`, a `Volume`, or an array in the axis order of `Volume.data`. Dask and Zarr
        arrays are written chunk by chunk.
    like
        The scan whose storage order, header and sidecars the file gets. Without it, voxels are
        1 mm wide and the orientation is unknown.
    kind
        The `Volume.kind` to declare. "labels" and "mask" are stored as integers.
    provenance
        How the data was computed. A `Denoised` or a `Volume` has its own.
    progress
        Called with (completed steps, total steps). If it raises, nothing is written.

    Returns
    -------
    pathlib.Path
        `path`.

    Raises
    ------
    InputError
        If the format cannot hold the data, or another scan's files would be affected.
    """
    path = Path(path).expanduser()
    spec, writer_name = _check_output_path(path)
    write = import_function(writer_name)
    if spec is TUCKER:
        return write(path, data, like=like, provenance=provenance, progress=progress)
    volume = create_output_volume(data, like, provenance, kind)
    plan = plan_sidecars(path, volume.geometry) if spec.has_sidecars else SidecarPlan()
    with write_atomically(path, plan.obsolete_paths) as staged_path:
        if spec is ZARR:
            copy_other_members(path, staged_path)
        if paired_path := names.get_paired_path(path):
            # The writer then finds the existing spelling of the name, such as "a.IMG".
            staged_path.with_name(paired_path.name).touch()
        for sidecar_path, content in plan.contents.items():
            staged_path.with_name(sidecar_path.name).write_bytes(content)
        write(staged_path, volume, progress or ignore_progress)
    return path


def list_output_paths(path: PathLike, like: Volume | None = None) -> list[Path]:
    """Return what `save` would write: `path`, any separate voxel file, and changed sidecars."""
    path = Path(path).expanduser()
    spec, _ = _check_output_path(path)
    paths = [path, *filter(None, [names.get_paired_path(path), names.get_detached_path(path)])]
    if like and spec.has_sidecars:
        paths += plan_sidecars(path, like.geometry).contents
    return paths


def _check_output_path(path: Path) -> tuple[FormatSpec, str]:
    """Return the format of `path` and the name of its writer."""
    spec = names.get_format(path)
    if spec is None or spec.writer is None:
        suffixes = ", ".join(suffix for item in FORMATS if item.writer for suffix in item.suffixes)
        raise InputError(f"Cannot save {path.name}: its name must end in .nii.gz, {suffixes}.")
    if spec is ZARR:
        if path.exists() and not is_zarr(path) and (path.is_file() or any(path.iterdir())):
            raise InputError(f"Cannot save {path}: it exists, and is not a Zarr store.")
    elif path.is_dir():
        raise InputError(f"Cannot save {path}: it is a directory.")
    if detached_path := names.get_detached_path(path):
        check_companion(path, detached_path)
    return spec, spec.writer
