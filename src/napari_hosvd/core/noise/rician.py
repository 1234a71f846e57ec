"""Moments of magnitude noise: non-central χ with 2·`coil_count` degrees of freedom.

One coil gives the Rice distribution. All values are in units of the per-channel σ.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

_MAX_AMPLITUDE = 10  # in floor means; above it, mean² − amplitude² is constant
_AMPLITUDE_COUNT = 201
_QUADRATURE_RADIUS = 6
_QUADRATURE_NODE_COUNT = 48


def compute_floor_mean(coil_count: int) -> float:
    """Return the mean magnitude of pure noise: 1.253 for one coil."""
    return math.sqrt(2) * math.exp(math.lgamma(coil_count + 0.5) - math.lgamma(coil_count))


def get_amplitudes(coil_count: int) -> np.ndarray:
    """Return the noise-free amplitudes at which expectations are tabulated."""
    return np.linspace(0, _MAX_AMPLITUDE * compute_floor_mean(coil_count), _AMPLITUDE_COUNT)


def compute_expectation(
    transform: Callable[[np.ndarray], np.ndarray], amplitudes: np.ndarray, coil_count: int
) -> np.ndarray:
    """Return the mean of `transform(magnitude)` at each of `amplitudes`.

    The magnitude is the hypotenuse of the amplitude plus standard normal noise, and of a χ
    variable that holds the other channels. Both are integrated by the midpoint rule.
    """
    fractions = (np.arange(_QUADRATURE_NODE_COUNT) + 0.5) / _QUADRATURE_NODE_COUNT
    parallel = _QUADRATURE_RADIUS * (2 * fractions[:, None] - 1)
    mode = math.sqrt(2 * coil_count - 2)
    orthogonal = np.interp(
        fractions, [0, 1], [max(mode - _QUADRATURE_RADIUS, 0), mode + _QUADRATURE_RADIUS]
    )
    log_weights = mode**2 * np.log(orthogonal) - (parallel**2 + orthogonal**2) / 2
    weights = np.exp(log_weights - log_weights.max())
    magnitudes = np.sqrt((amplitudes[:, None, None] + parallel) ** 2 + orthogonal**2)
    return (transform(magnitudes) * weights).sum((1, 2)) / weights.sum()


@cache
def compute_mean_magnitudes(coil_count: int) -> np.ndarray:
    """Return the mean magnitude at each of `get_amplitudes`."""
    return compute_expectation(np.positive, get_amplitudes(coil_count), coil_count)


def compute_relative_variance(mean: np.ndarray, coil_count: int = 1) -> np.ndarray:
    """Return the variance of magnitudes that have this `mean`: from 0.43 at the floor to 1."""
    means = compute_mean_magnitudes(coil_count)
    variances = 2 * coil_count + get_amplitudes(coil_count) ** 2 - means**2
    return np.interp(mean, means, variances, right=1)


def compute_channel_sigma(mean: np.ndarray, std: np.ndarray, coil_count: int) -> np.ndarray:
    """Return the per-channel σ of magnitudes with this `mean` and `std`, in their units.

    See Koay and Basser, Journal of Magnetic Resonance 179 (2006), 317–322.
    """
    means = compute_mean_magnitudes(coil_count)
    stds = np.sqrt(compute_relative_variance(means, coil_count))
    ratio = mean / np.maximum(std, np.finfo(np.float32).tiny, dtype=np.float64)
    return std / np.interp(ratio, means / stds, stds, right=1)


def estimate_amplitude(
    mean: np.ndarray, coil_count: int, uncertainty: float, background_weight: float
) -> np.ndarray:
    """Return the posterior mean of the amplitude, given an estimate `mean` of the mean magnitude.

    The exact inverse has an infinite slope at the floor and is 0 below it, which log-domain fits
    read as extreme attenuation. This one is positive, and below the floor proportional to `mean`.

    Parameters
    ----------
    uncertainty
        The standard error of `mean`.
    background_weight
        The prior mass at amplitude 0. The rest of the prior has density 1 in the mean magnitude.
    """
    amplitudes, means = get_amplitudes(coil_count), compute_mean_magnitudes(coil_count)
    candidates = np.linspace(0, amplitudes[-1], 8 * _AMPLITUDE_COUNT)
    candidate_means = np.sqrt(np.interp(candidates**2, amplitudes**2, means**2))
    prior = np.gradient(candidate_means)
    prior[0] += background_weight
    observed = means[means < means[-1] - 5 * uncertainty]
    posterior = prior * np.exp(-0.5 * ((observed[:, None] - candidate_means) / uncertainty) ** 2)
    posterior_means = posterior @ candidates / posterior.sum(1)
    clamped = np.maximum(mean, observed[0])
    noise_power = np.interp(clamped**2, observed**2, observed**2 - posterior_means**2)
    return mean * np.sqrt(1 - noise_power / clamped**2)
