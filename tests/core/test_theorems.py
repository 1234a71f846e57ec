"""The paper's theorems, as properties of seeded random problems."""

import numpy as np
import pytest

import napari_hosvd as nh

CONSTANT = 2 + np.sqrt(2)

NOISES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_cauchy(shape),
    "rank one": lambda rng, shape: np.outer(*(rng.normal(size=n) for n in shape)),
    "offset": lambda rng, shape: rng.random(shape),
}


def draw_orthonormal_matrix(rng, rows, columns):
    return np.linalg.qr(rng.normal(size=(rows, columns))).Q


def draw_signal_matrix(rng):
    shape = rng.integers(2, 25, 2)
    values = rng.uniform(0.2, 1) ** np.arange(shape.min())
    values[rng.integers(1, len(values) + 1) :] = 0
    left, right = (draw_orthonormal_matrix(rng, n, len(values)) for n in shape)
    return left * values @ right.T


def compute_tail_norm(matrix, rank):
    return np.linalg.norm(np.linalg.svdvals(matrix)[rank:])


def assert_theorem_2(signal, noisy):
    """Check the bound at every rank, and return the errors."""
    trade_off = nh.trade_off(noisy, reference=signal)
    errors = []
    for rank in range(1, min(signal.shape) + 1):
        error = np.linalg.norm(nh.denoise(noisy, ranks=(rank, rank)).data - signal)
        bound = CONSTANT * (
            np.sqrt(rank) * np.linalg.norm(noisy - signal, 2) + compute_tail_norm(signal, rank)
        )
        assert error <= bound
        relative = np.array([error, bound]) / np.linalg.norm(signal)
        actual = [trade_off.errors((rank, rank)).total, trade_off.theorem_2[rank - 1]]
        assert actual == pytest.approx(relative, rel=1e-3)
        errors.append(error)
    return errors


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("seed", range(10))
def test_theorem_2_holds_for_any_noise(kind, seed):
    rng = np.random.default_rng(seed)
    signal = draw_signal_matrix(rng)
    assert_theorem_2(signal, signal + 10 ** rng.uniform(-3, 1) * NOISES[kind](rng, signal.shape))


@pytest.mark.parametrize("sample_count", [5, 50, 5000])
@pytest.mark.parametrize("seed", range(6))
def test_corollary_5_holds_for_sample_covariance(sample_count, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(8, 25))
    root = draw_orthonormal_matrix(rng, n, n) * rng.uniform(0.5, 1) ** np.arange(n)
    white = (
        rng.normal(size=(n, sample_count))
        if seed % 2
        else rng.choice([-1.0, 1.0], (n, sample_count))
    )
    covariance, vectors = root @ root.T, root @ white
    errors = assert_theorem_2(covariance, vectors @ vectors.T / sample_count)
    # With ‖Σ‖ = 1, Davidson and Szarek's bound at t = √n gives ‖Z‖ ≤ 4√(n/N) + 4n/N.
    rate = np.sqrt(n / sample_count) + n / sample_count
    for rank, error in enumerate(errors, 1):
        assert error <= CONSTANT * (compute_tail_norm(covariance, rank) + 4 * np.sqrt(rank) * rate)


def draw_spiked_tensor(rng, shape, weights):
    factors = [draw_orthonormal_matrix(rng, length, len(weights)) for length in shape]
    return np.einsum("r,ir,jr,kr->ijk", weights, *factors)


def test_theorem_1_terms_match_definitions():
    rng = np.random.default_rng(0)
    shape, weights, ranks = (20, 24, 28), np.array([900.0, 600, 300, 100]), (2, 3, 3)
    signal = draw_spiked_tensor(rng, shape, weights)
    noisy = signal + rng.normal(size=shape)
    norm = np.linalg.norm(weights)
    required_gap = np.sqrt(signal.size * 3) + sum(shape) * 3
    for actual, tolerance in (
        (nh.trade_off(noisy, reference=signal), 0.02),
        (nh.trade_off(noisy, sigma=1), 0.05),
    ):
        terms = actual.theorem_1(ranks)
        parameters = 2 * 3 * 3 + 20 * 2 + 24 * 3 + 28 * 3
        assert terms.variance_term == pytest.approx(np.sqrt(parameters) / norm, rel=tolerance)
        tails = np.array([np.hypot(300, 100), 100, 100]) / norm
        assert terms.bias_range == pytest.approx((tails[0], np.linalg.norm(tails)), rel=tolerance)
        gaps = np.array([300, 200, 200])
        assert terms.gap_ratios == pytest.approx(gaps**2 / required_gap, rel=tolerance)


@pytest.mark.parametrize("seed", range(5))
def test_theorem_1_bias_range_contains_best_error(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(9, 10, 11)).cumsum(0).cumsum(1).cumsum(2)
    ranks = rng.integers(2, 5, 3)
    actual = nh.trade_off(signal + rng.normal(size=signal.shape), reference=signal)
    low, high = actual.theorem_1(ranks).bias_range
    assert low <= nh.relative_error(nh.hooi(signal, ranks).to_tensor(), signal) <= high
