"""Shrinking groups, which are (groups, patches, coefficients) with noise of variance 1.

Batched eigensolvers are slow on every device, so only products and Cholesky factors are used.
"""

import math
from typing import NamedTuple

import torch

_THRESHOLD = 1.1  # times the largest squared singular value of pure noise
_SHARPENING_COUNT = 4
_GRAM_ROUNDING = 3e-4  # bounds the float32 error of a Gram matrix, relative to its diagonal
_PILOT_REGULARIZATION = 0.4  # below the noise variance, because the pilot is already shrunk
_REFERENCE_RANK = 32  # the unit of the effective rank


class WienerTerms[T](NamedTuple):
    """One value for each term of the second-pass filter.

    For a group of n patches, H is the pilot and E its residual, both centred, and m is the mean
    of the residual. S is the noise fraction of HᵀH, K = I − S, and D = (I + diag(HᵀH) / n)⁻¹.
    """

    pilot_noise: T  # H S
    pilot_cross: T  # H S HᵀE K / n, which filters along the patches too
    pilot_marginal: T  # H D
    pilot_elementwise: T  # H / (1 + H²), element by element
    residual: T  # E
    residual_marginal: T  # E D
    residual_conditional: T  # E diag(S)
    mean_signal: T  # m K


def compute_truncation_change(groups: torch.Tensor) -> torch.Tensor:
    """Return the change that drops the singular values of noise. Overwrites `groups`."""
    groups -= groups.mean(1, keepdim=True)
    noise_edge = sum(map(math.sqrt, groups.shape[1:])) ** 2
    projector = _compute_noise_fraction(groups.mT @ groups, _THRESHOLD * noise_edge)
    # 3s² − 2s³ moves every eigenvalue s towards 0 or 1.
    for _ in range(_SHARPENING_COUNT):
        square = projector @ projector
        projector = torch.baddbmm(square, square, projector, beta=3, alpha=-2)
    return groups @ projector.neg_()


def compute_wiener_change(
    pilot: torch.Tensor, residual: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the change to the pilot, a weighted sum of the `WienerTerms`. Overwrites `pilot`.

    A plain Wiener filter would return E K − H S, which assumes that the pilot is independent of
    the noise. `weights` is (terms, 2): each weight is linear in the group's effective rank, tr K.
    """
    patch_count = pilot.shape[1]
    pilot -= pilot.mean(1, keepdim=True)
    gram, cross = pilot.mT @ pilot, pilot.mT @ residual
    marginal = _get_diagonal(gram).div(patch_count).add_(1).reciprocal_()
    noise = _compute_noise_fraction(gram, _PILOT_REGULARIZATION * patch_count)
    conditional = _get_diagonal(noise)
    rank = (1 - conditional).sum(2, keepdim=True)
    intercepts, slopes = weights.T[..., None, None, None]
    weight = WienerTerms(*torch.addcmul(intercepts, slopes, rank, value=1 / _REFERENCE_RANK))

    cross = noise @ cross
    pilot_matrix = cross.baddbmm(cross, noise, alpha=-1).mul_(weight.pilot_cross / patch_count)
    pilot_matrix.addcmul_(noise, weight.pilot_noise)
    _get_diagonal(pilot_matrix).addcmul_(marginal, weight.pilot_marginal)

    residual_gains = torch.addcmul(weight.residual, weight.residual_marginal, marginal)
    residual_gains.addcmul_(weight.residual_conditional, conditional)
    mean = residual.mean(1, keepdim=True)
    offset = mean.baddbmm(mean, noise, alpha=-1).mul_(weight.mean_signal)
    offset.addcmul_(mean, residual_gains, value=-1)  # centres the residual

    change = torch.addcmul(pilot.new_ones(()), pilot, pilot)
    torch.div(pilot, change, out=change)
    torch.addcmul(offset, change, weight.pilot_elementwise, out=change)
    return change.addcmul_(residual, residual_gains).baddbmm_(pilot, pilot_matrix)


def _compute_noise_fraction(gram: torch.Tensor, threshold: float) -> torch.Tensor:
    """Return (I + `gram` / `threshold`)⁻¹: 1 along noise, 0 along signal. Overwrites `gram`."""
    # Far above the noise, rounding errors exceed `threshold` and would make `gram` indefinite.
    diagonal = _get_diagonal(gram)
    diagonal += (diagonal * _GRAM_ROUNDING).clamp_(min=threshold)
    root = torch.linalg.cholesky_ex(gram).L
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    scaled = identity.mul_(math.sqrt(threshold))
    inverse = torch.linalg.solve_triangular(root.mT, scaled, upper=True, left=False)
    return inverse @ inverse.mT


def _get_diagonal(matrices: torch.Tensor) -> torch.Tensor:
    """Return a view of the diagonals as row vectors."""
    return matrices.diagonal(dim1=1, dim2=2)[:, None]
