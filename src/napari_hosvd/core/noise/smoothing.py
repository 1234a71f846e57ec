"""Smoothing per-block variances into a map that is as sharp as the evidence supports."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from napari_hosvd.core.noise.sampling import BlockGrid, compute_overlaps
from napari_hosvd.core.noise.trend import (
    MAX_RATIO,
    MIN_DETAIL_VARIANCE,
    create_trend_basis,
    fit_trend,
)

MIN_SAMPLE_COUNT = 0.3
COARSEST_WIDTH_FRACTION = 1 / 4


@dataclass(frozen=True, eq=False)
class _Kernel:
    """A separable Gaussian kernel, and the number of independent blocks that it spans per node."""

    matrices: list[np.ndarray]
    sample_counts: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        for matrix in self.matrices:  # each product moves the smoothed axis to the end
            values = values.reshape(len(matrix), -1).T @ matrix.T
        return values.ravel()


class MapSmoother:
    """A trend, then coarse-to-fine normalised convolution with shrinkage at each scale.

    Parameters
    ----------
    nodes
        The flat indices in `grid` at which values are observed.
    min_width
        The standard deviation of the finest kernel, in voxels.
    """

    def __init__(self, grid: BlockGrid, nodes: np.ndarray, min_width: float) -> None:
        self._nodes, self._node_count = nodes, math.prod(grid.counts)
        self._trend_basis, self._overlap = create_trend_basis(grid, nodes), grid.overlap
        max_width = COARSEST_WIDTH_FRACTION * max(map(np.ptp, grid.starts))
        self._kernels: list[_Kernel] = []
        while min_width < math.sqrt(2) * max_width:
            self._kernels.insert(0, _create_kernel(grid, min_width))
            min_width *= 2

    def smooth(
        self,
        values: np.ndarray,
        weights: np.ndarray,
        sampling_variance: float,
        bias_variance: float = 0,
    ) -> np.ndarray:
        """Return a positive map of `values` at every node of the grid.

        `sampling_variance` is the relative variance of one value. Variation around the trend is
        attributed to bias, and ignored, up to `bias_variance` at each scale.
        """
        nodes = self._nodes
        median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        level = float(np.average(np.minimum(values, MAX_RATIO * median), weights=weights))
        precisions = weights / (sampling_variance * self._overlap)
        result = level * fit_trend(self._trend_basis, nodes, values / level, precisions)
        for kernel in self._kernels:
            deviations = np.minimum(values / result[nodes], MAX_RATIO) - 1
            coverage = kernel.apply(self._scatter(weights)) + np.float32(1e-12)
            detail = kernel.apply(self._scatter(weights * deviations)) / coverage
            counts = coverage * kernel.sample_counts
            error_variance = sampling_variance / np.maximum(counts[nodes], MIN_SAMPLE_COUNT)
            prior_variance = np.average(detail[nodes] ** 2 - error_variance, weights=weights)
            prior_variance -= max(bias_variance, MIN_DETAIL_VARIANCE)
            if prior_variance > 0:
                result *= 1 + detail * counts / (counts + sampling_variance / prior_variance)
        return result

    def _scatter(self, values: np.ndarray) -> np.ndarray:
        result = np.zeros(self._node_count, np.float32)
        result[self._nodes] = values
        return result


def _create_kernel(grid: BlockGrid, width: float) -> _Kernel:
    matrices, sample_counts = [], []
    for starts, side in zip(grid.starts, grid.size, strict=True):
        distances = np.abs(np.subtract.outer(starts, starts))
        # Truncation at 5 standard deviations avoids denormal numbers, which are slow.
        matrix = np.exp(-0.5 * (distances / width) ** 2) * (distances < 5 * width)
        matrix /= matrix.sum(1, keepdims=True)
        overlap = compute_overlaps(starts, side)
        matrices.append(matrix.astype(np.float32))
        sample_counts.append(1 / np.sum(matrix @ overlap * matrix, 1, dtype=np.float32))
    return _Kernel(matrices, reduce(np.kron, sample_counts))
