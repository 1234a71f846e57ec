"""Adding known noise to an image."""

import math
from typing import Any

import numpy as np
import torch

from napari_hosvd.arrays import get_working_dtype, is_lazy
from napari_hosvd.core.backend.devices import lock_device, resolve_device, run_on_device
from napari_hosvd.core.backend.parallel import parallel_map
from napari_hosvd.core.backend.regions import Region, get_full_region, get_relative_region
from napari_hosvd.core.backend.tensors import check_image, convert_like_input, to_numpy, to_tensor
from napari_hosvd.core.noise.generator import SEGMENT_LENGTH, NoiseGenerator
from napari_hosvd.core.noise.model import MODELS
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.settings import DEVICE, NOISE_LEVEL, SEED
from napari_hosvd.typing import Array, Device
from napari_hosvd.validation import check_choice, check_integer, check_number

_BACKGROUND_LEVEL = 0.1  # of the root mean square intensity


def add_noise(
    data: Array,
    *,
    level: float = NOISE_LEVEL,
    model: str = MODELS[0],
    seed: int | None = SEED,
    sigma: float | None = None,
    variation: float = 1.0,
    zero_fill: float = 1.0,
    masked: bool = False,
    coil_count: int = 1,
    device: Device = DEVICE,
) -> Any:
    """Add simulated scanner noise to an image.

    Parameters
    ----------
    data : array
        The clean image, with two or more axes.
    level : float
        λ: the noise's standard deviation as a fraction of the root mean square intensity.
    model : {"gaussian", "rician"}
        "rician" takes the magnitude of the image plus complex Gaussian noise. Complex data gets
        Gaussian noise of the same total variance, split between its channels.
    seed : int or None
        The same seed gives the same noise on every device and for any chunking.
        None gives new noise each time.
    sigma : float, optional
        The standard deviation in the data's units; replaces `level`.
    variation : float
        The ratio of σ at the centre to σ at the corners, as with an array of surface coils.
        `sigma` is then the root mean square.
    zero_fill : float
        The factor by which k-space was zero-filled along the last two axes, which correlates the
        noise. `sigma` is the level after filling, and the image itself is not blurred.
    masked : bool
        Whether to set the background around the object to zero afterwards.
    coil_count : int
        The number of coils in a sum of squares, for the "rician" model.
    device : str
        "auto", "cpu", "cuda" or "mps".

    Returns
    -------
    array
        The noisy image: a tensor for a tensor, a lazy Dask array for Dask or Zarr, else NumPy.

    Examples
    --------
    >>> round(float(nh.add_noise(np.zeros((100, 100)), sigma=3).std()))
    3
    """
    data = check_image(data)
    check_choice("noise model", model, MODELS)
    check_number("noise level", level)
    check_number("noise variation", variation, 1)
    check_number("zero-filling factor", zero_fill, 1)
    if sigma is not None:
        check_number("noise level sigma", sigma)
    if seed is not None:
        check_integer("seed", seed)
    check_integer("coil_count", coil_count, 1)
    if coil_count > 1 and model != "rician":
        raise InputError(f"coil_count={coil_count} needs model='rician', not {model!r}.")
    generator = NoiseGenerator(
        shape=tuple(data.shape),
        model=model,
        coil_count=coil_count,
        seed_sequence=np.random.SeedSequence(seed),
        sigma=convert_level_to_sigma(data, level) if sigma is None else float(sigma),
        variation=variation,
        zero_fill=zero_fill,
        background_threshold=convert_level_to_sigma(data, _BACKGROUND_LEVEL) if masked else None,
    )
    if is_lazy(data):
        return _add_noise_lazily(data, generator, device)
    check_available_memory(20 * math.prod(data.shape), "Adding noise", "crop the image first")
    region = get_full_region(data.shape)

    def compute_on_device(target: torch.device) -> Any:
        return convert_like_input(generator.add_noise(to_tensor(data, target), region), data)

    return run_on_device(compute_on_device, device, data)


def convert_level_to_sigma(data: Array, level: float) -> float:
    """Return the paper's κ = λ‖X‖/√N over the finite voxels, where λ is `level`."""
    check_number("noise level", level)
    image = check_image(data)
    if is_lazy(image):
        import dask

        from napari_hosvd.core.backend.chunked import as_dask

        chunks = as_dask(image).to_delayed().ravel()
        results = dask.compute(*map(dask.delayed(_compute_finite_norm), chunks))
    else:
        row_count = max(SEGMENT_LENGTH * len(image) // math.prod(image.shape), 1)
        results = parallel_map(
            lambda start: _compute_finite_norm(image[start : start + row_count]),
            range(0, len(image), row_count),
        )
    norms, counts = zip(*results, strict=True)
    return level * math.hypot(*norms) / math.sqrt(sum(counts) or 1)


def _add_noise_lazily(data: Any, generator: NoiseGenerator, device: Device) -> Any:
    from napari_hosvd.core.backend.chunked import compute_array, get_block_bytes, read_region

    target = resolve_device(device, data)
    slice_size = math.prod(data.shape[-2:])
    check_available_memory(40 * slice_size, "Adding noise to one slice", "crop the image first")

    def compute_region(region: Region) -> np.ndarray:
        slab = (*region[:-2], *get_full_region(data.shape[-2:]))
        voxels = read_region(data, slab)
        with lock_device(target):
            noisy = generator.add_noise(to_tensor(voxels, target), slab)
            return to_numpy(noisy[get_relative_region(region, slab)])

    slice_count = max(get_block_bytes() // (8 * slice_size), 1)
    chunks = (*[1] * data.ndim, slice_count, *data.shape[-2:])[-data.ndim :]
    dtype = get_working_dtype(data.dtype)
    if generator.model == "rician":
        dtype = np.finfo(dtype).dtype
    return compute_array(compute_region, data.shape, dtype, chunks)


def _compute_finite_norm(chunk: Array) -> tuple[float, int]:
    """Return the norm of the finite values, and their number."""
    values = to_numpy(chunk).ravel()
    is_finite = np.isfinite(values)
    values = values if is_finite.all() else values[is_finite]
    peak = float(np.abs(values).max(initial=0))
    return (peak and peak * float(np.linalg.norm(values / peak))), len(values)
