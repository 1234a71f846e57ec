"""One-step HOSVD as a denoising method: noise floor, rank selection, fit and residual."""

from functools import cached_property, partial

import torch

from napari_hosvd.arrays import is_complex, is_lazy
from napari_hosvd.core.backend.chunked import as_dask, restore_missing_voxels
from napari_hosvd.core.backend.devices import get_array_device, lock_device, run_on_device
from napari_hosvd.core.backend.tensors import convert_like_input, move_tensor, to_tensor
from napari_hosvd.core.method import DenoisingMethod, MethodRequest
from napari_hosvd.core.noise.chunked import remove_floor_lazily
from napari_hosvd.core.noise.floor import get_lower_bound, remove_floor_from_noisy
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.noise.stabilization import has_noise_floor
from napari_hosvd.core.residual import compute_residual
from napari_hosvd.core.result import Denoised
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.core.series.repeats import detect_repeats
from napari_hosvd.core.tucker.initial import STEP_COUNT, check_memory_requirements
from napari_hosvd.core.tucker.rank_selection import (
    select_ranks_by_compression,
    select_ranks_by_error,
)
from napari_hosvd.core.tucker.solver import OneStepSolver, RankTuner
from napari_hosvd.core.tucker.tensor import Tucker
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import Settings
from napari_hosvd.typing import Array, Ranks
from napari_hosvd.validation import check_ranks


class OneStepMethod(DenoisingMethod):
    """Fit a Tucker model. It caches a solver for the data, and one without the noise floor."""

    _solver: OneStepSolver | None = None
    _corrected_solver: tuple[NoiseEstimate, OneStepSolver] | None = None

    def run(self, request: MethodRequest) -> Denoised:
        settings, progress = request.settings, request.progress
        if settings.ranks is not None:
            check_ranks(settings.ranks, self.data.shape)
        if self._solver is None and self._corrected_solver is None:
            check_memory_requirements(self.data)  # before the noise estimate allocates
        is_automatic = not settings.list_rank_goals()
        is_declared_magnitude = settings.noise == "rician" or settings.coil_count is not None
        corrects_floor = (
            is_automatic or is_declared_magnitude
        ) and not settings.preserve_noise_floor
        noise = request.get_noise() if is_automatic or corrects_floor else None
        solver = self.get_solver(noise if corrects_floor else None, progress)
        try:
            ranks = self._select_ranks(solver, settings, noise)
            tucker = solver.fit(ranks)
        finally:
            solver.progress = ignore_progress
        if noise and is_automatic and self._is_nonnegative:
            tucker.lower_bound = get_lower_bound(noise)
        reconstruction = self._reconstruct(tucker, solver)
        residual = compute_residual(self.data, reconstruction)
        progress(STEP_COUNT, STEP_COUNT)
        return Denoised(
            data=reconstruction,
            residual=residual,
            method=settings.method,
            device=str(solver.device),
            ranks=ranks,
            tucker=tucker,
            sigma=noise.sigma if noise else settings.sigma,
            noise=noise.model if noise else None,
        )

    def get_solver(
        self, noise: NoiseEstimate | None, progress: Progress = ignore_progress
    ) -> OneStepSolver:
        """Return the solver for the data, without the floor of `noise` if it has one."""
        create_solver = RankTuner if self.is_reused else OneStepSolver
        if noise is None or not has_noise_floor(noise):
            if self._solver is None:
                self._solver = create_solver(self.data, device=self.device, progress=progress)
            solver = self._solver
        else:
            if self._corrected_solver is None or self._corrected_solver[0] is not noise:
                self._corrected_solver = None  # free it before allocating the next
                corrected = self._remove_floor(noise)
                solver = create_solver(corrected, device=self.device, progress=progress)
                self._corrected_solver = (noise, solver)
            solver = self._corrected_solver[1]
        solver.progress = progress
        return solver

    @cached_property
    def _is_nonnegative(self) -> bool:
        if is_complex(self.data):
            return False
        if isinstance(self.data, torch.Tensor):
            # torch cannot compare its wider unsigned integers.
            with lock_device(self.data.device):
                return not (self.data.dtype.is_signed and (self.data < 0).any())
        data = as_dask(self.data) if is_lazy(self.data) else self.data
        return data.dtype.kind in "bu" or not (data < 0).any()

    def _select_ranks(
        self, solver: OneStepSolver, settings: Settings, noise: NoiseEstimate | None
    ) -> Ranks:
        if settings.ranks is not None:
            return settings.ranks
        if settings.compression is not None:
            return solver.select_ranks(
                partial(select_ranks_by_compression, ratio=settings.compression)
            )
        if settings.max_error is not None:
            return solver.select_ranks(partial(select_ranks_by_error, error=settings.max_error))
        assert noise is not None
        return solver.choose_ranks(noise, repeat_axes=detect_repeats(self.data).axes)

    def _remove_floor(self, noise: NoiseEstimate) -> Array:
        if is_lazy(self.data):
            return remove_floor_lazily(self.data, noise, self.device)
        layout = AxisLayout(noise.shape)

        def remove_on_device(device: torch.device) -> Array:
            corrected = remove_floor_from_noisy(to_tensor(self.data, device), noise, layout)
            return convert_like_input(corrected, self.data)

        return run_on_device(remove_on_device, self.device, self.data)

    def _reconstruct(self, tucker: Tucker, solver: OneStepSolver) -> Array:
        """Return the reconstruction, with NaN where the data is not finite."""
        reconstruction = tucker.to_tensor()
        if solver.missing is None:
            return reconstruction
        if is_lazy(reconstruction):
            return restore_missing_voxels(reconstruction, self.data)
        device = get_array_device(reconstruction)
        missing = move_tensor(solver.missing, device)
        filled = to_tensor(reconstruction, device).masked_fill_(missing, torch.nan)
        return convert_like_input(filled, self.data)
