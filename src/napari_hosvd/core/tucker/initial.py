"""Step 1 of Algorithm 1, which is computed once and serves all ranks."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.devices import CPU, get_array_device, is_double_precision
from napari_hosvd.core.backend.disk_loading import load_disk_tensor
from napari_hosvd.core.backend.disk_tensor import AnyTensor
from napari_hosvd.core.backend.linalg import (
    Factor,
    Matrix,
    project_tensor,
    promote_to_double,
)
from napari_hosvd.core.backend.missing_values import condition_tensor
from napari_hosvd.core.backend.parallel import parallel_map
from napari_hosvd.core.backend.tensors import copy_to_host, to_tensor
from napari_hosvd.core.tucker.one_step import compute_one_step_hosvd, refine_factors
from napari_hosvd.core.tucker.svd import Spectrum, compute_spectra
from napari_hosvd.core.tucker.unfolding import list_unfoldings
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress
from napari_hosvd.typing import Array, Ranks

# Relative residuals that float32 products cannot resolve, although float32 voxels can.
DOUBLE_PRECISION_RESIDUALS = (3e-7, 5e-5)
STEP_COUNT = 4  # loading, singular vectors, rotation, and the fit that follows

_GRAM_COPIES = 10  # float64 matrices of the longest axis, the eigensolver's workspace included
_DATA_COPIES = 4
_MIN_CHECKED_BYTES = 2**25  # reading the limits would take a tenth of a smaller job's time
_CACHED_RANK_COUNT = 2  # the ranks that a viewer displays, and those that it is computing

type FactorPair = tuple[list[Matrix], list[Matrix]]


@dataclass(frozen=True)
class InitialDecomposition:
    """The data on its device, and the spectrum of each unfolding.

    Attributes
    ----------
    tensor
        The data with missing voxels filled. If `is_rotated`, its coordinates in the singular
        vectors of every axis: the full core.
    missing
        The mask of missing voxels, or None if there are none. For data on disk, True or None.
    """

    tensor: AnyTensor
    spectra: list[Spectrum]
    is_rotated: bool
    missing: Any
    device: torch.device
    _refined_cache: deque[tuple[Ranks, FactorPair]] = field(
        default_factory=lambda: deque(maxlen=_CACHED_RANK_COUNT), init=False, repr=False
    )

    @property
    def is_partial(self) -> bool:
        return self.spectra[0].is_partial

    def is_accurate_for_ranks(self, ranks: Ranks) -> bool:
        is_resolved = all(map(Spectrum.is_accurate_for_rank, self.spectra, ranks))
        return is_resolved and not self.needs_double(ranks)

    def needs_double(self, ranks: Ranks) -> bool:
        """Return whether the residual at `ranks` is too small for float32 products."""
        tail = max(s.energies[r:].sum() for s, r in zip(self.spectra, ranks, strict=True))
        total = self.spectra[0].energies.sum()
        lower, upper = (residual**2 * total for residual in DOUBLE_PRECISION_RESIDUALS)
        return not is_double_precision(self.tensor) and lower < tail < upper

    def get_factors(self, ranks: Sequence[int]) -> list[Factor]:
        """Return the initial factors U⁰, in the coordinates of `tensor`."""
        pairs = zip(self.spectra, ranks, strict=True)
        return [slice(r) if self.is_rotated else spectrum.vectors[:, :r] for spectrum, r in pairs]

    def unrotate_factors(self, factors: Sequence[Matrix]) -> list[Matrix]:
        """Convert `factors` from the coordinates of `tensor` to those of the data."""
        if not self.is_rotated:
            return list(factors)

        def unrotate(axis: int) -> np.ndarray:
            return self.spectra[axis].vectors @ copy_to_host(factors[axis])

        return parallel_map(unrotate, range(len(factors)), is_serial=True)

    def truncate(self, tensor: AnyTensor, ranks: Sequence[int]) -> Any:
        """Project `tensor`, which has the coordinates of `self.tensor`, on the initial factors."""
        return project_tensor(tensor, self.get_factors(ranks))

    def fit(self, ranks: Ranks) -> tuple[AnyTensor, list[Matrix]]:
        """Return the core and the factors of the one-step estimate."""
        core, factors = compute_one_step_hosvd(self.tensor, ranks, self.get_factors(ranks))
        return core, self.unrotate_factors(factors)

    def get_refined_factors(self, ranks: Ranks) -> FactorPair:
        """Return U¹ in the coordinates of `tensor` and of the data, from a thread-safe cache."""
        pair = dict(self._refined_cache.copy()).get(ranks)
        if pair is None:
            factors = refine_factors(self.tensor, ranks, self.get_factors(ranks))
            pair = factors, self.unrotate_factors(factors)
            self._refined_cache.append((ranks, pair))
        return pair


def check_memory_requirements(data: Array) -> None:
    """Raise `TooLargeError` if the Gram matrices, or the copies of in-memory data, cannot fit."""
    size = math.prod(data.shape)
    job = f"One-step HOSVD of shape {tuple(data.shape)}"
    gram_length = max(min(length, size // length) for length in data.shape)
    is_on_gpu = get_array_device(data) != CPU
    gram_bytes = _GRAM_COPIES * 8 * gram_length**2
    data_bytes = (
        0 if is_lazy(data) or is_on_gpu else _DATA_COPIES * size * max(4, data.dtype.itemsize)
    )
    if max(gram_bytes, data_bytes) < _MIN_CHECKED_BYTES:
        return
    advice = "pass it as a Dask or Zarr array to work in chunks" if data_bytes > gram_bytes else ""
    check_available_memory(max(gram_bytes, data_bytes), job, advice)


def compute_initial_decomposition(
    data: Any,
    device: torch.device,
    ranks: Ranks,
    *,
    rotate: bool,
    allow_partial: bool,
    progress: Progress,
) -> InitialDecomposition:
    """Load `data` and decompose its unfoldings, in the precision that `ranks` require.

    With `allow_partial`, the result may serve no other ranks.
    """
    check_memory_requirements(data)
    if is_lazy(data):
        tensor, missing = load_disk_tensor(data, device, progress)
    else:
        tensor, missing = condition_tensor(to_tensor(data, device))
    progress(1, STEP_COUNT)

    def decompose(tensor: AnyTensor) -> InitialDecomposition:
        spectra = compute_spectra(list_unfoldings(tensor), ranks, allow_partial=allow_partial)
        return InitialDecomposition(tensor, spectra, False, missing, device)

    initial = decompose(tensor)
    if initial.needs_double(ranks):
        initial = decompose(promote_to_double(tensor))
    progress(2, STEP_COUNT)
    if rotate:
        full_core = initial.truncate(initial.tensor, data.shape)
        initial = replace(initial, tensor=full_core, is_rotated=True)
    progress(3, STEP_COUNT)
    return initial
