"""The HOSVD of a tile's patches: a patch shape, and a factor matrix for each of its axes."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import torch

from napari_hosvd.core.backend.linalg import convert_matrix_like
from napari_hosvd.core.backend.tensors import copy_to_host
from napari_hosvd.core.noise.model import build_correlation_matrix
from napari_hosvd.core.patches.layout import PatchGeometry
from napari_hosvd.core.patches.tiling import Shape, group_indices_by_key

type Correlation = Sequence[np.ndarray]

_ANISOTROPY_EXPONENT = 0.3  # edge lengths follow roughness to minus this power; 0 gives cubes
_SIZE_PENALTY = 0.3  # for patches with fewer voxels than the largest shape
_MIN_ROUGHNESS = 0.01
_ROUGHNESS_UNCERTAINTY = 0.1  # per unit of noise variance
_MIN_NOISE_VARIANCE = 0.02  # limits the whitening of bands that correlated noise leaves empty
_PRIOR_CORRELATION = 0.8  # between adjacent voxels; keeps the factors of noisy tiles smooth
_PRIOR_OCTAVES = 3  # decay of the prior energy over the frequencies of an axis


class PatchBasis(NamedTuple):
    """Per tile, the Kronecker product of the factors, padded with zeros.

    Attributes
    ----------
    analysis, synthesis
        (tiles, coefficients, voxels): to coefficients with white noise, and back.
    prior_energy
        (tiles, coefficients): 1 for the smoothest coefficient, and less for the others.
    """

    analysis: torch.Tensor
    synthesis: torch.Tensor
    prior_energy: torch.Tensor


def compute_sum_variance(correlation: Correlation, widths: Sequence[int]) -> float:
    """Return the variance of the sum of unit noise over a window of `widths`."""
    return math.prod(
        width + 2 * sum((width - lag) * value for lag, value in enumerate(lags[1:width], 1))
        for lags, width in zip(correlation, widths, strict=True)
    )


def compute_axis_grams(tiles: torch.Tensor) -> list[np.ndarray]:
    """Return, per spatial axis of (tiles, components, z, y, x), the mean products of slices."""
    grams = []
    for axis in (2, 3, 4):
        slices = tiles.movedim(axis, 1).flatten(2)
        grams.append(copy_to_host(slices @ slices.mT) / np.float64(slices.shape[2]))
    return grams


def choose_patch_shapes(
    grams: list[np.ndarray], shapes: np.ndarray, correlation: Correlation, noise_variance: float
) -> np.ndarray:
    """Return per tile the index of a shape that is longer where the image changes more slowly."""
    roughness = []
    for gram, lags in zip(grams, correlation, strict=True):
        pair = _average_window_grams(gram, min(gram.shape[1], 2))
        noise = 2 * noise_variance * (1 - lags[1:2].sum())
        squared_step = (pair[:, 0, 0] + pair[:, -1, -1] - 2 * pair[:, 0, -1] - noise).clip(min=0)
        roughness.append(squared_step + _MIN_ROUGHNESS + _ROUGHNESS_UNCERTAINTY * noise_variance)
    tile_shape = np.array([gram.shape[1] for gram in grams])
    axes = tile_shape >= min(tile_shape.max(), 2)
    extents = np.log(shapes) + _ANISOTROPY_EXPONENT * np.log(roughness).T[:, None]
    sizes = shapes.prod(1)
    costs = extents[..., axes].var(2) + _SIZE_PENALTY * np.log(sizes / sizes.max()) ** 2
    return costs.argmin(1)


def compute_patch_basis(
    grams: list[np.ndarray],
    geometry: PatchGeometry,
    shape_indices: np.ndarray,
    correlation: Correlation,
    like: torch.Tensor,
) -> PatchBasis:
    """Compute each tile's factors: the eigenvectors of its whitened Gram matrices."""
    size = geometry.voxel_count
    matrices = like.new_zeros(2, len(shape_indices), size, size)
    prior_energy = np.zeros((len(shape_indices), size))
    for (shape_index,), tiles in group_indices_by_key(shape_indices[:, None]):
        shape = tuple(geometry.shapes[shape_index].tolist())
        factors = (
            convert_matrix_like(_compute_factors(gram[tiles], lags, length), like)
            for gram, lags, length in zip(grams, correlation, shape, strict=True)
        )
        count = math.prod(shape)
        matrices[:, tiles, :count, :count] = reduce(_multiply_kronecker, factors)
        prior_energy[tiles, :count] = _get_prior_energy(shape)
    return PatchBasis(matrices[0], matrices[1], convert_matrix_like(prior_energy, like))


def _compute_factors(grams: np.ndarray, lags: np.ndarray, length: int) -> np.ndarray:
    """Return the analysis and synthesis factors of one axis, as (2, tiles, length, length)."""
    transforms, prior = _get_whitening(tuple(lags[:length].tolist()), length)
    whitened = transforms[0].T @ (_average_window_grams(grams, length) + prior) @ transforms[0]
    return (transforms[:, None] @ np.linalg.eigh(whitened).eigenvectors[..., ::-1]).mT


def _average_window_grams(gram: np.ndarray, length: int) -> np.ndarray:
    """Average the Gram matrices of all windows of `length` consecutive slices."""
    windows = np.arange(gram.shape[1] - length + 1)[:, None] + np.arange(length)
    return gram[:, windows[:, :, None], windows[:, None]].mean(1)


@lru_cache(maxsize=256)
def _get_whitening(lags: tuple[float, ...], length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitening matrix stacked on its inverse transpose, and a prior Gram matrix."""
    noise = build_correlation_matrix(np.array(lags), length)
    variances, vectors = np.linalg.eigh(noise)
    deviations = np.sqrt(variances.clip(min=_MIN_NOISE_VARIANCE))
    prior = build_correlation_matrix(_PRIOR_CORRELATION ** np.arange(length), length)
    return np.stack([vectors / deviations, vectors * deviations]), noise @ prior @ noise


@lru_cache(maxsize=256)
def _get_prior_energy(shape: Shape) -> np.ndarray:
    frequencies = sum(np.ix_(*(np.arange(length) / length for length in shape)))
    return np.exp2(-_PRIOR_OCTAVES * frequencies).ravel()


def _multiply_kronecker(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return the Kronecker products of two batches of square matrices."""
    size = left.shape[-1] * right.shape[-1]
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.reshape(*left.shape[:-2], size, size)
