"""The measurements that a quality report shows, and the warnings that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from napari_hosvd.core.metrics.reference import psnr, ssim
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.noise.structure import MAX_NOISE_STRUCTURE, residual_structure
from napari_hosvd.core.phase.method import CHANNEL_SIGMA_RATIO
from napari_hosvd.core.result import Denoised
from napari_hosvd.io.volume import Volume
from napari_hosvd.reporting.preview import Preview
from napari_hosvd.typing import Array

_MIN_REPEAT_GAIN = -0.1  # dB


@dataclass(frozen=True)
class Measurement:
    """A named value as text. `warning` is empty unless the value indicates a problem."""

    name: str
    value: str
    explanation: str
    warning: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment:
    """A result with its measurements."""

    result: Denoised
    preview: Preview
    noise: NoiseEstimate
    residual_structure: float
    measurements: list[Measurement]

    @property
    def residual_sigma(self) -> float:
        """The noise level of the preview: the magnitude of complex data has half its variance."""
        return self.noise.sigma * (CHANNEL_SIGMA_RATIO if _is_complex(self.preview.volume) else 1)

    def list_warnings(self) -> list[str]:
        return [measurement.warning for measurement in self.measurements if measurement.warning]


def assess_result(
    volume: Volume,
    result: Denoised,
    noise: NoiseEstimate,
    comparisons: Sequence[Measurement],
    *,
    is_noise_given: bool,
) -> Assessment:
    """Measure `result` against its input `volume`, and append `comparisons`."""
    preview = Preview(volume, result.data)
    # A given σ is what the check must expose, so only an estimate of these voxels is reused.
    if is_noise_given or _is_complex(volume) or math.prod(noise.shape) != preview.before.size:
        structure = residual_structure(preview.before, preview.after, device=result.device)
    else:
        before, after = (image.reshape(noise.shape) for image in (preview.before, preview.after))
        structure = residual_structure(before, after, noise=noise, device=result.device)
    return Assessment(
        result=result,
        preview=preview,
        noise=noise,
        residual_structure=structure,
        measurements=[
            describe_noise(noise, is_used=result.noise is not None),
            _describe_structure(structure),
            _measure_mean(preview),
            *comparisons,
        ],
    )


def _is_complex(volume: Volume) -> bool:
    return volume.is_paired or volume.data.dtype.kind == "c"


def describe_noise(noise: NoiseEstimate, *, is_used: bool = True) -> Measurement:
    warning = "The noise estimate is unreliable and errs low, so noise may remain."
    explanation = "The standard deviation of the noise, in the units of the scan."
    if not noise.is_reliable:
        explanation += " A repeat or a noise-only scan measures it reliably."
    has_warning = is_used and not noise.is_reliable
    return Measurement("Noise", noise.summary, explanation, warning if has_warning else "")


def _describe_structure(structure: float) -> Measurement:
    explanation = (
        "The fraction of the residual that noise cannot explain. "
        f"Below {MAX_NOISE_STRUCTURE:g}, no anatomy was visibly removed."
    )
    warning = "The residual contains anatomy." if structure > MAX_NOISE_STRUCTURE else ""
    return Measurement("Residual structure", f"{structure:.3f}", explanation, warning)


def _measure_mean(preview: Preview) -> Measurement:
    before, after = preview.sample_foreground()
    total = np.abs(before).sum(dtype=np.float64)
    change = (after - before).sum(dtype=np.float64) / total if total else 0.0
    explanation = "The change of the mean over the foreground. Removing a noise floor lowers it."
    return Measurement("Mean intensity", f"{change:+.2%}", explanation)


def measure_repeat_gain(
    result: Denoised, repeat: Array, mask: Array | None, *, is_floor_removed: bool
) -> Measurement:
    from napari_hosvd.core.metrics.repeat import compute_repeat_gain  # it imports Dask

    gain = compute_repeat_gain(result, repeat, mask=mask)
    explanation = "The reduction of the squared error, measured against a second acquisition."
    if is_floor_removed:
        value = f"{gain:.2f} dB, understated because only the repeat has its noise floor"
        return Measurement("Repeat gain", value, explanation)
    warning = "The result is further from the repeat than the input is."
    return Measurement(
        "Repeat gain", f"{gain:.2f} dB", explanation, warning if gain < _MIN_REPEAT_GAIN else ""
    )


def measure_similarity(volume: Volume, result: Denoised, reference: Array) -> list[Measurement]:
    """Return the PSNR and the SSIM of the input and of the result against `reference`."""
    reference = np.broadcast_to(cast(np.ndarray, reference), volume.data.shape)  # Dask stays lazy
    explanation = "Against the reference, before and after denoising."
    return [
        Measurement(
            name,
            " -> ".join(
                template.format(metric(image, reference, device=result.device))
                for image in (volume.data, result.data)
            ),
            explanation,
        )
        for name, metric, template in (("PSNR", psnr, "{:.2f} dB"), ("SSIM", ssim, "{:.4f}"))
    ]
