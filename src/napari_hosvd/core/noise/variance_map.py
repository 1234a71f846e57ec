"""One map of the noise variance, from the foreground and the background of a sample."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from napari_hosvd.core.noise.block_sample import BlockSample
from napari_hosvd.core.noise.components import NoiseComponents
from napari_hosvd.core.noise.fitting import (
    EPSILON,
    NoiseFit,
    fit_flat_blocks,
    fit_pure_noise,
)
from napari_hosvd.core.noise.smoothing import MapSmoother
from napari_hosvd.core.noise.spectrum import Spectrum, infer_channel_lags

MIN_BACKGROUND_NOISE_FRACTION = 0.7
"""Dark blocks that are more dispersed are dim tissue."""
BACKGROUND_RANGE = 0.7, 1.15
"""The background gives the level if its σ² lies between these multiples of the foreground's
estimate and upper bound. Otherwise the scanner has suppressed it, or it is not thermal noise."""
STANDARD_ERROR_COUNT = 3
SIGNED_QUANTILE = 0.1
"""A background is not a magnitude if this quantile of its blocks' means is negative."""
MIN_CONTINUOUS_RATIO = 0.55
"""A background with this fraction of the foreground's least σ² continues its map."""
JOINT_WIDTH, JOINT_VARIANCE = 3, 0.06
"""The joint map's finest smoothing in voxels, and the sampling variance of a block."""
MAX_POWER_RATIO = 2
"""σ² can exceed a block's total power by this factor through sampling error, and no more."""
MAX_NEIGHBOR_RATIO = 6
NEIGHBORHOOD_NODE_COUNT = 5
"""Beside a much quieter region, σ² errs low, so that a noisy background does not blur tissue."""
MAX_UNIFORM_SPREAD = 0.08
"""A map is uniform if the standard deviation of log σ² is below this."""


@dataclass(frozen=True, eq=False)
class VarianceMap:
    """σ² at every node of a grid, with the spectrum and `NoiseEstimate.uncertainty`."""

    variance: np.ndarray
    spectrum: Spectrum
    uncertainty: float


def fit_variance_map(
    sample: BlockSample,
    components: NoiseComponents,
    relative_variance: np.ndarray,
    is_magnitude: bool = False,
) -> VarianceMap:
    """Fit σ², given the voxels' variance relative to it as (volume, block)."""
    power = components.compute_mean_power(sample.coefficients)
    power /= (components.volume_weights @ relative_variance).astype(np.float32)
    image_count = len(components.basis) * (2 if np.iscomplexobj(sample.coefficients) else 1)
    foreground_nodes = sample.nodes[sample.is_foreground]
    if components.is_pure_noise:
        fit = fit_pure_noise(sample.grid, sample.nodes, power, image_count, sample.is_foreground)
        variance = fit.upper_variance
    else:
        fit, variance = _fit_with_anatomy(sample, power, image_count, is_magnitude)
    if np.log(variance[sample.nodes]).std() < MAX_UNIFORM_SPREAD:
        variance = np.full_like(variance, variance[foreground_nodes].mean())
    uncertainty = max(1 - math.sqrt(fit.noise_fraction), 0) + fit.sampling_error / 2
    return VarianceMap(variance, fit.spectrum, min(uncertainty, 1))


def _fit_with_anatomy(
    sample: BlockSample, power: np.ndarray, image_count: int, is_magnitude: bool
) -> tuple[NoiseFit, np.ndarray]:
    """Fit the foreground and the background separately. Return the former's fit, and σ²."""
    grid, is_background = sample.grid, sample.is_background
    nodes, background_nodes = sample.nodes[sample.is_foreground], sample.nodes[is_background]
    fit = fit_flat_blocks(grid, nodes, power.compress(sample.is_foreground, 1), image_count)
    variance = fit.upper_variance * fit.noise_fraction
    if sample.has_background:
        background_power = power.compress(is_background, 1)
        background = fit_flat_blocks(grid, background_nodes, background_power, image_count)
        own_variance = background.upper_variance[background_nodes]
        if background.noise_fraction >= MIN_BACKGROUND_NOISE_FRACTION:
            fit = _calibrate_with_background(fit, background, sample, is_magnitude)
            variance = fit.upper_variance * fit.noise_fraction
            if own_variance.mean() > MIN_CONTINUOUS_RATIO * variance[nodes].min():
                # Few blocks near the surface are flat, so the background extends the map there.
                anchors = np.minimum(own_variance, MAX_POWER_RATIO * variance[background_nodes])
                smoother = MapSmoother(grid, np.append(nodes, background_nodes), JOINT_WIDTH)
                weights = np.append(fit.weights, background.weights)
                variance = smoother.smooth(
                    np.append(variance[nodes], anchors), weights, JOINT_VARIANCE
                )
        variance[background_nodes] = np.minimum(variance[background_nodes], own_variance)
    block_power = power.sum(0) / fit.spectrum.gains[1:].sum() + EPSILON
    variance[sample.nodes] = np.minimum(variance[sample.nodes], MAX_POWER_RATIO * block_power)
    return fit, _limit_gradient(variance, sample)


def _calibrate_with_background(
    fit: NoiseFit, background: NoiseFit, sample: BlockSample, is_magnitude: bool
) -> NoiseFit:
    """Take the level and the correlation from the `background`, if its level is plausible."""
    nodes = sample.nodes[sample.is_foreground]
    ratio = float(background.upper_variance[nodes].mean() / fit.upper_variance[nodes].mean())
    max_ratio = 1 + STANDARD_ERROR_COUNT * fit.sampling_error
    if not BACKGROUND_RANGE[0] * fit.noise_fraction < ratio < BACKGROUND_RANGE[1] * max_ratio:
        return fit
    lags = background.spectrum.lags
    if np.quantile(sample.means[:, sample.is_background], SIGNED_QUANTILE) >= 0:
        # A magnitude's background hides weak correlation, so it only gives a lower bound.
        implied = map(infer_channel_lags, lags) if is_magnitude else lags
        pairs = zip(fit.spectrum.lags, implied, strict=True)
        lags = tuple(max(pair, key=lambda lags: lags[1:2].sum()) for pair in pairs)
    spectrum = Spectrum(fit.spectrum.size, lags)
    return replace(fit, noise_fraction=min(ratio, max_ratio), spectrum=spectrum)


def _limit_gradient(variance: np.ndarray, sample: BlockSample) -> np.ndarray:
    """Cap `variance` at `MAX_NEIGHBOR_RATIO` times that of any nearby block with signal."""
    nodes = sample.nodes[~sample.is_background]
    measured = np.full_like(variance, np.inf)
    measured[nodes] = variance[nodes]
    quietest = ndimage.minimum_filter(measured.reshape(sample.grid.counts), NEIGHBORHOOD_NODE_COUNT)
    return np.minimum(variance, MAX_NEIGHBOR_RATIO * quietest.ravel())
