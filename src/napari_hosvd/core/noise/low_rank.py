"""The noise level of data that has low rank but is not smooth, such as a random Tucker tensor."""

import math

import numpy as np

from napari_hosvd.core.noise.block_sample import BlockSample, compute_power
from napari_hosvd.core.noise.fitting import FLAT_QUANTILE, FLAT_RANGE
from napari_hosvd.core.noise.sampling import read_unfolding, select_evenly
from napari_hosvd.typing import Array

MIN_FINE_POWER = 0.4
"""In rough data, the highest frequency has at least this fraction of the power of the lowest."""
MIN_ROW_COUNT = 4
MAX_ROW_COUNT = 96
MAX_COLUMN_COUNT = 2048
MIN_COLUMNS_PER_ROW = 4
MAX_PLATEAU_RATIO = 1.2
"""Stationary noise gives the two weakest quarters of the components the same variance."""
ROUNDING_VARIANCE = 1e-11
MAX_UNCANCELED_FRACTION = 0.7
"""The weakest components must hold less than this fraction of the variance within blocks."""
MAX_BOUND_FRACTION = 0.15
"""Without a plateau, the weakest components still bound σ² if they are this weak on every axis."""


def estimate_low_rank_sigma(data: Array, sample: BlockSample) -> float | None:
    """Return σ from the unfoldings' weakest components, if `data` is rough and of low rank."""
    coefficients = sample.coefficients[0, :, :: len(sample.nodes) // MAX_COLUMN_COUNT + 1]
    block_power = compute_power(coefficients).astype(np.float64)
    power = block_power.mean(1).reshape(sample.grid.size)
    # The weakest components of a magnitude with a background would be that background.
    if sample.has_background or not _is_rough(power):
        return None
    unfoldings = (_read_complete_columns(data, axis) / sample.unit for axis in range(data.ndim))
    eighths = np.array(list(map(_measure_weak_variances, unfoldings)))
    first, second = eighths[:, :2].mean(1), eighths[:, 2:].mean(1)
    variance = first.min(where=second < MAX_PLATEAU_RATIO * first, initial=math.inf)
    if math.isinf(variance) and eighths[:, 0].max() < MAX_BOUND_FRACTION * power.mean():
        variance = eighths[:, 0].min()
    # A noisy background is rough too, but then the tissue shows that the noise is weaker.
    quietest = np.quantile(block_power.mean(0), FLAT_QUANTILE)
    max_variance = min(MAX_UNCANCELED_FRACTION * power.mean(), FLAT_RANGE * quietest)
    is_low_rank = variance < max_variance and _is_rough(power - variance)
    return math.sqrt(variance) * sample.unit if is_low_rank else None


def _is_rough(power: np.ndarray) -> bool:
    axes = [axis for axis, side in enumerate(power.shape) if side > 1]
    finest, coarsest = ([power.take(index, axis).sum() for axis in axes] for index in (-1, 1))
    return min(finest) > 0 and math.prod(finest) > MIN_FINE_POWER ** len(axes) * math.prod(coarsest)


def _read_complete_columns(data: Array, axis: int) -> np.ndarray:
    """Return the complete columns of a bounded part of an unfolding, which is wider than tall."""
    column_count = min(math.prod(data.shape) // data.shape[axis], MAX_COLUMN_COUNT)
    row_count = min(MAX_ROW_COUNT, column_count // MIN_COLUMNS_PER_ROW)
    (rows,) = select_evenly([data.shape[axis]], row_count)
    matrix = read_unfolding(data, axis, rows, MAX_COLUMN_COUNT)
    # Blank rows and masked voxels would pass for components without noise.
    is_present = np.isfinite(matrix) & (matrix != 0)
    is_used = (is_present & (matrix != matrix[:, :1])).any(1)
    matrix = matrix[is_used][:, is_present[is_used].all(0)]
    return matrix.astype(np.result_type(matrix, np.float64))


def _measure_weak_variances(matrix: np.ndarray) -> np.ndarray:
    """Return the cross-validated variance of the four weakest eighths of the rows' components."""
    row_count, column_count = matrix.shape
    if row_count < MIN_ROW_COUNT or column_count < 2 * row_count:
        return np.full(4, math.inf)
    halves = matrix[:, ::2], matrix[:, 1::2]
    variances = np.zeros(row_count // 2)
    for training, validation in (halves, halves[::-1]):
        basis = np.linalg.eigh(training @ training.conj().T)[1][:, : len(variances)].conj().T
        variances += compute_power(basis @ validation).mean(1) / 2
    return variances.repeat(4).reshape(4, -1).mean(1) + ROUNDING_VARIANCE
