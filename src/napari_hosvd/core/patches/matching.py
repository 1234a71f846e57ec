"""Partitioning a tile's patches into groups of similar patches, by a principal-axis tree."""

import math

import torch

from napari_hosvd.core.patches.indexing import gather_values

FEATURE_COUNT = 5
"""Number of leading coefficients by which patches are compared, beside their coordinates."""

_DISTANCE_WEIGHT = 1.8  # σ per patch length
_MAX_ROOT_CHILDREN = 6
_SQUARING_COUNT = 1  # of the covariance matrix, in the power method


def choose_branching(group_count: float) -> list[int]:
    """Return the children per node at each depth of a tree with about `group_count` leaves."""
    # Only the root has more than two children: that saves a depth, and costs no PSNR.
    depth = max(math.ceil(math.log2(group_count / _MAX_ROOT_CHILDREN)), 0)
    return [max(round(group_count / 2**depth), 1), *[2] * depth]


def sort_into_groups(
    coefficients: torch.Tensor, coordinates: torch.Tensor, branching: list[int]
) -> torch.Tensor:
    """Return an order of the patches in which each group is contiguous.

    Each node of the tree is split into equal parts along its first principal axis.

    Parameters
    ----------
    coefficients, coordinates
        (tiles, patches, features): the leading coefficients and the position of each patch.
    branching
        The number of children per node at each depth.

    Returns
    -------
    torch.Tensor
        (tiles × patches,): indices into the first two axes, flattened.
    """
    nodes = torch.cat([coefficients, coordinates * _DISTANCE_WEIGHT], 2)
    order = torch.arange(nodes.shape[:2].numel(), device=nodes.device)
    for child_count in branching:
        nodes -= nodes.mean(1, keepdim=True)
        scores = _compute_principal_axes(nodes) @ nodes.mT
        permutation = _partition_rows(scores[:, 0], child_count).view(len(nodes) * child_count, -1)
        nodes = gather_values(nodes.flatten(0, 1), permutation)
        order = gather_values(order, permutation.ravel())
    return order


def _compute_principal_axes(nodes: torch.Tensor) -> torch.Tensor:
    """Approximate the first principal axis of each centred node, as (nodes, 1, features)."""
    power = nodes.mT @ nodes
    power /= power.amax((1, 2), keepdim=True).add_(1)
    for _ in range(_SQUARING_COUNT):
        power = power @ power
    return power.sum(1, keepdim=True) @ power


def _partition_rows(scores: torch.Tensor, part_count: int) -> torch.Tensor:
    """Return flat indices that split each row of `scores` into equal parts of ascending values."""
    row_count, length = scores.shape
    if scores.device.type == "cpu":
        # NumPy's vectorised selection and sort are 15 and 4 times as fast as torch's sort.
        rows = scores.numpy()
        indices = torch.from_numpy(
            rows.argpartition(length // 2) if part_count == 2 else rows.argsort()
        )
    else:
        indices = scores.argsort(stable=True)
    return indices.add_(torch.arange(0, row_count * length, length, device=scores.device)[:, None])
