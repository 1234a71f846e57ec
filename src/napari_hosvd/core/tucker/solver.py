"""The public entry points of one-step HOSVD, with caching and device selection."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from napari_hosvd.core.backend.devices import CPU, run_on_device
from napari_hosvd.core.backend.linalg import convert_matrix_like
from napari_hosvd.core.backend.parallel import share_thread_pool
from napari_hosvd.core.backend.regions import Region, check_region
from napari_hosvd.core.backend.tensors import check_image
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.tucker.initial import (
    STEP_COUNT,
    InitialDecomposition,
    compute_initial_decomposition,
)
from napari_hosvd.core.tucker.rank_selection import select_ranks_by_risk
from napari_hosvd.core.tucker.region import project_region
from napari_hosvd.core.tucker.tensor import Tucker
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device, Ranks
from napari_hosvd.validation import check_ranks


class OneStepSolver:
    """One-step HOSVD of one array. It projects the data for each fit, which is fastest for one."""

    _rotates = False

    def __init__(
        self, data: Array, *, device: Device = DEVICE, progress: Progress = ignore_progress
    ) -> None:
        self.data = check_image(data)
        self.shape: tuple[int, ...] = tuple(self.data.shape)
        self.progress = progress
        self._device = device
        self._initial: InitialDecomposition | None = None

    def fit(self, ranks: Iterable[int]) -> Tucker:
        """Return the decomposition at `ranks`, which has one rank per axis."""
        ranks = check_ranks(ranks, self.shape)
        return self.run_with_initial(
            lambda initial: Tucker.from_fit(*initial.fit(ranks), ranks, self.data),
            ranks,
            allow_partial=True,
        )

    def reconstruct_region(self, ranks: Iterable[int], region: Region) -> Any:
        """Return `fit(ranks).to_tensor()[region]`, without computing the core.

        `region` has one slice per axis. The factors are cached for further regions at these ranks.
        The result is a tensor if the data is one, and otherwise a NumPy array.
        """
        ranks = check_ranks(ranks, self.shape)
        check_region(region, self.shape)

        def reconstruct(initial: InitialDecomposition) -> Any:
            factors = initial.get_refined_factors(ranks)
            return project_region(initial.tensor, *factors, region, like=self.data)

        return self.run_with_initial(reconstruct, ranks)

    def select_ranks(self, select: Callable[[InitialDecomposition], Ranks]) -> Ranks:
        """Return `select(initial)`, repeated in higher precision if those ranks require it."""
        ranks = self.run_with_initial(select)
        if self.initial.is_accurate_for_ranks(ranks):
            return ranks
        return self.run_with_initial(select, ranks)

    def choose_ranks(self, noise: NoiseEstimate, **options: Any) -> Ranks:
        """Return the ranks with the least expected error under `noise`."""
        return self.select_ranks(lambda initial: select_ranks_by_risk(initial, noise, **options))

    @property
    def initial(self) -> InitialDecomposition:
        return self.run_with_initial(lambda initial: initial)

    @property
    def missing(self) -> Any:
        """The `InitialDecomposition.missing` of the data."""
        return (self._initial or self.initial).missing

    @property
    def device(self) -> torch.device:
        """The device that holds the data and runs the fits."""
        return (self._initial or self.initial).device

    @property
    def singular_values(self) -> list[np.ndarray]:
        """The singular values of each unfolding, in descending order."""
        return [np.sqrt(spectrum.energies) for spectrum in self.initial.spectra]

    @share_thread_pool()
    def run_with_initial[T](
        self,
        work: Callable[[InitialDecomposition], T],
        ranks: Ranks | None = None,
        *,
        allow_partial: bool = False,
    ) -> T:
        """Call `work` with the cached decomposition, or a more precise one if `ranks` need it.

        `allow_partial` declares that `work` needs only the initial factors at `ranks`.
        """
        # After the GPU has run out of memory, stay on the CPU.
        is_on_cpu = self._initial is not None and self._initial.device == CPU
        return run_on_device(
            lambda device: work(self._get_initial(device, ranks, allow_partial)),
            "cpu" if is_on_cpu else self._device,
            self.data,
        )

    def _get_initial(
        self, device: torch.device, ranks: Ranks | None, allow_partial: bool
    ) -> InitialDecomposition:
        cached = self._initial
        if (
            cached
            and cached.device == device
            and (allow_partial or not cached.is_partial)
            and (not ranks or cached.is_accurate_for_ranks(ranks))
        ):
            return cached
        allow_partial &= cached is None and not self._rotates  # a reused solver needs all vectors
        self._initial = cached = None  # free it before allocating the next
        # A reference cycle would keep the scratch files until the next garbage collection.
        solver = weakref.proxy(self)
        self._initial = initial = compute_initial_decomposition(
            self.data,
            device,
            ranks or tuple(max(1, length // 4) for length in self.shape),
            rotate=self._rotates,
            allow_partial=allow_partial,
            progress=lambda done, total: solver.progress(done, total),
        )
        return initial


class RankTuner(OneStepSolver):
    """One-step HOSVD of one array at many ranks.

    It rotates the data once into the singular vectors of every axis. Step 2 then only slices that
    full core, which stays on the device. The results are those of `one_step_hosvd`.

    Parameters
    ----------
    data : array, (p₁, …, p_d) with d ≥ 2
        Do not modify it while the tuner is in use: ranks that need more precision read it again.
    device, progress
        As in `one_step_hosvd`.

    Examples
    --------
    >>> tuner = nh.RankTuner(np.random.default_rng(0).normal(size=(20, 30, 40)))
    >>> tuner.fit((5, 6, 7)).core.shape
    (5, 6, 7)
    >>> tuner.reconstruct_region((5, 6, 8), np.s_[10:11, :, :]).shape
    (1, 30, 40)
    """

    _rotates = True

    def __init__(
        self, data: Array, *, device: Device = DEVICE, progress: Progress = ignore_progress
    ) -> None:
        super().__init__(data, device=device, progress=progress)
        self.run_with_initial(lambda initial: None)

    @property
    def full_core(self) -> Any:
        """The data in the coordinates of `bases`."""
        return self.initial.tensor

    @property
    def bases(self) -> list[torch.Tensor]:
        """Each axis's singular vectors. The first r columns are the initial factor at rank r."""
        return [convert_matrix_like(s.vectors, self.full_core) for s in self.initial.spectra]


def one_step_hosvd(
    data: Array,
    ranks: Iterable[int],
    *,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Tucker:
    """Decompose `data` by one-step HOSVD.

    1. Compute the leading singular vectors of each unfolding.
    2. Compute them again for each axis, after projecting every other axis on its step 1 vectors.
    3. Project the data on the step 2 vectors.

    Parameters
    ----------
    data : array, (p₁, …, p_d) with d ≥ 2
        NumPy, torch, Dask or Zarr. NaN voxels are interpolated from their neighbors.
    ranks : sequence of d ints
        Each between 1 and the length of its axis.
    device : str
        "auto" selects CUDA, then MPS, then the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    tensorly.tucker_tensor.TuckerTensor
        With `.core`, orthonormal `.factors`, `.to_tensor()` and `.reconstruct_region(region)`.

    References
    ----------
    Kumar, Xu, Madrid Padilla, Khoo, Madrid Padilla and Wang (2025), "Bias-variance Tradeoff in
    Tensor Estimation", arXiv:2509.17382, Algorithm 1.

    Examples
    --------
    >>> nh.one_step_hosvd(np.ones((20, 30, 40)), (2, 3, 4)).to_tensor().shape
    (20, 30, 40)
    """
    tucker = OneStepSolver(data, device=device, progress=progress).fit(ranks)
    progress(STEP_COUNT, STEP_COUNT)
    return tucker
