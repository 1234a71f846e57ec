"""Scoring a result against a second acquisition of the same object."""

import math
from typing import Any

import numpy as np

from napari_hosvd.arrays import binarize_mask, check_mask_shape, is_lazy
from napari_hosvd.core.backend.devices import resolve_device
from napari_hosvd.core.backend.tensors import check_image, to_numpy
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device

_CHUNK_BYTES = 2**23


def compute_repeat_gain(
    result: Any,
    repeat: Array,
    *,
    noisy: Array | None = None,
    mask: Array | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> float:
    """Compute the reduction of the mean squared error, in dB, from a second acquisition.

    With acquisitions y₁ and y₂, the noise variance is v = mean((y₁ − y₂)²) / 2, and the error of
    a result d made from y₁ alone is mean((d − y₂)²) − v. The gain is 10·log₁₀(v / error).

    Parameters
    ----------
    result : Denoised or array
        The result for the first acquisition. The repeat keeps its noise floor, so denoise with
        ``preserve_noise_floor=True`` for a fair score.
    repeat : array
        The second acquisition, aligned with the first. Motion between them counts as noise.
    noisy : array, optional
        The first acquisition. Required if `result` is an array.
    mask : array, optional
        The voxels to score; by default, those that are brighter than the mean.
    device : str
        Validated as in every computation. The sums are taken on the CPU, in float64.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    float
        Negative if denoising did harm; infinite if the error is too small to measure.

    Examples
    --------
    >>> first, second = np.random.default_rng(0).normal(100, 5, (2, 40, 40, 40))
    >>> half_noise = (first + 100) / 2
    >>> round(nh.compute_repeat_gain(half_noise, second, noisy=first))
    6
    """
    resolve_device(device)
    is_result = hasattr(result, "residual")
    if noisy is None and not is_result:
        raise InputError("For a result that is an array, give the denoiser's input as noisy=.")
    denoised = _convert_to_dask(result.data if is_result else result)
    first = (
        denoised + _convert_to_dask(result.residual) if noisy is None else _convert_to_dask(noisy)
    )
    second = _convert_to_dask(repeat)
    for name, array in (("repeat", second), ("noisy input", first)):
        if array.shape != denoised.shape:
            raise InputError(
                f"The {name} has shape {array.shape}, but the result {denoised.shape}."
            )

    progress(0, 1)
    is_scored = np.isfinite(denoised) & np.isfinite(first) & np.isfinite(second)
    denoised, first, second = (np.where(is_scored, array, 0) for array in (denoised, first, second))
    if mask is None:
        brightness = (abs(first) + abs(second)).mean(tuple(range(first.ndim)[:-3]))
        is_scored &= brightness >= brightness.mean().compute()
    else:
        inside = binarize_mask(_convert_to_dask(mask))
        check_mask_shape(inside.shape, denoised.shape)
        is_scored &= inside
    distances = [(abs(array - second) ** 2 * is_scored).sum() for array in (first, denoised)]
    input_distance, result_distance = np.asarray(np.stack(distances))
    progress(1, 1)
    if input_distance == 0:
        raise InputError("The repeat does not differ from the input within the mask.")
    relative_error = 2 * result_distance / input_distance - 1
    return -10 * math.log10(relative_error) + 0.0 if relative_error > 0 else math.inf


def _convert_to_dask(data: Array) -> Any:
    import dask.array as da  # slow to import

    from napari_hosvd.core.backend.chunked import as_dask

    data = check_image(data)
    if is_lazy(data):
        array = as_dask(data)
    else:
        array = da.from_array(to_numpy(data), chunks=f"{_CHUNK_BYTES}B", name=False)
    return array.astype(np.result_type(array.dtype, np.float64))
