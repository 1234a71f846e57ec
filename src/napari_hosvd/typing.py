"""Type aliases that several packages share. Nothing heavy is imported at run time."""

import os
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import dask.array
    import torch
    import zarr

type LazyArray = dask.array.Array | zarr.Array
type Array = np.ndarray | torch.Tensor | LazyArray
type Device = str | torch.device
type PathLike = str | os.PathLike[str]
type Ranks = tuple[int, ...]
