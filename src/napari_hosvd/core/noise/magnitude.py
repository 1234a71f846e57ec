"""From the noise that a magnitude image shows to the noise of one channel."""

import math
from dataclasses import replace

import numpy as np

from napari_hosvd.core.noise import rician
from napari_hosvd.core.noise.block_sample import BlockSample
from napari_hosvd.core.noise.classification import MAX_COIL_COUNT, estimate_coil_count
from napari_hosvd.core.noise.components import NoiseComponents
from napari_hosvd.core.noise.sampling import (
    is_oversized,
    read_voxels,
    select_evenly,
)
from napari_hosvd.core.noise.variance_map import VarianceMap
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.errors import InputError
from napari_hosvd.typing import Array

CLASSIFIER_VOXEL_COUNT = 2**20
MAX_SLICE_COUNT = 48
INVERSION_STEP_COUNT = 6
FLOOR_TOLERANCES = 1.15, 1.5
"""A background holds no signal if the median of mean / σ, and a block's own, are within these
factors of the floor. Up to an SNR of 1, the mean and the variance cannot tell."""
MAX_NOISE_SCAN_SNR = 2
MAX_FLOOR_CONTRAST = 8
"""An object this many times brighter than the floor has a bias below 1%, which is left alone."""


def classify_noise(data: Array, sample: BlockSample, fit: VarianceMap) -> int | None:
    """Return the coil count if a few slices of `data` are evidence of a magnitude."""
    stop = AxisLayout(data.shape).spatial_axes.stop
    start = stop - 2
    plane = list(map(np.arange, data.shape[start:]))
    slice_count = min(CLASSIFIER_VOXEL_COUNT / math.prod(data.shape[start:]), MAX_SLICE_COUNT)
    if is_oversized(data) and slice_count < 1:
        plane = list(map(np.sort, sample.grid.offsets[-len(plane) :]))
    indices = (*select_evenly(data.shape[:start], slice_count), *plane)
    stds = sample.grid.create_field(np.sqrt(fit.variance)).select(indices).values()
    voxels, stds = (
        array.reshape(array.shape[:stop])
        for array in (read_voxels(data, indices), stds * np.float64(sample.unit))
    )
    return estimate_coil_count(voxels, stds)


def classify_noise_scan(
    sample: BlockSample, fit: VarianceMap, coil_count: int | None
) -> int | None:
    """Return the coil count whose floor has the scan's ratio of mean to standard deviation."""
    ratios = np.abs(sample.means) / np.sqrt(fit.variance[sample.nodes])
    median, high = np.quantile(ratios, [0.5, 0.9])
    if high > median + MAX_NOISE_SCAN_SNR:
        raise InputError("The noise_scan holds signal; it must be acquired without excitation.")
    counts = np.arange(MAX_COIL_COUNT + 1)
    means = np.array([rician.compute_floor_mean(count) for count in counts[1:].tolist()])
    expected_ratios = np.append(0, means / np.sqrt(2 * counts[1:] - means**2))
    count = int(np.abs(expected_ratios - median).argmin())
    return (coil_count or count) if count else None


def compute_variance_factors(
    sample: BlockSample,
    variance: np.ndarray,
    levels: np.ndarray,
    coil_count: int | None,
    is_noise_only: bool,
) -> np.ndarray:
    """Return the variance of the voxels over the per-channel σ², as (volume, block)."""
    if coil_count is None:
        return np.ones(sample.means.shape)
    snr = sample.means / (levels * np.sqrt(variance[sample.nodes]))
    relative_snr = snr / rician.compute_floor_mean(coil_count)
    is_floor = sample.is_background | is_noise_only
    if is_floor.any() and np.median(relative_snr[:, is_floor]) < FLOOR_TOLERANCES[0]:
        snr[is_floor & (relative_snr < FLOOR_TOLERANCES[1])] = 0
    return rician.compute_relative_variance(snr, coil_count)


def convert_to_channel_variance(
    fit: VarianceMap,
    sample: BlockSample,
    components: NoiseComponents,
    coil_count: int,
    is_noise_only: bool,
) -> VarianceMap:
    """Solve observed variance = σ²·factor(mean / σ) in each block, by fixed-point iteration.

    The equation is ill-conditioned near the floor. The foreground is approached from below, so
    that it errs low, and the background from above. The foreground's σ limits the background's,
    or else dim tissue would pass for the floor of stronger noise.
    """
    observed, variance = fit.variance[sample.nodes], fit.variance.copy()
    floor_factor = rician.compute_relative_variance(np.zeros(1), coil_count)
    is_floor = sample.is_background | is_noise_only
    upper_bound = observed[sample.is_foreground].max() / max(1 - fit.uncertainty, 1e-3) ** 2
    limit = np.where(sample.is_background & (not is_noise_only), observed.clip(upper_bound), np.inf)
    variance[sample.nodes] = np.where(is_floor, observed / floor_factor, observed).clip(max=limit)
    for _ in range(INVERSION_STEP_COUNT):
        factors = compute_variance_factors(sample, variance, np.ones(1), coil_count, is_noise_only)
        variance[sample.nodes] = np.minimum(observed / (components.volume_weights @ factors), limit)
    return replace(fit, variance=variance)


def is_floor_negligible(sample: BlockSample, variance: np.ndarray, coil_count: int) -> bool:
    """Return whether the object is so far above a floor of several coils that it is best left."""
    if coil_count == 1 or not sample.is_background.any():
        return False
    background_variance = _compute_background_variance(sample, variance)
    floor = rician.compute_floor_mean(coil_count) * math.sqrt(background_variance)
    darkest_volume = np.median(sample.means[:, sample.is_foreground], 1).min()
    return bool(darkest_volume > MAX_FLOOR_CONTRAST * floor)


def compute_floor_fraction(sample: BlockSample, variance: np.ndarray, coil_count: int) -> float:
    """Return `NoiseEstimate.floor_fraction`: a sum of squares has the floor of its background."""
    if not sample.is_background.any():
        return 1.0
    foreground_variance = variance[sample.nodes[sample.is_foreground]].mean()
    ratio = _compute_background_variance(sample, variance) / foreground_variance
    return float(min(FLOOR_TOLERANCES[0] * ratio, 1))


def _compute_background_variance(sample: BlockSample, variance: np.ndarray) -> np.floating:
    return np.median(variance[sample.nodes[sample.is_background]])
