"""Running a denoising method on the real signal of complex data.

The phase of an echo-planar series differs between slices and volumes, which hides their
similarity. Without it, the signal is real, with Gaussian noise and no noise floor.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from napari_hosvd.arrays import get_working_dtype, is_lazy
from napari_hosvd.core.backend.devices import CPU, get_array_device, run_on_device
from napari_hosvd.core.backend.tensors import convert_like_input, to_tensor
from napari_hosvd.core.method import DenoisingMethod, MethodRequest
from napari_hosvd.core.noise.estimation import resolve_noise
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.phase.estimation import split_phase
from napari_hosvd.core.residual import compute_residual
from napari_hosvd.core.result import Denoised
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress, ignore_progress, scale_progress
from napari_hosvd.typing import Device

CHANNEL_SIGMA_RATIO = math.sqrt(0.5)
"""The σ of the real or the imaginary part, as a fraction of the σ of complex noise."""

_CPU_BATCH_SIZE = 2**17  # voxels; the temporaries stay in the cache
_GPU_BATCH_SIZE = 2**24
_LAZY_BLOCK_BYTES = 2**24
_PHASE_WORK_FRACTION = 0.1


def resolve_complex_noise(
    data: Any, sigma: Any, device: Device, progress: Progress
) -> NoiseEstimate:
    """Complete `sigma` from the magnitude, whose noise is Rician whatever the phase."""
    if sigma is not None:
        sigma = (
            np.asarray(sigma) if isinstance(sigma, list | tuple) else sigma
        ) * CHANNEL_SIGMA_RATIO
    if is_lazy(data):
        import dask.array as da

        data = da.asarray(data)
    noise = resolve_noise(abs(data), sigma, "rician", device, coil_count=1, progress=progress)
    return replace(noise, sigma=noise.sigma / CHANNEL_SIGMA_RATIO, model="gaussian")


def run_without_phase(
    method_class: type[DenoisingMethod], data: Any, device: Device, request: MethodRequest
) -> Denoised:
    """Denoise the real signal of the complex `data`, and multiply the phase back in."""
    noise = request.get_noise()
    if noise.sigma == 0:
        return method_class(data, device, False).run(request)
    channel_noise = replace(noise, sigma=noise.sigma * CHANNEL_SIGMA_RATIO)
    if is_lazy(data):
        data, signal, phasor = _split_lazily(data, channel_noise, device)
    else:
        check_available_memory(3 * math.prod(data.shape) * data.dtype.itemsize, "Phase removal")
        progress = scale_progress(request.progress, 0, _PHASE_WORK_FRACTION)
        signal, phasor = _split_array(data, channel_noise, device, progress)
    real_request = replace(
        request,
        get_noise=lambda: channel_noise,
        progress=scale_progress(request.progress, _PHASE_WORK_FRACTION, 1),
    )
    result = method_class(signal, device, False).run(real_request)
    library = torch if isinstance(data, torch.Tensor) else np
    # Voxels that the method left alone, such as those outside a mask, keep their own phase.
    restored = library.where(abs(result.residual) > 0, result.data * phasor, data)
    residual = compute_residual(data, restored)
    return replace(
        result, data=restored, residual=residual, sigma=noise.sigma, is_phase_removed=True
    )


def _split_array(
    data: Any, noise: NoiseEstimate, device: Device, progress: Progress = ignore_progress
) -> tuple[Any, Any]:
    """Return the real signal and the phasor of `data`, as arrays of its kind."""
    source_device = get_array_device(data)
    slices = to_tensor(data, source_device).view(-1, *data.shape[-2:])
    sigmas = torch.from_numpy(noise.map).view(slices.shape)
    signal, phasor = torch.empty_like(slices.real), torch.empty_like(slices)

    def split_batches(target: torch.device) -> None:
        batch_size = _CPU_BATCH_SIZE if target == CPU else _GPU_BATCH_SIZE
        step = max(1, batch_size // slices[0].numel())
        for start in range(0, len(slices), step):
            progress(start, len(slices))
            batch = slice(start, start + step)
            sigma = sigmas[batch].to(signal.dtype).to(target)
            unit = slices[batch].to(target) / sigma
            is_finite = unit.isfinite()
            unit_signal, phasor[batch] = split_phase(
                unit.where(is_finite, 0), noise.correlation[-2:]
            )
            signal[batch] = (unit_signal * sigma).where(is_finite, torch.nan)

    run_on_device(split_batches, device, data)
    return (
        convert_like_input(signal.view(data.shape), data),
        convert_like_input(phasor.view(data.shape), data),
    )


def _split_lazily(data: Any, noise: NoiseEstimate, device: Device) -> tuple[Any, Any, Any]:
    """Return `data`, its real signal and its phasor as Dask arrays with whole slices per chunk."""
    import dask.array as da

    chunks = (*["auto"] * (data.ndim - 2), -1, -1)
    array = da.asarray(data).astype(get_working_dtype(data.dtype))
    array = array.rechunk(chunks, block_size_limit=_LAZY_BLOCK_BYTES)

    def split_block(block: np.ndarray, block_info: dict[Any, Any]) -> np.ndarray:
        region = [slice(*limits) for limits in block_info[0]["array-location"]]
        return np.stack(_split_array(block, noise.crop(region), device))

    signal, phasor = array.map_blocks(
        split_block, new_axis=0, chunks=((2,), *array.chunks), meta=np.empty(0, array.dtype)
    )
    return array, signal.real, phasor
