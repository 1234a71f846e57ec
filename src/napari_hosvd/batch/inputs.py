"""The first stage of the pipeline: loading a scan and the images that accompany it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from napari_hosvd.arrays import check_mask_shape
from napari_hosvd.batch.bids.dataset import InheritedSidecars
from napari_hosvd.errors import InputError
from napari_hosvd.io.load import load
from napari_hosvd.io.resampling import is_same_grid, resample_to_grid
from napari_hosvd.io.series import Series
from napari_hosvd.io.volume import Volume
from napari_hosvd.typing import Array

AUTOMATIC_PAIRING: Literal["auto"] = "auto"


@dataclass(frozen=True, kw_only=True)
class InputPaths:
    """The files from which one scan is denoised.

    Attributes
    ----------
    image, series, phase, allow_incomplete
        The arguments of `load`.
    is_phase_optional
        Whether the magnitude is loaded alone if its phase cannot be combined with it.
    sidecars
        Those that `image` inherits in a BIDS dataset.
    mask, noise_map, reference
        Images that are resampled to the grid of the scan.
    repeat, noise_scan
        Images whose noise is measured, which interpolation would alter.
    """

    image: Path
    series: Series | str | None = None
    phase: Path | Series | Literal["auto"] | None = None
    is_phase_optional: bool = False
    allow_incomplete: bool = False
    sidecars: InheritedSidecars = field(default_factory=InheritedSidecars)
    mask: Path | None = None
    noise_map: Path | None = None
    reference: Path | None = None
    repeat: Path | None = None
    noise_scan: Path | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadedScan:
    """The contents of `InputPaths`. `phase_warning` says why an optional phase is not used."""

    volume: Volume
    phase_warning: str
    mask: Array | None
    noise_map: Array | None
    reference: Array | None
    repeat: Array | None
    noise_scan: Array | None


def load_image(paths: InputPaths) -> Volume:
    """Load `paths.image` with its phase and its inherited sidecars."""
    volume = load(
        paths.image, series=paths.series, phase=paths.phase, allow_incomplete=paths.allow_incomplete
    )
    return update_sidecars(volume, paths.sidecars.read_contents())


def load_scan(paths: InputPaths) -> LoadedScan:
    """Load and validate every input. It does not import torch, so an error is reported early."""
    try:
        volume, phase_warning = load_image(paths), ""
    except InputError as error:
        if not (paths.phase and paths.is_phase_optional):
            raise
        volume = load_image(replace(paths, phase=None))
        phase_warning = f"The magnitude was denoised without its phase: {error}"
    return LoadedScan(
        volume=volume,
        phase_warning=phase_warning,
        mask=_load_resampled(paths.mask, volume, "mask", is_labels=True),
        noise_map=_load_resampled(paths.noise_map, volume, "noise map"),
        reference=_load_resampled(paths.reference, volume, "reference"),
        repeat=_load_repeat(paths.repeat, volume) if paths.repeat else None,
        noise_scan=load(paths.noise_scan).data if paths.noise_scan else None,
    )


def update_sidecars(volume: Volume, contents: Mapping[str, bytes | None]) -> Volume:
    """Return `volume` with these sidecars, by extension, added or replaced; None removes one."""
    if not contents:
        return volume
    merged = {**volume.geometry.sidecars, **contents}
    sidecars = {extension: content for extension, content in merged.items() if content is not None}
    return replace(volume, geometry=replace(volume.geometry, sidecars=sidecars))


def _load_resampled(
    path: Path | None, like: Volume, role: str, *, is_labels: bool = False
) -> Array | None:
    if path is None:
        return None
    volume = load(path)
    try:
        data = resample_to_grid(volume, like, is_labels)
    except InputError as error:
        raise InputError(f"Cannot use '{path}' as the {role}: {error}") from None
    check_mask_shape(data.shape, like.data.shape, f"{role} '{path}'")
    return data


def _load_repeat(path: Path, like: Volume) -> Array:
    repeat = load(path)
    if repeat.data.shape != like.data.shape:
        raise InputError(
            f"The repeat '{path}' has shape {repeat.data.shape}, "
            f"but the scan has shape {like.data.shape}."
        )
    if not is_same_grid(repeat.geometry, like.geometry):
        raise InputError(
            f"The repeat '{path}' is not on the voxel grid of the scan, "
            "and resampling would alter its noise."
        )
    return repeat.data
