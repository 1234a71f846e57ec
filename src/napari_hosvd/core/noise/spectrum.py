"""The separable noise spectrum that a scanner's k-space filters produce."""

import itertools
import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, reduce

import numpy as np

from napari_hosvd.core.noise.block_sample import get_dct_matrix
from napari_hosvd.core.noise.model import WHITE, build_correlation_matrix

# Along each axis, the noise power at frequency f (1 is Nyquist) is exp(−apodization·f²), times a
# stopband gain above a cutoff: almost 0 for zero-filling, and 0.5 for partial Fourier.
APODIZATIONS = (0, 0.15, 0.3, 0.5, 0.7, 0.9, 1.15, 1.4, 1.7, 2, 2.5, 3, 4)
STOPBANDS = ((1, 1), (0.5, 0.5), (0.75, 0.5), *((step / 16, 0.003) for step in range(6, 16)))
LAG_COUNT = 48

COARSE_POWER_FRACTION = 0.3
"""The fraction of the noise power, at the lowest frequencies, that only measures texture."""
FINENESS_EXPONENT = 4
"""The fine power favours high frequencies by this power, as anatomy falls off by about it."""
MIN_FITTED_GAIN = 0.3
"""Below this gain along the other axes, a frequency has less weight in the fit of an axis."""
SWEEP_COUNT = 2
RAYLEIGH_CORRELATION = 0.92
"""Magnitudes of pure noise with correlation ρ have a correlation of about this multiple of ρ²."""


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The noise's autocorrelation along each axis, and what it implies for a block of `size`."""

    size: tuple[int, ...]
    lags: tuple[np.ndarray, ...]

    @cached_property
    def axis_covariances(self) -> list[np.ndarray]:
        return list(map(_compute_dct_covariance, self.lags, self.size))

    @cached_property
    def gains(self) -> np.ndarray:
        """The variance of each DCT coefficient under noise of variance 1."""
        return reduce(np.kron, map(np.diagonal, self.axis_covariances))

    @cached_property
    def fineness(self) -> np.ndarray:
        """Per coefficient, the fraction of noise power at lower frequencies, summed over axes."""
        gains = map(np.diagonal, self.axis_covariances)
        return np.ravel(sum(np.ix_(*((np.cumsum(gain) - gain) / len(gain) for gain in gains))))

    @cached_property
    def is_fine(self) -> np.ndarray:
        fineness = self.fineness
        limit = np.quantile(
            fineness, COARSE_POWER_FRACTION, weights=self.gains, method="inverted_cdf"
        )
        return fineness >= min(limit + 1e-6, fineness.max())

    @cached_property
    def bands(self) -> np.ndarray:
        """Two rows of weights over the coefficients, for the coarse and for the fine power."""
        coarse = ~self.is_fine & (self.fineness > 0)
        fine = self.is_fine * self.fineness**FINENESS_EXPONENT * np.minimum(self.gains, 1)
        return np.array([self.normalize_weights(coarse), self.normalize_weights(fine)])

    def normalize_weights(self, weights: np.ndarray) -> np.ndarray:
        """Scale `weights` so that the weighted power of the coefficients estimates σ²."""
        return (weights / (weights @ self.gains or 1)).astype(np.float32)

    def compute_sampling_variance(self, weights: np.ndarray) -> float:
        """Return the variance of one block's weighted power, under noise of variance 1."""
        return float(2 * weights @ reduce(np.kron, self.axis_covariances) ** 2 @ weights)


def fit_spectrum(
    power: np.ndarray, weights: np.ndarray, size: tuple[int, ...], min_improvement: float
) -> Spectrum:
    """Fit the mean `power` of the DCT coefficients by weighted Whittle likelihood.

    An axis is white unless a filter improves the log-likelihood per coefficient by
    `min_improvement`.
    """
    power, weights = power.reshape(size), weights.reshape(size)
    filter_indices, gains = [0] * len(size), list(map(np.ones, size))
    for _, axis in itertools.product(range(SWEEP_COUNT), range(len(size))):
        gains[axis] = np.ones(size[axis])
        other_gains = math.prod(np.ix_(*gains))
        other_axes = tuple(np.delete(range(len(size)), axis))
        axis_weights = weights * np.minimum(other_gains / MIN_FITTED_GAIN, 1) ** 2
        axis_weights /= axis_weights.sum()
        axis_power = (axis_weights * power / other_gains).sum(other_axes)
        candidate_gains = _tabulate_filters(size[axis])[1]
        costs = np.log((axis_power / candidate_gains).sum(1))
        costs += np.log(candidate_gains) @ axis_weights.sum(other_axes)
        costs[0] -= min_improvement
        filter_indices[axis] = int(costs.argmin())
        gains[axis] = candidate_gains[filter_indices[axis]]
    return get_spectrum(size, tuple(filter_indices))


@lru_cache
def get_spectrum(size: tuple[int, ...], filter_indices: tuple[int, ...]) -> Spectrum:
    """Return the spectrum of one tabulated filter per axis; index 0 is white."""
    lags = _tabulate_filters(1)[0]
    return Spectrum(size, tuple(lags[index] if index else WHITE for index in filter_indices))


def infer_channel_lags(magnitude_lags: np.ndarray) -> np.ndarray:
    """Return the autocorrelation of complex noise, from that of its magnitude without signal."""
    if len(magnitude_lags) == 1:
        return WHITE
    candidates = _tabulate_filters(1)[0]
    errors = (RAYLEIGH_CORRELATION * candidates**2 - magnitude_lags)[:, 1:]
    return candidates[np.linalg.norm(errors, axis=1).argmin()]


def interpolate_lags(lags: np.ndarray) -> np.ndarray:
    """Return the autocorrelation after twofold interpolation by zero-filling."""
    distances = np.arange(1 - len(lags), len(lags))
    expected = np.sinc(np.arange(LAG_COUNT)[:, None] / 2 - distances) @ lags[np.abs(distances)]
    candidates = _tabulate_filters(1)[0]
    return candidates[np.linalg.norm(candidates - expected, axis=1).argmin()]


def _compute_dct_covariance(lags: np.ndarray, side: int) -> np.ndarray:
    basis = get_dct_matrix((side,))
    return basis @ build_correlation_matrix(lags, side) @ basis.T


@cache
def _tabulate_filters(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the autocorrelation and the DCT gains of every filter. The first is white."""
    frequencies = (np.arange(2 * LAG_COUNT) + 0.5) / (2 * LAG_COUNT)
    spectra = [
        np.exp(-apodization * frequencies**2) * np.where(frequencies < cutoff, 1, gain)
        for apodization, (cutoff, gain) in itertools.product(APODIZATIONS, STOPBANDS)
    ]
    lags = spectra @ np.cos(np.pi * np.outer(frequencies, np.arange(LAG_COUNT)))
    # The autocorrelation of a smooth pulse is a taper that keeps the lags positive definite.
    pulse = np.sin(np.pi * (np.arange(LAG_COUNT) + 0.5) / LAG_COUNT)
    lags *= np.correlate(pulse, pulse, "full")[LAG_COUNT - 1 :]
    lags /= lags[:, :1]
    basis = get_dct_matrix((side,))
    distances = np.abs(np.subtract.outer(np.arange(side), np.arange(side)))
    matrices = np.pad(lags, ((0, 0), (0, side)))[:, distances]
    lags.flags.writeable = False
    return lags, np.sum(basis @ matrices * basis, 2)
