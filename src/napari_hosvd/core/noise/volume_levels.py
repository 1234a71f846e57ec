"""The noise level of each volume of a series, relative to the common level."""

import math

import numpy as np

from napari_hosvd.core.noise.block_sample import compute_power
from napari_hosvd.core.noise.components import compute_covariance, find_independent_volumes
from napari_hosvd.core.noise.fitting import EPSILON, compute_noise_fraction, measure_lower_tail
from napari_hosvd.core.noise.spectrum import Spectrum

GROUP_SIZE = 24
"""Each volume is predicted from the others in its group, so the cost is linear in their number."""
VARIANCE_TOLERANCE = 1.3
"""A volume has its own level if its σ² differs from the common one by more than this factor."""
STANDARD_ERROR_COUNT = 3
MIN_RELATIVE_VARIANCE = 0.01


def estimate_volume_levels(
    coefficients: np.ndarray, expected_variance: np.ndarray, spectrum: Spectrum, overlap: float
) -> np.ndarray:
    """Return each volume's σ as a multiple of the expected one; exactly 1 without evidence.

    Both a volume and the residual of its regression on the other volumes give an interval for its
    level. The one with less anatomy in it is used.

    Parameters
    ----------
    coefficients
        DCT coefficients as (volume, frequency, block).
    expected_variance
        The noise variance at the common level, as (volume, block).
    """
    volume_count = len(coefficients)
    sampling_variance = spectrum.compute_sampling_variance(spectrum.bands[1])
    if np.iscomplexobj(coefficients):
        sampling_variance /= 2

    def measure_bounds(values: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
        coarse, fine = spectrum.bands @ compute_power(values) / variance
        if not (is_present := fine > 0).any():
            return 0, math.inf
        upper, dispersion = measure_lower_tail(
            fine[is_present], coarse[is_present] + EPSILON, sampling_variance, overlap
        )
        return upper * compute_noise_fraction(dispersion), upper

    direct = np.array(list(map(measure_bounds, coefficients, expected_variance)))
    residual, amplification = np.empty_like(direct), np.empty((volume_count, 1))
    for group in np.array_split(range(volume_count), math.ceil(volume_count / GROUP_SIZE)):
        operator = _compute_residual_operator(coefficients[group])
        variance = compute_power(operator) @ expected_variance[group]
        residuals = np.tensordot(operator, coefficients[group], 1)
        residual[group] = list(map(measure_bounds, residuals, variance))
        amplification[group, 0] = np.mean(variance / expected_variance[group], 1)

    common = np.quantile(residual[:, 1], 0.5, method="lower")
    if not math.isfinite(common):  # every volume is blank or an exact copy
        return np.ones(volume_count)
    # Subtract the noise that the predictors contribute. A derived volume cancels even that.
    is_derived = residual[:, 1:] / common * amplification < (amplification - 1) / 2
    residual, direct = 1 + (residual / common - 1) * amplification, direct / common
    lower, upper = np.where(is_derived | (direct[:, 1:] < residual[:, 1:]), direct, residual).T
    variances = np.clip(1, lower, upper.clip(MIN_RELATIVE_VARIANCE))
    standard_error = math.sqrt(sampling_variance * overlap / coefficients.shape[-1])
    tolerance = math.log(VARIANCE_TOLERANCE) + STANDARD_ERROR_COUNT * standard_error
    return np.where(np.abs(np.log(variances)) > tolerance, np.sqrt(variances), 1)


def _compute_residual_operator(coefficients: np.ndarray) -> np.ndarray:
    """Return the matrix that subtracts from each volume its regression on the other ones."""
    covariance = compute_covariance(coefficients)
    predictors = find_independent_volumes(covariance)
    precision = np.linalg.pinv(covariance[np.ix_(predictors, predictors)], hermitian=True)
    operator = np.eye(len(covariance), dtype=covariance.dtype)
    operator[:, predictors] -= covariance[:, predictors] @ precision
    operator[np.ix_(predictors, predictors)] = precision / precision.diagonal()[:, None]
    return operator.astype(coefficients.dtype)
