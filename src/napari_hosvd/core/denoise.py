"""The public denoising functions, one per registered method."""

from collections.abc import Iterable
from typing import Any

from napari_hosvd.core.denoiser import Denoiser
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.result import Denoised
from napari_hosvd.methods import ONE_STEP, PATCH
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE, NOISE, STRENGTH, Settings
from napari_hosvd.typing import Array, Device
from napari_hosvd.validation import convert_ranks


def denoise(
    data: Array,
    *,
    ranks: Iterable[int] | None = None,
    sigma: Any = None,
    noise: str = NOISE,
    coil_count: int | None = None,
    preserve_noise_floor: bool = False,
    repair_slices: bool = False,
    compression: float | None = None,
    max_error: float | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Denoised:
    """Denoise `data` by one-step HOSVD.

    With `ranks` and no other option this is exactly `one_step_hosvd`. Without `ranks`,
    `compression` or `max_error`, it takes the ranks with the least expected error.

    Parameters
    ----------
    data : array, (p₁, …, p_d) with d ≥ 2
        NumPy, torch, Dask or Zarr; the last two give lazy results. NaN voxels stay NaN.
    ranks : sequence of d ints, optional
        Each between 1 and the length of its axis.
    sigma : float, array or NoiseEstimate, optional
        The noise level for automatic ranks, or a map of it. Estimated if not given.
    noise : {"auto", "gaussian", "rician"}
        Rician bias is removed before the fit if this is "rician", or if the ranks are automatic
        and the data looks Rician.
    coil_count : int, optional
        The number of coils combined by sum of squares; 1 is Rician noise. Estimated if not given.
    preserve_noise_floor : bool
        Keep the expected magnitude, as `dwidenoise` does, instead of removing the noise floor.
    repair_slices : bool
        First fill the slices that `detect_outlier_slices` finds, by `complete_tensor`.
    compression : float, optional
        Take the best ranks that store at most 1/`compression` of the numbers.
    max_error : float, optional
        Take the most compact ranks at which ‖residual‖ / ‖data‖ is at most this.
    device : str
        "auto" takes CUDA, then MPS, then the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    Denoised
        With `.data`, `.residual`, `.ranks`, `.sigma` and `.tucker`.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = 5 + np.random.default_rng(0).normal(size=(20, 30, 40))
    >>> denoise(noisy, sigma=1).ranks
    (1, 1, 1)
    """
    settings = Settings(
        method=ONE_STEP.name,
        ranks=None if ranks is None else convert_ranks(ranks),
        compression=compression,
        max_error=max_error,
        noise=noise,
        coil_count=coil_count,
        preserve_noise_floor=preserve_noise_floor,
        repair_slices=repair_slices,
        device=str(device),
    )
    return _run_once(data, settings, sigma, None, progress)


def denoise_patches(
    data: Array,
    *,
    sigma: Any = None,
    noise: str = NOISE,
    coil_count: int | None = None,
    preserve_noise_floor: bool = False,
    repair_slices: bool = False,
    strength: float = STRENGTH,
    mask: Array | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Denoised:
    """Denoise `data` by shrinking the HOSVD of groups of similar patches.

    Parameters
    ----------
    data : array, (y, x), (z, y, x) or (volumes, …, z, y, x)
        NumPy, torch, Dask or Zarr; the last two give lazy results. NaN voxels stay NaN, and a
        background of zeros stays zero. Complex data is denoised with its phase removed.
    sigma : float, array or NoiseEstimate, optional
        The noise level, or a map of it. Estimated if not given.
    noise : {"auto", "gaussian", "rician"}
        Rician noise is stabilised first, and its bias is removed.
    coil_count : int, optional
        As in `denoise`.
    preserve_noise_floor, repair_slices : bool
        As in `denoise`.
    strength : float
        The noise is taken to be this many times σ; 0 changes nothing.
    mask : array, optional
        Only voxels where it is not zero are changed. A series can take one volume's mask.
    device : str
        "auto" takes CUDA, then MPS, then the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    Denoised
        With `.data`, `.residual`, `.sigma` and `.noise`.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = 5 + np.random.default_rng(0).normal(size=(20, 30, 40))
    >>> bool(denoise_patches(noisy, sigma=1).data.std() < 0.1)
    True
    """
    settings = Settings(
        method=PATCH.name,
        strength=strength,
        noise=noise,
        coil_count=coil_count,
        preserve_noise_floor=preserve_noise_floor,
        repair_slices=repair_slices,
        device=str(device),
    )
    return _run_once(data, settings, sigma, mask, progress)


def _run_once(
    data: Array, settings: Settings, sigma: Any, mask: Array | None, progress: Progress
) -> Denoised:
    """Run `settings` with `sigma`, which is None, a scalar, a map or a `NoiseEstimate`."""
    is_map = isinstance(sigma, NoiseEstimate | list | tuple) or getattr(sigma, "ndim", 0) > 0
    if not is_map:
        settings = settings.replace(sigma=sigma.item() if hasattr(sigma, "item") else sigma)
    denoiser = Denoiser(data, device=settings.device, once=True)
    return denoiser.run(settings, noise_map=sigma if is_map else None, mask=mask, progress=progress)
