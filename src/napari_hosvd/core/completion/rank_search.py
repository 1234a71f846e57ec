"""Choosing the ranks of a completion by the error on held-out voxels."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from napari_hosvd.core.completion.blocks import Block
from napari_hosvd.core.completion.iteration import MAX_ITERATION_COUNT, update_fill
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, scale_progress
from napari_hosvd.typing import Ranks

MAX_HELD_OUT_FRACTION = 0.1
MIN_IMPROVEMENT = 0.003  # of the held-out error, per iteration and per rank
RANK_GROWTH = 1.25
MAX_FAILED_RANK_COUNT = 3
SAMPLE_SIZE = 400_000  # voxels in the blocks that the search fits


@dataclass(frozen=True)
class Candidate:
    """Ranks, the sampled blocks as they fill them, and the mean absolute held-out error."""

    ranks: Ranks
    tensors: list[torch.Tensor]
    error: float


def select_held_out_voxels(tensor: torch.Tensor, missing: torch.Tensor, seed: int) -> torch.Tensor:
    """Return observed voxels in the pattern of the `missing` ones, by shifting that pattern."""
    shifts = [(length // 2, axis) for axis, length in enumerate(missing.shape)]
    if tensor.ndim > 3:
        # A b = 0 volume cannot be predicted like the others, so shift onto similar volumes.
        levels = tensor.abs().flatten(1).mean(1)
        weights = missing.flatten(1).sum(1)
        costs = [
            float((weights * (levels.roll(-n) - levels).abs()).sum()) for n in range(len(tensor))
        ]
        shifts = [(int(shift), 0) for shift in np.argsort(costs)] + shifts
    for shift, axis in shifts:
        held_out = missing.roll(shift, axis) & ~missing
        if count := int(held_out.sum()):
            break
    else:
        raise InputError("Too few voxels are observed to choose the ranks on; give ranks.")
    limit = max(MAX_HELD_OUT_FRACTION * int((~missing).sum()), 1)
    if count > limit:
        order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
        held_out[held_out.clone()] = (order < limit).to(missing.device)
    return held_out


def search_ranks(
    truth: torch.Tensor,
    initial: torch.Tensor,
    hidden: torch.Tensor,
    held_out: torch.Tensor,
    blocks: list[Block],
    slice_axis: int | None,
    progress: Progress,
) -> Candidate:
    """Minimise the error on the `held_out` voxels of `truth`, by the rank of one axis at a time.

    `hidden` marks the missing and the held-out voxels, at which `initial` holds a first guess.
    The few slices of a block along `slice_axis` need not be adjacent, so they keep full rank.
    """
    magnitudes = truth.abs().where(held_out, 0) + held_out * torch.finfo(truth.real.dtype).tiny
    windows = [block.window for block in blocks if held_out[block.window].any()]
    windows.sort(key=lambda window: -float(magnitudes[window].sum()))
    windows = windows[: math.ceil(SAMPLE_SIZE / truth[windows[0]].numel())]
    masks = [hidden[window] for window in windows]
    indices = [held_out[window].flatten().nonzero()[:, 0] for window in windows]

    def gather_held_out(tensors: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([x.flatten()[index] for x, index in zip(tensors, indices, strict=True)])

    expected = gather_held_out([truth[window] for window in windows])

    def score_candidate(ranks: Ranks, tensors: list[torch.Tensor]) -> Candidate:
        return Candidate(ranks, tensors, float((gather_held_out(tensors) - expected).abs().mean()))

    def fit_candidate(ranks: Ranks, tensors: list[torch.Tensor]) -> Candidate:
        previous_error = math.inf
        for _ in range(MAX_ITERATION_COUNT):
            updates = [update_fill(*pair, ranks) for pair in zip(tensors, masks, strict=True)]
            tensors = [tensor for tensor, _ in updates]
            filled = [fit.where(mask, x) for (x, fit), mask in zip(updates, masks, strict=True)]
            candidate = score_candidate(ranks, filled)
            if not _is_improvement(candidate.error, previous_error):
                break
            previous_error = candidate.error
        return candidate

    shape = tuple(masks[0].shape)
    best = score_candidate(shape, [initial[window] for window in windows])
    for axis, length in enumerate(shape):
        if axis == slice_axis:
            continue
        report_progress = scale_progress(progress, axis / len(shape), (axis + 1) / len(shape))
        ranks, start = _list_candidate_ranks(length), best
        least_error, failure_count = math.inf, 0
        # Ranks ascend until one beats the first guess. Later axes refine that fit, and descend.
        is_ascending = start.ranks == shape
        candidate = start
        for index, rank in enumerate(ranks if is_ascending else ranks[::-1]):
            report_progress(index, len(ranks))
            changed = (*start.ranks[:axis], rank, *start.ranks[axis + 1 :])
            candidate = fit_candidate(changed, (candidate if is_ascending else start).tensors)
            failure_count = 0 if candidate.error < least_error else failure_count + 1
            least_error = min(least_error, candidate.error)
            if _is_improvement(candidate.error, best.error):
                best = candidate
            if failure_count == MAX_FAILED_RANK_COUNT:
                break
    return best


def _is_improvement(error: float, previous_error: float) -> bool:
    return error < (1 - MIN_IMPROVEMENT) * previous_error


def _list_candidate_ranks(length: int) -> list[int]:
    ranks = np.round(RANK_GROWTH ** np.arange(math.log(length, RANK_GROWTH) + 1))
    return np.unique(ranks[ranks < length]).astype(int).tolist()
