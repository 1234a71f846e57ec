"""The check of how much anatomy a denoiser removed."""

from typing import Any

import numpy as np
from scipy import ndimage

from napari_hosvd.core.backend.devices import get_array_device, lock_device
from napari_hosvd.core.backend.tensors import check_image
from napari_hosvd.core.noise import rician
from napari_hosvd.core.noise.block_sample import BlockSample, compute_power, transform_blocks
from napari_hosvd.core.noise.estimation import resolve_noise
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.noise.sampling import BlockGrid, select_evenly
from napari_hosvd.core.noise.spectrum import Spectrum
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device

MAX_NOISE_STRUCTURE = 0.05
"""A residual with a lower `residual_structure` is consistent with noise."""

MAX_VOLUME_COUNT = 8
MAX_BLOCK_COUNT = 16_000
STANDARD_DEVIATION_COUNT = 2
"""The sampling error by which a block of pure noise may exceed its expected energy."""
NEIGHBORHOOD_NODE_COUNT = 7
MAX_QUIET_RATIO = 4
"""Noise has at most this multiple of the energy of the quietest block in its neighbourhood."""
MIN_PLAUSIBLE_FRACTION = 0.25
"""Where σ is uncertain, at least this fraction of its upper bound is accepted as noise."""


def residual_structure(
    result: Any,
    denoised: Array | None = None,
    *,
    noise: Any = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> float:
    """Compute the fraction of the residual's energy in the object that noise cannot explain.

    The σ that the denoiser used plays no part. Each small block of the residual is compared with
    two limits from the input alone: the noise that it demonstrably holds, and the energy of the
    quietest block nearby, which needs no noise estimate. A shift of the mean counts too, beyond
    the removal of a noise floor.

    Parameters
    ----------
    result : Denoised or array
        A denoiser's result; or its input, if `denoised` is given.
    denoised : array, optional
        The denoiser's output.
    noise : NoiseEstimate, float or array, optional
        Independent knowledge of the input's noise, such as an estimate from a repeat.
    device : str
        As for `estimate_noise`.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    float
        From 0, for noise alone, to 1. Above 0.05, the denoiser has probably removed anatomy.

    Examples
    --------
    >>> clean = np.kron(np.random.default_rng(0).uniform(50, 150, (4, 4, 4)), np.ones((9, 9, 9)))
    >>> noisy = nh.add_noise(clean, sigma=5)
    >>> nh.residual_structure(noisy, clean) < 0.05 < nh.residual_structure(noisy, 0.8 * clean)
    True
    """
    noisy, output = _get_input_and_output(result, denoised)
    estimate = resolve_noise(noisy, noise, device=device, progress=progress)
    volumes = select_evenly(AxisLayout(noisy.shape).series_shape, MAX_VOLUME_COUNT)
    grid = BlockGrid.create(noisy, MAX_BLOCK_COUNT / np.prod(list(map(len, volumes))))
    blocks = grid.read_blocks(noisy, volumes)
    with np.errstate(invalid="ignore", over="ignore"):
        residual = blocks - grid.read_blocks(output, volumes)
    residual[~np.isfinite(residual)] = 0
    sample = transform_blocks(grid, blocks)
    if sample is None:
        return float(residual.any())  # the input holds no noise
    residual = residual[..., sample.nodes] / np.float64(sample.unit)
    variance = _get_noise_variance(estimate, sample, volumes)

    spectrum = Spectrum(grid.size, estimate.correlation[-len(grid.size) :])
    weights = spectrum.normalize_weights(np.arange(residual.shape[1]) > 0)
    margin = 1 + STANDARD_DEVIATION_COUNT * spectrum.compute_sampling_variance(weights) ** 0.5
    detail_energy, shift = residual.var(1), np.abs(residual.mean(1))
    detail_limit = np.minimum(margin * variance, MAX_QUIET_RATIO * _find_quiet_energy(sample))
    shift_limit = (
        np.sqrt(variance * spectrum.gains[0] / residual.shape[1]) * STANDARD_DEVIATION_COUNT
    )
    if estimate.model == "rician":
        floor = rician.compute_floor_mean(estimate.coil_count) ** 2 * variance
        shift_limit += sample.means - np.sqrt((sample.means**2 - margin * floor).clip(0))
    excess = (detail_energy - detail_limit).clip(0) + (shift - shift_limit).clip(0) ** 2
    energy = detail_energy + shift**2
    return float(
        excess[:, sample.is_foreground].sum() / (energy[:, sample.is_foreground].sum() or 1)
    )


def _get_input_and_output(result: Any, denoised: Array | None) -> tuple[Any, Any]:
    if denoised is None:
        if not hasattr(result, "residual"):
            raise InputError("Give a denoiser's result, or both its input and its output.")
        with lock_device(get_array_device(result.data)):
            return result.data + result.residual, result.data
    noisy, output = check_image(result), check_image(denoised)
    if tuple(noisy.shape) != tuple(output.shape):
        raise InputError(
            f"The input has shape {tuple(noisy.shape)}, but the output {tuple(output.shape)}."
        )
    return noisy, output


def _get_noise_variance(
    estimate: NoiseEstimate, sample: BlockSample, volumes: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Return σ² in the sample's unit, as (volume, block)."""
    sigma = max(estimate.sigma, MIN_PLAUSIBLE_FRACTION * estimate.max_sigma) / sample.unit
    profile = sample.grid.evaluate_field(estimate.profile, volumes)
    return (profile[:, sample.nodes] * np.float64(sigma)) ** 2


def _find_quiet_energy(sample: BlockSample) -> np.ndarray:
    """Return the least variance among the foreground blocks near each, as (volume, block)."""
    counts, volume_count = sample.grid.counts, len(sample.coefficients)
    energy = np.full((volume_count, np.prod(counts)), np.inf)
    variances = compute_power(sample.coefficients).mean(1)
    energy[:, sample.nodes] = np.where(sample.is_foreground & (variances > 0), variances, np.inf)
    size = (1, *[NEIGHBORHOOD_NODE_COUNT] * len(counts))
    quietest = ndimage.minimum_filter(energy.reshape(-1, *counts), size)
    return quietest.reshape(volume_count, -1)[:, sample.nodes]
