"""The statistical model: a block's power is stationary noise plus a variable amount of anatomy.

Noise has the same power in neighbouring blocks, up to χ² sampling error. Anatomy varies by orders
of magnitude between blocks, and is strongest at low frequencies. So the coarse coefficients select
flat blocks, the fine coefficients of those bound σ² from above, and any dispersion of their power
beyond sampling error reveals the anatomy that remains in that bound.

The constants were chosen on the scans of `benchmarks.repeats` and on `benchmarks.noise`.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from napari_hosvd.core.noise.model import MIN_NOISE_FRACTION
from napari_hosvd.core.noise.sampling import BlockGrid
from napari_hosvd.core.noise.smoothing import MapSmoother
from napari_hosvd.core.noise.spectrum import Spectrum, fit_spectrum, get_spectrum
from napari_hosvd.core.noise.trend import MAX_RATIO

FLAT_QUANTILE = 0.005
FLAT_RANGE, FEATURELESS_RANGE = 2.5, 6.25
"""A flat block has at most this multiple of the coarse power at `FLAT_QUANTILE`. The wider range
holds nearly all blocks of pure noise, and applies if the median block is one."""
ANATOMY_POWER_RATIO = 1.5
"""The median block's ratio of coarse to fine power from which the narrower range applies."""
WEIGHT_EXPONENTS = (2, 4, 8, 8)
"""Per iteration, how steeply weights fall beyond that; gently at first, so a map can develop."""
TAIL_RANGE = 5
MIN_TAIL_BLOCK_COUNT = 30
"""Dispersion is measured over `TAIL_RANGE`, widened to hold this many independent blocks."""
TAIL_QUANTILES = (0.05, 0.4)
ANATOMY_DISPERSION = 0.18
"""The excess variance of log-power at which σ is about half its upper bound."""
MAP_BIAS, CORRELATION_BIAS = 0.5, 0.1
"""What anatomy can contribute, per unit of dispersion, to the variance of the map at one scale
and to the log-likelihood of a correlation."""
MIN_FLAT_BLOCK_COUNT = 2.5
"""With this many independent flat blocks, correlated noise may as well be anatomy."""
MIN_WIDTH_WITH_ANATOMY, MIN_WIDTH_WITHOUT_ANATOMY = 4, 1
"""The finest smoothing of the map, in voxels."""
MIN_IMPROVEMENT = 0.002
"""The log-likelihood per coefficient that a lag-1 correlation of about 0.05 gains."""
MAX_EXTRAPOLATION = 4
"""A spectrum is smooth anatomy if (excess of the coarse power) × (excess of the gain at frequency
0) is larger. Either alone is harmless: a shaded phantom has the first, zero-filling the second."""
EPSILON = np.float32(1e-12)
_MAX_RELATIVE_TEXTURE = 100  # prevents overflow


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """The noise in a set of blocks.

    Attributes
    ----------
    upper_variance
        At every node of the grid, σ² if the flat blocks hold only noise.
    noise_fraction
        The fraction of `upper_variance` that is attributed to noise.
    weights
        How flat each block is, from 0 to 1.
    sampling_error
        The relative standard error of the mean of `upper_variance`.
    """

    upper_variance: np.ndarray
    noise_fraction: float
    weights: np.ndarray
    sampling_error: float
    spectrum: Spectrum


def compute_flatness(
    texture: np.ndarray, flat_range: float, exponent: int, min_count: float = 0
) -> np.ndarray:
    """Return weights that are near 1 for the blocks with the least `texture`, and fall to 0."""
    quantiles = [FLAT_QUANTILE, min(min_count / len(texture), 1)]
    flattest, min_limit = np.quantile(texture, quantiles).tolist()
    relative = texture / max(flat_range * flattest, min_limit)
    return 1 / (1 + np.minimum(relative, _MAX_RELATIVE_TEXTURE) ** exponent)


def measure_lower_tail(
    fine: np.ndarray, texture: np.ndarray, sampling_variance: float, overlap: float
) -> tuple[float, float]:
    """Compare the lower tail of the flatter blocks' `fine` power with the χ² of pure noise.

    Returns
    -------
    upper_bound : float
        The largest noise variance that the tail allows.
    dispersion : float
        The variance of the log-power in the tail, beyond that of pure noise.
    """
    min_count = MIN_TAIL_BLOCK_COUNT * overlap
    weights = compute_flatness(texture, TAIL_RANGE, WEIGHT_EXPONENTS[-1], min_count)
    observed = np.quantile(fine, TAIL_QUANTILES, weights=weights, method="inverted_cdf")
    expected = special.gammaincinv(1 / sampling_variance, TAIL_QUANTILES) * sampling_variance
    widths = np.ptp(np.log([observed, expected]), 1) / np.ptp(special.ndtri(TAIL_QUANTILES))
    return float(np.min(observed / expected)), max(float(widths[0] ** 2 - widths[1] ** 2), 0)


def compute_noise_fraction(dispersion: float) -> float:
    """Return the fraction of the upper bound on σ² that is attributed to noise."""
    relative = dispersion / ANATOMY_DISPERSION
    return max(math.exp(-relative - relative**2 / 2), MIN_NOISE_FRACTION)


def fit_pure_noise(
    grid: BlockGrid,
    nodes: np.ndarray,
    power: np.ndarray,
    image_count: int,
    is_foreground: np.ndarray,
) -> NoiseFit:
    """Fit the model to `power` that holds no anatomy. The spectrum is that of the foreground."""
    sample_count = max(is_foreground.sum() / grid.overlap, 1)
    is_detail = np.arange(len(power)) > 0
    spectrum = fit_spectrum(
        power @ (is_foreground / (power.sum(0) + EPSILON)),
        is_detail * 1.0,
        grid.size,
        _get_min_improvement(sample_count * image_count * len(power)),
    )
    band = spectrum.normalize_weights(is_detail)
    sampling_variance = spectrum.compute_sampling_variance(band) / image_count
    weights = np.ones(len(nodes), np.float32)
    smoother = MapSmoother(grid, nodes, MIN_WIDTH_WITHOUT_ANATOMY)
    variance = smoother.smooth(band @ power + EPSILON, weights, sampling_variance)
    return NoiseFit(variance, 1, weights, math.sqrt(sampling_variance / sample_count), spectrum)


def fit_flat_blocks(
    grid: BlockGrid, nodes: np.ndarray, power: np.ndarray, image_count: int
) -> NoiseFit:
    """Alternate between selecting flat blocks, and fitting their spectrum and their map.

    `power` is (frequency, block), and is averaged over `image_count` images.
    """
    smoother = MapSmoother(grid, nodes, MIN_WIDTH_WITH_ANATOMY)
    white = spectrum = get_spectrum(grid.size, (0,) * len(grid.size))
    texture, fine = white.bands @ power + EPSILON
    local_variance, dispersion, flat_range = fine, 0.0, FLAT_RANGE
    for exponent in WEIGHT_EXPONENTS:
        weights = compute_flatness(texture, flat_range, exponent)
        sample_count = max(weights.sum() / grid.overlap, 1) * image_count
        flat_power = power @ (weights / np.maximum(local_variance, fine / MAX_RATIO)) + EPSILON
        min_improvement = _get_min_improvement(sample_count * len(power))
        spectrum = fit_spectrum(
            flat_power,
            spectrum.is_fine * spectrum.fineness**2,
            grid.size,
            min_improvement + CORRELATION_BIAS * dispersion,
        )
        coarse_ratio = np.divide(*spectrum.bands @ flat_power)
        if (coarse_ratio - 1) * (spectrum.gains[0] - 1) > MAX_EXTRAPOLATION:
            spectrum = white
        coarse, fine = spectrum.bands @ power + EPSILON
        sampling_variance = spectrum.compute_sampling_variance(spectrum.bands[1]) / image_count
        variance = smoother.smooth(
            fine, weights, sampling_variance + dispersion, MAP_BIAS * dispersion
        )
        local_variance = variance[nodes]
        texture = coarse / local_variance
        flat_range = np.interp(
            np.median(coarse / fine), [1, ANATOMY_POWER_RATIO], [FEATURELESS_RANGE, FLAT_RANGE]
        ).item()
        scale, dispersion = measure_lower_tail(
            fine / local_variance, texture, sampling_variance, grid.overlap
        )
    sampling_error = math.sqrt((sampling_variance + dispersion) * image_count / sample_count)

    # The flatter the blocks that were found, the less anatomy a given dispersion implies.
    dispersion *= float(np.clip(np.divide(*spectrum.bands @ flat_power), 1, FLAT_RANGE))
    # Too few blocks cannot show their dispersion.
    dispersion += ANATOMY_DISPERSION * max(MIN_TAIL_BLOCK_COUNT * grid.overlap / len(nodes) - 1, 0)
    if max(map(len, spectrum.lags)) > 1:
        flat_count = float(weights.sum()) / grid.overlap
        dispersion += ANATOMY_DISPERSION * MIN_FLAT_BLOCK_COUNT / flat_count
    # Anatomy is never white, so it is at most the excess of the coarse power over the fine.
    min_fraction = min(2 - float(np.divide(*white.bands @ flat_power)), 1)
    noise_fraction = max(compute_noise_fraction(dispersion), min_fraction)
    variance *= min(max(scale, min_fraction), 1)
    return NoiseFit(variance, noise_fraction, weights, sampling_error, spectrum)


def _get_min_improvement(coefficient_count: float) -> float:
    """Return `MIN_IMPROVEMENT` plus the penalty of the Bayesian information criterion."""
    return MIN_IMPROVEMENT + 2 * math.log(coefficient_count) / coefficient_count
