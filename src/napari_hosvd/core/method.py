"""The interface between the dispatcher and a denoising method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.result import Denoised
from napari_hosvd.progress import Progress
from napari_hosvd.settings import Settings
from napari_hosvd.typing import Device


@dataclass(frozen=True, kw_only=True, eq=False)
class MethodRequest:
    """The validated arguments of one run.

    Attributes
    ----------
    get_noise
        Returns the noise estimate, which is computed on the first call.
    mask
        None unless the method's `MethodSpec.supports_mask`.
    """

    settings: Settings
    get_noise: Callable[[], NoiseEstimate]
    mask: Any
    progress: Progress


class DenoisingMethod(ABC):
    """One method, bound to one array. It may cache what its runs share, if `is_reused`."""

    def __init__(self, data: Any, device: Device, is_reused: bool) -> None:
        self.data, self.device, self.is_reused = data, device, is_reused

    @abstractmethod
    def run(self, request: MethodRequest) -> Denoised:
        """Denoise `data` without modifying it."""
