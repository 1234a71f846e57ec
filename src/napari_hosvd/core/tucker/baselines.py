"""The two classical Tucker estimators, for comparison with one-step HOSVD."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorly
import torch
from tensorly.decomposition import partial_tucker

from napari_hosvd.core.backend.devices import CPU
from napari_hosvd.core.backend.linalg import compute_energy, convert_matrix_like, promote_to_double
from napari_hosvd.core.backend.tensors import check_image, check_in_memory, move_tensor
from napari_hosvd.core.tucker.initial import InitialDecomposition
from napari_hosvd.core.tucker.solver import OneStepSolver
from napari_hosvd.core.tucker.tensor import Tucker, get_effective_ranks
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device, Ranks
from napari_hosvd.validation import check_ranks

# TensorLy's defaults.
MAX_SWEEPS = 100
TOLERANCE = 1e-4


def plain_hosvd(
    data: Array,
    ranks: Iterable[int],
    *,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Tucker:
    """Project `data` on the leading singular vectors of each unfolding (truncated HOSVD).

    This is step 1 of `one_step_hosvd`, whose parameters and result it shares. For a matrix, it
    is the truncated SVD at the smaller of the two ranks.

    References
    ----------
    De Lathauwer, De Moor and Vandewalle (2000), "A multilinear singular value decomposition",
    SIAM Journal on Matrix Analysis and Applications 21(4).
    """
    data = check_image(data)
    ranks = check_ranks(ranks, data.shape)

    def fit(initial: InitialDecomposition) -> Tucker:
        return Tucker.from_fit(*_compute_truncated_hosvd(initial, ranks), ranks, data)

    return OneStepSolver(data, device=device, progress=progress).run_with_initial(fit, ranks)


def hooi(
    data: Array,
    ranks: Iterable[int],
    *,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Tucker:
    """Run TensorLy's higher-order orthogonal iteration, starting from `plain_hosvd`.

    It sweeps over the axes until the relative residual falls by less than 1e-4, at most 100
    times. The parameters and the result are those of `one_step_hosvd`, but the data must be in
    memory. TensorLy's backend is not changed.

    References
    ----------
    De Lathauwer, De Moor and Vandewalle (2000), "On the best rank-1 and rank-(R₁, R₂, …, R_N)
    approximation of higher-order tensors", SIAM Journal on Matrix Analysis and Applications 21(4).
    """
    data = check_image(data)
    ranks = check_ranks(ranks, data.shape)
    check_in_memory(data, "HOOI")

    def fit(initial: InitialDecomposition) -> Tucker:
        return Tucker.from_fit(*_compute_hooi(initial, ranks, progress), ranks, data)

    return OneStepSolver(data, device=device).run_with_initial(fit, ranks)


BASELINES: dict[str, Callable[..., Tucker]] = {"plain-hosvd": plain_hosvd, "hooi": hooi}


def _compute_truncated_hosvd(initial: InitialDecomposition, ranks: Ranks) -> tuple[Any, list[Any]]:
    return initial.truncate(initial.tensor, ranks), initial.get_factors(ranks)


def _compute_hooi(
    initial: InitialDecomposition, ranks: Ranks, progress: Progress
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    tensor = initial.tensor
    assert isinstance(tensor, torch.Tensor)
    ranks = tuple(get_effective_ranks(ranks).tolist())
    core, factors = _compute_truncated_hosvd(initial, ranks)
    if tensor.device.type == "mps":
        tensor = move_tensor(tensor, CPU)  # TensorLy runs on another thread, and needs an SVD
    core = move_tensor(core, tensor.device)
    factors = [convert_matrix_like(factor, tensor) for factor in factors]
    total_energy = initial.spectra[0].energies.sum() or 1.0

    def compute_residual(core: torch.Tensor) -> float:
        return math.sqrt(max(1 - compute_energy(promote_to_double(core)) / total_energy, 0))

    # TensorLy's `backend_context` restores the backend of all threads, even with
    # `local_threadsafe`. A dedicated thread has its own backend, which is discarded with it.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tensorly.set_backend, "pytorch", local_threadsafe=True).result()
        residual = compute_residual(core)
        for sweep in range(MAX_SWEEPS):
            progress(sweep, sweep + 2)
            (core, factors), _ = thread.submit(
                partial_tucker, tensor, ranks, n_iter_max=1, init=(core, factors)
            ).result()
            previous_residual, residual = residual, compute_residual(core)
            if previous_residual - residual < TOLERANCE:
                break
    return core.contiguous(), factors
