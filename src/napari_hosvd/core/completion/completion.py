"""Filling the missing voxels of an array by tensor completion."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from napari_hosvd.arrays import binarize_mask, get_working_dtype, is_lazy
from napari_hosvd.core.backend.devices import get_array_device, lock_device, run_on_device
from napari_hosvd.core.backend.missing_values import fill_missing
from napari_hosvd.core.backend.regions import get_relative_region
from napari_hosvd.core.backend.tensors import check_image, convert_like_input, to_numpy, to_tensor
from napari_hosvd.core.completion.blocks import list_blocks
from napari_hosvd.core.completion.iteration import iterate_to_convergence
from napari_hosvd.core.completion.rank_search import search_ranks, select_held_out_voxels
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.progress import Progress, ignore_progress, scale_progress
from napari_hosvd.provenance import Provenance, create_provenance
from napari_hosvd.settings import DEVICE, SEED
from napari_hosvd.typing import Array, Device, Ranks
from napari_hosvd.validation import check_integer, check_ranks

_SEARCH_WORK_FRACTION = 0.6
_WORKING_COPY_COUNT = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Completed:
    """The result of `complete_tensor`.

    Attributes
    ----------
    data : array
        The input with its missing voxels filled, as the same kind of array.
    ranks : tuple of int
        The Tucker ranks of the fit; those of one block, if the ranks were chosen.
    held_out_error : float or None
        The mean absolute error on the held-out voxels, if the ranks were chosen on them.
    """

    data: Any = field(repr=False)
    ranks: Ranks
    held_out_error: float | None

    @property
    def provenance(self) -> Provenance:
        return create_provenance("complete_tensor", ranks=list(self.ranks))


def complete_tensor(
    data: Array,
    missing_mask: Array | None = None,
    *,
    ranks: Iterable[int] | None = None,
    seed: int = SEED,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Completed:
    """Fill missing voxels by iterated one-step HOSVD. Observed voxels are left unchanged.

    Parameters
    ----------
    data : array, (p₁, …, p_d) with d ≥ 2
        NumPy, torch, Dask or Zarr. The slices with missing voxels must fit in memory.
    missing_mask : array, optional
        True or non-zero at the voxels to fill; it must broadcast to `data`. NaN and infinite
        voxels never enter the fit, and without a mask they are the ones that are filled.
    ranks : sequence of d ints, optional
        The ranks of the whole array. By default, a series or a large volume is completed in
        blocks, at the ranks that best predict held-out voxels.
    seed : int
        Seeds the choice of held-out voxels.
    device : str
        "auto" takes CUDA, then MPS, then the CPU.
    progress : callable, optional
        Called with (done, total); it can raise `Cancelled`.

    Returns
    -------
    Completed
        With `.data`, `.ranks` and `.held_out_error`.

    Examples
    --------
    >>> data = np.outer(np.arange(1.0, 21), np.arange(1.0, 21))
    >>> data[4, 9] = np.nan
    >>> round(float(nh.complete_tensor(data, ranks=(1, 1)).data[4, 9]))
    50
    """
    data = check_image(data)
    check_integer("seed", seed)
    shape = tuple(data.shape)
    given_ranks = None if ranks is None else check_ranks(ranks, shape)
    mask = _read_mask(data, missing_mask)
    is_series = len(shape) > 3 and given_ranks is None
    slice_axis, region = _select_slices(mask, shape) if is_series else (None, (...,))
    part_mask = np.broadcast_to(mask, shape)[region]
    if not part_mask.any():
        return Completed(data=_copy_array(data), ranks=given_ranks or shape, held_out_error=None)
    required_bytes = _WORKING_COPY_COUNT * part_mask.size * max(4, data.dtype.itemsize)
    check_available_memory(required_bytes, f"Tensor completion of shape {part_mask.shape}")
    result = _copy_array(data)

    def complete_part(target: torch.device) -> Completed:
        tensor = to_tensor(result[region], target)
        is_requested = torch.from_numpy(part_mask.copy()).to(target)
        missing = is_requested | ~tensor.isfinite()
        fit = _complete_in_memory(tensor, missing, given_ranks, slice_axis, seed, progress)
        filled = _apply_observed_bounds(fit.data, missing).where(is_requested, tensor)
        result[region] = convert_like_input(filled, data)
        return Completed(data=result, ranks=fit.ranks, held_out_error=fit.held_out_error)

    completed = run_on_device(complete_part, device, data)
    progress(1, 1)
    return completed


def _complete_in_memory(
    tensor: torch.Tensor,
    missing: torch.Tensor,
    ranks: Ranks | None,
    slice_axis: int | None,
    seed: int,
    progress: Progress,
) -> Completed:
    if missing.all():
        raise InputError("Every voxel is missing; completion needs observed voxels.")
    if ranks is not None:
        filled = iterate_to_convergence(_interpolate(tensor, missing), missing, ranks, progress)
        return Completed(data=filled, ranks=ranks, held_out_error=None)
    filled = _interpolate(tensor, missing)
    held_out = select_held_out_voxels(filled, missing, seed)
    hidden = missing | held_out
    blocks = list_blocks(tensor.shape, slice_axis)
    search_progress = scale_progress(progress, 0, _SEARCH_WORK_FRACTION)
    best = search_ranks(
        tensor, _interpolate(tensor, hidden), hidden, held_out, blocks, slice_axis, search_progress
    )
    blocks = [block for block in blocks if missing[block.centre].any()]
    bounds = np.linspace(_SEARCH_WORK_FRACTION, 1, len(blocks) + 1)
    result = filled.clone()
    for (window, centre), (start, stop) in zip(blocks, pairwise(bounds), strict=True):
        block_progress = scale_progress(progress, start, stop)
        block = iterate_to_convergence(filled[window], missing[window], best.ranks, block_progress)
        result[centre] = block[get_relative_region(centre, window)]
    return Completed(data=result, ranks=best.ranks, held_out_error=best.error)


def _apply_observed_bounds(filled: torch.Tensor, missing: torch.Tensor) -> torch.Tensor:
    """Keep non-negative data non-negative, and the masked background of a series zero."""
    observed = filled.masked_fill(missing, 0)
    if not filled.is_complex() and observed.min() >= 0:
        filled = filled.clamp(min=0)
    if filled.ndim > 3:
        is_observed = (~missing).flatten(0, -4).any(0)
        filled = filled.masked_fill(is_observed & ~observed.flatten(0, -4).any(0), 0)
    return filled


def _interpolate(tensor: torch.Tensor, missing: torch.Tensor) -> torch.Tensor:
    """Fill within each volume, whose contrast may be its own, unless a whole one is missing."""
    batch_axes = max(tensor.ndim - 3, 0)
    has_missing_volume = bool(missing.flatten(batch_axes).all(-1).any())
    return fill_missing(tensor, missing, 0 if has_missing_volume else batch_axes)


def _read_mask(data: Any, missing_mask: Any) -> np.ndarray:
    """Return the mask as booleans with as many axes as `data`, without broadcasting it."""
    if missing_mask is None:
        check_available_memory(8 * math.prod(data.shape), "Finding the missing voxels")
        return ~np.isfinite(to_numpy(data))
    mask = to_numpy(missing_mask) if isinstance(missing_mask, torch.Tensor) else missing_mask
    mask = np.asarray(mask)
    mask_shape, shape = mask.shape, tuple(data.shape)
    mask = np.array(mask, copy=None, ndmin=len(shape))
    if mask.dtype.kind not in "biuf":
        raise InputError(f"The missing_mask must hold booleans or numbers, not {mask.dtype}.")
    if mask.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(mask.shape, shape, strict=True)
    ):
        raise InputError(
            f"The missing_mask has shape {mask_shape}, which does not broadcast to {shape}."
        )
    return binarize_mask(mask)


def _select_slices(mask: np.ndarray, shape: tuple[int, ...]) -> tuple[int, tuple[Any, ...]]:
    """Return a spatial axis, and the index of its slices with missing voxels or next to those."""
    selections = {}
    for axis in range(len(shape) - 3, len(shape)):
        is_affected = mask.any(tuple(other for other in range(len(shape)) if other != axis))
        selections[axis] = ndimage.binary_dilation(np.broadcast_to(is_affected, shape[axis]))
    axis = min(selections, key=lambda k: (selections[k].mean(), shape[k]))
    return axis, (*[slice(None)] * axis, np.flatnonzero(selections[axis]).tolist())


def _copy_array(data: Any) -> Any:
    """Return a writable array of the working type, which is lazy if `data` is."""
    if is_lazy(data):
        import dask.array as da

        return da.asarray(data).astype(get_working_dtype(data.dtype)).copy()
    source_device = get_array_device(data)
    with lock_device(source_device):
        return convert_like_input(to_tensor(data, source_device).clone(), data)
