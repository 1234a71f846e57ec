"""Detecting tiles that hold only background noise, which need no patch filter."""

from functools import lru_cache

import numpy as np
import torch

from napari_hosvd.core.patches.factors import Correlation, compute_sum_variance
from napari_hosvd.core.patches.indexing import sum_windows
from napari_hosvd.core.patches.tiling import Shape

_MAX_MEAN_SIGNAL = 3  # σ; brighter tiles are tissue, and are always filtered
_WINDOW_WIDTHS = (1, 2, 4)
# Ghosts and errors of the σ map make real background exceed the noise model by about this much.
_MAX_VARIANCE_RATIO = 1.75
_MAX_Z_SCORE = 6


def fit_background(
    tiles: torch.Tensor, zero_signal: float, correlation: Correlation
) -> tuple[torch.Tensor, torch.Tensor]:
    """Find the dark tiles that are a trilinear function plus noise of variance 1 or less.

    Returns
    -------
    is_background
        A mask along the first axis of `tiles`, which is (tiles, volumes, z, y, x).
    fit
        The trilinear fit of each selected tile.
    """
    means = tiles.mean((2, 3, 4))
    is_background = ((means - zero_signal).abs() < _MAX_MEAN_SIGNAL).all(1)
    dark = tiles[is_background]
    if not len(dark):
        return is_background, dark
    basis = _get_trilinear_basis(tiles.shape[2:], tiles.device, tiles.dtype)
    coefficients = (dark.flatten(2)[:, :, None] * basis).sum(3, keepdim=True)
    fit = (coefficients * basis).sum(2).view_as(dark)
    is_noise = _is_noise(dark - fit, correlation)
    return is_background.masked_scatter(is_background, is_noise), fit[is_noise]


def _is_noise(tiles: torch.Tensor, correlation: Correlation) -> torch.Tensor:
    """Return which tiles have no more variance, and no larger peak, than noise at any scale."""
    is_noise = tiles.new_ones(len(tiles), dtype=torch.bool)
    for width in _WINDOW_WIDTHS:
        widths = [min(width, length) for length in tiles.shape[2:]]
        variance = compute_sum_variance(correlation, widths)
        squares = sum_windows(tiles, widths).square().flatten(1)
        is_noise &= squares.mean(1) < _MAX_VARIANCE_RATIO * variance
        is_noise &= squares.amax(1) < _MAX_Z_SCORE**2 * variance
    return is_noise


@lru_cache(maxsize=8)
def _get_trilinear_basis(shape: Shape, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Return an orthonormal basis as (functions, voxels)."""
    basis = np.ones((1, 1))
    for length in shape:
        basis = np.kron(basis, np.linalg.qr(np.vander(np.arange(length), 2, increasing=True)).Q.T)
    return torch.tensor(basis, dtype=dtype, device=device)
