"""The synthetic signals of the paper's experiments, to which noise of variance 1 is added."""

import numpy as np

DECAY = 0.8


def generate_synthetic_tensor(p: int, s: int, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Return a p×p×p tensor of rank (s, s, s) with a decaying diagonal core and RMS value `snr`."""
    first, second, third = (_generate_orthonormal(p, s, rng) for _ in range(3))
    return (first[:, None] * second * _compute_spectrum(s, snr * p**1.5)) @ third.T


def generate_synthetic_matrix(m: int, n: int, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Return an m×n matrix, m ≥ n, with decaying singular values and RMS value `snr`."""
    left, right = _generate_orthonormal(m, n, rng), _generate_orthonormal(n, n, rng)
    return (left * _compute_spectrum(n, snr * (m * n) ** 0.5)) @ right.T


def _generate_orthonormal(
    row_count: int, column_count: int, rng: np.random.Generator
) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((row_count, column_count))).Q


def _compute_spectrum(count: int, norm: float) -> np.ndarray:
    values = DECAY ** np.arange(1, count + 1)
    return values * (norm / np.linalg.norm(values))
