from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import napari_hosvd as nh
from napari_hosvd.analysis.tradeoff.curves import get_tabulated_ranks
from napari_hosvd.analysis.tradeoff.residual import compute_residual_histogram


def create_scan(shape=(30, 36, 28), level=0.2):
    rng = np.random.default_rng(0)
    clean = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    clean = (clean / clean.std()).astype(np.float32)
    return clean, clean + level * rng.standard_normal(shape, np.float32)


def compute_true_error(noisy, clean, ranks):
    return np.linalg.norm(nh.denoise(noisy, ranks=ranks).data - clean) / np.linalg.norm(clean)


def test_split_error_matches_projector(device):
    clean, noisy = create_scan()
    result = nh.denoise(noisy, ranks=(8, 9, 7), device=device)
    projectors = [u @ u.T for u in result.tucker.factors]
    signal, noise = (
        np.einsum("ai,bj,ck,ijk->abc", *projectors, x, optimize=True)
        for x in (clean, noisy - clean)
    )
    expected = [np.linalg.norm(x) / np.linalg.norm(clean) for x in (signal - clean, noise)]
    errors = nh.split_error(result, clean, device=device)
    assert errors == pytest.approx(expected, rel=1e-4)
    assert errors.total == pytest.approx(compute_true_error(noisy, clean, (8, 9, 7)), rel=1e-4)


@pytest.mark.parametrize("shape", [(30, 36, 28), (10, 14, 16, 12), (200, 8, 9), (60, 90)])
def test_trade_off_measured_matches_fits(shape, device):
    clean, noisy = create_scan(shape)
    actual = nh.trade_off(noisy, reference=clean, device=device)
    curve = actual.curve()
    assert actual.measured
    assert actual.sigma == pytest.approx(0.2, rel=0.03)
    for index in np.linspace(0, len(curve.ranks) - 1, 7).astype(int):
        expected = compute_true_error(noisy, clean, curve.ranks[index])
        assert curve.errors.total[index] == pytest.approx(expected, rel=0.05)
    best = compute_true_error(noisy, clean, actual.best_ranks)
    assert best <= 1.01 * min(compute_true_error(noisy, clean, ranks) for ranks in curve.ranks[::3])


def test_trade_off_estimated_matches_fits(device):
    clean, noisy = create_scan()
    actual = nh.trade_off(noisy, sigma=0.2, device=device)
    assert not actual.measured
    assert actual.theorem_2 is None
    assert actual.best_ranks == nh.denoise(noisy, sigma=0.2).ranks
    for ranks in [(4, 4, 4), actual.best_ranks, noisy.shape]:
        assert actual.errors(ranks).total == pytest.approx(
            compute_true_error(noisy, clean, ranks), rel=0.1
        )


def test_trade_off_selects_ranks_of_denoise_on_rician_data():
    noisy = nh.add_noise(nh.load_sample("icbm152").data[::4, ::4, ::4], level=0.3, model="rician")
    assert nh.trade_off(noisy).best_ranks == nh.denoise(noisy).ranks


def test_curve_contains_given_ranks():
    clean, noisy = create_scan()
    actual = nh.trade_off(noisy, reference=clean)
    for ranks in [(5, 20, 9), (1, 1, 1), (30, 1, 28), (2, 36, 3)]:
        for axis in (None, 0, 1, 2):
            curve = actual.curve(ranks, axis=axis)
            assert curve.ranks_at(ranks[curve.axis]) == ranks
    assert actual.curve((5, 20, 9), axis=2).ranks_at(99) == (5, 20, 28)
    assert actual.curve(equal=True).ranks_at(29.2) == (29, 29, 28)
    errors = actual.curve().errors
    assert errors.bias[0] > 0.5 > 1e-3 > errors.bias[-1]
    assert errors.variance[0] < 0.01 < 0.19 < errors.variance[-1]


@pytest.mark.parametrize("shape", [(1, 5, 7), (256, 256, 150), (4000, 3000), (30, 48, 96, 96)])
def test_get_tabulated_ranks_is_bounded_and_spans_axes(shape):
    candidates = get_tabulated_ranks(shape)
    assert np.prod([len(ranks) for ranks in candidates]) <= 2**20
    for ranks, length in zip(candidates, shape, strict=True):
        assert (ranks[0], ranks[-1]) == (1, length)
        assert (np.diff(ranks) > 0).all()


@pytest.mark.parametrize("zero_fill", [1, 2])
def test_trade_off_noise_floor_matches_pure_noise(zero_fill):
    noise = nh.add_noise(np.zeros((40, 48, 48)), sigma=3, zero_fill=zero_fill)
    lags = np.sinc(np.arange(24) / zero_fill)
    estimate = replace(nh.NoiseEstimate.white(3, noise.shape), correlation=(np.ones(1), lags, lags))
    actual = nh.trade_off(noise, sigma=estimate)
    for values, floor in zip(actual.singular_values, actual.noise_floors, strict=True):
        assert values[0] == pytest.approx(floor[0], rel=0.2)


@pytest.mark.parametrize("factor", [1e20, 1e-20, 1j])
def test_trade_off_is_scale_invariant(factor):
    clean, noisy = create_scan()
    for options in ({"reference": clean}, {"sigma": 0.2}):
        expected = nh.trade_off(noisy, **options).errors((8, 9, 7))
        scaled = {k: v * (abs(factor) if k == "sigma" else factor) for k, v in options.items()}
        actual = nh.trade_off(torch.from_numpy(noisy * factor), **scaled)
        assert actual.errors((8, 9, 7)) == pytest.approx(expected, rel=1e-2)


def test_trade_off_is_finite_for_degenerate_input():
    clean, noisy = create_scan()
    incomplete = noisy.copy()
    incomplete[:3] = np.nan
    zero = np.zeros_like(clean)
    for data, reference in [(incomplete, clean), (noisy, incomplete), (clean, clean), (zero, zero)]:
        for actual in (nh.trade_off(data, reference=reference), nh.trade_off(data)):
            assert np.isfinite(actual.curve().errors.total).all()
            assert np.isfinite(actual.theorem_1((3, 3, 3)).bias_range).all()
    actual = nh.trade_off(incomplete, reference=clean)
    fit = nh.denoise(incomplete, ranks=actual.best_ranks)
    expected = nh.relative_error(fit.data, clean)
    assert actual.errors(fit.ranks).total == pytest.approx(expected, rel=0.03)


def test_trade_off_rejects_invalid_input():
    clean, noisy = create_scan()
    with pytest.raises(nh.InputError, match="reference has shape"):
        nh.trade_off(noisy, reference=clean[1:])
    actual = nh.trade_off(noisy, sigma=0.2)
    with pytest.raises(nh.InputError, match="needs 3 ranks"):
        actual.errors((3, 3))
    with pytest.raises(nh.InputError, match="axis must be"):
        actual.curve(axis=3)


def test_trade_off_accepts_lazy_input():
    _, noisy = create_scan()
    lazy = da.from_array(noisy, chunks=16)
    actual, expected = (nh.trade_off(x, sigma=0.2).curve().errors.total for x in (lazy, noisy))
    np.testing.assert_allclose(actual, expected, rtol=1e-2)


def test_compute_residual_histogram_matches_pure_noise():
    noisy = nh.add_noise(np.full((60, 70, 50), 100.0), sigma=4)
    noisy[:20] = 0
    noisy[30, :5] = np.nan
    result = nh.denoise(noisy, ranks=(1, 1, 1))
    histogram = compute_residual_histogram(result, noisy, nh.NoiseEstimate.white(4, noisy.shape))
    density = stats.norm.pdf((histogram.edges[1:] + histogram.edges[:-1]) / 2, scale=4)
    np.testing.assert_allclose(histogram.expected, density, atol=1e-3)
    np.testing.assert_allclose(histogram.observed, density, atol=8e-3)
    assert (histogram.rms, histogram.expected_rms) == pytest.approx((4, 4), rel=0.02)


def test_trade_off_keeps_full_rank_on_repeat_axis():
    clean = 100 + 10 * create_scan((16, 18, 20))[0]
    series = nh.add_noise(np.stack([clean] * 12), sigma=2, seed=0)
    best_ranks = nh.trade_off(series, sigma=2).best_ranks
    assert best_ranks == nh.denoise(series, sigma=2).ranks
    assert best_ranks[0] == 12
