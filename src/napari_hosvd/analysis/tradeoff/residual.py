"""The distribution of a residual, and the distribution that pure noise would have."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.result import Denoised

_SAMPLE_SIZE = 2**16
_BIN_COUNT = 61
_HALF_WIDTH = 4.5  # in standard deviations
_GAUSSIAN_SNR = 3  # above which Rician noise is close to Gaussian
_MIXTURE_COMPONENT_COUNT = 32


@dataclass(frozen=True, eq=False)
class ResidualHistogram:
    """Densities between `edges`, in the data's units, and the root mean square of each."""

    edges: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    rms: float
    expected_rms: float


def compute_residual_histogram(
    result: Denoised, data: Any, noise: NoiseEstimate
) -> ResidualHistogram | None:
    """Compare a sample of the residual of `data` with `noise`; None if no voxel is usable.

    Masked voxels are excluded, as are the low-SNR voxels of a Rician image.
    """
    region = _select_sample_region(data)
    residual, values = (to_numpy(array[region]) for array in (result.residual, data))
    sigmas = noise.crop(region).map.astype(np.float64)
    is_included = np.isfinite(residual) & (values != 0)
    if noise.model == "rician":
        is_included &= abs(values - residual) > _GAUSSIAN_SNR * sigmas
    if not is_included.any():
        return None
    # The real part has half of the variance of complex noise.
    sigmas = sigmas[is_included] / (math.sqrt(2) if np.iscomplexobj(residual) else 1)
    residual = residual.real[is_included].astype(np.float64)
    rms, expected_rms = (math.sqrt(np.mean(x**2)) for x in (residual, sigmas))
    edges = np.linspace(-_HALF_WIDTH, _HALF_WIDTH, _BIN_COUNT + 1) * (max(rms, expected_rms) or 1)
    counts, _ = np.histogram(residual, _BIN_COUNT, (edges[0], edges[-1]))
    width = edges[1] - edges[0]
    expected = _compute_bin_probabilities(edges, sigmas) / width
    return ResidualHistogram(edges, counts / len(residual) / width, expected, rms, expected_rms)


def _select_sample_region(data: Any) -> tuple[slice, ...]:
    """Return a regular grid, or for lazy data a central block, which reads few chunks."""
    if is_lazy(data):
        side = round(_SAMPLE_SIZE ** (1 / data.ndim))
        widths = [min(side, (length + 1) // 2) for length in data.shape]
        pairs = zip(data.shape, widths, strict=True)
        return tuple(slice((p - width) // 2, (p + width) // 2) for p, width in pairs)
    steps = np.ones(data.ndim, int)
    while np.prod(data.shape / steps) > _SAMPLE_SIZE:
        steps[np.argmax(data.shape / steps)] += 1
    return tuple(slice(step // 2, None, step) for step in steps.tolist())


def _compute_bin_probabilities(edges: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Return each bin's probability under a mixture of Gaussians with these `sigmas`."""
    levels = np.quantile(
        sigmas, (np.arange(_MIXTURE_COMPONENT_COUNT) + 0.5) / _MIXTURE_COMPONENT_COUNT
    )
    with np.errstate(divide="ignore"):
        return np.diff(ndtr(edges[:, None] / levels).mean(axis=1))
