"""Detect series whose volumes repeat one contrast, such as fMRI and ASL.

Repeats are acquired to be averaged or regressed, and the effect of interest is then weaker than
the noise. Noise that a denoiser leaves averages out over the repeats, but its bias does not, so
the least squared error per volume is the wrong goal.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_hosvd.core.backend.tensors import to_numpy
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.typing import Array

# Each range is that over which a weight rises or falls linearly.
_REPEAT_DIFFERENCE_RANGE = 0.035, 0.06  # real fMRI volumes differ by under 3%, diffusion by over 6%
_REPEAT_FRACTION_RANGE = 0.25, 0.45  # of nearby pairs: 0.5 for labels and controls
_SIMILAR_FRACTION_RANGE = 0.35, 0.45  # of all pairs: 0.5 for two contrasts, 0.33 for three
_REPEAT_COUNT_RANGE = 2, 7  # per contrast along the other non-spatial axes
_COHERENCE_RANGE = 0.035, 0.07  # real fMRI and ASL have over 0.09

_THERMAL_WEIGHT = 0.48
"""Fluctuations without spatial coherence are evidence that the series holds few weak effects."""

_MIN_REPEAT_FRACTION = 0.1  # real diffusion series have under 0.05
_MAX_SIMILAR_DIFFERENCE = 0.3  # more than drift and motion cause
_MAX_PAIR_DISTANCE = 8  # in volumes; drift and motion make more distant repeats differ
_MIN_PAIRED_LENGTH = 6
_MIN_SIGN_AGREEMENT = 0.7  # 85% of the steps alternate
_NOISE_LAG = 2  # along both in-plane axes; noise this far apart is uncorrelated
_COHERENCE_WIDTH = 3
_SAMPLE_SHAPE = 4, 128, 128
_SAMPLE_LENGTH = 24  # along each non-spatial axis
_EPSILON = 1e-30


@dataclass(frozen=True)
class RepeatStructure:
    """How the volumes of a series repeat each other.

    Attributes
    ----------
    axes
        The non-spatial axes along which any contrast is repeated.
    paired_axes
        Those of `axes` along which two contrasts alternate, as labels and controls do.
    weight
        From 0, for distinct contrasts, to 1, for many repeats of one or two contrasts.
    """

    axes: tuple[int, ...] = ()
    paired_axes: tuple[int, ...] = ()
    weight: float = 0


def detect_repeats(data: Array) -> RepeatStructure:
    """Compare the volumes of `data`, on a sample of bounded size."""
    layout = AxisLayout(data.shape)
    if layout.volume_count == 1 or min(layout.spatial_shape[1:]) <= _NOISE_LAG:
        return RepeatStructure()
    planes = _read_planes(data, is_strided=False)
    fractions = {
        axis: _estimate_repeat_fraction(planes, axis)
        for axis, length in enumerate(layout.series_shape)
        if length > 1
    }
    axes = tuple(axis for axis, fraction in fractions.items() if fraction > _MIN_REPEAT_FRACTION)
    weights = [_compute_weight(data, axis, fractions[axis]) for axis in axes]
    # A few noisy diffusion volumes can look alike and alternate by chance.
    pairable_axes = [axis for axis in axes if fractions[axis] > _REPEAT_FRACTION_RANGE[0]]
    return RepeatStructure(
        axes=axes,
        paired_axes=tuple(axis for axis in pairable_axes if _is_alternating(planes, axis)),
        weight=max(weights, default=0),
    )


def _estimate_repeat_fraction(planes: np.ndarray, axis: int) -> float:
    """Return the fraction of nearby pairs along `axis` whose signals are nearly equal."""
    differences, distances = _compute_differences(planes, axis)
    nearby = differences[distances <= _MAX_PAIR_DISTANCE]
    return float(np.interp(nearby, _REPEAT_DIFFERENCE_RANGE, [1, 0]).mean())


def _is_alternating(planes: np.ndarray, axis: int) -> bool:
    """Return whether the mean intensity rises and falls in turn along `axis`."""
    means = np.moveaxis(planes, axis, 0).reshape(planes.shape[axis], -1).mean(1)
    signs = np.sign(np.diff(means))
    signs[::2] *= -1
    return len(means) >= _MIN_PAIRED_LENGTH and abs(signs.mean()) > _MIN_SIGN_AGREEMENT


def _compute_weight(data: Array, axis: int, repeat_fraction: float) -> float:
    repeat_count = data.shape[axis] ** 2 / AxisLayout(data.shape).volume_count
    planes = _read_planes(data, is_strided=True)
    # Sorted diffusion shells repeat too, but their purpose is the contrast between them.
    differences, _ = _compute_differences(planes, axis)
    similar_fraction = np.mean(differences < _MAX_SIMILAR_DIFFERENCE)
    return float(
        np.interp(repeat_fraction, _REPEAT_FRACTION_RANGE, [0, 1])
        * np.interp(repeat_count, _REPEAT_COUNT_RANGE, [0, 1])
        * np.interp(similar_fraction, _SIMILAR_FRACTION_RANGE, [0, 1])
        * np.interp(_compute_coherence(planes, axis), _COHERENCE_RANGE, [_THERMAL_WEIGHT, 1])
    )


def _compute_coherence(planes: np.ndarray, axis: int) -> float:
    """Return the spatial autocorrelation of the fluctuations along `axis`; 0 for thermal noise."""
    fluctuations = planes - planes.mean(axis, keepdims=True)
    # Smoothing favors wide fluctuations over thermal noise.
    smoothed = ndimage.uniform_filter(
        fluctuations, _COHERENCE_WIDTH, mode="constant", axes=(-2, -1)
    )
    lag = _COHERENCE_WIDTH - 1 + _NOISE_LAG
    diagonals = (_split_by_lag(view, lag) for view in (smoothed, smoothed[..., ::-1]))
    covariance = sum(np.sum(leading * trailing) for leading, trailing in diagonals) / 2
    return float(covariance / (np.sum(smoothed[..., lag:, lag:] ** 2) + _EPSILON))


def _split_by_lag(planes: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two shifted views, whose products hold the smooth signal and none of the noise."""
    return planes[..., lag:, lag:], planes[..., :-lag, :-lag]


def _read_planes(data: Array, is_strided: bool) -> np.ndarray:
    """Return the mean of the central slices of some volumes, scaled to a peak of 1.

    The volumes span each non-spatial axis if `is_strided`, and are consecutive otherwise.
    """
    layout = AxisLayout(data.shape)
    limits = layout.replace_spatial([_SAMPLE_LENGTH] * data.ndim, _SAMPLE_SHAPE)
    region = [
        slice(max(length - limit, 0) // 2, (length + limit) // 2)
        for length, limit in zip(data.shape, limits, strict=True)
    ]
    if is_strided:
        for axis, length in enumerate(layout.series_shape):
            region[axis] = slice(None, None, math.ceil(length / _SAMPLE_LENGTH))
    sample = to_numpy(data[tuple(region)])
    sample = sample.reshape(sample.shape[: layout.spatial_axes.stop])
    sample = np.abs(sample) if np.iscomplexobj(sample) else sample
    planes = np.nan_to_num(sample, posinf=0, neginf=0).mean(-3, np.float64)
    return planes / (np.abs(planes).max() or 1)


def _compute_differences(planes: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return for each pair along `axis` the relative RMS difference in signal, and the distance."""
    planes = np.moveaxis(planes, axis, 0)
    leading, trailing = (
        view.reshape(len(planes), -1) for view in _split_by_lag(planes, _NOISE_LAG)
    )
    products = leading @ trailing.T
    first, second = np.triu_indices(len(planes), 1)
    signal_energy = products[first, first] + products[second, second]
    difference_energy = signal_energy - products[first, second] - products[second, first]
    ratios = difference_energy.clip(0) / np.maximum(signal_energy / 2, _EPSILON)
    return np.sqrt(ratios), second - first
