"""Select ranks from the energy in the rotated core, without fitting any of them."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_hosvd.core.backend.disk_tensor import AnyTensor
from napari_hosvd.core.backend.linalg import project_tensor, square_magnitudes
from napari_hosvd.core.backend.parallel import parallel_map
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.result import count_stored_values
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.core.tucker.initial import InitialDecomposition
from napari_hosvd.core.tucker.svd import Spectrum
from napari_hosvd.errors import InputError
from napari_hosvd.typing import Ranks

type Candidates = Sequence[Sequence[int]]
"""Increasing candidate ranks per axis."""

MAX_GRID_SIZE = 2**15
EFFECT_WIDTH = 3
MIN_EFFECT_RETENTION = 0.97
"""A series of repeats keeps this fraction, per spatial axis, of an effect `EFFECT_WIDTH` wide."""

_ENERGY_TOLERANCE = 1e-5  # relative rounding error of float32 sums
_MIN_RANK_MARGIN = 3  # below the largest rank that was searched


class HasInitial(Protocol):
    @property
    def initial(self) -> InitialDecomposition: ...


def compute_retained_energy(core: AnyTensor, candidates: Candidates) -> np.ndarray:
    """Return ‖core[:r₁, :r₂, …]‖² for every combination of `candidates`."""
    return _sum_leading_blocks(square_magnitudes(core), candidates)


def predict_errors(
    solver: HasInitial, noise: NoiseEstimate, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the squared bias and the variance for every combination of `candidates`.

    They add up to Mallows' Cp. The estimate of the bias is unbiased, so it can be negative.
    """
    initial = solver.initial
    variance = _create_variance_model(initial, noise)(candidates)
    discarded = _sum_discarded(_square_full_core(initial), candidates)
    return discarded + variance - math.prod(_get_shape(initial)) * noise.total_variance, variance


def select_ranks_by_risk(
    initial: InitialDecomposition, noise: NoiseEstimate, repeat_axes: Collection[int] = ()
) -> Ranks:
    """Return the ranks that minimize Mallows' Cp: discarded energy + 2·variance.

    An effect that is measured over repeats holds almost none of the energy. Therefore
    `repeat_axes` are not truncated, and the spatial axes only as far as they retain such an effect.
    """
    predict_variance = _create_variance_model(initial, noise)
    shape = _get_shape(initial)
    full_ranks = np.array([len(spectrum.energies) for spectrum in initial.spectra])
    min_ranks = np.ones_like(full_ranks)
    if repeat_axes:
        min_ranks[list(repeat_axes)] = full_ranks[list(repeat_axes)]
        for axis in AxisLayout(shape).spatial_axes:
            min_ranks[axis] = _find_rank_retaining_effects(initial.spectra[axis])
    # The search starts a little past the last singular value that stands out of the noise.
    noise_edges = [
        noise.total_variance * (math.sqrt(p) + math.sqrt(math.prod(shape) / p)) ** 2 for p in shape
    ]
    signal_ranks = [
        np.count_nonzero(spectrum.energies > edge)
        for spectrum, edge in zip(initial.spectra, noise_edges, strict=True)
    ]
    max_ranks = np.minimum(np.maximum(signal_ranks, min_ranks) * 5 // 4 + 8, full_ranks)
    while True:
        ranks = _search_grid(
            square_magnitudes(initial.truncate(initial.tensor, max_ranks.tolist())),
            lambda discarded, grid: discarded + 2 * predict_variance(grid),
            min_ranks.tolist(),
        )
        is_at_limit = (max_ranks < full_ranks) & (np.array(ranks) > max_ranks - _MIN_RANK_MARGIN)
        if not is_at_limit.any():
            return ranks
        max_ranks = np.minimum(max_ranks * (1 + is_at_limit), full_ranks)


def select_ranks_by_compression(initial: InitialDecomposition, ratio: float) -> Ranks:
    """Return the ranks that retain the most energy in at most 1/`ratio` of the values."""
    shape = _get_shape(initial)
    max_ratio = math.prod(shape) / count_stored_values(shape, [1] * len(shape))
    if ratio > max_ratio:
        raise InputError(
            f"Data of shape {shape} can be compressed at most {max_ratio:.4g} times, not {ratio:g}."
        )

    def compute_cost(discarded: np.ndarray, grid: Candidates) -> np.ndarray:
        is_allowed = count_stored_values(shape, _to_open_mesh(grid)) * ratio <= math.prod(shape)
        return np.where(is_allowed, discarded, np.inf)

    return _search_grid(_square_full_core(initial), compute_cost, [1] * len(shape))


def select_ranks_by_error(initial: InitialDecomposition, error: float) -> Ranks:
    """Return the most compact ranks at which ‖residual‖ / ‖data‖ is at most `error`."""
    shape = _get_shape(initial)
    total_energy = initial.spectra[0].energies.sum()

    def compute_cost(discarded: np.ndarray, grid: Candidates) -> np.ndarray:
        is_allowed = discarded <= error**2 * total_energy
        return np.where(is_allowed, count_stored_values(shape, _to_open_mesh(grid)), np.inf)

    ranks = _search_grid(_square_full_core(initial), compute_cost, [1] * len(shape))
    # The search used step 1's residual. Step 2 almost always lowers it, but need not.
    min_energy = (1 - error**2 - _ENERGY_TOLERANCE) * total_energy
    while ranks != shape and _compute_fit_energy(initial, ranks) < min_energy:
        ranks = tuple(min(r + 1, p) for r, p in zip(ranks, shape, strict=True))
    return ranks


def _find_rank_retaining_effects(spectrum: Spectrum) -> int:
    """Return the least rank that keeps `MIN_EFFECT_RETENTION` of a small block in the object."""
    vectors = spectrum.vectors
    windows = sliding_window_view(vectors, min(EFFECT_WIDTH, len(vectors)), axis=0)
    block_energies = np.abs(windows.sum(2)) ** 2 / windows.shape[2]
    position_weights = (np.abs(windows) ** 2).sum(2) @ spectrum.energies[: vectors.shape[1]]
    retention = np.cumsum(position_weights @ block_energies)
    return int(np.searchsorted(retention, MIN_EFFECT_RETENTION * retention[-1])) + 1


def _compute_fit_energy(initial: InitialDecomposition, ranks: Ranks) -> float:
    core = initial.fit(ranks)[0]
    return compute_retained_energy(core, [[length] for length in core.shape]).item()


def _get_shape(initial: InitialDecomposition) -> tuple[int, ...]:
    return tuple(len(spectrum.vectors) for spectrum in initial.spectra)


def _square_full_core(initial: InitialDecomposition) -> AnyTensor:
    return square_magnitudes(initial.truncate(initial.tensor, _get_shape(initial)))


def _to_open_mesh(candidates: Candidates) -> tuple[np.ndarray, ...]:
    return np.ix_(*(np.asarray(ranks) for ranks in candidates))


def _sum_leading_blocks(squares: AnyTensor, candidates: Candidates) -> np.ndarray:
    """Return the sum of `squares[:r₁, :r₂, …]` for every combination of `candidates`."""
    # Sum between adjacent candidates first, so that small sums keep their own precision.
    bins = [
        np.searchsorted(ranks, np.arange(length), side="right")[:, None] == np.arange(len(ranks))
        for ranks, length in zip(candidates, squares.shape, strict=True)
    ]
    sums = to_numpy(project_tensor(squares, bins)).astype(np.float64)
    for axis in range(sums.ndim):
        np.cumsum(sums, axis, out=sums)
    return sums


def _sum_discarded(squares: AnyTensor, candidates: Candidates) -> np.ndarray:
    """Return the sum of `squares` outside each leading block."""
    with_full_ranks = [
        [*ranks, max(p, ranks[-1])] for ranks, p in zip(candidates, squares.shape, strict=True)
    ]
    retained = _sum_leading_blocks(squares, with_full_ranks)
    return retained.flat[-1] - retained[(slice(-1),) * retained.ndim]


def _search_grid(
    squares: AnyTensor,
    compute_cost: Callable[[np.ndarray, Candidates], np.ndarray],
    min_ranks: Sequence[int],
) -> Ranks:
    """Minimize `compute_cost(discarded energy, grid)` on a coarse grid, then on finer ones."""
    point_count = max(5, round(MAX_GRID_SIZE ** (1 / len(squares.shape))))
    grid = [
        np.unique(np.geomspace(min_rank, length, point_count).round().astype(int))
        for min_rank, length in zip(min_ranks, squares.shape, strict=True)
    ]
    while True:
        candidates = [ranks.tolist() for ranks in grid]
        costs = compute_cost(_sum_discarded(squares, candidates), candidates)
        best = list(zip(grid, np.unravel_index(costs.argmin(), costs.shape), strict=True))
        refined = [_refine_axis(ranks, int(index), point_count) for ranks, index in best]
        if all(np.isin(new, old).all() for new, old in zip(refined, grid, strict=True)):
            selected = [int(ranks[index]) for ranks, index in best]
            # A rank above the product of the others adds nothing.
            return tuple(min(rank, math.prod(selected) // rank) for rank in selected)
        grid = refined


def _refine_axis(ranks: np.ndarray, best_index: int, point_count: int) -> np.ndarray:
    """Return about `point_count` candidates around `ranks[best_index]`."""
    radius = 2 if point_count > 8 else 1
    lower = ranks[max(best_index - radius, 0)]
    upper = ranks[min(best_index + radius, len(ranks) - 1)]
    return np.union1d(np.linspace(lower, upper, point_count).round().astype(int), ranks[best_index])


def _create_variance_model(
    initial: InitialDecomposition, noise: NoiseEstimate
) -> Callable[[Candidates], np.ndarray]:
    """Return a function for the noise energy in a fit; for white noise, σ²·(∏r + Σ r(p − r))."""
    shape = _get_shape(initial)
    covariances = noise.covariances(shape)

    def accumulate_variances(axis: int) -> np.ndarray:
        """Return the noise in the first r singular vectors, relative to an average direction."""
        vectors, covariance = initial.spectra[axis].vectors, covariances[axis]
        variances = np.ones(shape[axis])
        if covariance is not None:
            variances[: vectors.shape[1]] = (vectors.conj() * (covariance @ vectors)).sum(0).real
        return variances.cumsum()

    cumulative_variances = parallel_map(accumulate_variances, range(len(shape)), is_serial=True)

    def predict_variance(candidates: Candidates) -> np.ndarray:
        ranks = _to_open_mesh(candidates)
        retained = [sums[r - 1] for sums, r in zip(cumulative_variances, ranks, strict=True)]
        mean_variance = math.prod(k / r for k, r in zip(retained, ranks, strict=True))
        # Each factor also rotates towards the noise in the directions that it discards.
        factor_terms = sum(
            r * (p - k).clip(0) / np.maximum(k / r, 1e-12)
            for r, k, p in zip(ranks, retained, shape, strict=True)
        )
        return np.asarray(noise.total_variance * mean_variance * (math.prod(ranks) + factor_terms))

    return predict_variance
