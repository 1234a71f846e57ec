"""The third stage of the pipeline: saving a result and the images that are derived from it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_hosvd.arrays import is_lazy
from napari_hosvd.batch.inputs import update_sidecars
from napari_hosvd.batch.pipeline import DenoisedScan
from napari_hosvd.io.save import save
from napari_hosvd.io.sidecars import encode_json_sidecar, parse_json_sidecar
from napari_hosvd.io.volume import Volume
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.provenance import create_provenance

if TYPE_CHECKING:
    from napari_hosvd.core.noise.model import NoiseEstimate
    from napari_hosvd.typing import Array


@dataclass(frozen=True, kw_only=True)
class OutputPaths:
    """Where the outputs of one scan are saved. None omits an output."""

    result: Path
    phase: Path | None = None
    residual: Path | None = None
    noise_map: Path | None = None
    tucker: Path | None = None

    def list_paths(self) -> list[Path]:
        return [path for path in vars(self).values() if path]


def save_outputs(
    scan: DenoisedScan, paths: OutputPaths, progress: Progress = ignore_progress
) -> None:
    """Save each output with the geometry and the sidecars of the input."""
    volume, result, provenance = scan.volume, scan.result, scan.provenance
    if paths.phase and scan.complex_data is not None:
        phase, record = np.angle(scan.complex_data), provenance | {"part": "phase"}
        save(paths.phase, phase, like=_set_radian_units(volume), kind="phase", provenance=record)
    if paths.residual:
        record = provenance | {"part": "residual"}
        save(paths.residual, result.residual, like=volume, provenance=record, progress=progress)
    if paths.noise_map:
        noise = scan.channel_noise
        record = create_provenance("estimate_noise", sigma=noise.sigma, noise=noise.model)
        noise_map = _compute_spatial_noise_map(noise, volume.data)
        save(paths.noise_map, noise_map, like=volume, provenance=record, progress=progress)
    # The result is last, because it may replace a lazy input that the other outputs still read.
    for path in filter(None, (paths.tucker, paths.result)):
        save(path, result, like=volume, provenance=provenance, progress=progress)


def _set_radian_units(volume: Volume) -> Volume:
    """Return `volume` with the units that BIDS requires of a phase, if it has a JSON sidecar."""
    fields = parse_json_sidecar(volume.geometry.sidecars)
    if not fields:
        return volume
    return update_sidecars(volume, {".json": encode_json_sidecar(fields | {"Units": "rad"})})


def _compute_spatial_noise_map(noise: NoiseEstimate, data: Array) -> Array:
    """Return σ at every position of one volume, as the root mean square over a series."""
    sigma_map = _create_lazy_noise_map(noise) if is_lazy(data) else noise.map
    if sigma_map.ndim > 3:
        sigma_map = np.sqrt(np.square(sigma_map).mean(axis=tuple(range(sigma_map.ndim - 3))))
    return sigma_map.reshape(data.shape[-3:])


def _create_lazy_noise_map(noise: NoiseEstimate) -> Any:
    import dask.array as da

    def compute_block(block_info: Any) -> np.ndarray:
        bounds = block_info[None]["array-location"]
        return noise.crop(tuple(slice(*ends) for ends in bounds)).map

    first_voxel = noise.crop((slice(1),) * len(noise.shape)).map
    chunks = da.core.normalize_chunks("auto", noise.shape, dtype=first_voxel.dtype)
    return da.map_blocks(compute_block, chunks=chunks, meta=first_voxel)
