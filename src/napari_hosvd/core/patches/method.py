"""Patch-wise HOSVD as a denoising method."""

import math

import torch

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.devices import run_on_device
from napari_hosvd.core.backend.regions import get_full_region
from napari_hosvd.core.backend.tensors import convert_like_input
from napari_hosvd.core.method import DenoisingMethod, MethodRequest
from napari_hosvd.core.patches.chunked import denoise_lazily
from napari_hosvd.core.patches.image import NoisyImage, PatchOptions
from napari_hosvd.core.residual import compute_residual
from napari_hosvd.core.result import Denoised
from napari_hosvd.memory import check_available_memory
from napari_hosvd.typing import Array

_IN_MEMORY_COPY_COUNT = 3


class PatchMethod(DenoisingMethod):
    """Shrink the HOSVD of groups of similar patches. Runs share only the noise estimate."""

    def run(self, request: MethodRequest) -> Denoised:
        data, settings = self.data, request.settings
        if not is_lazy(data):
            check_available_memory(
                _IN_MEMORY_COPY_COUNT * math.prod(data.shape) * max(4, data.dtype.itemsize),
                f"Patch-wise HOSVD of shape {tuple(data.shape)}",
                "pass it as a Dask or Zarr array to work in chunks",
            )
        noise = request.get_noise()
        options = PatchOptions.create(data, noise, settings.strength, settings.preserve_noise_floor)

        def run_on_target(target: torch.device) -> Denoised:
            denoised = self._denoise(request, options, target)
            return Denoised(
                data=denoised,
                residual=compute_residual(data, denoised),
                method=settings.method,
                device=str(target),
                sigma=noise.sigma,
                noise=noise.model,
                strength=settings.strength,
            )

        return run_on_device(run_on_target, self.device, data)

    def _denoise(
        self, request: MethodRequest, options: PatchOptions, target: torch.device
    ) -> Array:
        if is_lazy(self.data):
            return denoise_lazily(self.data, request.mask, options, self.device)
        region = get_full_region(self.data.shape)
        image = NoisyImage(self.data, request.mask, region, options, target)
        return convert_like_input(image.denoise(region, request.progress), self.data)
