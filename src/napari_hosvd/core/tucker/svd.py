"""Left singular vectors of unfoldings, by the cheapest method that is accurate enough.

A Gram matrix squares the singular values, so in float32 it loses the small ones of clean or
offset data. Each method reports how many it resolved, and a more precise one runs if necessary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from napari_hosvd.core.backend import purification
from napari_hosvd.core.backend.eigensolvers import compute_eigenpairs
from napari_hosvd.core.backend.gram import compute_gram, compute_gram_root
from napari_hosvd.core.backend.linalg import Matrix
from napari_hosvd.core.backend.parallel import parallel_map
from napari_hosvd.core.backend.tensors import copy_to_host
from napari_hosvd.core.tucker.unfolding import Precision, Unfolding
from napari_hosvd.typing import Ranks

# Adjacent eigenvalues of noise differ by about 1e-3. Rounding must be far smaller than that.
TOLERANCE = 1.5e-5
DOUBLE_EPSILON = np.finfo(np.float64).eps / 2
_MIN_PARALLEL_LENGTH = 96  # smaller eigenproblems take less time than starting threads


@dataclass(frozen=True)
class Spectrum:
    """Left singular vectors (columns) and squared singular values, in descending order.

    Both are in double precision. Rounding errors leave the first `resolved_count` accurate.

    A spectrum that `is_partial` serves only the rank `resolved_count`. Its vectors are any
    orthonormal basis of the leading subspace, on the GPU, and its energies are only correct in
    their sums before and after that rank.
    """

    vectors: Any
    energies: np.ndarray
    resolved_count: int
    is_partial: bool = False

    def is_accurate_for_rank(self, rank: int) -> bool:
        if self.is_partial:
            return rank == self.resolved_count
        return rank <= self.resolved_count or rank >= len(self.energies)


def compute_leading_singular_vectors(unfoldings: Sequence[Unfolding], ranks: Ranks) -> list[Matrix]:
    """Return a basis of each unfolding's leading left singular subspace, of at most its rank."""
    unfoldings = [replace(a, vector_count=r) for a, r in zip(unfoldings, ranks, strict=True)]
    spectra = compute_spectra(unfoldings, ranks, allow_partial=True)
    return [spectrum.vectors[:, :rank] for spectrum, rank in zip(spectra, ranks, strict=True)]


def compute_spectra(
    unfoldings: Sequence[Unfolding], ranks: Ranks, *, allow_partial: bool = False
) -> list[Spectrum]:
    """Return the spectrum of each unfolding, accurate at least for its rank."""
    if allow_partial and all(map(_can_purify, unfoldings, ranks)):
        return _compute_partial_spectra(unfoldings, ranks) or compute_spectra(unfoldings, ranks)
    spectra = _decompose_concurrently(unfoldings)
    failed = [k for k, rank in enumerate(ranks) if not spectra[k].is_accurate_for_rank(rank)]
    retried = _decompose_concurrently([unfoldings[k].increase_precision() for k in failed])
    for k, spectrum in zip(failed, retried, strict=True):
        spectra[k] = spectrum
    return spectra


def _decompose_concurrently(unfoldings: Sequence[Unfolding]) -> list[Spectrum]:
    # Each product uses all cores, whereas each eigensolver can use only one.
    solvers = [_prepare_solver(unfolding) for unfolding in unfoldings]
    lengths = [unfolding.row_count for unfolding in unfoldings]
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    is_small = max(lengths, default=0) < _MIN_PARALLEL_LENGTH
    spectra = parallel_map(lambda index: solvers[index](), order, is_serial=is_small)
    return [spectra[order.index(index)] for index in range(len(order))]


def _prepare_solver(unfolding: Unfolding) -> Callable[[], Spectrum]:
    """Reduce the unfolding to a small matrix on the host; return the step that decomposes it."""
    tensor, axis = unfolding.tensor, unfolding.axis
    if unfolding.precision == Precision.EXACT:
        return partial(_decompose_root, compute_gram_root(tensor, axis))
    if unfolding.is_tall:
        return partial(_decompose_tall, compute_gram_root(tensor, axis), unfolding)
    gram = compute_gram(tensor, axis, unfolding.precision == Precision.DOUBLE)
    return partial(_decompose_gram, copy_to_host(gram), unfolding)


def _can_purify(unfolding: Unfolding, rank: int) -> bool:
    tensor = unfolding.tensor
    return (
        isinstance(tensor, torch.Tensor)
        and not tensor.is_complex()
        and rank <= unfolding.column_count
        and unfolding.row_count <= purification.MAX_LENGTH
        and purification.supports_purification(tensor.device)
    )


def _compute_partial_spectra(
    unfoldings: Sequence[Unfolding], ranks: Ranks
) -> list[Spectrum] | None:
    grams = [compute_gram(unfolding.tensor, unfolding.axis, True) for unfolding in unfoldings]
    eigenspaces = purification.compute_leading_eigenspaces(grams, ranks)
    if eigenspaces is None:
        return None
    spectra = []
    for basis, retained, total in eigenspaces:
        length, rank = basis.shape
        tail = max(total - retained, 0)
        # The mean of the discarded eigenvalues is a lower bound of the last retained one.
        if DOUBLE_EPSILON * total * (length - rank) > TOLERANCE * tail:
            return None
        energies = np.append(np.full(rank, retained / rank), tail)
        spectra.append(Spectrum(basis, energies, rank, is_partial=True))
    return spectra


def _decompose_gram(gram: np.ndarray, unfolding: Unfolding) -> Spectrum:
    tensor = unfolding.tensor
    energies, vectors = compute_eigenpairs(gram, tensor.device, unfolding.axis)
    if unfolding.precision == Precision.DOUBLE and not unfolding.is_double:
        # What this does not resolve is below the rounding error of the float32 data.
        return Spectrum(vectors, energies, len(energies))
    epsilon = torch.finfo(tensor.dtype).eps / 2
    # An entry's error scales with the norms of its two rows; the eigensolver's, with `energies[0]`.
    errors = epsilon * (gram.diagonal().real @ abs(vectors) ** 2) + DOUBLE_EPSILON * energies[0]
    return Spectrum(vectors, energies, _count_resolved(energies, errors))


def _decompose_tall(root: np.ndarray, unfolding: Unfolding) -> Spectrum:
    """Map the right singular vectors, from the smaller Gram matrix, to the left ones."""
    gram = root.conj().T @ root
    energies, right_vectors = compute_eigenpairs(gram, unfolding.tensor.device, unfolding.axis)
    vectors = np.linalg.qr(root @ right_vectors[:, : unfolding.vector_count]).Q
    error = DOUBLE_EPSILON * energies[0] if unfolding.is_double else 0
    return Spectrum(vectors, energies, _count_resolved(energies, error))


def _count_resolved(energies: np.ndarray, errors: np.ndarray | float) -> int:
    return int(np.append(errors > TOLERANCE * energies, True).argmax())


def _decompose_root(root: np.ndarray) -> Spectrum:
    vectors, values, _ = np.linalg.svd(root, full_matrices=False)
    return Spectrum(vectors, values**2, len(values))
