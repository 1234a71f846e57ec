"""Detecting slices whose signal dropped out in one volume of a series."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from napari_hosvd.core.backend.devices import resolve_device
from napari_hosvd.core.backend.tensors import check_image, to_numpy
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device

MIN_VOLUME_COUNT = 3
# On a logarithmic scale, halfway between no loss and the loss of half of the signal.
MIN_LOG_DROP = math.log(2) / 2
# A drop must also exceed this many robust standard deviations of its slice over the volumes.
MIN_DROP_SCORE = 3.0
# Only slices with this fraction of the strongest slice's energy decide which axis was sliced.
MIN_OBJECT_SIGNAL = 0.5

_MAD_TO_SIGMA = 1.4826
_MIN_RELATIVE_SIGNAL = 1e-3  # keeps the logarithm of an empty slice finite
_SPATIAL_AXES = (-3, -2, -1)


def detect_outlier_slices(
    series: Array,
    *,
    axis: int | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Any:
    """Find the slices of a series that lost signal, as motion causes in diffusion scans.

    A slice is an outlier if its signal is at least 29% below what the same slice in the other
    volumes predicts, relative both to its whole volume and to the neighbouring slices.

    Parameters
    ----------
    series : array, (volumes, …, z, y, x)
        NumPy, torch, Dask or Zarr, with at least 3 volumes. Complex data counts by its magnitude.
    axis : int, optional
        The spatial axis along which the slices were acquired. By default, the one whose outliers
        account for the most lost signal, or else the shortest.
    device : str
        Validated as in every computation. The slice sums are taken on the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    array of bool
        True for each outlier. Its two in-plane axes have length 1, so it broadcasts to `series`.
        It is a tensor if `series` is one, and otherwise a NumPy array.

    Examples
    --------
    >>> series = np.random.default_rng(0).normal(100, 5, size=(8, 10, 16, 16))
    >>> series[3, 6] *= 0.5
    >>> np.argwhere(nh.detect_outlier_slices(series)).tolist()
    [[3, 6, 0, 0]]
    """
    series = check_image(series)
    resolve_device(device, series)
    shape = tuple(series.shape)
    if math.prod(shape[:-3]) < MIN_VOLUME_COUNT:
        raise InputError(
            f"Outlier slices are found in a series of at least {MIN_VOLUME_COUNT} volumes, "
            f"with axes (volumes, z, y, x), but the data has shape {shape}."
        )
    if axis is not None and axis not in (*_SPATIAL_AXES, *range(len(shape) - 3, len(shape))):
        raise InputError(f"The slice axis must be one of the last three axes, not {axis!r}.")
    axes = _SPATIAL_AXES if axis is None else (axis % len(shape) - len(shape),)
    profiles = _compute_slice_profiles(series, progress)
    drops = {candidate: _find_drops(profiles[candidate]) for candidate in axes}
    slice_axis = max(axes, key=lambda k: (_sum_lost_signal(profiles[k], drops[k]), -shape[k]))
    spatial_shape = [shape[k] if k == slice_axis else 1 for k in _SPATIAL_AXES]
    is_outlier = (drops[slice_axis] > 0).reshape(*shape[:-3], *spatial_shape)
    return series.new_tensor(is_outlier).bool() if hasattr(series, "new_tensor") else is_outlier


def _compute_slice_profiles(series: Any, progress: Progress) -> dict[int, np.ndarray]:
    """Per axis, Σ weight·value and Σ weight² of each slice, as (2, volumes, slices).

    The weight is the mean volume, which makes the first sum a matched filter for tissue.
    """
    indices = list(np.ndindex(tuple(series.shape[:-3])))

    def read_volume(step: int) -> np.ndarray:
        progress(step, 2 * len(indices))
        return np.abs(to_numpy(series[indices[step % len(indices)]]))

    total = sum(np.nan_to_num(read_volume(step), posinf=0) for step in range(len(indices)))
    weight = np.asarray(total) / (np.max(total) or 1)
    sums: dict[int, list[list[np.ndarray]]] = {axis: [] for axis in _SPATIAL_AXES}
    for step in range(len(indices), 2 * len(indices)):
        volume = read_volume(step)
        is_finite = np.isfinite(volume)
        terms = (np.where(is_finite, volume, 0) * weight, is_finite * weight * weight)
        for axis, subscripts in zip(_SPATIAL_AXES, ("zyx->z", "zyx->y", "zyx->x"), strict=True):
            sums[axis].append([np.einsum(subscripts, term) for term in terms])
    progress(1, 1)
    return {axis: np.array(rows, np.float64).swapaxes(0, 1) for axis, rows in sums.items()}


def _sum_lost_signal(profile: np.ndarray, drops: np.ndarray) -> float:
    """Sum the signal lost in slices through the object; at its rim, motion looks like a drop."""
    signal = np.median(profile[0], 0)
    return float((drops * signal)[:, signal >= MIN_OBJECT_SIGNAL * signal.max()].sum())


def _find_drops(profile: np.ndarray) -> np.ndarray:
    """Return the fraction of the signal that each (volume, slice) outlier lost; 0 elsewhere."""
    products, weights = profile
    drops = np.zeros(products.shape)
    is_occupied = (np.median(products, 0) > 0) & (weights > 0).any(0)
    if is_occupied.sum() < 2:
        return drops
    is_measured = weights[:, is_occupied] > 0
    signal = products[:, is_occupied] / np.where(is_measured, weights[:, is_occupied], 1)
    signal = np.log(np.maximum(signal, _MIN_RELATIVE_SIGNAL * np.median(signal, 0).max() + 1e-300))
    # Median polish. The upper quartile tolerates a volume in which every other slice dropped.
    signal -= np.quantile(signal, 0.75, axis=1, keepdims=True, method="lower")
    deviation = signal - np.median(signal, 0)
    deviation -= np.quantile(deviation, 0.75, axis=1, keepdims=True, method="higher")
    # Contrast that differs between volumes, as at b = 0, changes gradually across the slices.
    neighbours = ndimage.rank_filter(deviation, -2, size=(1, 5), mode="mirror")
    spread = _MAD_TO_SIGMA * np.median(np.abs(deviation - np.median(deviation, 0)), 0)
    threshold = np.maximum(MIN_LOG_DROP, MIN_DROP_SCORE * spread)
    is_outlier = is_measured & (np.minimum(neighbours, 0) - deviation > threshold)
    drops[:, is_occupied] = np.where(is_outlier, -np.expm1(deviation), 0)
    return drops
