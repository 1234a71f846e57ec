"""Transform noise to unit variance, and denoised values back to the expected intensity."""

from functools import cache

import numpy as np
import torch

from napari_hosvd.core.noise import rician
from napari_hosvd.core.noise.lookup import LookupTable
from napari_hosvd.core.noise.model import NoiseEstimate

# One coil's stabilizer is z − DEPTH·exp(−z / WIDTH). These values minimize
# (standard deviation − 1)² + (skewness / 5)² over amplitudes from 0 to 8; a test refits them.
# For more coils, both are scaled with the floor mean.
DEPTH = 1.75
WIDTH = 0.53

_MAX_EXPONENT = 22  # avoids denormal numbers, which are slow


def stabilize_variance(data: torch.Tensor, noise: NoiseEstimate) -> torch.Tensor:
    """Return a new tensor whose noise is close to Gaussian, with variance 1 everywhere."""
    normalized = data / get_local_sigma(noise, data)
    if not has_noise_floor(noise):
        return normalized
    depth, width = _get_stabilizer_constants(noise.floor_coil_count)
    decay = (normalized / -width).clamp_(-_MAX_EXPONENT, 0).exp_()
    return normalized.sub_(decay, alpha=depth)


def invert_stabilization(denoised: torch.Tensor, noise: NoiseEstimate) -> torch.Tensor:
    """Return the mean of noisy values whose stabilized mean is `denoised`, in the data's units."""
    if has_noise_floor(noise):
        depth, _ = _get_stabilizer_constants(noise.floor_coil_count)
        offsets = _tabulate_inverse_offset(noise.floor_coil_count).evaluate(denoised + depth)
        denoised = offsets.add_(denoised).clamp_(min=0)
    return denoised * get_local_sigma(noise, denoised)


def get_zero_signal_mean(noise: NoiseEstimate) -> float:
    """Return the mean of stabilized voxels that hold no signal."""
    if not has_noise_floor(noise):
        return 0
    return _compute_stabilized_means(np.zeros(1), noise.floor_coil_count).item()


def has_noise_floor(noise: NoiseEstimate) -> bool:
    """Return whether `noise` raises the mean of dark voxels."""
    return noise.model == "rician" and noise.sigma > 0


def get_local_sigma(noise: NoiseEstimate, like: torch.Tensor) -> torch.Tensor:
    """Return σ, shaped to broadcast against `like`; 1 if there is no noise."""
    profile = torch.from_numpy(np.ascontiguousarray(noise.profile.values()))
    return profile.to(like.device, like.dtype.to_real()) * (noise.sigma or 1)


def _get_stabilizer_constants(coil_count: int) -> tuple[float, float]:
    scale = rician.compute_floor_mean(coil_count) / rician.compute_floor_mean(1)
    return DEPTH * scale, WIDTH * scale


def _compute_stabilized_means(
    amplitudes: np.ndarray, coil_count: int, scale: float = 1
) -> np.ndarray:
    """Return the stabilized mean of magnitudes that were multiplied by `scale`."""
    depth, width = _get_stabilizer_constants(coil_count)
    return rician.compute_expectation(
        lambda z: scale * z - depth * np.exp(-scale * z / width), amplitudes, coil_count
    )


@cache
def _tabulate_inverse_offset(coil_count: int) -> LookupTable:
    """Tabulate mean − stabilized mean, as a function of stabilized mean + depth."""
    depth, _ = _get_stabilizer_constants(coil_count)
    means = rician.compute_mean_magnitudes(coil_count)
    stabilized = _compute_stabilized_means(rician.get_amplitudes(coil_count), coil_count)
    # A mean below the floor is that of pure noise with a smaller σ than was assumed.
    scales = np.linspace(0, 1, 32, endpoint=False)
    below_floor = [_compute_stabilized_means(np.zeros(1), coil_count, scale) for scale in scales]
    means, stabilized = np.r_[scales * means[0], means], np.concatenate([*below_floor, stabilized])
    return LookupTable(lambda x: np.interp(x - depth, stabilized, means - stabilized), depth)
