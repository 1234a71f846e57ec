"""A literal implementation of Algorithm 1, and test volumes. Nothing here uses the package."""

from functools import reduce

import numpy as np


def unfold_tensor(tensor, axis):
    return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def compute_leading_vectors(matrix, rank):
    return np.linalg.svd(matrix, full_matrices=False)[0][:, :rank]


def apply_projectors(tensor, factors):
    for axis, u in enumerate(factors):
        tensor = np.moveaxis(np.tensordot(u @ u.conj().T, tensor, (1, axis)), 0, axis)
    return tensor


def compute_reference_estimate(data, ranks):
    """Run Algorithm 1 in float64, with SVDs and Kronecker products."""
    y = np.asarray(data).astype(np.result_type(data.dtype, np.float64))
    first = [compute_leading_vectors(unfold_tensor(y, k), r) for k, r in enumerate(ranks)]
    second = [
        compute_leading_vectors(
            unfold_tensor(y, k) @ reduce(np.kron, first[:k] + first[k + 1 :]).conj(), r
        )
        for k, r in enumerate(ranks)
    ]
    return apply_projectors(y, second)


def compute_oracle_error(estimate, data, ranks):
    """Return the distance from `compute_reference_estimate`, relative to its residual's norm."""
    exact = compute_reference_estimate(data, ranks)
    return np.linalg.norm(np.asarray(estimate) - exact) / np.linalg.norm(data - exact)


def blobs(shape, count=40, width=0.12, seed=0):
    """Return a smooth, positive volume with a decaying spectrum and an RMS of 1."""
    rng = np.random.default_rng(seed)
    grid = np.ix_(*(np.linspace(0, 1, length) for length in shape))
    total = np.zeros(shape)
    for _ in range(count):
        spread = width * rng.uniform(0.3, 1)
        total += reduce(np.multiply, [np.exp(-(((x - rng.random()) / spread) ** 2)) for x in grid])
    return total / np.sqrt(np.mean(total**2))


def noisy_blobs(shape, sigma=0.1, seed=0):
    noise = np.random.default_rng(seed + 1).normal(0, sigma, shape)
    return (blobs(shape, seed=seed) + noise).astype(np.float32)
