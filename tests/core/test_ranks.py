import itertools

import numpy as np
import pytest
import torch
from oracles import blobs, noisy_blobs

import napari_hosvd as nh
from napari_hosvd.core.tucker.rank_selection import (
    compute_retained_energy,
    predict_errors,
    select_ranks_by_risk,
)

SHAPE = (48, 40, 36)


def test_compute_retained_energy_sums_leading_blocks():
    core = np.random.default_rng(0).normal(size=(6, 5, 4))
    candidates = [[1, 4, 6], [2, 3], [4]]
    expected = [(core[:a, :b, :c] ** 2).sum() for a, b, c in itertools.product(*candidates)]
    actual = compute_retained_energy(torch.from_numpy(core), candidates)
    np.testing.assert_allclose(actual.ravel(), expected)


@pytest.mark.parametrize("shape", [SHAPE, (90, 70, 11), (9, 20, 22, 18), (150, 120)])
@pytest.mark.parametrize("sigma", [0.03, 0.5])
def test_least_error_matches_exhaustive_search(shape, sigma, device):
    tuner = nh.RankTuner(noisy_blobs(shape, sigma), device=device)
    retained = tuner.full_core.cpu().numpy().astype(float) ** 2
    for axis in range(retained.ndim):
        retained = retained.cumsum(axis)
    ranks = np.indices(retained.shape) + 1
    parameter_count = ranks.prod(0) + sum(r * (p - r) for r, p in zip(ranks, shape, strict=True))
    costs = 2 * sigma**2 * parameter_count - retained
    expected = np.array(np.unravel_index(costs.argmin(), costs.shape)) + 1
    actual = select_ranks_by_risk(tuner.initial, nh.NoiseEstimate.white(sigma, shape))
    assert actual == tuple(np.minimum(expected, expected.prod() // expected))


@pytest.mark.parametrize("offset", [0, 3e4])
def test_denoise_selects_nearly_optimal_ranks(offset):
    clean, data = blobs(SHAPE) + offset, noisy_blobs(SHAPE, 0.2) + np.float32(offset)
    tuner = nh.RankTuner(data)
    result = nh.denoise(data)
    nearby_ranks = itertools.product(*(range(r - 4, r + 5, 2) for r in result.ranks))
    min_error = min(np.linalg.norm(tuner.fit(ranks).to_tensor() - clean) for ranks in nearby_ranks)
    assert np.linalg.norm(result.data - clean) < 1.03 * min_error
    assert result.sigma == pytest.approx(0.2, rel=0.05)


def test_denoise_recovers_exact_ranks():
    rng = np.random.default_rng(0)
    factors = [np.linalg.qr(rng.normal(size=(p, r)))[0] for p, r in [(90, 37), (80, 23), (70, 41)]]
    signal = np.einsum("abc,ia,jb,kc->ijk", rng.normal(size=(37, 23, 41)), *factors, optimize=True)
    data = 10 * signal + rng.normal(size=signal.shape)
    assert nh.denoise(data, sigma=1).ranks == (37, 23, 41)


def test_predict_errors_matches_true_error():
    clean, data = blobs(SHAPE), noisy_blobs(SHAPE, 0.1)
    tuner = nh.RankTuner(data)
    bias, variance = predict_errors(tuner, nh.NoiseEstimate.white(0.1, SHAPE), [[8, 20]] * 3)
    for index, rank in enumerate([8, 20]):
        expected = np.sum((tuner.fit([rank] * 3).to_tensor() - clean) ** 2)
        assert (bias + variance)[index, index, index] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("shape", [SHAPE, (8, 10, 12, 14)])
@pytest.mark.parametrize("value", [0, 3])
def test_denoise_keeps_constant_data(shape, value):
    result = nh.denoise(np.full(shape, value, np.float32))
    np.testing.assert_allclose(result.data, value, atol=1e-4)


@pytest.mark.parametrize("ratio", [1.5, 10, 100])
def test_denoise_meets_compression(ratio):
    assert ratio <= nh.denoise(noisy_blobs(SHAPE), compression=ratio).compression < 1.2 * ratio


@pytest.mark.parametrize("error", [0.02, 0.1, 0.4])
def test_denoise_meets_max_error(error):
    data = noisy_blobs(SHAPE)
    residual = nh.denoise(data, max_error=error).residual
    assert 0.85 * error < np.linalg.norm(residual) / np.linalg.norm(data) <= error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression": 1e6}, "can be compressed at most"),
        ({"compression": 0.5}, "compression ratio must be a number of at least 1"),
        ({"sigma": -1}, "sigma must be"),
        ({"sigma": float("nan")}, "sigma must be"),
        ({"noise": "poisson"}, "noise model must be"),
        ({"ranks": (2, 2, 2), "max_error": 0.1}, "mutually exclusive"),
    ],
)
def test_denoise_rejects_invalid_options(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.denoise(noisy_blobs(SHAPE), **options)
