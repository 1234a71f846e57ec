"""The quantities in the paper's two theorems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_hosvd.core.result import count_stored_values
from napari_hosvd.typing import Ranks

THEOREM_2_CONSTANT = 2 + math.sqrt(2)


@dataclass(frozen=True, eq=False)
class SignalSpectrum:
    """The signal's singular values along one axis, and the norm `tails[r]` of those after r."""

    values: np.ndarray
    tails: np.ndarray

    @classmethod
    def from_exact_values(cls, values: np.ndarray, length: int) -> Self:
        values = np.pad(values, (0, length + 1 - len(values)))
        return cls(values, np.sqrt(_sum_tails(values**2)))

    @classmethod
    def from_noisy_values(
        cls, noisy: np.ndarray, sigmas: np.ndarray, length: int, size: int
    ) -> Self:
        """Estimate the spectrum from `noisy` singular values and the noise level of each vector.

        In a p×q matrix, a value x is observed as y² = (x² + pσ²)(x² + qσ²)/x², unless it is below
        the detection threshold. Such values are set to 0, but their energy counts in the tails.
        """
        p, q = length, size // length
        variances = sigmas**2
        excess = noisy**2 - (p + q) * variances
        edge = 2 * math.sqrt(p * q) * variances
        root = np.sqrt((excess - edge).clip(0)) * np.sqrt((excess + edge).clip(0))
        values = np.sqrt(np.where(excess > edge, (excess + root) / 2, 0))
        ranks = np.arange(len(noisy))
        noise_tails = _sum_tails(variances) * (max(p, q) - ranks)
        tails = np.sqrt((_sum_tails(noisy**2) - noise_tails).clip(0))
        padding = (0, length + 1 - len(noisy))
        return cls(np.pad(values, padding), np.pad(np.minimum.accumulate(tails), padding))


def _sum_tails(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]


@dataclass(frozen=True)
class Theorem1:
    """Theorem 1's terms at some ranks. Its constants are unknown, so they guarantee nothing.

    Attributes
    ----------
    variance_term
        κ·√(∏r + Σ p·r), relative to the signal's norm.
    bias_range
        Bounds on ξ, the least error of any tensor of these ranks, in the same unit.
    gap_ratios
        Per axis, the squared gap after the r-th singular value over κ²(√(N·r_max) + r_max·Σp).
        The theorem assumes that these are large.
    """

    variance_term: float
    bias_range: tuple[float, float]
    gap_ratios: tuple[float, ...]


def evaluate_theorem_1(spectra: Sequence[SignalSpectrum], kappa: float, ranks: Ranks) -> Theorem1:
    """Return the terms, for `spectra` and `kappa` that are relative to the signal's norm."""
    shape = [len(spectrum.values) - 1 for spectrum in spectra]
    tails = [float(s.tails[r]) for s, r in zip(spectra, ranks, strict=True)]
    gaps = [abs(float(s.values[r - 1] - s.values[r])) for s, r in zip(spectra, ranks, strict=True)]
    required_gap = kappa**2 * (math.sqrt(math.prod(shape) * max(ranks)) + sum(shape) * max(ranks))
    return Theorem1(
        variance_term=kappa * math.sqrt(count_stored_values(shape, ranks)),
        bias_range=(max(tails), math.hypot(*tails)),
        gap_ratios=tuple(gap**2 / required_gap if required_gap else math.inf for gap in gaps),
    )


def evaluate_theorem_2(spectrum: SignalSpectrum, noise_norm: float) -> np.ndarray:
    """Return (2 + √2)(√r·‖Z‖ + ξ) for r = 1, 2, …; `noise_norm` is the operator norm ‖Z‖."""
    ranks = np.arange(1, len(spectrum.tails))
    return THEOREM_2_CONSTANT * (np.sqrt(ranks) * noise_norm + spectrum.tails[1:])
