"""The structural similarity of every window in a tile."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from napari_hosvd.core.backend.tensors import allocate_tensor

_WINDOW_WIDTH = 7
_K1, _K2 = 0.01, 0.03  # Wang et al. (2004), section III-C
_UNSCALED_RANGE = (1e-3, 1e6)  # data ranges whose squares are safe in float32


class LocalSimilarity:
    """Computes the SSIM of consecutive tiles in one buffer, which therefore stays in the cache.

    `shape` is that of the whole data, whose values have this `midpoint` and the range `peak`.
    """

    def __init__(self, shape: Sequence[int], midpoint: float, peak: float) -> None:
        self.window = [min(_WINDOW_WIDTH, length - 1 + length % 2) for length in shape]
        self._midpoint, self._peak = midpoint, peak
        self._buffer = torch.empty(2, 0)

    def compute_scores(
        self, x: torch.Tensor, y: torch.Tensor, is_finite: torch.Tensor | None
    ) -> torch.Tensor:
        """Return the SSIM of each window inside the tile, using only voxels where `is_finite`."""
        y = y.to(torch.result_type(x, y))
        if self._buffer.shape[1] < 4 * y.numel():
            self._buffer = allocate_tensor((2, 4 * y.numel()), y)

        # The sum and the difference need four window sums, where x and y need five.
        # Centering them prevents cancellation in the variances under a large offset.
        moments = self._buffer[0, : 4 * y.numel()].view(4, *y.shape)
        values = moments[:2]
        torch.sub(x, y, out=values[1])
        torch.sub(y, self._midpoint, out=values[0])
        torch.add(values[1], values[0], alpha=2, out=values[0])
        peak = self._peak
        if not _UNSCALED_RANGE[0] < peak < _UNSCALED_RANGE[1]:
            values.div_(peak)
            peak = 1.0
        count: Any = math.prod(self.window)
        degrees_of_freedom: Any = max(count - 1, 1)
        if is_finite is not None:
            values.masked_fill_(~is_finite, 0)
            count = self._sum_windows(is_finite.to(y.dtype)[None], torch.empty_like(self._buffer))[
                0
            ]
            degrees_of_freedom = (count - 1).clamp(min=1)
        torch.square(values, out=moments[2:])

        sums, variances = self._sum_windows(moments, self._buffer).split(2)
        if is_finite is None:
            variances.addcmul_(sums, sums, value=-1 / count)
        else:
            variances.sub_(sums * sums / count)
        # Both fractions are (a - b) / (a + b), with a from the sum and b from the difference.
        sums[0].add_(count * (2 * self._midpoint * peak / self._peak))
        sums.square_()
        sums[0].add_(2 * (_K1 * peak * count) ** 2)
        variances[0].add_(2 * (_K2 * peak) ** 2 * degrees_of_freedom)
        for a, b in (sums, variances):
            b.add_(a)
            a.div_(b).sub_(0.5)
        scores = sums[0].mul_(variances[0]).mul_(4)
        return scores[..., : y.shape[-1] - self.window[-1] + 1]

    def _sum_windows(self, data: torch.Tensor, buffer: torch.Tensor) -> torch.Tensor:
        """Sum each of a stack of tiles over windows. The last axis keeps its length."""
        for axis, width in enumerate(self.window[:-1], start=1):
            windows = data.unfold(axis, width, 1)
            shape = windows.shape[:-1]
            data = torch.sum(windows, -1, out=buffer[axis % 2, : shape.numel()].view(shape))
        # One loop over all rows is faster. Windows that cross two rows are discarded later.
        windows = data.view(-1).unfold(0, self.window[-1], 1)
        sums = buffer[len(self.window) % 2, : data.numel()]
        torch.sum(windows, -1, out=sums[: len(windows)])
        return sums.view(data.shape)
