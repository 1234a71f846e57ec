"""Bias and variance at every rank, tabulated once so that any curve is a table lookup."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import ndimage

from napari_hosvd.core.tucker.tensor import get_effective_ranks
from napari_hosvd.typing import Ranks

_MAX_TABLE_SIZE = 2**20
_CORRECTION_RANGE = (0.5, 1.5)  # a ratio outside this range is a quotient of rounding errors


class Errors(NamedTuple):
    """Frobenius norms relative to the signal's: numbers, or arrays along a curve.

    `variance` is the norm of the noise that the fit keeps, so total² = bias² + variance².
    """

    bias: Any
    variance: Any

    @property
    def total(self) -> Any:
        return np.hypot(self.bias, self.variance)


@dataclass(frozen=True, eq=False)
class Curve:
    """Errors along a line of rank tuples. Row i of `ranks` has rank i + 1 on `axis`."""

    axis: int
    ranks: np.ndarray
    errors: Errors

    @property
    def best(self) -> Ranks:
        """The ranks of least total error on this curve."""
        return self.ranks_at(int(np.argmin(self.errors.total)) + 1)

    def ranks_at(self, rank: float) -> Ranks:
        """Return the point whose rank on `axis` is nearest to `rank`."""
        return tuple(self.ranks[np.clip(round(rank), 1, len(self.ranks)) - 1].tolist())


def get_tabulated_ranks(shape: Sequence[int]) -> list[list[int]]:
    """Return each axis's ranks to tabulate: all, or on a long axis mostly the low ones."""
    counts: dict[int, int] = {}
    budget = float(_MAX_TABLE_SIZE)
    for position, axis in enumerate(np.argsort(shape).tolist()):
        counts[axis] = min(shape[axis], max(int(budget ** (1 / (len(shape) - position))), 2))
        budget /= counts[axis]
    candidates = []
    for axis, length in enumerate(shape):
        steps = np.arange(counts[axis])
        skipped = (length - counts[axis]) * (steps / max(counts[axis] - 1, 1)) ** 3
        candidates.append((1 + steps + skipped.round().astype(int)).tolist())
    return candidates


def get_equal_ranks(shape: Sequence[int]) -> tuple[int, np.ndarray]:
    """Return the leading axis and the rank tuples of the line of equal ranks."""
    leading = int(np.argmin(shape) if len(shape) == 2 else np.argmax(shape))
    return leading, np.minimum.outer(np.arange(1, shape[leading] + 1), shape)


def get_rank_line(ranks: Ranks, shape: Sequence[int], axis: int | None) -> tuple[int, np.ndarray]:
    """Return the leading axis and the rank tuples of a line through `ranks`.

    Along `axis`, the other ranks are fixed. With None, all grow together from 1 to the full shape.
    """
    leading = int(np.argmax(shape)) if axis is None else axis
    steps = np.arange(1, shape[leading] + 1)
    line = np.tile(ranks, (len(steps), 1))
    if axis is None:
        knots = (1, ranks[leading], shape[leading])
        for other, length in enumerate(shape):
            line[:, other] = np.interp(steps, knots, (1, ranks[other], length)).round()
        line[ranks[leading] - 1] = ranks
    line[:, leading] = steps
    return leading, line


@dataclass(frozen=True, eq=False)
class ErrorTable:
    """Squared relative bias and variance for every combination of `candidates`."""

    candidates: list[list[int]]
    bias: np.ndarray
    variance: np.ndarray

    def interpolate_errors(self, ranks: np.ndarray) -> Errors:
        """Return the errors for each row of `ranks`, interpolated between the tabulated ranks."""
        coordinates = [
            np.interp(requested, tabulated, np.arange(len(tabulated)))
            for requested, tabulated in zip(
                get_effective_ranks(ranks).T, self.candidates, strict=True
            )
        ]
        squares = (
            ndimage.map_coordinates(table, coordinates, order=1, mode="nearest")
            for table in (self.bias, self.variance)
        )
        return Errors(*(np.sqrt(square.clip(0)) for square in squares))

    def calibrate(self, ranks: np.ndarray, exact: Errors) -> Self:
        """Scale the table to equal `exact` at each row of `ranks`, interpolating by core size."""
        sizes = sum(np.ix_(*map(np.log, self.candidates)))
        knots = [*np.log(get_effective_ranks(ranks)).sum(axis=1), np.max(sizes)]
        tables = []
        for table, approximate, expected in zip(
            (self.bias, self.variance), self.interpolate_errors(ranks), exact, strict=True
        ):
            ratios = np.divide(
                expected, approximate, out=np.ones_like(expected), where=approximate > 0
            )
            tables.append(
                table * np.interp(sizes, knots, [*ratios.clip(*_CORRECTION_RANGE) ** 2, 1])
            )
        return type(self)(self.candidates, *tables)

    @cached_property
    def best_ranks(self) -> Ranks:
        ranks = np.ix_(*self.candidates)
        is_effective = reduce(np.maximum, ranks) ** 2 <= math.prod(ranks)
        totals = np.where(is_effective, self.bias + self.variance, np.inf)
        index = np.unravel_index(totals.argmin(), totals.shape)
        return tuple(tabulated[i] for tabulated, i in zip(self.candidates, index, strict=True))
