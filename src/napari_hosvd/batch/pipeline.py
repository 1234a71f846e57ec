"""The second stage of the pipeline: denoising loaded scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_hosvd.batch.inputs import LoadedScan
from napari_hosvd.batch.torch_import import import_denoiser
from napari_hosvd.io.contents import add_source_checksum
from napari_hosvd.io.echoes import stack_echoes
from napari_hosvd.io.volume import Volume
from napari_hosvd.progress import Progress
from napari_hosvd.provenance import Provenance, chain_provenance
from napari_hosvd.settings import Settings

if TYPE_CHECKING:
    from napari_hosvd.core.noise.model import NoiseEstimate
    from napari_hosvd.core.result import Denoised
    from napari_hosvd.reporting.quality import Assessment, Measurement


@dataclass(frozen=True, kw_only=True, eq=False)
class DenoisedScan:
    """The result for one scan.

    Attributes
    ----------
    volume, result
        The input and its result. Both are magnitudes if the input was paired with its phase.
    complex_data
        The result before its magnitude was taken; None unless the input was paired.
    noise
        The noise of the input; None if neither the method nor the caller needed it. That of an echo
        has a leading axis of length 1.
    """

    volume: Volume
    result: Denoised
    provenance: Provenance
    complex_data: Any
    phase_warning: str
    noise: NoiseEstimate | None
    is_noise_given: bool

    @property
    def channel_noise(self) -> NoiseEstimate:
        """The noise of one channel if the input is paired, which is that of its magnitude."""
        from napari_hosvd.core.phase.method import CHANNEL_SIGMA_RATIO

        assert self.noise is not None, "denoise_scans was called without needs_noise"
        ratio = CHANNEL_SIGMA_RATIO if self.volume.is_paired else 1
        return replace(self.noise, sigma=self.noise.sigma * ratio)

    def assess(self, comparisons: Sequence[Measurement] = ()) -> Assessment:
        """Measure the quality of the result, and append `comparisons` with other images."""
        from napari_hosvd.reporting.quality import assess_result

        assert self.noise is not None, "denoise_scans was called without needs_noise"
        return assess_result(
            self.volume, self.result, self.noise, comparisons, is_noise_given=self.is_noise_given
        )


def denoise_scans(
    scans: Sequence[LoadedScan], settings: Settings, *, needs_noise: bool, progress: Progress
) -> list[DenoisedScan]:
    """Denoise one scan, or the echoes of one acquisition as a single tensor.

    With `needs_noise`, the noise is estimated even if the method does not use it.
    """
    import_denoiser()
    from napari_hosvd.core.denoiser import Denoiser
    from napari_hosvd.core.noise.estimation import estimate_noise
    from napari_hosvd.core.phase.method import CHANNEL_SIGMA_RATIO

    first = scans[0]
    has_echoes = len(scans) > 1
    data = stack_echoes([scan.volume for scan in scans]).data if has_echoes else first.volume.data
    denoiser = Denoiser(data, device=settings.device, once=True)
    noise_map: Any = first.noise_map
    if noise_map is not None and first.volume.is_paired:
        noise_map = noise_map / CHANNEL_SIGMA_RATIO  # a file holds the σ of one channel
    evidence = {} if _is_noise_given(first, settings) else _select_noise_evidence(scans)
    if evidence:
        noise_map = estimate_noise(
            data,
            noise=settings.noise,
            coil_count=settings.coil_count,
            device=settings.device,
            **evidence,
        )
    result = denoiser.run(settings, noise_map=noise_map, mask=first.mask, progress=progress)
    if evidence and result.sigma_source:
        result = replace(result, sigma_source=next(iter(evidence)))
    noise = (
        denoiser.get_noise(settings, noise_map, progress) if needs_noise else result.noise_estimate
    )
    if not has_echoes:
        return [_create_denoised_scan(first, settings, result, result.provenance, noise)]
    denoised_scans = []
    for index, scan in enumerate(scans):
        echo = _select_echo(result, index, scan.volume.data.shape)
        provenance = echo.provenance | {"ranks": result.provenance["ranks"]}
        provenance["echo_count"] = len(scans)
        echo_noise = noise and noise.crop([slice(index, index + 1)])
        denoised_scans.append(_create_denoised_scan(scan, settings, echo, provenance, echo_noise))
    return denoised_scans


def _is_noise_given(scan: LoadedScan, settings: Settings) -> bool:
    return settings.sigma is not None or scan.noise_map is not None


def _select_noise_evidence(scans: Sequence[LoadedScan]) -> dict[str, Any]:
    """Return the keyword of `estimate_noise` for a noise-only scan or a repeat, if there is one."""
    first = scans[0]
    noise_scans = [np.asarray(scan.noise_scan) for scan in scans if scan.noise_scan is not None]
    if noise_scans:
        volumes = [array.reshape(-1, *array.shape[-3:]) for array in noise_scans]
        return {"noise_scan": np.concatenate(volumes) if len(scans) > 1 else noise_scans[0]}
    # A magnitude repeat cannot be subtracted from complex data.
    return {} if first.repeat is None or first.volume.is_paired else {"repeat": first.repeat}


def _select_echo(result: Denoised, index: int, shape: tuple[int, ...]) -> Denoised:
    return replace(
        result,
        data=result.data[index].reshape(shape),
        residual=result.residual[index].reshape(shape),
        ranks=None,
        tucker=None,
        repaired_mask=None if result.repaired_mask is None else result.repaired_mask[index],
    )


def _create_denoised_scan(
    scan: LoadedScan,
    settings: Settings,
    result: Denoised,
    provenance: Provenance,
    noise: NoiseEstimate | None,
) -> DenoisedScan:
    volume, complex_data = scan.volume, None
    if volume.is_paired:
        complex_data, magnitude = result.data, np.abs(result.data)
        volume = replace(volume, data=np.abs(volume.data))
        result = replace(result, data=magnitude, residual=volume.data - magnitude)
    record = chain_provenance(provenance, volume.provenance)
    return DenoisedScan(
        volume=volume,
        result=result,
        provenance=add_source_checksum(record, volume.geometry) or record,
        complex_data=complex_data,
        phase_warning=scan.phase_warning,
        noise=noise,
        is_noise_given=_is_noise_given(scan, settings),
    )
