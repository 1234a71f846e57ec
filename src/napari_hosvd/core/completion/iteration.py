"""Iterated one-step HOSVD of a tensor with missing voxels."""

import math

import torch

from napari_hosvd.core.tucker.solver import OneStepSolver
from napari_hosvd.progress import Progress
from napari_hosvd.typing import Ranks

MAX_ITERATION_COUNT = 200
# The iteration ends when its RMS step is below this fraction of the observed voxels' residual.
STEP_TOLERANCE = 0.1
WARM_UP_LENGTH = 3  # iterations, if few voxels are missing
# Over-relaxation, which is stable for any factor below 2.
RELAXATION = 1.5


def update_fill(
    tensor: torch.Tensor, missing: torch.Tensor, ranks: Ranks
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `tensor` with its `missing` voxels moved towards its fit at `ranks`, and that fit."""
    fit = OneStepSolver(tensor, device=tensor.device).fit(ranks).to_tensor()
    return torch.where(missing, tensor.lerp(fit, RELAXATION), tensor), fit


def iterate_to_convergence(
    tensor: torch.Tensor, missing: torch.Tensor, ranks: Ranks, progress: Progress
) -> torch.Tensor:
    """Return `tensor`, whose `missing` voxels hold a first guess, with those of its final fit."""
    if ranks == tuple(tensor.shape) or missing.all():
        return tensor
    missing_fraction = int(missing.sum()) / missing.numel()
    # A fit at high ranks reproduces the errors of the first guess, so the ranks rise gradually.
    warm_up_count = min(round(WARM_UP_LENGTH / (1 - missing_fraction) ** 2), MAX_ITERATION_COUNT)
    for iteration in range(1, warm_up_count + 1):
        progress(0, 1)
        fraction = iteration / (warm_up_count + 1)
        pairs = zip(ranks, tensor.shape, strict=True)
        lower = tuple(r if r == p else math.ceil(r * fraction) for r, p in pairs)
        tensor = update_fill(tensor, missing, lower)[0]
    for iteration in range(MAX_ITERATION_COUNT):
        progress(iteration, iteration + 10)
        previous = tensor
        tensor, fit = update_fill(tensor, missing, ranks)
        squares = (fit - previous).abs().square_()
        step = squares.where(missing, 0).sum() / missing_fraction
        residual = squares.where(~missing, 0).sum() / (1 - missing_fraction)
        # Convergence slows in proportion to the observed fraction, so the steps are shorter.
        if step <= (STEP_TOLERANCE * (1 - missing_fraction)) ** 2 * residual:
            break
    return torch.where(missing, fit, tensor)
