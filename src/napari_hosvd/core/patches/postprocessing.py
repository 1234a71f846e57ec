"""Corrections after the two passes: smoothing flat regions, and restoring small structures."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from napari_hosvd.core.patches.factors import Correlation, compute_sum_variance
from napari_hosvd.core.patches.indexing import reduce_windows, sum_windows

_WINDOW_WIDTH = 8
RADIUS = _WINDOW_WIDTH - 1
"""The distance within which the input of these corrections affects a voxel."""

_FLAT_RANGE = 0.45  # σ; slightly above the range that the passes leave of pure noise in a window
_VOXEL_WEIGHT = 0.15  # of a voxel's own value, relative to all the windows that contain it
_MEAN_UNCERTAINTY = 0.08  # σ; of a window's mean
_BACKGROUND_WEIGHT = 7  # additional weight of a flat window without signal
_RATIO_RANGE = (1e-3, 1e3)  # avoids denormal numbers, which are slow

_STRUCTURE_WIDTHS = (2, 3)
_STRUCTURE_Z_SCORE = 3.2  # of the residual's sum over a window, at which half of it is restored
_MIN_STRUCTURE_SIGNAL = 2  # σ; in darker voxels the Rician inverse would magnify false detections


def compute_structure_correction(
    estimate: torch.Tensor, noisy: torch.Tensor, zero_signal: float, correlation: Correlation
) -> torch.Tensor:
    """Return the part of the residual that is too coherent to be noise, such as a small lesion.

    Such a structure resembles no other patch in its group, so the passes remove half of it.
    """
    is_tissue = (estimate - zero_signal).abs_().sub_(_MIN_STRUCTURE_SIGNAL).clamp_(0, 1)
    residual = (noisy - estimate).mul_(is_tissue).nan_to_num_()
    correction = torch.zeros_like(residual)
    for width in _STRUCTURE_WIDTHS:
        widths = [min(width, length) for length in estimate.shape[1:]]
        sums = sum_windows(residual - correction, widths)
        limit = _STRUCTURE_Z_SCORE * math.sqrt(compute_sum_variance(correlation, widths))
        sums.addcmul_(sums, _compute_soft_indicator(sums, limit, 8), value=-1)
        correction.add_(_spread_windows(sums, widths), alpha=math.prod(widths) ** -2)
    return correction


def smooth_flat_regions(image: torch.Tensor, zero_signal: float) -> torch.Tensor:
    """Move each voxel of (volumes, z, y, x) towards the means of the flat windows that contain it.

    The noise had variance 1. A mean that is close to `zero_signal` is replaced by it.
    """
    widths = [min(_WINDOW_WIDTH, length) for length in image.shape[1:]]
    voxel_count = math.prod(widths)
    ranges = reduce_windows(image, widths, torch.maximum)
    ranges = ranges - reduce_windows(image, widths, torch.minimum)
    weight = _compute_soft_indicator(ranges, _FLAT_RANGE, 4).square_().nan_to_num_()
    mean = (sum_windows(image, widths) / voxel_count).nan_to_num_()
    is_background = _compute_soft_indicator(mean - zero_signal, _MEAN_UNCERTAINTY, 4)
    mean.lerp_(mean.new_tensor(zero_signal), is_background)
    weight.addcmul_(weight, is_background, value=_BACKGROUND_WEIGHT)
    total = _spread_windows(mean.mul_(weight), widths)
    total_weight = _spread_windows(weight, widths)
    change = total.addcmul_(total_weight, image, value=-1)
    return change.div_(total_weight.add_(_VOXEL_WEIGHT * voxel_count)).add_(image)


def _compute_soft_indicator(values: torch.Tensor, limit: float, exponent: int) -> torch.Tensor:
    """Return 1 / (1 + (`values` / `limit`) ** `exponent`); `exponent` is a power of two."""
    ratios = (values / limit).abs_().clamp_(*_RATIO_RANGE)
    for _ in range(exponent.bit_length() - 1):
        ratios.square_()
    return ratios.add_(1).reciprocal_()


def _spread_windows(values: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
    """Return for each voxel the sum of `values` over the windows that contain it."""
    padding = [width - 1 for width in reversed(widths) for _ in range(2)]
    return sum_windows(functional.pad(values, padding), widths)
