"""The smooth trend of the noise variance, which the coils' sensitivities produce.

Its logarithm is a Gaussian process. Unlike a local mean, that continues a slope across tissue
without flat blocks, and has the same resolution along a thin axis as along a long one.
"""

import math
from functools import reduce

import numpy as np

from napari_hosvd.core.noise.sampling import BlockGrid

MAX_RATIO = 4
"""The influence of a block is limited to this multiple of the map that has been fitted so far."""
MIN_DETAIL_VARIANCE = 0.05**2
"""Weaker relative variation of σ² at one scale is not worth mapping."""
CORRELATION_LENGTH = 0.35
"""As a fraction of the object's extent along each axis."""
PRIOR_VARIANCE = 0.5
"""Of log σ²; a threefold range of σ has about this variance."""
TERM_COUNT = 32
STEP_COUNT = 4


def create_trend_basis(grid: BlockGrid, nodes: np.ndarray) -> np.ndarray:
    """Return a constant and the leading eigenfunctions of the process, as (term, node of `grid`).

    They are scaled so that every coefficient has the same prior variance.
    """
    factors = []
    for starts, indices in zip(grid.starts, np.unravel_index(nodes, grid.counts), strict=True):
        length = CORRELATION_LENGTH * max(np.ptp(starts[indices]), 1)
        covariance = np.exp(-0.5 * (np.subtract.outer(starts, starts) / length) ** 2)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        factors.append((eigenvectors * np.sqrt(eigenvalues.clip(0))).T.astype(np.float32))
    energies = math.prod(np.ix_(*(np.sum(factor**2, 1) for factor in factors)))
    order = np.argsort(-energies, None, stable=True)[:TERM_COUNT]
    terms = np.transpose(np.unravel_index(order, grid.counts))
    rows = [reduce(np.multiply.outer, map(np.ndarray.__getitem__, factors, term)) for term in terms]
    return np.reshape([np.ones_like(rows[0]), *rows], (len(rows) + 1, -1))


def fit_trend(
    basis: np.ndarray, nodes: np.ndarray, values: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Return the trend at every node, by gamma regression of `values` that are about 1.

    `precisions` are the reciprocals of the values' relative variances. The trend is shrunk by the
    fraction of its variation that sampling error explains.
    """
    observed = basis.take(nodes, 1)
    weighted = observed * precisions.astype(np.float32)
    information = (weighted @ observed.T).astype(np.float64)
    prior = np.diag(np.arange(len(basis)) > 0) / PRIOR_VARIANCE
    covariance = np.linalg.inv(information + prior)
    coefficients = np.zeros(len(basis), np.float32)
    for _ in range(STEP_COUNT):
        deviations = np.minimum(values * np.exp(-coefficients @ observed), MAX_RATIO) - 1
        coefficients += covariance @ (weighted @ deviations - prior @ coefficients)
    logarithms = coefficients @ basis
    mean = np.average(logarithms[nodes], weights=precisions)
    variance = np.average((logarithms[nodes] - mean) ** 2, weights=precisions)
    error = (np.sum(covariance * information) - 1) / information[0, 0] + MIN_DETAIL_VARIANCE
    gain = 1 - error / max(variance, error)
    return np.exp(float(mean) + float(gain) * (logarithms - float(mean)))
