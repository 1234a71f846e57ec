"""Return to a denoised series the contrast between volumes that was too weak for the filter.

`restore_contrast` adds back two parts of the residual:

1. Its low spatial frequencies. This is linear, so an effect of a few voxels keeps most of its
   size however weak it is. The noise that returns with it is independent between volumes, which
   keeps voxelwise tests valid.
2. Its projection on the dominant time course of each neighborhood, where that stands out of the
   surrounding residual. This restores the edges of an effect, at one degree of freedom per voxel.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from napari_hosvd.core.backend.regions import get_full_region
from napari_hosvd.core.backend.tensors import allocate_tensor, move_tensor
from napari_hosvd.core.series.layout import split_into_slabs

RESTORATION_RADIUS = 10
"""How many voxels away `restore_contrast` reads."""

# Per axis, a block of 3 voxels keeps 1 − 2/3 of this weight. Part 2 passes more of a weak effect
# in a short series, which can therefore be blurred more.
_VOLUME_COUNTS = 30, 120
_NEIGHBOR_WEIGHTS = 0.25, 0.21
_BOX_WEIGHT = 1 / 3
_BORDER_ENERGY = 5 / 3  # of white noise in a box that counts its border voxel twice
_MIN_Z_SCORES = 3, 0  # of a neighborhood's energy, at repeat weights 0 and 1
_Z_SCORE_RANGE = 2
_DOMINANCE_EXPONENT = 4  # makes the strongest neighborhood around a voxel outweigh the others
_MAX_RESIDUAL = 1e4  # in σ; keeps sums of squares in range
_EPSILON = 1e-12


def restore_paired_means(denoised: torch.Tensor, residual: torch.Tensor, axis: int) -> None:
    """Move the mean of the even and of the odd volumes along `axis` from `residual` to `denoised`.

    The mean difference of labels and controls is then the input's, in every voxel.
    """
    for parity in (0, 1):
        index = (*[slice(None)] * axis, slice(parity, None, 2))
        mean = residual[index].mean(axis, keepdim=True)
        denoised[index] += mean
        residual[index] -= mean


def restore_contrast(
    denoised: torch.Tensor,
    residual: torch.Tensor,
    sigma: float,
    repeat_weight: float,
    device: torch.device,
) -> None:
    """Add the coherent parts of `residual` to `denoised`, in place.

    Parameters
    ----------
    denoised, residual
        (volumes, z, y, x). `residual` is finite, and is overwritten. A few volumes at a time go to
        `device`.
    repeat_weight
        From 0 to 1. It scales part 1, and lowers the significance threshold of part 2.
    """
    volume_count, *spatial_shape = residual.shape
    neighbor_weight = float(np.interp(volume_count, _VOLUME_COUNTS, _NEIGHBOR_WEIGHTS))
    batches = list(split_into_slabs(get_full_region(residual.shape), 0, device))
    time_courses = allocate_tensor(tuple(residual.shape), residual)
    variance, energy, products, norms = move_tensor(residual.new_zeros(4, *spatial_shape), device)

    for batch in batches:
        values = (
            move_tensor(residual[batch], device).div_(sigma).clamp_(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        )
        local_means = _blur(values, _BOX_WEIGHT)
        time_courses[batch] = move_tensor(local_means, residual.device)
        variance += values.square().sum(0)
        energy += local_means.square_().sum(0)
        if repeat_weight:
            low_pass = _blur(values, neighbor_weight).mul_(repeat_weight)
            denoised[batch].add_(move_tensor(low_pass, denoised.device), alpha=sigma)
            values -= low_pass
        residual[batch] = move_tensor(values, residual.device)

    for axis, length in enumerate(spatial_shape):
        energy.movedim(axis, 0)[[0, length - 1]] /= _BORDER_ENERGY
    # Relative to the local variance and then to the surroundings, the energy depends on neither
    # σ nor the correlation of the noise.
    energy /= _blur(variance, _BOX_WEIGHT).clamp_(min=_EPSILON)
    energy /= _blur_widely(energy).clamp_(min=_EPSILON)
    dominance = energy**_DOMINANCE_EXPONENT
    for batch in batches:
        local = _blur(move_tensor(time_courses[batch], device) * dominance, _BOX_WEIGHT)
        time_courses[batch] = move_tensor(local, residual.device)
        products += (local * move_tensor(residual[batch], device)).sum(0)
        norms += local.square_().sum(0)

    gains = _compute_gains(energy, volume_count, repeat_weight)
    coefficients = gains * products / norms.clamp_(min=_EPSILON)
    for batch in batches:
        restored = move_tensor(time_courses[batch], device) * coefficients
        if repeat_weight:
            # Part 1 has restored a wide effect in full.
            restored.sub_(_blur_widely(restored), alpha=repeat_weight)
        denoised[batch].add_(move_tensor(restored, denoised.device), alpha=sigma)


def _compute_gains(
    relative_energy: torch.Tensor, volume_count: int, repeat_weight: float
) -> torch.Tensor:
    """Return from 0 to 1 how significant the strongest neighborhood around each voxel is."""
    peaks = functional.max_pool3d(relative_energy[None], 3, stride=1, padding=1)[0]
    # The cube root of a χ² variable is close to normal (Wilson and Hilferty).
    z_scores = (peaks ** (1 / 3) - 1) * math.sqrt(4.5 * volume_count)
    threshold = float(np.interp(repeat_weight, [0, 1], _MIN_Z_SCORES))
    return z_scores.sub_(threshold).div_(_Z_SCORE_RANGE).clamp_(0, 1)


def _blur_widely(values: torch.Tensor) -> torch.Tensor:
    """Return the means over 9×9×9 voxels."""
    return _blur(_blur(values, _BOX_WEIGHT), _BOX_WEIGHT, shift=3)


def _blur(values: torch.Tensor, weight: float, shift: int = 1) -> torch.Tensor:
    """Return a copy in which each voxel has exchanged `weight` with those `shift` voxels away."""
    values = values.clone()
    for axis in (-3, -2, -1):
        if (length := values.shape[axis] - shift) > 0:
            lower, upper = values.narrow(axis, 0, length), values.narrow(axis, shift, length)
            differences = upper - lower
            lower.add_(differences, alpha=weight)
            upper.sub_(differences, alpha=weight)
    return values
