"""Evaluate a NumPy function on tensors through a table."""

from collections.abc import Callable

import numpy as np
import torch

_ENTRY_COUNT = 2**14


class LookupTable:
    """A function on [0, ∞) that has a finite limit, sampled uniformly in scale / (x + scale).

    Half of the entries cover arguments below `scale`. Negative arguments count as 0.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], scale: float) -> None:
        self._scale = scale
        centers = (np.arange(_ENTRY_COUNT) + 0.5) / _ENTRY_COUNT
        self._values = function(scale / centers - scale)

    def evaluate(self, arguments: torch.Tensor) -> torch.Tensor:
        """Return the nearest entry for each of `arguments`, as a new tensor."""
        positions = arguments.clamp(min=0).add_(self._scale).reciprocal_().nan_to_num_()
        indices = positions.mul_(self._scale * _ENTRY_COUNT).clamp_(max=_ENTRY_COUNT - 1).int()
        values = arguments.new_tensor(self._values)
        return values.index_select(0, indices.reshape(-1)).view(arguments.shape)
