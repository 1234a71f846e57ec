"""Quality metrics of a result, computed in the background after it is displayed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import napari_hosvd as nh
from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.regions import Region
from napari_hosvd.model.inputs import LayerArray
from napari_hosvd.model.requests import DenoiseRequest
from napari_hosvd.progress import Progress

if TYPE_CHECKING:
    from napari_hosvd.core.noise.model import NoiseEstimate

SAMPLE_VOXEL_COUNT = 2**21


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The quality metrics of one result.

    Attributes
    ----------
    removed
        ‖residual‖ / ‖input‖.
    structure
        `residual_structure` of the result.
    error, input_error, psnr, ssim
        Against the reference, if there is one. `input_error` is the error before denoising.
    repeat_gain
        `compute_repeat_gain` in dB, if there is a repeat.
    is_sampled
        Whether only a central block was measured, as it is for lazy data.
    """

    noise: NoiseEstimate
    removed: float
    structure: float
    is_sampled: bool
    error: float | None = None
    input_error: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    repeat_gain: float | None = None


def get_central_region(shape: tuple[int, ...]) -> Region:
    side = round(SAMPLE_VOXEL_COUNT ** (1 / len(shape)))
    return tuple(slice(max((p - side) // 2, 0), min((p + side) // 2, p)) for p in shape)


def compute_scores(request: DenoiseRequest, denoised: LayerArray, progress: Progress) -> Scores:
    """Score `denoised`, which may come from any method, against the inputs of `request`."""
    arrays: list[Any] = [request.data, denoised, *map(request.load_input, ("reference", "repeat"))]
    noise = sample_noise = request.estimate_noise()
    is_sampled = any(map(is_lazy, arrays))
    if is_sampled:
        block = get_central_region(request.data.shape)
        arrays = [None if array is None else np.asarray(array[block]) for array in arrays]
        sample_noise = noise.crop(block)
    data, denoised, reference, repeat = arrays
    # A level that the user supplied must not validate its own result.
    is_measured = request.settings.sigma is None and "noise_map" not in request.loaders
    metrics: dict[str, Any] = {
        "removed": partial(nh.relative_error, denoised, data),
        "structure": partial(
            nh.residual_structure, data, denoised, noise=sample_noise if is_measured else None
        ),
    }
    if reference is not None:
        metrics |= {
            "error": partial(nh.relative_error, denoised, reference),
            "input_error": partial(nh.relative_error, data, reference),
            "psnr": partial(nh.psnr, denoised, reference),
            "ssim": partial(nh.ssim, denoised, reference),
        }
    if repeat is not None:
        metrics["repeat_gain"] = partial(nh.compute_repeat_gain, denoised, repeat, noisy=data)
    values = {}
    for done, (name, compute_metric) in enumerate(metrics.items()):
        progress(done, len(metrics))
        values[name] = compute_metric(device=request.settings.device)
    return Scores(noise=noise, is_sampled=is_sampled, **values)
