"""Measuring the trade-off against a reference, or estimating it from the noise level."""

import math
from typing import Any

import numpy as np

from napari_hosvd.analysis.tradeoff.curves import ErrorTable, get_tabulated_ranks
from napari_hosvd.analysis.tradeoff.measured import (
    check_reference,
    compute_difference,
    measure_error_table,
)
from napari_hosvd.analysis.tradeoff.summary import TradeOff
from napari_hosvd.analysis.tradeoff.theorems import SignalSpectrum, evaluate_theorem_2
from napari_hosvd.core.backend.devices import lock_device
from napari_hosvd.core.backend.linalg import compute_energy
from napari_hosvd.core.denoiser import Denoiser
from napari_hosvd.core.metrics.reference import relative_error
from napari_hosvd.core.noise.estimation import resolve_noise
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.series.repeats import detect_repeats
from napari_hosvd.core.tucker.rank_selection import predict_errors
from napari_hosvd.core.tucker.solver import OneStepSolver
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE, NOISE
from napari_hosvd.typing import Array, Device


def trade_off(
    data: Array,
    *,
    reference: Array | None = None,
    sigma: Any = None,
    noise: str = NOISE,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> TradeOff:
    """Find the bias and variance of denoising `data` at all ranks at once.

    Parameters
    ----------
    data : array
        The noisy input.
    reference : array, optional
        The clean signal. With it, the errors are measured; both arrays must then be in memory.
        Without it, they are estimated by Mallows' Cp.
    sigma, noise, device, progress
        As in `denoise`. With a reference, the noise is measured too.

    Returns
    -------
    TradeOff
        With `.errors(ranks)`, `.curve()`, `.best_ranks`, `.theorem_1(ranks)` and `.theorem_2`.

    Examples
    --------
    >>> noisy = 5 + np.random.default_rng(0).normal(size=(20, 30, 40))
    >>> nh.trade_off(noisy, sigma=1).best_ranks
    (1, 1, 1)
    """
    denoiser = Denoiser(data, device=device, once=True)
    if reference is not None:
        return measure_trade_off(denoiser.get_solver(None, progress), reference, progress=progress)
    estimate = resolve_noise(denoiser.data, sigma, noise, device, progress=progress)
    return estimate_trade_off(denoiser.get_solver(estimate, progress), estimate)


def estimate_trade_off(solver: OneStepSolver, noise: NoiseEstimate) -> TradeOff:
    """Return the trade-off that `noise` implies."""
    shape, size = solver.shape, math.prod(solver.shape)
    candidates = get_tabulated_ranks(shape)
    with lock_device(solver.device):
        bias, variance = predict_errors(solver, noise, candidates)
    sigma = math.sqrt(noise.total_variance)
    values = solver.singular_values
    # Pure noise has no signal to be relative to; the energy of its rank-1 fit is used.
    signal_energy = max(float(np.sum(values[0] ** 2)) - size * sigma**2, variance.flat[0]) or 1.0
    norm = math.sqrt(signal_energy)
    sigmas = _compute_directional_sigmas(solver, sigma, noise)
    return TradeOff(
        shape=shape,
        measured=False,
        sigma=sigma,
        best_ranks=solver.choose_ranks(noise, repeat_axes=detect_repeats(solver.data).axes),
        singular_values=values,
        noise_floors=_compute_noise_floors(sigmas, shape),
        theorem_2=None,
        signal_norm=norm,
        signal_spectra=[
            SignalSpectrum.from_noisy_values(noisy / norm, levels / norm, length, size)
            for noisy, levels, length in zip(values, sigmas, shape, strict=True)
        ],
        table=ErrorTable(candidates, bias / signal_energy, variance / signal_energy),
    )


def measure_trade_off(
    solver: OneStepSolver,
    reference: Any,
    *,
    noise: NoiseEstimate | None = None,
    progress: Progress = ignore_progress,
) -> TradeOff:
    """Return the trade-off against `reference`. `noise` affects only the noise floors."""
    reference = check_reference(reference, solver.data)
    with lock_device(solver.device):
        return _measure_trade_off(solver, reference, noise, progress)


def _measure_trade_off(
    solver: OneStepSolver, reference: Any, noise: NoiseEstimate | None, progress: Progress
) -> TradeOff:
    shape = solver.shape
    size = math.prod(shape)
    check_available_memory(4 * size * max(4, reference.itemsize), "Measuring bias and variance")
    added_noise = compute_difference(solver.data, reference, solver.device)
    noise_norm = math.sqrt(compute_energy(added_noise))
    operator_norm = OneStepSolver(added_noise).singular_values[0][0] if len(shape) == 2 else None
    del added_noise
    # The reference may be in double precision, which the solver's device may lack.
    device = DEVICE if solver.device.type == "mps" else solver.device
    values = OneStepSolver(reference, device=device).singular_values
    # The metric's own norm, which excludes the voxels that are missing from either array.
    input_error = relative_error(solver.data, reference, device=device)
    norm = float(noise_norm / input_error if input_error else np.linalg.norm(values[0])) or 1.0
    sigma = noise_norm / math.sqrt(size)
    spectra = [
        SignalSpectrum.from_exact_values(v / norm, p) for v, p in zip(values, shape, strict=True)
    ]
    table = measure_error_table(solver, reference, norm, progress)
    bound = None
    if operator_norm is not None:
        bound = evaluate_theorem_2(spectra[int(np.argmin(shape))], operator_norm / norm)
    return TradeOff(
        shape=shape,
        measured=True,
        sigma=sigma,
        best_ranks=table.best_ranks,
        singular_values=solver.singular_values,
        noise_floors=_compute_noise_floors(
            _compute_directional_sigmas(solver, sigma, noise), shape
        ),
        theorem_2=bound,
        signal_norm=norm,
        signal_spectra=spectra,
        table=table,
    )


def _compute_directional_sigmas(
    solver: OneStepSolver, sigma: float, noise: NoiseEstimate | None
) -> list[np.ndarray]:
    """Return the noise level along each singular vector, which is `sigma` if the noise is white."""
    covariances = noise.covariances(solver.shape) if noise else [None] * len(solver.shape)
    levels = []
    for spectrum, covariance in zip(solver.initial.spectra, covariances, strict=True):
        vectors = spectrum.vectors
        weighted = vectors if covariance is None else covariance @ vectors
        levels.append(sigma * np.sqrt((vectors.conj() * weighted).sum(0).real.clip(0)))
    return levels


def _compute_noise_floors(sigmas: list[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return σ(√p + √q), the largest singular value of a p×q matrix of noise."""
    size = math.prod(shape)
    return [s * (math.sqrt(p) + math.sqrt(size / p)) for s, p in zip(sigmas, shape, strict=True)]
