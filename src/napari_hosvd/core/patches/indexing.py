"""Operations on overlapping boxes of voxels: tiles, patches and sliding windows."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

FIXED_POINT_SCALE = 2**10
"""Factor applied to values before `accumulate_values` rounds them."""


def compute_flat_indices(coordinates: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Return the flat index in `shape` of every combination of the per-axis `coordinates`."""
    return np.ravel_multi_index(np.ix_(*coordinates), shape).ravel()


def gather_values(source: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Return `source[indices]` along the first axis, by the fastest call for the device."""
    if source.device.type == "cpu" and source.ndim > 1:
        return torch.from_numpy(source.numpy().take(indices.numpy(), 0))
    return source.index_select(0, indices.ravel()).unflatten(0, indices.shape)


def accumulate_values(total: torch.Tensor, indices: torch.Tensor, values: torch.Tensor) -> None:
    """Round `values` in place, and add them to `total` at `indices` along its last axis.

    Sums of integers are exact, so the result does not depend on the order of a GPU's additions.
    """
    total.scatter_add_(-1, indices.expand_as(values), values.round_())


def reduce_windows(
    values: torch.Tensor,
    widths: Sequence[int],
    reduce: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """Reduce every window of `widths` that fits in the last axes of `values`."""
    for axis, width in enumerate(widths, -len(widths)):
        original, covered = values, 1
        # Square and multiply: each binary digit doubles the window, and may add one voxel.
        for digit in f"{width:b}"[1:]:
            length = original.shape[axis] - 2 * covered - int(digit) + 1
            values = reduce(values.narrow(axis, 0, length), values.narrow(axis, covered, length))
            if digit == "1":
                values = reduce(values, original.narrow(axis, 2 * covered, length))
            covered = 2 * covered + int(digit)
    return values


def sum_windows(values: torch.Tensor, widths: Sequence[int]) -> torch.Tensor:
    """Return the sum of every window of `widths` that fits in the last axes of `values`."""
    return reduce_windows(values, widths, torch.add)
