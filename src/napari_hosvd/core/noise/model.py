"""The description of the noise in one image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import toeplitz

from napari_hosvd.core.noise.field import Field
from napari_hosvd.core.noise.sampling import select_evenly
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.settings import NOISE_MODELS

MODELS = NOISE_MODELS[1:]
WHITE = np.ones(1)
WHITE.flags.writeable = False

MAX_RELIABLE_UNCERTAINTY = 0.35
MIN_NOISE_FRACTION = 0.01
"""At least this fraction of the upper bound on σ² is attributed to noise."""
_SUMMARY_VOXEL_COUNT = 2**15
_FLOAT32_RANGE = 1e-30, 1e30


def build_correlation_matrix(lags: np.ndarray, length: int) -> np.ndarray:
    """Return the correlation matrix of `length` consecutive voxels; missing `lags` are 0."""
    return toeplitz(np.pad(lags, (0, length))[:length])


@dataclass(frozen=True, kw_only=True, eq=False)
class NoiseEstimate:
    """The level, distribution and spatial structure of an image's noise.

    Attributes
    ----------
    sigma : float
        The standard deviation in the data's units: per channel for Rician noise, and the root
        mean square over the object in a typical volume if it varies.
    model : str
        "gaussian" or "rician".
    coil_count : int
        The number of coils in a sum of squares; above 1, "rician" means non-central χ.
    floor_fraction : float
        The fraction of the object's σ² that counts towards a floor of several coils. It excludes
        motion and pulsation.
    uncertainty : float
        From 0 to 1: the fraction of the largest plausible σ by which `sigma` may be too low.
        It is large where noise cannot be separated from anatomy, and 0 if σ was given.
    correlation : tuple of numpy.ndarray
        Per axis, the autocorrelation at lags 0, 1, …; ``[1.]`` if the noise is white.
    profile : Field
        The local σ as a multiple of `sigma`.
    variance_fraction : Field
        The voxels' variance over the local σ²: 0 where masked, 0.43 in a Rayleigh background.
    """

    sigma: float
    model: str
    coil_count: int = 1
    floor_fraction: float = field(default=1.0, repr=False)
    uncertainty: float = 0.0
    correlation: tuple[np.ndarray, ...] = field(repr=False)
    profile: Field = field(repr=False)
    variance_fraction: Field = field(repr=False)

    @classmethod
    def white(cls, sigma: float, shape: Sequence[int], model: str = "gaussian") -> Self:
        """Return uniform, uncorrelated noise in every voxel."""
        ones = Field.constant(1, shape)
        return cls(
            sigma=float(sigma),
            model=model,
            correlation=(WHITE,) * len(shape),
            profile=ones,
            variance_fraction=ones,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.profile.shape

    @property
    def is_uniform(self) -> bool:
        return self.profile.is_constant and self.profile.grid.item() == 1

    @property
    def is_white(self) -> bool:
        return all(len(lags) == 1 for lags in self.correlation)

    @property
    def max_sigma(self) -> float:
        """The largest σ that the data allows; `sigma` is at least a tenth of it."""
        return self.sigma / max(1 - self.uncertainty, math.sqrt(MIN_NOISE_FRACTION))

    @property
    def floor_coil_count(self) -> int:
        """The coil count that gives the floor under the object, when combined with `map`."""
        return max(round(self.coil_count * self.floor_fraction), 1)

    @property
    def is_reliable(self) -> bool:
        """Whether the data determines σ. If not, `sigma` errs low and denoising is weak."""
        return self.uncertainty <= MAX_RELIABLE_UNCERTAINTY

    @property
    def map(self) -> np.ndarray:
        """σ at every voxel, as a new array."""
        is_single = self.sigma == 0 or _FLOAT32_RANGE[0] < self.sigma < _FLOAT32_RANGE[1]
        result = np.empty(self.shape, np.float32 if is_single else np.float64)
        return np.multiply(self.profile.values(), self.sigma, out=result, dtype=result.dtype)

    @property
    def total_variance(self) -> float:
        """The expected squared noise per voxel, counting masked voxels as 0."""
        return self.sigma * self.sigma * float(self._relative_variance.mean())

    @property
    def summary(self) -> str:
        """One line for a label, such as "σ 14.7, Rician, correlated"."""
        parts = [f"σ {self.sigma:.4g}", self.model.capitalize()]
        if self.coil_count > 1:
            parts.append(f"{self.coil_count} coils")
        if not self.is_white:
            parts.append("correlated")
        if not self.is_uniform:
            profile = self.profile.select(self._summary_indices).values()
            low, high = self.sigma * np.percentile(profile.astype(float), [1, 99])
            parts.append(f"varying from {low:.4g} to {high:.4g}")
        if not self.is_reliable:
            parts.append("uncertain: noise and anatomy are hard to separate, so σ errs low")
        return ", ".join(parts)

    def covariances(self, shape: Sequence[int]) -> list[np.ndarray | None]:
        """Return each axis's noise covariance with a mean diagonal of 1, or None for identity.

        Their Kronecker product times `total_variance` approximates the whole covariance.
        """
        variance = self._relative_variance
        matrices: list[np.ndarray | None] = []
        for axis, (lags, length) in enumerate(zip(self.correlation, shape, strict=True)):
            marginal = np.moveaxis(variance, axis, 0).reshape(variance.shape[axis], -1).mean(1)
            if len(lags) == 1 and np.ptp(marginal) == 0:
                matrices.append(None)
                continue
            indices = self._summary_indices[axis][: len(marginal)]
            marginal = np.interp(
                np.arange(length), indices, marginal if marginal.any() else marginal + 1
            )
            stds = np.sqrt(marginal / marginal.mean())
            matrices.append(build_correlation_matrix(lags, length) * np.outer(stds, stds))
        return matrices

    def crop(self, region: Sequence[slice]) -> Self:
        """Return the noise in ``data[region]``."""
        region = (*region, *[slice(None)] * (len(self.shape) - len(region)))
        return replace(
            self,
            profile=self.profile.select(region),
            variance_fraction=self.variance_fraction.select(region),
        )

    @cached_property
    def _summary_indices(self) -> tuple[np.ndarray, ...]:
        """Every volume, and enough voxels of each for accurate averages."""
        series_shape = AxisLayout(self.shape).series_shape
        spatial = select_evenly(self.shape[len(series_shape) :], _SUMMARY_VOXEL_COUNT)
        return (*map(np.arange, series_shape), *spatial)

    @cached_property
    def _relative_variance(self) -> np.ndarray:
        profile, fraction = (
            function.select(self._summary_indices).values()
            for function in (self.profile, self.variance_fraction)
        )
        return profile.astype(np.float64) ** 2 * fraction
