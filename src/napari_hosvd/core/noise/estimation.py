"""Estimating the noise in an image, and completing what the caller knows of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_hosvd.arrays import is_complex
from napari_hosvd.core.backend.devices import resolve_device
from napari_hosvd.core.backend.parallel import run_single_threaded
from napari_hosvd.core.backend.tensors import check_image, to_numpy
from napari_hosvd.core.noise.field import Field
from napari_hosvd.core.noise.measurement import MAX_LEVEL_BLOCK_COUNT, NoiseSource, measure_noise
from napari_hosvd.core.noise.model import WHITE, NoiseEstimate
from napari_hosvd.core.noise.sampling import select_evenly
from napari_hosvd.core.noise.spectrum import Spectrum, infer_channel_lags
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress, ignore_progress, scale_progress
from napari_hosvd.settings import DEVICE, NOISE, NOISE_MODELS
from napari_hosvd.typing import Array, Device
from napari_hosvd.validation import check_choice, check_integer, check_number

MIN_RELATIVE_SIGMA = 1e-3
"""A given map is kept above this fraction of its root mean square, because it is a divisor."""
WHITE_TOLERANCE = 0.7
"""A given σ is white noise if the finest detail holds at least this fraction of σ²."""


def estimate_noise(
    data: Array,
    *,
    repeat: Array | None = None,
    noise_scan: Array | None = None,
    noise: str = NOISE,
    coil_count: int | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> NoiseEstimate:
    """Estimate an image's noise: its level, map, spatial correlation and distribution.

    Parameters
    ----------
    data : array
        NumPy, torch, Dask or Zarr, with two or more axes. The volumes of a series come first.
        Only a sample of bounded size is read.
    repeat : array, optional
        A second acquisition of the same shape. The noise is measured in the difference, in which
        motion and pulsation count as noise.
    noise_scan : array, optional
        One or more volumes without signal, on the same voxel grid and with the same scaling.
    noise : {"auto", "gaussian", "rician"}
        The distribution. "auto" selects Rician only on evidence that the data is a magnitude.
    coil_count : int, optional
        The number of coils in a sum-of-squares magnitude. By default it is estimated.
    device : str
        A tensor is sampled on its own device; the statistics are computed on the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    NoiseEstimate
        The denoisers accept it as ``sigma=``.

    Examples
    --------
    >>> noisy = nh.add_noise(np.full((40, 40, 40), 100.0), sigma=5)
    >>> estimate = nh.estimate_noise(noisy)
    >>> round(estimate.sigma), estimate.is_reliable
    (5, True)
    """
    data = _check_arguments(data, noise, coil_count, device)
    if repeat is not None and noise_scan is not None:
        raise InputError("repeat and noise_scan are mutually exclusive; got both.")
    if noise_scan is not None:
        return _measure_noise_scan(data, check_image(noise_scan), noise, coil_count, progress)
    if repeat is not None:
        repeat = check_repeat(repeat, data)
    estimate = _measure(NoiseSource(data, repeat), noise, coil_count, progress)
    if repeat is not None and estimate.sigma == 0:
        raise InputError("The repeat does not differ from the data; give a second acquisition.")
    return estimate


def resolve_noise(
    data: Array,
    sigma: Any = None,
    noise: str = NOISE,
    device: Device = DEVICE,
    *,
    coil_count: int | None = None,
    progress: Progress = ignore_progress,
) -> NoiseEstimate:
    """Estimate what `sigma` leaves open. It is None, a number, a map or a `NoiseEstimate`."""
    data = _check_arguments(data, noise, coil_count, device)
    shape = tuple(data.shape)
    if isinstance(sigma, NoiseEstimate):
        if sigma.shape != shape:
            raise InputError(f"The noise estimate has shape {sigma.shape}, but the data {shape}.")
        if noise == "gaussian":
            return replace(sigma, model=noise, coil_count=1)
        if noise == "rician" or coil_count:
            return replace(sigma, model="rician", coil_count=coil_count or sigma.coil_count)
        return sigma
    given = None if sigma is None else _check_sigma(sigma, shape)
    estimate = _measure(NoiseSource(data), noise, coil_count, progress)
    return estimate if given is None else _replace_level(estimate, given)


def check_repeat(repeat: Array, data: Array) -> Array:
    """Return `repeat` as an array, if it has the shape of `data` and is complex only if that is."""
    repeat = check_image(repeat)
    if tuple(repeat.shape) != tuple(data.shape):
        raise InputError(
            f"The repeat has shape {tuple(repeat.shape)}, but the data {tuple(data.shape)}."
        )
    if is_complex(repeat) != is_complex(data):
        raise InputError(f"The repeat has type {repeat.dtype}, but the data {data.dtype}.")
    return repeat


def _check_arguments(data: Array, noise: str, coil_count: int | None, device: Device) -> Array:
    data = check_image(data)
    check_choice("noise model", noise, NOISE_MODELS)
    resolve_device(device, data)
    if coil_count is not None:
        check_integer("coil_count", coil_count, 1)
        if noise == "gaussian":
            raise InputError(f"coil_count={coil_count} does not apply to noise='gaussian'.")
    if is_complex(data) and (noise == "rician" or coil_count):
        raise InputError("Complex data has Gaussian noise; only its magnitude is Rician.")
    return data


def _measure(
    source: NoiseSource, noise: str, coil_count: int | None, progress: Progress
) -> NoiseEstimate:
    return run_single_threaded(lambda: measure_noise(source, noise, coil_count, progress))


def _measure_noise_scan(
    data: Array, scan: Array, noise: str, coil_count: int | None, progress: Progress
) -> NoiseEstimate:
    """Return the noise of `data`, with the level and correlation of the noise-only `scan`."""
    series_shape = AxisLayout(data.shape).series_shape
    scan_ndim = len(AxisLayout(scan.shape).series_shape)
    spatial_shape = tuple(data.shape[len(series_shape) :])
    if tuple(scan.shape[scan_ndim:]) != spatial_shape:
        raise InputError(
            f"The noise_scan has shape {tuple(scan.shape)}, but the data's volumes {spatial_shape}."
        )
    source = NoiseSource(scan, is_noise_only=True)
    measured = _measure(
        source, "auto", None if is_complex(scan) else coil_count, scale_progress(progress, 0, 0.5)
    )
    if measured.sigma == 0:
        raise InputError("The noise_scan holds no noise: its voxels are constant or missing.")
    sigma, lags = measured.sigma, measured.correlation[scan_ndim:]
    if measured.model == "rician":
        lags = tuple(map(infer_channel_lags, lags))
        coil_count = None if noise == "gaussian" or is_complex(data) else measured.coil_count
    # The σ of complex data covers both channels.
    sigma *= math.sqrt((1 + is_complex(data)) / (1 + is_complex(scan)))

    grid, coordinates = measured.profile.grid, measured.profile.coordinates[scan_ndim:]
    grid = np.array(grid.reshape(grid.shape[scan_ndim:]), ndmin=data.ndim)
    profile = Field(grid, (*map(np.zeros, series_shape), *coordinates))
    volume = select_evenly(series_shape, 1)
    if sample := NoiseSource(data).read_sample(volume, MAX_LEVEL_BLOCK_COUNT):
        in_object = sample.grid.evaluate_field(profile, volume)[
            0, sample.nodes[sample.is_foreground]
        ]
        rms = math.sqrt(np.mean(in_object**2))
        sigma, profile = sigma * rms, replace(profile, grid=grid / rms)
    return replace(
        _measure(NoiseSource(data), noise, coil_count, scale_progress(progress, 0.5, 1)),
        sigma=sigma,
        profile=profile,
        correlation=(WHITE,) * len(series_shape) + lags,
        floor_fraction=1.0,
        uncertainty=measured.uncertainty,
    )


def _check_sigma(sigma: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a number or a map as an array that broadcasts to `shape`."""
    if not isinstance(sigma, list | tuple) and getattr(sigma, "ndim", 0) == 0:
        sigma = sigma.item() if hasattr(sigma, "item") else sigma
        check_number("noise level sigma", sigma)
        return np.full((1,) * len(shape), sigma, np.float64)
    try:
        sigma = check_image(sigma)
    except InputError:
        raise InputError("sigma must be one number, or a map of numbers like the image.") from None
    padded = (1,) * (len(shape) - sigma.ndim) + tuple(sigma.shape)
    if len(padded) > len(shape) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise InputError(f"The noise map has shape {tuple(sigma.shape)}, but the data {shape}.")
    check_available_memory(12 * math.prod(padded), "The noise map", "give one number for sigma")
    values = to_numpy(sigma).reshape(padded)
    if np.iscomplexobj(values) or (values < 0).any() or np.isinf(values).any():
        raise InputError("The noise map must hold finite numbers of at least 0.")
    if np.isnan(values).all():
        raise InputError("The noise map holds only NaN.")
    return values


def _replace_level(estimate: NoiseEstimate, given: np.ndarray) -> NoiseEstimate:
    """Return `estimate` with the `given` σ. Where a map is 0 or NaN, the estimate's is kept."""
    peak, is_known = float(np.nanmax(given)), given > 0
    profile, sigma = Field.constant(1, estimate.shape), peak
    if peak and not (given == peak).all():
        relative = (given / peak).astype(np.float32, copy=False)
        sigma = peak * math.sqrt(np.mean(relative**2, where=is_known, dtype=np.float64))
        relative *= peak / sigma
        if not is_known.all():
            lengths = zip(given.shape, estimate.shape, strict=True)
            indices = [slice(None) if n > 1 else slice(m // 2, m // 2 + 1) for n, m in lengths]
            measured = estimate.profile.select(indices).values() * (estimate.sigma / sigma)
            relative = np.where(is_known, relative, measured)
        profile = Field.from_grid(relative.clip(MIN_RELATIVE_SIGMA), estimate.shape)
    # If white noise of this level fits, any correlation belongs to what the caller calls signal.
    finest_gain = math.prod(Spectrum((4,), (lags,)).gains[-1] for lags in estimate.correlation)
    is_white = estimate.max_sigma * math.sqrt(finest_gain / WHITE_TOLERANCE) >= sigma
    correlation = (WHITE,) * len(estimate.shape) if is_white else estimate.correlation
    return replace(
        estimate,
        sigma=sigma,
        profile=profile,
        correlation=correlation,
        floor_fraction=1.0,
        uncertainty=0.0,
    )
