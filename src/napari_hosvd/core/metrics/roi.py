"""Statistics of the regions of a label image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_hosvd.arrays import check_mask_shape, is_lazy
from napari_hosvd.core.result import Denoised
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device

_SLAB_SIZE = 2**20  # voxels


@dataclass(frozen=True)
class RoiStatistics:
    """The statistics of one region.

    Attributes
    ----------
    mean, std : float
        The mean and the population standard deviation; NaN if `voxel_count` is 0.
    voxel_count : int
        The number of finite values in the region, over all volumes of a series.
    """

    mean: float
    std: float
    voxel_count: int

    @property
    def snr(self) -> float:
        """`mean` / `std`. Anatomy within the region counts as noise."""
        return _divide(self.mean, self.std)

    def compute_cnr(self, other: "RoiStatistics") -> float:
        """Return the absolute difference of the means over the RMS of both standard deviations."""
        return _divide(abs(self.mean - other.mean), math.hypot(self.std, other.std) / math.sqrt(2))


def compute_roi_statistics(
    data: Array | Denoised,
    labels: Array,
    *,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> dict[int, RoiStatistics]:
    """Compute the mean, standard deviation and SNR of `data` in each labelled region.

    Parameters
    ----------
    data : array or Denoised
        NumPy, torch, Dask or Zarr. Complex values count by their magnitude, and NaN and infinite
        values are excluded.
    labels : array
        Integers or booleans, with 0 or NaN outside every region. Labels with the shape of one
        volume pool all volumes of a series.
    device : str
        Validated as in every computation. The sums are taken on the CPU, in float64.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    dict of int to RoiStatistics
        One entry per label, in ascending order.

    Examples
    --------
    >>> data, labels = np.array([[1, 3], [9, 9]]), np.array([[5, 5], [0, 0]])
    >>> region = nh.compute_roi_statistics(data, labels)[5]
    >>> region.mean, region.std, region.snr, region.voxel_count
    (2.0, 1.0, 2.0, 2)
    """
    if device != DEVICE:
        from napari_hosvd.core.backend.devices import resolve_device

        resolve_device(device)
    image = _get_array(data.data if isinstance(data, Denoised) else data, "data")
    label_image = _get_array(labels, "labels")
    check_mask_shape(label_image.shape, image.shape, "label image")
    leading_axes = (slice(None),) * (image.ndim - label_image.ndim)
    length = label_image.shape[0]
    step = max(1, _SLAB_SIZE * length // max(math.prod(image.shape), 1))
    if is_lazy(image):  # read each chunk once
        chunk_length = int(np.max(image.chunks[len(leading_axes)]))
        step = math.ceil(step / chunk_length) * chunk_length
    regions: dict[int, RoiStatistics] = {}
    for start in range(0, length, step):
        progress(start, length)
        slab = slice(start, start + step)
        slab_labels = _read_labels(label_image[slab]).ravel()
        is_labelled = slab_labels != 0
        if is_labelled.any():
            values = _read_array(image[(*leading_axes, slab)]).reshape(-1, len(slab_labels))
            values = values.compress(is_labelled, 1)
            for label, part in _summarize_values(values, slab_labels[is_labelled]).items():
                regions[label] = _merge_statistics(regions.get(label), part)
    progress(length, length)
    return dict(sorted(regions.items()))


def _get_array(array: Any, name: str) -> Any:
    array = array if hasattr(array, "shape") else np.asarray(array)
    if array.ndim == 0 or getattr(array.dtype, "kind", "f") not in "biufc":
        raise InputError(f"The {name} must be an array of numbers, not {type(array).__name__}.")
    return array


def _read_array(array: Any) -> np.ndarray:
    if np.ma.is_masked(array):
        return np.where(array.mask, np.nan, array.data)
    if not hasattr(array, "detach"):
        return np.asarray(array)
    from napari_hosvd.core.backend.tensors import copy_to_host

    return copy_to_host(array)


def _read_labels(array: Any) -> np.ndarray:
    labels = _read_array(array)
    if labels.dtype.kind in "biu":
        return labels
    labels = np.where(np.isnan(labels), 0, labels)
    is_invalid = np.isinf(labels) | (labels != labels.real.round())
    if is_invalid.any():
        raise InputError(f"The labels must be integers, but one is {labels[is_invalid][0]:g}.")
    return labels.real.astype(np.int64)


def _summarize_values(values: np.ndarray, labels: np.ndarray) -> dict[int, RoiStatistics]:
    """Summarize `values`, given as (volume, voxel), by the voxels' `labels`."""
    values = np.abs(values) if np.iscomplexobj(values) else values
    values = values.astype(np.float64)
    # Neighbouring voxels mostly share a label, so sorting and counting runs is much faster.
    starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
    distinct, indices = np.unique(labels[starts], return_inverse=True)
    run_lengths = np.diff(starts, append=len(labels))
    is_missing = ~np.isfinite(values)

    def sum_by_label(terms: np.ndarray) -> np.ndarray:
        terms[is_missing] = 0
        return np.bincount(indices, np.add.reduceat(terms, starts, 1, np.float64).sum(0))

    counts = sum_by_label(~is_missing)
    with np.errstate(invalid="ignore"):
        means = sum_by_label(values) / counts
        values -= means[indices].repeat(run_lengths)
        deviations = np.sqrt(sum_by_label(np.square(values, out=values)) / counts)
    return {
        int(label): RoiStatistics(float(mean), float(std), int(count))
        for label, mean, std, count in zip(distinct, means, deviations, counts, strict=True)
    }


def _merge_statistics(first: RoiStatistics | None, second: RoiStatistics) -> RoiStatistics:
    if first is None or not first.voxel_count:
        return second
    if not second.voxel_count:
        return first
    count = first.voxel_count + second.voxel_count
    weight, shift = second.voxel_count / count, second.mean - first.mean
    variance = (1 - weight) * (first.std**2 + weight * shift**2) + weight * second.std**2
    return RoiStatistics(first.mean + weight * shift, math.sqrt(variance), count)


def _divide(numerator: float, denominator: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.float64(numerator) / denominator)
