"""Remove the noise floor from a lazy array, block by block."""

import dask.array as da
import numpy as np
import torch

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.core.backend.chunked import compute_array, get_block_shape, read_region
from napari_hosvd.core.backend.devices import run_on_device
from napari_hosvd.core.backend.regions import Region, get_relative_region, pad_region
from napari_hosvd.core.backend.tensors import to_numpy, to_tensor
from napari_hosvd.core.noise.floor import get_neighborhood_radii, remove_floor_from_noisy
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.typing import Device, LazyArray


def remove_floor_lazily(data: LazyArray, noise: NoiseEstimate, device: Device) -> da.Array:
    """Return `remove_floor_from_noisy` of `data`, as a Dask array."""
    layout = AxisLayout(data.shape)
    radii = get_neighborhood_radii(layout)

    def compute_block(region: Region) -> np.ndarray:
        padded = pad_region(region, radii, data.shape)
        block = read_region(data, padded)

        def remove_floor(target: torch.device) -> torch.Tensor:
            return remove_floor_from_noisy(to_tensor(block, target), noise.crop(padded), layout)

        corrected = run_on_device(remove_floor, device, block)
        return to_numpy(corrected[get_relative_region(region, padded)])

    dtype = get_working_dtype(data.dtype)
    return compute_array(compute_block, data.shape, dtype, get_block_shape(data))
