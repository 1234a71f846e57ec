"""Distinguishing intensities from labels, masks and phase by their voxels. It needs no torch."""

import math
from typing import Any, Literal

import numpy as np

from napari_hosvd.arrays import is_complex, is_lazy
from napari_hosvd.errors import NotIntensityError

type ImageKind = Literal["intensity", "labels", "mask", "phase"]

RADIAN_RANGES = ((-math.pi, math.pi), (0, 2 * math.pi))
INTEGER_PHASE_RANGES = ((-4096, 4096), (0, 4096), (-2048, 2048), (-3142, 3142))
"""The stored values that span one cycle: Siemens (scaled, raw), Philips and milliradians."""

_SAMPLE_SLICE_COUNT = 6
_MAX_SLICE_SIDE = 512
# Neighbouring voxels are equal in under 30% of the tissue of an 8-bit scan, even a noise-free one.
_MIN_EQUAL_FRACTION = 0.5
# With more distinct values than this, a quantised or enlarged intensity image is plausible.
_FEW_LABELS = 32
_RANGE_TOLERANCE = 0.002
_WRAP_WINDOW = 4
# Noise reaches this mean resultant length in fewer than 1 in 10,000 windows.
_MIN_WRAP_COHERENCE = 0.9
_MIN_WRAP_FRACTION = 0.002

_DESCRIPTIONS = {
    "labels": "a label image, and denoising would mix its labels",
    "mask": "a binary mask, and denoising would blur it",
    "phase": "a phase image, which is denoised only together with its magnitude",
}


def classify_image(data: Any) -> ImageKind:
    """Return what the voxels of `data` represent, judged from a sample of its slices."""
    if len(data.shape) < 2 or 0 in data.shape or is_complex(data):
        return "intensity"
    sample = _sample_slices(data)
    if not np.isfinite(sample).any():
        return "intensity"
    if _is_phase(sample):
        return "phase"
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    if (sample != sample.round()).any():
        return "intensity"
    values, counts = np.unique(sample, return_counts=True)
    if len(values) <= 2:
        return "mask" if len(values) == 2 else "intensity"
    is_labels = _is_piecewise_constant(sample, values[counts.argmax()], len(values))
    return "labels" if is_labels else "intensity"


def check_intensity(kind: str, name: str = "The image") -> None:
    """Raise `NotIntensityError` unless `kind` is "intensity". `name` starts the message."""
    if kind != "intensity":
        raise NotIntensityError(f"{name} is {_DESCRIPTIONS[kind]}.")


def _sample_slices(data: Any) -> np.ndarray:
    """Return float64 slices through the two longest spatial axes of the last volume."""
    if hasattr(data, "detach"):
        data = data.detach()
    volume = data if not is_lazy(data) else _get_central_block(data)
    # The phase of the last echo has the most wraps.
    volume = volume[(-1,) * (volume.ndim - 3)] if volume.ndim > 2 else volume[None]
    volume = volume.swapaxes(0, int(np.argmin(volume.shape)))
    sample = _read_slices(volume, np.arange(len(volume)))
    if not sample.any():  # a small structure can lie between the sampled slices
        is_occupied = _convert_to_numpy((volume != 0).any(2).any(1))
        if is_occupied.any():
            sample = _read_slices(volume, np.flatnonzero(is_occupied))
    return sample


def _get_central_block(data: Any) -> np.ndarray:
    sides = (*[1] * len(data.shape), _SAMPLE_SLICE_COUNT, 128, 128)[-len(data.shape) :]
    return np.asarray(data[tuple(map(_get_central_span, data.shape, sides))])


def _get_central_span(length: int, size: int) -> slice:
    start = max(length - size, 0) // 2
    return slice(start, start + size)


def _read_slices(volume: Any, indices: np.ndarray) -> np.ndarray:
    positions = (np.arange(_SAMPLE_SLICE_COUNT) + 0.5) / _SAMPLE_SLICE_COUNT
    chosen = np.unique(indices[(positions * len(indices)).astype(int)]).tolist()
    rows, columns = (_get_central_span(length, _MAX_SLICE_SIDE) for length in volume.shape[1:])
    return _convert_to_numpy(volume[chosen, rows, columns])


def _convert_to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.cpu().double() if hasattr(array, "cpu") else array, np.float64)


def _is_piecewise_constant(sample: np.ndarray, background: float, value_count: int) -> bool:
    equal_count = pair_count = unit_step_count = 0
    for axis in (1, 2):
        lines = sample.swapaxes(axis, 2)
        steps = np.diff(lines)
        is_counted = lines[..., 1:] != background
        if value_count > _FEW_LABELS:  # discount the copies that nearest-neighbour zoom makes
            is_counted &= steps.any(axis=(0, 1))
        counted = np.abs(steps[is_counted])
        pair_count += counted.size
        equal_count += int((counted == 0).sum())
        unit_step_count += int((counted == 1).sum())
    if value_count > _FEW_LABELS and 4 * unit_step_count > 3 * (pair_count - equal_count):
        return False  # a smooth field, quantised
    return equal_count > _MIN_EQUAL_FRACTION * pair_count


def _is_phase(sample: np.ndarray) -> bool:
    finite = sample[np.isfinite(sample)]
    minimum, maximum = float(finite.min()), float(finite.max())

    def is_spanned(low: float, high: float) -> bool:
        return max(abs(minimum - low), abs(maximum - high)) <= _RANGE_TOLERANCE * (high - low)

    if any(is_spanned(*limits) for limits in RADIAN_RANGES):
        return True
    # Magnitudes and MP2RAGE images also fill 12 bits, but they never wrap around.
    return any(is_spanned(*limits) for limits in INTEGER_PHASE_RANGES) and _has_wraps(
        np.nan_to_num((sample - minimum) / (maximum - minimum), posinf=0, neginf=0)
    )


def _has_wraps(cycles: np.ndarray) -> bool:
    """Return whether windows jump between 0 and 1 where the angle of `cycles` is smooth."""
    slice_count, row_count, column_count = cycles.shape
    rows, columns = row_count // _WRAP_WINDOW, column_count // _WRAP_WINDOW
    windows = cycles[:, : rows * _WRAP_WINDOW, : columns * _WRAP_WINDOW].reshape(
        slice_count, rows, _WRAP_WINDOW, columns, _WRAP_WINDOW
    )
    axes = (2, 4)
    is_wrap = (
        (np.abs(np.exp(2j * np.pi * windows).mean(axes)) > _MIN_WRAP_COHERENCE)
        & (np.ptp(windows, axes) > 0.5)
        # A saturated region beside a masked one is not a wrap.
        & ((windows % 1 == 0).mean(axes) < 0.25)
    )
    return is_wrap.sum() > _MIN_WRAP_FRACTION * is_wrap.size
