"""Splitting the error against a reference: for one fit exactly, and for all ranks at once."""

import math
from typing import Any

import numpy as np
import torch

from napari_hosvd.analysis.tradeoff.curves import (
    Errors,
    ErrorTable,
    get_rank_line,
    get_tabulated_ranks,
)
from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.devices import run_on_device
from napari_hosvd.core.backend.linalg import compute_energy, project_tensor, subtract_tensors
from napari_hosvd.core.backend.missing_values import condition_tensor
from napari_hosvd.core.backend.tensors import check_image, move_tensor, to_tensor
from napari_hosvd.core.metrics.reference import relative_error
from napari_hosvd.core.result import Denoised
from napari_hosvd.core.tucker.rank_selection import compute_retained_energy
from napari_hosvd.core.tucker.solver import OneStepSolver
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device

# Real fits calibrate the table at these fractions of the best ranks, and at two points beyond them.
_CALIBRATION_FRACTIONS = (0, 0.1, 0.3, 0.6)


def split_error(
    result: Denoised,
    reference: Array,
    *,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Errors:
    """Split the relative error of one fit exactly into bias and variance.

    With P the fitted projector, X the reference and Z the noise, they are ‖PX − X‖ and ‖PZ‖.

    Parameters
    ----------
    result : Denoised
        From `denoise`, in memory.
    reference : array
        The clean signal.
    device, progress
        As in `denoise`.

    Returns
    -------
    Errors
        With `.bias`, `.variance` and `.total`, relative to the norm of `reference`.
    """
    if result.tucker is None:
        raise InputError("Only the error of a Tucker fit splits into bias and variance.")
    reference = check_reference(reference, result.data)
    factors = result.tucker.factors

    def split_on_device(target: torch.device) -> tuple[float, float]:
        return _split_energy(compute_difference(result.data, reference, target), factors)

    bias, variance = run_on_device(split_on_device, device, result.data)
    total = relative_error(result.data, reference, device=device, progress=progress)
    return Errors(*(total * math.sqrt(part / (bias + variance or 1)) for part in (bias, variance)))


def measure_error_table(
    solver: OneStepSolver, reference: Any, norm: float, progress: Progress
) -> ErrorTable:
    """Return bias and variance at all ranks, relative to `norm`.

    Those of step 1 are sums over the rotated signal and noise, and for a matrix they are final.
    Step 2 lowers the error by a few percent, which varies slowly with the size of the core; so
    a few real fits are enough to correct the rest.
    """
    candidates = get_tabulated_ranks(solver.shape)
    initial_errors = _compute_initial_errors(solver, reference, candidates)
    table = ErrorTable(candidates, *(part / norm**2 for part in initial_errors))
    if len(solver.shape) == 2:
        return table
    axis, line = get_rank_line(table.best_ranks, solver.shape, None)
    best = table.best_ranks[axis]
    steps = [
        *np.multiply(_CALIBRATION_FRACTIONS, best),
        *np.geomspace(best, len(line), 3, endpoint=False),
    ]
    knots = line[np.unique(np.round(steps).clip(1).astype(int)) - 1]
    exact = []
    for done, ranks in enumerate(knots.tolist()):
        progress(done, len(knots))
        tucker = solver.fit(ranks)
        error = compute_difference(tucker.to_tensor(), reference, solver.device)
        if solver.missing is not None:
            error.masked_fill_(solver.missing.to(error.device), 0)
        exact.append(_split_energy(error, tucker.factors))
    return table.calibrate(knots, Errors(*np.sqrt(exact).T / norm))


def check_reference(reference: Any, data: Any) -> Any:
    reference = check_image(reference)
    if tuple(reference.shape) != tuple(data.shape):
        raise InputError(
            f"The reference has shape {tuple(reference.shape)}, "
            f"but the data has {tuple(data.shape)}."
        )
    if is_lazy(reference) or is_lazy(data):
        raise InputError("Measuring bias and variance needs the data and the reference in memory.")
    return reference


def compute_difference(data: Any, reference: Any, device: torch.device) -> torch.Tensor:
    """Return data − reference, safe to square, and 0 where either is missing."""
    first, second = to_tensor(data, device), to_tensor(reference, device)
    if second.is_complex() and not first.is_complex():
        raise InputError("The reference is complex, but the data is real.")
    result = subtract_tensors(first, second) if first.dtype == second.dtype else first - second
    return condition_tensor(result.nan_to_num_(0, 0, 0))[0]


def _split_energy(error: torch.Tensor, factors: list[Any]) -> tuple[float, float]:
    """Return the energy of `error` outside and inside the fitted subspace."""
    variance = compute_energy(project_tensor(error, factors))
    return max(compute_energy(error) - variance, 0), variance


def _compute_initial_errors(
    solver: OneStepSolver, reference: Any, candidates: list[list[int]]
) -> tuple[np.ndarray, np.ndarray]:
    initial = solver.initial
    noise = compute_difference(solver.data, reference, initial.device)
    noise_energy = compute_energy(noise)
    noise = project_tensor(noise, [spectrum.vectors for spectrum in initial.spectra])
    variance = compute_retained_energy(noise, candidates)
    core = initial.truncate(initial.tensor, solver.shape)
    retained = compute_retained_energy(
        subtract_tensors(core, move_tensor(noise, core.device).to(core.dtype)), candidates
    )
    bias = retained.flat[-1] - retained
    if tuple(core.shape) != solver.shape:
        # A long axis has too few singular vectors to span the signal. They span signal + noise,
        # so the signal and the noise have equal energy outside them.
        bias += noise_energy - variance.flat[-1]
    return bias, variance
