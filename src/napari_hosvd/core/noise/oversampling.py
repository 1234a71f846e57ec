"""Images that were interpolated to a finer grid than was acquired.

A block of such an image holds too few independent values to separate noise from anatomy, so the
noise is measured in every second voxel.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.noise.sampling import read_unfolding
from napari_hosvd.core.noise.spectrum import interpolate_lags
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.typing import Array

MIN_AXIS_LENGTH = 48
LINE_COUNT = 256
PASSBAND, STOPBAND = (0.3, 0.5), (0.6, 1)
"""Frequencies on either side of the cutoff of twofold interpolation; 1 is Nyquist."""
STOPBAND_POWERS = 0.005, 0.05
"""Relative to the passband: an axis is certainly interpolated below the first, and possibly below
the second. Most axes of the public scans have 0.08 to 0.5."""


def list_decimation_steps(data: Array) -> list[tuple[int, ...]]:
    """Return one or two grids on which `data` may have been acquired, as a step per axis."""
    powers = np.ones(data.ndim)
    for axis in AxisLayout(data.shape).spatial_axes:
        if data.shape[axis] >= MIN_AXIS_LENGTH:
            powers[axis] = _measure_stopband_power(data, axis)
    return sorted({tuple((1 + (powers < limit)).tolist()) for limit in STOPBAND_POWERS})


def decimate_image(data: Any, steps: tuple[int, ...]) -> Array:
    """Return every `steps`-th voxel, without reading a lazy array."""
    if max(steps) == 1:
        return data
    if is_lazy(data):
        import dask.array as da  # slow to import

        data = da.asarray(data)
    return data[tuple(slice(None, None, step) for step in steps)]


def interpolate_estimate(
    estimate: NoiseEstimate, steps: tuple[int, ...], shape: tuple[int, ...]
) -> NoiseEstimate:
    """Return the noise in an image of `shape`, from the `estimate` of its decimated form."""
    indices = [np.arange(length) // step for length, step in zip(shape, steps, strict=True)]
    axes = zip(estimate.correlation, steps, strict=True)
    return replace(
        estimate,
        profile=estimate.profile.select(indices),
        variance_fraction=estimate.variance_fraction.select(indices),
        correlation=tuple(interpolate_lags(lags) if step > 1 else lags for lags, step in axes),
    )


def _measure_stopband_power(data: Array, axis: int) -> float:
    lines = read_unfolding(data, axis, np.arange(data.shape[axis]), LINE_COUNT).T.real
    lines = np.nan_to_num(lines, posinf=0, neginf=0)
    lines = lines.astype(np.float64) / (np.abs(lines).max() or 1)
    lines -= lines.mean(1, keepdims=True)
    power = np.abs(fft.rfft(lines * np.hanning(lines.shape[1]))) ** 2
    frequencies = 2 * fft.rfftfreq(lines.shape[1])
    passband, stopband = (
        power[:, (low < frequencies) & (frequencies <= high)].mean(1)
        for low, high in (PASSBAND, STOPBAND)
    )
    if not passband.any():
        return 1
    # With these weights, neither the background nor a few outliers decide.
    ratios, weights = stopband / (passband + 1e-300), np.sqrt(passband)
    return float(np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf"))
