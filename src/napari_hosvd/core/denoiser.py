"""The dispatcher: runs any registered method on one array, and caches what the runs share."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_hosvd.arrays import check_mask_shape, is_complex
from napari_hosvd.core.backend.devices import lock_device, resolve_device
from napari_hosvd.core.backend.tensors import check_image
from napari_hosvd.core.method import DenoisingMethod, MethodRequest
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.residual import compute_residual
from napari_hosvd.core.result import Denoised
from napari_hosvd.core.tucker.method import OneStepMethod
from napari_hosvd.core.tucker.solver import OneStepSolver
from napari_hosvd.errors import InputError
from napari_hosvd.image_kind import check_intensity, classify_image
from napari_hosvd.methods import ONE_STEP, MethodSpec
from napari_hosvd.progress import Progress, ignore_progress, scale_progress
from napari_hosvd.settings import DEVICE, Settings
from napari_hosvd.typing import Array, Device

_REPAIR_WORK_FRACTION = 0.4


class Denoiser:
    """Denoise one array repeatedly, reusing its noise estimate and its initial decomposition.

    Parameters
    ----------
    data : array
        NumPy, torch, Dask or Zarr. Do not modify it while the denoiser is in use.
    device : str
        The device of every run whose `Settings.device` is "auto".
    once : bool
        Skip the precomputation that only pays off over several runs.

    Examples
    --------
    >>> denoiser = nh.Denoiser(np.random.default_rng(0).normal(size=(20, 30, 40)))
    >>> denoiser.run(nh.Settings(ranks=(2, 3, 4))).tucker.core.shape
    (2, 3, 4)
    """

    def __init__(self, data: Array, *, device: Device = DEVICE, once: bool = False) -> None:
        self.data = check_image(data)
        resolve_device(device, self.data)
        self._device, self._is_reused = str(device), not once
        self._methods: dict[str, DenoisingMethod] = {}
        self._repaired: tuple[Any, Denoiser, np.ndarray] | None = None
        self._noise: tuple[tuple[object, ...], Any, NoiseEstimate] | None = None

    def run(
        self,
        settings: Settings,
        *,
        noise_map: Array | NoiseEstimate | None = None,
        mask: Array | None = None,
        progress: Progress = ignore_progress,
    ) -> Denoised:
        """Denoise the data as `settings` specify.

        Parameters
        ----------
        settings : Settings
            The method, its options and the device.
        noise_map : array or NoiseEstimate, optional
            Replaces `settings.sigma`.
        mask : array, optional
            Restricts the voxels that change, if the method supports it.
        progress : callable, optional
            Called with (done, total); it can raise `Cancelled`.
        """
        spec = settings.method_spec
        if mask is not None:
            if not spec.supports_mask:
                raise InputError(f"A mask does not apply to method {spec.name!r}.")
            mask = check_image(mask)
            check_mask_shape(mask.shape, self.data.shape)
        is_estimated = noise_map is None and settings.sigma is None
        if is_estimated and not settings.list_rank_goals():
            with lock_device(resolve_device(DEVICE, self.data)):
                check_intensity(classify_image(self.data))
        if settings.repair_slices:
            return self._run_with_repair(settings, noise_map, mask, progress)
        request = MethodRequest(
            settings=settings,
            get_noise=lambda: self.get_noise(settings, noise_map, scale_progress(progress, 0, 0)),
            mask=mask,
            progress=progress,
        )
        device = self._select_device(settings)
        if self._removes_phase(settings):
            from napari_hosvd.core.phase.method import run_without_phase

            result = run_without_phase(spec.load_implementation(), self.data, device, request)
        else:
            result = self._get_method(spec, device).run(request)
        result = replace(result, is_masked=mask is not None)
        if result.noise is None:
            return result
        return replace(
            result,
            noise_estimate=self.get_noise(settings, noise_map),
            sigma_source="estimated" if is_estimated else "given",
            preserve_noise_floor=settings.preserve_noise_floor,
        )

    def get_noise(
        self, settings: Settings, noise_map: Any = None, progress: Progress = ignore_progress
    ) -> NoiseEstimate:
        """Return the noise that `settings` describe, estimating what they leave open."""
        from napari_hosvd.core.noise.estimation import resolve_noise
        from napari_hosvd.core.phase.method import resolve_complex_noise

        sigma = settings.sigma if noise_map is None else noise_map
        uses_magnitude = self._removes_phase(settings) and not isinstance(sigma, NoiseEstimate)
        key = (settings.sigma, settings.noise, settings.coil_count, uses_magnitude)
        if not self._noise or self._noise[0] != key or self._noise[1] is not noise_map:
            device = self._select_device(settings)
            if uses_magnitude and settings.noise != "rician":
                estimate = resolve_complex_noise(self.data, sigma, device, progress)
            else:
                estimate = resolve_noise(
                    self.data,
                    sigma,
                    settings.noise,
                    device,
                    coil_count=settings.coil_count,
                    progress=progress,
                )
            self._noise = (key, noise_map, estimate)
        return self._noise[2]

    def get_solver(
        self, noise: NoiseEstimate | None, progress: Progress = ignore_progress
    ) -> OneStepSolver:
        """Return the solver that one-step runs under `noise` use."""
        method = self._get_method(ONE_STEP, self._device)
        assert isinstance(method, OneStepMethod)
        return method.get_solver(noise, progress)

    def _removes_phase(self, settings: Settings) -> bool:
        """A Tucker decomposition has to reproduce the result, so it keeps the phase."""
        return is_complex(self.data) and not settings.method_spec.produces_tucker

    def _run_with_repair(
        self, settings: Settings, noise_map: Any, mask: Any, progress: Progress
    ) -> Denoised:
        from napari_hosvd.core.completion.repair import repair_outlier_slices

        if self._repaired is None or self._repaired[0] is not mask:
            repair_progress = scale_progress(progress, 0, _REPAIR_WORK_FRACTION)
            device = self._select_device(settings)
            series, outliers = repair_outlier_slices(self.data, mask, device, repair_progress)
            denoiser = Denoiser(series, device=self._device, once=not self._is_reused)
            self._repaired = (mask, denoiser, outliers)
        _, denoiser, outliers = self._repaired
        result = denoiser.run(
            settings.replace(repair_slices=False),
            noise_map=noise_map,
            mask=mask,
            progress=scale_progress(progress, _REPAIR_WORK_FRACTION, 1),
        )
        residual = compute_residual(self.data, result.data)
        return replace(result, residual=residual, repaired_mask=outliers)

    def _select_device(self, settings: Settings) -> str:
        return self._device if settings.device == DEVICE else settings.device

    def _get_method(self, spec: MethodSpec, device: str) -> DenoisingMethod:
        if spec.name not in self._methods or self._methods[spec.name].device != device:
            resolve_device(device, self.data)
            self._methods[spec.name] = spec.load_implementation()(
                self.data, device, self._is_reused
            )
        return self._methods[spec.name]
