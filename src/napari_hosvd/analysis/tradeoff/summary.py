"""The result of a trade-off analysis, which holds no voxel data."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from napari_hosvd.analysis.tradeoff.curves import (
    Curve,
    Errors,
    ErrorTable,
    get_equal_ranks,
    get_rank_line,
)
from napari_hosvd.analysis.tradeoff.theorems import SignalSpectrum, Theorem1, evaluate_theorem_1
from napari_hosvd.errors import InputError
from napari_hosvd.typing import Ranks
from napari_hosvd.validation import check_ranks


@dataclass(frozen=True, kw_only=True, eq=False)
class TradeOff:
    """Bias and variance of one input at any ranks. Errors are relative to the signal's norm.

    Attributes
    ----------
    measured
        True if a reference was used, False if everything is estimated from the noise level.
    sigma
        The root mean square of the noise, in the data's units.
    best_ranks
        The ranks with the least total error. Without a reference, those that `denoise` selects.
    singular_values, noise_floors
        Per axis, the input's singular values, and the level that noise alone could reach at each.
    theorem_2
        For a matrix with a reference, the bound on the error at ranks 1, 2, …; otherwise None.
    """

    shape: tuple[int, ...]
    measured: bool
    sigma: float
    best_ranks: Ranks
    singular_values: list[np.ndarray] = field(repr=False)
    noise_floors: list[np.ndarray] = field(repr=False)
    theorem_2: np.ndarray | None = field(repr=False)
    signal_norm: float = field(repr=False)
    signal_spectra: list[SignalSpectrum] = field(repr=False)
    table: ErrorTable = field(repr=False)

    def errors(self, ranks: Iterable[int]) -> Errors:
        """Return the `bias`, `variance` and `total` error at these ranks."""
        point = np.array([check_ranks(ranks, self.shape)])
        return Errors(*(part.item() for part in self.table.interpolate_errors(point)))

    def curve(
        self, ranks: Iterable[int] | None = None, *, axis: int | None = None, equal: bool = False
    ) -> Curve:
        """Return the errors along a line through `ranks`, by default the best ones.

        With `axis`, only that rank varies; without, all grow together from 1 to the full shape.
        With `equal`, all axes have the same rank up to their length, and `ranks` is ignored.
        That is also the only curve of a matrix: the truncated SVD.
        """
        if axis not in (None, *range(len(self.shape))):
            raise InputError(f"The axis must be between 0 and {len(self.shape) - 1}, not {axis!r}.")
        point = self.best_ranks if ranks is None else check_ranks(ranks, self.shape)
        is_equal = equal or len(self.shape) == 2
        leading, line = (
            get_equal_ranks(self.shape) if is_equal else get_rank_line(point, self.shape, axis)
        )
        return Curve(leading, line, self.table.interpolate_errors(line))

    def theorem_1(self, ranks: Iterable[int]) -> Theorem1:
        """Return Theorem 1's terms and gap ratios at these ranks."""
        kappa = self.sigma / self.signal_norm
        return evaluate_theorem_1(self.signal_spectra, kappa, check_ranks(ranks, self.shape))
