"""Wavelet smoothing by BayesShrink, as the paper prepares its reference volumes."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import pywt
import torch

from napari_hosvd.core.backend.devices import run_on_device
from napari_hosvd.core.backend.missing_values import fill_missing
from napari_hosvd.core.backend.tensors import (
    check_image,
    check_in_memory,
    convert_like_input,
    copy_to_host,
    to_tensor,
)
from napari_hosvd.core.wavelets.transform import (
    decompose_level,
    get_filter_centers,
    get_subband,
    reconstruct_level,
)
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE, WAVELET
from napari_hosvd.typing import Array, Device
from napari_hosvd.validation import check_number

WAVELETS = tuple(name for name in pywt.wavelist(kind="discrete") if pywt.Wavelet(name).orthogonal)

_MEDIAN_OF_REAL_NOISE = NormalDist().inv_cdf(0.75)
_MEDIAN_OF_COMPLEX_NOISE = math.sqrt(math.log(2))
_UNSCALED_RANGE = (1e-8, 1e8)  # peak magnitudes whose squares are safe in float32
_STEP_COUNT = 2  # decomposition, then thresholding with reconstruction


def check_wavelet(wavelet: str) -> None:
    if wavelet not in WAVELETS:
        raise InputError(
            f"The wavelet must be an orthogonal one (haar, db1 to db38, sym2 to sym20, "
            f"coif1 to coif17 or dmey), not {wavelet!r}."
        )


def wavelet_smooth(
    data: Array,
    *,
    wavelet: str = WAVELET,
    levels: int | None = None,
    sigma: float | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Any:
    """Soft-threshold every detail subband of a periodic wavelet transform by BayesShrink.

    The transform is PyWavelets' ``wavedecn(mode="periodization")`` over all axes longer than 1.
    A masked background (0, NaN or the minimum) is excluded from the thresholds.

    Parameters
    ----------
    data : array
        A NumPy array or a tensor with at least 2 axes, real or complex.
    wavelet : str
        An orthogonal wavelet: haar, dbN, symN, coifN or dmey.
    levels : int, optional
        The number of decompositions. By default the largest at which the shortest axis is as
        long as the filter, and at least 1.
    sigma : float, optional
        The noise's standard deviation. By default it comes from the median of the finest subband.
    device, progress
        As in `denoise`.

    Returns
    -------
    array
        The smoothed data, in its own units. NaN and infinite voxels are unchanged.

    References
    ----------
    Chang, Yu and Vetterli (2000), "Adaptive wavelet thresholding for image denoising and
    compression", IEEE Transactions on Image Processing 9(9).
    """
    data = check_image(data)
    check_in_memory(data, "Wavelet smoothing")
    check_wavelet(wavelet)
    shape = [length for length in data.shape if length > 1] or [1]
    if levels is None:
        levels = max(pywt.dwtn_max_level(shape, wavelet), 1)
    max_levels = max(shape).bit_length()
    if not (isinstance(levels, int | np.integer) and 1 <= levels <= max_levels):
        raise InputError(f"The levels must be an integer from 1 to {max_levels}, not {levels!r}.")
    if sigma is not None:
        check_number("noise level sigma", sigma)
    check_available_memory(4 * math.prod(shape) * max(data.dtype.itemsize, 4), "Wavelet smoothing")

    def smooth_on_device(target: torch.device) -> torch.Tensor:
        return _smooth_tensor(to_tensor(data, target).view(shape), wavelet, levels, sigma, progress)

    return convert_like_input(run_on_device(smooth_on_device, device, data).view(data.shape), data)


def _smooth_tensor(
    data: torch.Tensor, wavelet: str, levels: int, sigma: float | None, progress: Progress
) -> torch.Tensor:
    progress(0, _STEP_COUNT)
    filled, missing = data, None
    low, high = _compute_extrema(data)
    if not math.isfinite(high - low):
        missing = ~data.isfinite()
        filled = data.masked_fill(missing, 0)
        low, high = _compute_extrema(filled)
    centers = get_filter_centers(filled, wavelet)
    is_minimum = centers == low
    foreground = (centers != 0) & ~(is_minimum & (is_minimum.count_nonzero() > 1))

    peak = max(high, -low)
    scale = peak if peak and not _UNSCALED_RANGE[0] < peak < _UNSCALED_RANGE[1] else 1.0
    if scale != 1:
        filled = filled / scale
    if missing is not None:
        filled = fill_missing(filled, missing)

    coefficients, buffer = decompose_level(filled, wavelet)
    progress(1, _STEP_COUNT)
    if sigma is None:
        sigma = scale * _estimate_sigma(get_subband(coefficients, 1), foreground)
    foreground_fraction = int(foreground.count_nonzero()) / foreground.numel() or 1.0
    noise = _compute_removed_noise(
        coefficients, buffer, data.shape, wavelet, levels, sigma / scale, foreground_fraction
    )
    progress(2, _STEP_COUNT)
    return torch.sub(data, noise, alpha=scale, out=noise)


def _compute_extrema(data: torch.Tensor) -> tuple[float, float]:
    low, high = (torch.view_as_real(data) if data.is_complex() else data).aminmax()
    return float(low), float(high)


def _estimate_sigma(finest: torch.Tensor, foreground: torch.Tensor) -> float:
    # NumPy's selection is several times faster than torch's.
    values = copy_to_host(finest.abs())
    values = values[copy_to_host(foreground) & (values > 0)]
    if values.size == 0:
        return 0.0
    unit_median = _MEDIAN_OF_COMPLEX_NOISE if finest.is_complex() else _MEDIAN_OF_REAL_NOISE
    middle = values.size // 2
    values.partition(middle)
    lower_median = values[: values.size - middle].max()
    return float(lower_median + values[middle]) / 2 / unit_median


def _compute_removed_noise(
    coefficients: torch.Tensor,
    buffer: torch.Tensor,
    shape: torch.Size,
    wavelet: str,
    levels: int,
    sigma: float,
    foreground_fraction: float,
) -> torch.Tensor:
    """Return what soft thresholding removes from the data. It overwrites both tensors."""
    coarse: torch.Tensor | float = 0.0
    if levels > 1:
        low = get_subband(coefficients, 0).contiguous()
        coarse = _compute_removed_noise(
            *decompose_level(low, wavelet),
            low.shape,
            wavelet,
            levels - 1,
            sigma,
            foreground_fraction,
        )

    # The last axis is not split, so that the inner loops below stay long.
    *leading, last = coefficients.shape
    pairs = coefficients.view(*(n for length in leading for n in (length // 2, 2)), last)
    energy = torch.mul(pairs, pairs.conj(), out=buffer.view(pairs.shape)).real
    for axis in range(0, pairs.ndim - 1, 2):
        energy = energy.mean(axis, keepdim=True)
    variance = energy.unflatten(-1, (-1, 2)).mean(-2) / foreground_fraction
    signal = (variance - sigma * sigma).clamp(min=torch.finfo(variance.dtype).tiny).sqrt()
    threshold = (sigma * (sigma / signal)).tile(last // 2)
    if pairs.is_complex():
        torch.mul(pairs.sgn(), pairs.abs().minimum(threshold), out=pairs)
    else:
        pairs.clamp_(-threshold, threshold)
    get_subband(coefficients, 0)[...] = coarse
    return reconstruct_level(coefficients, buffer, shape, wavelet)
