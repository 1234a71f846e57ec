"""The choice of library and threads for one tensor operation.

On the CPU the library is NumPy, working in the tensors' own memory: its BLAS has a symmetric
product, and is up to three times as fast as torch's on AMD.
"""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import parallel_map

BLOCK_SIZE = 2**19  # elements: fits the cache, and keeps float32 sums short


def get_array_module(x: torch.Tensor) -> ModuleType:
    return np if x.device.type == "cpu" else torch


def get_native_view(x: torch.Tensor) -> Any:
    """Return `x` as an array of `get_array_module(x)`, without a copy."""
    return x.resolve_conj().numpy() if get_array_module(x) is np else x


def split_range(length: int, count: int) -> list[slice]:
    """Split `range(length)` into at most `count` spans of equal size."""
    count = max(1, min(length, count))
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def split_for_threads(x: torch.Tensor, length: int) -> list[slice]:
    """Split `range(length)` into one span per thread, if `x` is large enough to benefit."""
    thread_count = torch.get_num_threads() if get_array_module(x) is np else 1
    return split_range(length, min(thread_count, 2 * x.numel() // BLOCK_SIZE))


def map_spans[R](x: torch.Tensor, work: Callable[[slice], R], spans: list[slice]) -> list[R]:
    """Apply `work` to each span, in parallel if `x` is on the CPU."""
    return parallel_map(work, spans) if get_array_module(x) is np else list(map(work, spans))
