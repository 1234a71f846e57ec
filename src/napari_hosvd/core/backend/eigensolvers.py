"""Eigendecomposition of Gram matrices."""

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import use_side_stream
from napari_hosvd.core.backend.tensors import copy_to_host

_MIN_GPU_LENGTH = 128  # below this, the CPU is faster


def compute_eigenpairs(
    gram: np.ndarray, device: torch.device, stream_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues in descending order, and the eigenvectors as columns.

    Threads with different values of `stream_index` run concurrently on CUDA.
    """
    if device.type != "cuda" or len(gram) < _MIN_GPU_LENGTH:
        values, vectors = np.linalg.eigh(gram)
    else:
        with use_side_stream(device, stream_index):
            values, vectors = map(
                copy_to_host, torch.linalg.eigh(torch.from_numpy(gram).to(device))
            )
    return values[::-1].clip(0), np.ascontiguousarray(vectors[:, ::-1])
