"""Unfoldings of a tensor along one axis, which are never formed in memory."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from napari_hosvd.core.backend.devices import is_double_precision
from napari_hosvd.core.backend.disk_tensor import AnyTensor
from napari_hosvd.core.backend.linalg import Factor, project_tensor


class Precision(Enum):
    """How the singular vectors of an unfolding are computed."""

    NATIVE = auto()  # from a Gram matrix, multiplied in the dtype of the data
    DOUBLE = auto()  # from a Gram matrix, multiplied in float64
    EXACT = auto()  # by QR and SVD in float64, which do not square the data


@dataclass(frozen=True)
class Unfolding:
    """The matrix whose columns are the fibers of `tensor` along `axis`.

    `vector_count` is the number of singular vectors that are needed; None means all.
    """

    tensor: AnyTensor
    axis: int
    precision: Precision = Precision.NATIVE
    vector_count: int | None = None

    def increase_precision(self) -> Self:
        return replace(self, precision=Precision.EXACT if self.is_double else Precision.DOUBLE)

    @property
    def row_count(self) -> int:
        return self.tensor.shape[self.axis]

    @property
    def column_count(self) -> int:
        return math.prod(self.tensor.shape) // self.row_count

    @property
    def is_tall(self) -> bool:
        return self.row_count > self.column_count

    @property
    def is_double(self) -> bool:
        return is_double_precision(self.tensor)


def list_unfoldings(tensor: AnyTensor) -> list[Unfolding]:
    return [Unfolding(tensor, axis) for axis in range(len(tensor.shape))]


def project_all_but_one_mode(tensor: AnyTensor, factors: Sequence[Factor]) -> list[Unfolding]:
    """Return, for each axis, the unfolding of `tensor` projected on the factors of all others."""

    def project_axes(x: AnyTensor, axes: Collection[int]) -> AnyTensor:
        return project_tensor(x, [u if axis in axes else None for axis, u in enumerate(factors)])

    # Only two products read the whole tensor. The others start from `shared`.
    first, *others = sorted(range(len(factors)), key=lambda axis: _get_reduction(factors[axis]))
    projections = {first: project_axes(tensor, others)}
    shared = project_axes(tensor, [first])
    projections |= {axis: project_axes(shared, set(others) - {axis}) for axis in others}
    # A few columns hold most of the energy, and absorb the other terms of each row's float32 sum,
    # unless the rows are already in the basis of their singular vectors.
    return [
        Unfolding(
            projections[axis],
            axis,
            Precision.NATIVE if isinstance(factor, slice) else Precision.DOUBLE,
        )
        for axis, factor in enumerate(factors)
    ]


def _get_reduction(factor: Factor) -> float:
    """Return the ratio of an axis's length after a product with `factor` to its length before."""
    return 1 if isinstance(factor, slice | None) else factor.shape[1] / factor.shape[0]
