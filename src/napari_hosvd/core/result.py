"""The result type of every denoising method."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_hosvd.provenance import Provenance, create_provenance

if TYPE_CHECKING:
    from tensorly.tucker_tensor import TuckerTensor

    from napari_hosvd.core.noise.model import NoiseEstimate
    from napari_hosvd.typing import Ranks


def count_stored_values(shape: Sequence[int], ranks: Sequence[Any]) -> Any:
    """Count the values in a core and its factors. `ranks` may be arrays that broadcast."""
    return math.prod(ranks) + sum(p * r for p, r in zip(shape, ranks, strict=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class Denoised:
    """A reconstruction, and how it was made.

    Attributes
    ----------
    data, residual
        The reconstruction and input − reconstruction, as the same kind of array as the input.
    method
        "one-step" or "patch".
    device
        Where the work ran, such as "cuda:0" or "cpu".
    ranks, tucker
        The Tucker ranks and the decomposition; None for patches.
    sigma, noise
        The noise level and model that were used; None if the method needed none.
    strength
        The strength of patch denoising; None for one-step HOSVD.
    noise_estimate, sigma_source
        The `NoiseEstimate` that was used, and whether its level was "estimated" or "given".
    preserve_noise_floor, is_masked, is_phase_removed
        Whether the expected magnitude was kept, a mask was applied, and the smooth phase of
        complex data was removed before denoising.
    repaired_mask
        With ``repair_slices=True``, the slices that were filled, as from `detect_outlier_slices`.
    """

    data: Any = field(repr=False)
    residual: Any = field(repr=False)
    method: str
    device: str
    ranks: Ranks | None = None
    tucker: TuckerTensor | None = field(default=None, repr=False)
    sigma: float | None = None
    noise: str | None = None
    strength: float | None = None
    noise_estimate: NoiseEstimate | None = field(default=None, repr=False)
    sigma_source: str | None = None
    preserve_noise_floor: bool = False
    is_masked: bool = False
    is_phase_removed: bool = False
    repaired_mask: np.ndarray | None = field(default=None, repr=False)

    @property
    def compression(self) -> float | None:
        """Voxels per number stored in the Tucker form."""
        if self.ranks is None:
            return None
        return math.prod(self.data.shape) / count_stored_values(self.data.shape, self.ranks)

    @property
    def provenance(self) -> Provenance:
        """The record that `save` stores with the result."""
        optional: dict[str, Any] = {}
        if self.noise == "rician" and self.noise_estimate is not None:
            optional["coil_count"] = self.noise_estimate.coil_count
            optional["preserve_noise_floor"] = self.preserve_noise_floor
        if self.is_phase_removed:
            optional["phase_removed"] = True
        if self.repaired_mask is not None:
            indices = np.argwhere(self.repaired_mask).tolist()
            optional["repaired_slice_count"] = len(indices)
            optional["repaired_slices"] = {"shape": [*self.repaired_mask.shape], "indices": indices}
        return create_provenance(
            self.method,
            ranks=self.ranks and list(self.ranks),
            sigma=self.sigma,
            noise=self.noise,
            strength=self.strength,
            sigma_source=self.sigma_source,
            mask=self.is_masked,
            **optional,
        )
