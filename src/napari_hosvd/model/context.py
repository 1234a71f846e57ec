"""The denoiser and the measured noise that all runs on one set of inputs share."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import napari_hosvd as nh
from napari_hosvd.io.phase import combine_arrays
from napari_hosvd.model.inputs import ArrayLoader, LayerArray, select_noise_role
from napari_hosvd.settings import Settings

if TYPE_CHECKING:
    from napari_hosvd.core.denoiser import Denoiser
    from napari_hosvd.core.noise.model import NoiseEstimate


class DenoiserContext:
    """Workers evaluate the properties on first use, so the main thread never imports torch.

    Parameters
    ----------
    uses_phase
        Whether the data is the source combined with the layer that has the role "phase".
    """

    def __init__(self, loaders: Mapping[str, ArrayLoader], device: str, uses_phase: bool) -> None:
        self.uses_phase = uses_phase
        self._loaders, self._device = loaders, device
        self._measured_noise: dict[tuple[str, str, int | None], NoiseEstimate] = {}

    @cached_property
    def data(self) -> LayerArray:
        source = self._loaders["source"]()
        return combine_arrays(source, self._loaders["phase"]()) if self.uses_phase else source

    @cached_property
    def denoiser(self) -> Denoiser:
        return nh.Denoiser(self.data, device=self._device)

    def get_given_noise(self, settings: Settings) -> LayerArray | NoiseEstimate | None:
        """Return the `noise_map` argument of `Denoiser.run`."""
        role = select_noise_role(self._loaders.keys(), settings, self.uses_phase)
        if role is None:
            return None
        if role == "noise_map":
            return self._loaders[role]()
        key = (role, settings.noise, settings.coil_count)
        if key not in self._measured_noise:
            array = self._loaders[role]()
            self._measured_noise[key] = nh.estimate_noise(
                self.data,
                repeat=array if role == "repeat" else None,
                noise_scan=array if role == "noise_scan" else None,
                noise=settings.noise,
                coil_count=settings.coil_count,
                device=self._device,
            )
        return self._measured_noise[key]
