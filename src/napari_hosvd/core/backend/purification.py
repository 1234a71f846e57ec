"""Leading eigenspaces by matrix products alone, which a GPU computes faster than eigenvectors.

Trace-correcting purification (Niklasson 2002, Physical Review B 66, 155115) starts from
X = G / ‖G‖, and repeatedly replaces X by X² or by 2X − X², whichever has a trace closer to
the rank. The leading eigenvalues converge to 1 and the others to 0, so X becomes the projector.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import capture_cuda_graph
from napari_hosvd.core.backend.tensors import copy_to_host

MAX_LENGTH = 1024  # of a Gram matrix; the cost grows faster than an eigensolver's
_LENGTH_MULTIPLE = 32  # matrices are padded to it, so that few graphs are captured
_STEPS_PER_REPLAY = 12
_REPLAY_COUNTS = (6, 2, 2)  # before each convergence test; real scans need 50 to 80 steps
_IDEMPOTENCY_TOLERANCE = 1e-11
_ORTHOGONALITY_TOLERANCE = 1e-6

_workspace_lock = threading.Lock()


def supports_purification(device: torch.device) -> bool:
    """Return whether `device` is a data center GPU, whose float64 products run at full speed."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) in (
        (major, 0) for major in range(6, 11)
    )


class Eigenspace(NamedTuple):
    """An orthonormal basis, the sum of its eigenvalues, and the sum of all eigenvalues."""

    basis: torch.Tensor
    retained_energy: float
    total_energy: float


class _Workspace:
    """The buffers of one batch shape, and the CUDA graph that iterates on them."""

    def __init__(self, count: int, length: int, device: torch.device) -> None:
        buffers = torch.zeros(3, count, length, length, dtype=torch.float64, device=device)
        self._buffers = buffers
        self._projectors, self._defects, self._grams = buffers  # X, X − X² and G
        self._ranks, self._ones = buffers.new_zeros(count), buffers.new_ones(count)
        self._column_indices = torch.arange(length, device=device)
        sketch = np.random.default_rng(0).normal(size=(length, length))
        self._sketch = torch.from_numpy(sketch).to(device)
        self._replay = capture_cuda_graph(self._iterate, device)

    def solve(self, grams: Sequence[torch.Tensor], ranks: Sequence[int]) -> list[Eigenspace] | None:
        self._load(grams, ranks)
        for replay_count in _REPLAY_COUNTS:
            for _ in range(replay_count):
                self._replay()
            # The bases are enqueued before convergence is known, so the host waits only once.
            bases, orthogonality_errors = self._extract_bases(max(ranks))
            retained = (self._grams @ bases * bases).sum((1, 2))
            statistics = torch.vstack([self._compute_traces(), retained, orthogonality_errors])
            traces, defects, totals, energies, errors = copy_to_host(statistics)
            if (
                abs(traces - ranks).max() < 0.5
                and abs(defects).max() < _IDEMPOTENCY_TOLERANCE
                and errors.max() < _ORTHOGONALITY_TOLERANCE
            ):
                return [
                    Eigenspace(bases[k, : len(grams[k]), :rank], energies[k], totals[k])
                    for k, rank in enumerate(ranks)
                ]
        return None

    def _load(self, grams: Sequence[torch.Tensor], ranks: Sequence[int]) -> None:
        self._grams.zero_()
        for index, (gram, rank) in enumerate(zip(grams, ranks, strict=True)):
            self._grams[index, : len(gram), : len(gram)] = gram
            self._ranks[index].fill_(rank)
        norms = torch.linalg.vector_norm(self._grams, dim=(1, 2), keepdim=True)
        torch.div(self._grams, norms, out=self._projectors)
        for index, (gram, rank) in enumerate(zip(grams, ranks, strict=True)):
            if rank == len(gram):  # the projector is the identity, even if `gram` is singular
                self._projectors[index].zero_().diagonal()[:rank].fill_(1)

    def _compute_traces(self) -> torch.Tensor:
        return self._buffers.diagonal(dim1=-2, dim2=-1).sum(-1)

    def _iterate(self) -> None:
        x, defects = self._projectors, self._defects
        for _step in range(_STEPS_PER_REPLAY):
            torch.baddbmm(x, x, x, alpha=-1, out=defects)
            traces, defect_traces, _ = self._compute_traces()
            # The second factor keeps the iteration stable once rounding leaves the interval [0, 1].
            # Unlike `sign`, `copysign` never gives 0, which would stall the iteration.
            signs = self._ones.copysign((self._ranks - traces) * defect_traces)
            x.addcmul_(defects, signs[:, None, None])

    def _extract_bases(self, max_rank: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Orthonormalize random vectors in each projector's range, and return their errors too."""
        is_used = self._column_indices[:max_rank] < self._ranks[:, None]
        samples = self._projectors @ (self._sketch[:, :max_rank] * is_used[:, None])
        overlaps = samples.mT @ samples + torch.diag_embed(~is_used)
        roots = torch.linalg.cholesky_ex(overlaps).L
        bases = torch.linalg.solve_triangular(roots.mT, samples, upper=True, left=False)
        bases = self._projectors @ bases
        errors = bases.mT @ bases
        errors.diagonal(dim1=-2, dim2=-1).sub_(is_used.double())
        # One Newton-Schulz step squares the errors.
        return torch.baddbmm(bases, bases, errors, alpha=-0.5), errors.abs().amax((1, 2))


_get_workspace = lru_cache(maxsize=8)(_Workspace)


def compute_leading_eigenspaces(
    grams: Sequence[torch.Tensor], ranks: Sequence[int]
) -> list[Eigenspace] | None:
    """Return the leading eigenspace of each real float64 Gram matrix.

    The result is None unless every matrix has a gap after the eigenvalue at its rank.
    """
    length = max(map(len, grams))
    with _workspace_lock:
        workspace = _get_workspace(len(grams), length + -length % _LENGTH_MULTIPLE, grams[0].device)
        return workspace.solve(grams, ranks)
