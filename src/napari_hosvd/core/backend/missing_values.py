"""Preparation of data for sums of squares: no missing voxels, no overflow and no underflow."""

import numpy as np
import torch

from napari_hosvd.core.backend.linalg import (
    compute_energy,
    expand_core,
    project_tensor,
    promote_to_double,
)
from napari_hosvd.errors import InputError

# Peak magnitudes whose sums of squares are representable.
SINGLE_RANGE = (1e-10, 1e12)
DOUBLE_RANGE = (1e-130, 1e130)


def needs_double(peak: float) -> bool:
    """Return whether sums of squares of values up to `peak` exceed the range of float32."""
    if peak and not DOUBLE_RANGE[0] < peak < DOUBLE_RANGE[1]:
        raise InputError(f"Values of about {peak:.0e} cannot be squared; rescale the data.")
    return bool(peak) and not SINGLE_RANGE[0] < peak < SINGLE_RANGE[1]


def check_finite_voxels(has_finite_voxel: bool) -> None:
    if not has_finite_voxel:
        raise InputError("The data has no finite voxel: every value is NaN or infinite.")


def compute_finite_peak(x: torch.Tensor, missing: torch.Tensor) -> float:
    return float(x.abs().masked_fill_(missing, 0).max())


def condition_tensor(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return finite data that can be squared, and the mask of its missing voxels, if it had any."""
    if SINGLE_RANGE[0] ** 2 * x.numel() < compute_energy(x) < SINGLE_RANGE[1] ** 2:
        return x, None
    missing = ~x.isfinite()
    check_finite_voxels(not missing.all())
    if needs_double(compute_finite_peak(x, missing)):
        x = promote_to_double(x)
    if not missing.any():
        return x, None
    return fill_missing(x, missing.to(x.device)), missing


def fill_missing(x: torch.Tensor, missing: torch.Tensor, batch_axes: int = 0) -> torch.Tensor:
    """Interpolate missing voxels from a pyramid of means; a constant would act as strong noise.

    The first `batch_axes` axes index independent images. An entirely missing image becomes 0.
    """
    known = x.masked_fill(missing, 0)
    skipped, lengths = [None] * batch_axes, x.shape[batch_axes:]
    if max(lengths) == 1 or missing.all() or not missing.any():
        return known
    pooling = [*skipped, *map(_build_pooling_matrix, lengths)]
    counts = project_tensor((~missing).to(x.dtype), pooling)
    coarse = fill_missing(project_tensor(known, pooling) / counts, counts == 0, batch_axes)
    upsampled = expand_core(coarse, [*skipped, *map(_build_upsampling_matrix, lengths)])
    return torch.where(missing, upsampled, known)


def _build_pooling_matrix(length: int) -> np.ndarray:
    """Return the matrix whose columns sum pairs of adjacent voxels."""
    return np.arange(length)[:, None] // 2 == np.arange((length + 1) // 2)


def _build_upsampling_matrix(length: int) -> np.ndarray:
    """Return the weights of linear interpolation from the centers of the pairs to every voxel."""
    distance = abs(np.arange(length)[:, None] - 2 * np.arange((length + 1) // 2) - 0.5)
    weights = (2 - distance).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)
