"""Measurements of images on one grid. They access no layer, so a worker thread can run them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_hosvd.core.metrics.roi import compute_roi_statistics
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.model.inputs import LayerArray
from napari_hosvd.progress import Progress, ignore_progress

type TableRow = dict[str, str | int | float | None]
type NamedImages = Mapping[str, LayerArray]

_MAX_FIXED_NOTATION = 1e7


@dataclass(frozen=True, eq=False)
class Curves:
    """The `values` of each image, by name, at the same `positions` in `unit`."""

    positions: np.ndarray
    values: dict[str, np.ndarray]
    unit: str

    def to_rows(self) -> list[TableRow]:
        """Return one table row per position."""
        names = [f"position ({self.unit})", *self.values]
        columns = [self.positions.tolist(), *(curve.tolist() for curve in self.values.values())]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def format_value(value: float, digit_count: int = 4) -> str:
    """Round to `digit_count` significant digits, without an exponent for typical intensities."""
    is_integral = 10 ** (digit_count - 1) <= abs(value) < _MAX_FIXED_NOTATION
    return f"{value:.0f}" if is_integral else f"{value:.{digit_count}g}"


def compute_roi_table(
    images: NamedImages,
    labels: LayerArray,
    volume_index: tuple[int, ...] = (),
    cnr_label: int | None = None,
    progress: Progress = ignore_progress,
) -> list[TableRow]:
    """Return one row per label and image, for the volume at `volume_index` of a series.

    The CNR is against `cnr_label`, by default the lowest label. Labels that have the axes of a
    series apply to every volume, whichever they were painted in.
    """
    check_available_memory(math.prod(labels.shape) * labels.dtype.itemsize, "The label image")
    labels = np.asarray(labels)
    if labels.ndim > 3:
        labels = labels.max(axis=tuple(range(labels.ndim - 3)))
    regions = ndimage.find_objects((labels != 0).view(np.uint8))
    if not regions:
        return []
    # The copy keeps the rows consistent while the user continues to paint.
    labels = labels[regions[0]].copy()
    statistics = {}
    for done, (name, image) in enumerate(images.items()):
        progress(done, len(images))
        statistics[name] = compute_roi_statistics(image[(*volume_index, *regions[0])], labels)
    label_values = list(next(iter(statistics.values())))
    if cnr_label is None:
        cnr_label = min(label_values, default=0)
    return [
        {
            "label": label,
            "image": name,
            "voxel_count": by_label[label].voxel_count,
            "mean": by_label[label].mean,
            "std": by_label[label].std,
            "snr": by_label[label].snr,
            "cnr": (
                by_label[label].compute_cnr(by_label[cnr_label])
                if label != cnr_label and cnr_label in by_label
                else None
            ),
            "cnr_label": cnr_label,
        }
        for label in label_values
        for name, by_label in statistics.items()
    ]


def compute_line_profile(
    images: NamedImages,
    vertices: np.ndarray,
    spacing: Sequence[float],
    unit: str,
    volume_index: tuple[int, ...] = (),
) -> Curves:
    """Interpolate each image linearly along a path of spatial indices; NaN outside the image."""
    index_distances, distances = (
        np.cumsum([0, *np.linalg.norm(np.diff(vertices, axis=0) * scale, axis=1)])
        for scale in (1, np.asarray(spacing))
    )
    steps = np.linspace(0, index_distances[-1], round(index_distances[-1]) + 1)
    points = np.array([np.interp(steps, index_distances, column) for column in vertices.T])
    shape = np.array(next(iter(images.values())).shape[len(volume_index) :][: len(points)])
    start = np.clip(np.floor(points.min(axis=1)), 0, shape - 1).astype(int)
    stop = np.clip(np.ceil(points.max(axis=1)), 0, shape - 1).astype(int) + 1
    region: tuple[int | slice, ...] = (*volume_index, *map(slice, start.tolist(), stop.tolist()))
    is_outside = ((points < -0.5) | (points > shape[:, None] - 0.5)).any(axis=0)
    values = {}
    for name, image in images.items():
        block = _read_real(image[region])
        samples = ndimage.map_coordinates(block, points - start[:, None], order=1, mode="nearest")
        values[name] = np.where(is_outside, np.nan, samples)
    return Curves(np.interp(steps, index_distances, distances), values, unit)


def compute_time_course(
    images: NamedImages, index: tuple[int | slice, ...], time_step: float | None
) -> Curves:
    """Return the values at `index`, which has one slice, against seconds or the volume index."""
    values = {name: _read_real(image[index]) for name, image in images.items()}
    positions = np.arange(len(next(iter(values.values()))))
    return Curves(positions * (time_step or 1), values, "s" if time_step else "volume")


def compute_tsnr_map(
    series: LayerArray, axis: int, progress: Progress = ignore_progress
) -> np.ndarray:
    """Return the mean over the standard deviation along `axis`, and 0 where that is 0."""
    mean, variance = _compute_moments(series, axis, progress)
    tsnr = np.divide(mean, np.sqrt(variance), out=np.zeros_like(mean), where=variance != 0)
    return tsnr.astype(np.float32)


def compute_rms_map(
    series: LayerArray, axis: int, progress: Progress = ignore_progress
) -> np.ndarray:
    """Return the root mean square along `axis`."""
    mean, variance = _compute_moments(series, axis, progress)
    return np.sqrt(mean**2 + variance).astype(np.float32)


def _compute_moments(
    series: LayerArray, axis: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the population variance, reading one slab of slices at a time."""
    if len(series.shape) < 4:
        raise InputError(f"This map needs a series, but the scan has shape {series.shape}.")
    shape = series.shape[:axis] + series.shape[axis + 1 :]
    check_available_memory(24 * math.prod(shape), "The map")
    mean, variance = np.empty(shape), np.empty(shape)
    slice_count = shape[-3]
    # A lazy series is read chunk by chunk.
    step = getattr(series, "chunksize", (1,) * 3)[-3]
    for start in range(0, slice_count, step):
        progress(start, slice_count)
        slab = np.s_[..., start : start + step, :, :]
        values = _read_real(series[slab])
        with np.errstate(invalid="ignore"):
            mean[slab], variance[slab] = values.mean(axis), values.var(axis)
    return mean, variance


def _read_real(array: LayerArray) -> np.ndarray:
    """Return `array` in float64, and its magnitude if it is complex."""
    values = np.asarray(array)
    return (abs(values) if np.iscomplexobj(values) else values).astype(float)
