"""Table 2 of the paper: mean relative error on synthetic tensors and matrices."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from napari_hosvd.core.denoiser import Denoiser
from napari_hosvd.core.metrics.reference import relative_error
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE, SEED, Settings
from napari_hosvd.validation import check_integer

TOLERANCE = 0.02

type SignalGenerator = Callable[[int, int, float, np.random.Generator], np.ndarray]
"""Draws a clean signal, given (p, s, λ, rng) for a tensor or (m, n, λ, rng) for a matrix."""

_COLUMNS = (("tensor", 10), ("tensor", 50), ("matrix", 10), ("matrix", 50))
_PUBLISHED = {  # by (p, s, r); the matrix has 5p rows and s columns
    (20, 15, 10): (0.1092, 0.1018, 0.1178, 0.0844),
    (20, 15, 12): (0.0776, 0.0599, 0.0906, 0.0181),
    (50, 25, 10): (0.1081, 0.1073, 0.1254, 0.1079),
    (50, 25, 15): (0.0402, 0.0352, 0.0868, 0.0378),
    (75, 20, 10): (0.1081, 0.1067, 0.1279, 0.1068),
    (75, 20, 15): (0.0353, 0.0333, 0.0927, 0.0349),
    (100, 80, 30): (0.0204, 0.0039, 0.0698, 0.0134),
    (100, 80, 40): (0.0294, 0.0058, 0.0795, 0.0156),
}


@dataclass(frozen=True)
class Cell:
    """One cell of the table: the published mean, our mean, and one run's standard deviation.

    No estimate of this rank has an error below `floor`, even without noise (Eckart–Young).
    """

    kind: str
    snr: int
    size: int
    signal_rank: int
    rank: int
    published: float
    mean: float
    deviation: float
    floor: float

    @property
    def difference(self) -> float:
        return self.mean / self.published - 1

    @property
    def agrees(self) -> bool:
        return abs(self.difference) <= TOLERANCE


def _compute_error_bounds(signal: np.ndarray, ranks: list[int]) -> list[float]:
    values = np.linalg.svdvals(signal.reshape(len(signal), -1))
    return [float(np.linalg.norm(values[rank:]) / np.linalg.norm(values)) for rank in ranks]


def _compute_errors(
    signal: np.ndarray, ranks: list[int], rng: np.random.Generator, device: str
) -> list[float]:
    noisy = signal + rng.standard_normal(signal.shape, dtype=signal.dtype)
    denoiser = Denoiser(noisy, device=device)
    fits = (denoiser.run(Settings(ranks=(rank,) * signal.ndim, device=device)) for rank in ranks)
    return [relative_error(fit.data, signal, device=device) for fit in fits]


def reproduce_table(
    signals: Mapping[str, SignalGenerator],
    *,
    runs: int,
    seed: int = SEED,
    device: str = DEVICE,
    progress: Progress = ignore_progress,
) -> list[Cell]:
    """Recompute the table, drawing the signal and the noise again for each run.

    Parameters
    ----------
    signals
        The generator for "tensor" and for "matrix". At order 2, one-step HOSVD is the
        truncated SVD, so one estimator serves both.
    runs
        Draws per cell. The two ranks of a size share their draws.
    """
    check_integer("number of runs", runs, 2)
    check_integer("seed", seed)
    sizes = {size: [key[2] for key in keys] for size, keys in groupby(_PUBLISHED, lambda k: k[:2])}
    total = len(_COLUMNS) * len(sizes) * runs
    done = 0
    cells = []
    for column, (kind, snr) in enumerate(_COLUMNS):
        for (p, s), ranks in sizes.items():
            size = p if kind == "tensor" else 5 * p
            rng = np.random.default_rng([seed, column, p])
            errors = []
            for _ in range(runs):
                signal = signals[kind](size, s, snr, rng)
                errors.append(_compute_errors(signal, ranks, rng, device))
                progress(done := done + 1, total)
            bounds = _compute_error_bounds(signal, ranks)  # every draw has the same singular values
            for rank, values, floor in zip(ranks, np.transpose(errors), bounds, strict=True):
                published = _PUBLISHED[p, s, rank][column]
                mean, deviation = float(values.mean()), float(values.std(ddof=1))
                cells.append(Cell(kind, snr, size, s, rank, published, mean, deviation, floor))
    return cells
