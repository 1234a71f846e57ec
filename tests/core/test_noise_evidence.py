"""Noise from repeats and noise-only scans, and the two checks of a result."""

import dask.array as da
import numpy as np
import pytest
import torch
from noise_phantoms import (
    SHAPE,
    compute_rms,
    create_coarse_head,
    create_head,
    create_ramp,
    get_lag_1,
    measure_lag_1,
    simulate_scan,
)
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.core.noise.structure import MAX_NOISE_STRUCTURE

HEAD = create_head()
COARSE = create_coarse_head()
COARSE_RAMP = create_ramp(3, COARSE.shape)


@pytest.mark.parametrize("options", [{}, {"rician": True}, {"masked": True}])
@pytest.mark.parametrize("volume_shape", [(), (3,)])
def test_estimate_noise_measures_repeat(options, volume_shape):
    clean = np.broadcast_to(COARSE, (*volume_shape, *COARSE.shape))
    first, second = (
        simulate_scan(clean, COARSE_RAMP, seed, blur=0.5, **options) for seed in (1, 2)
    )
    estimate = nh.estimate_noise(first, repeat=second)
    assert estimate.is_reliable
    assert np.abs(estimate.map / COARSE_RAMP - 1)[..., COARSE > 0].mean() < 0.07
    expected = measure_lag_1(simulate_scan(0 * clean, 1, blur=0.5))
    np.testing.assert_allclose(get_lag_1(estimate), expected, atol=0.05)


@pytest.mark.parametrize("kind", ["real", "magnitude", "complex"])
@pytest.mark.parametrize("volume_shape", [(), (2,)])
def test_estimate_noise_measures_noise_scan(kind, volume_shape):
    options = {"blur": 0.6, "rician": kind == "magnitude"}
    empty = np.zeros((*volume_shape, *COARSE.shape))
    scan = simulate_scan(empty, COARSE_RAMP, 2, **options)
    if kind == "complex":
        scan = scan + 1j * simulate_scan(empty, COARSE_RAMP, 3, **options)
    series = simulate_scan(np.stack([COARSE] * 3), COARSE_RAMP, **options)
    estimate = nh.estimate_noise(series, noise_scan=scan)
    assert estimate.model == ("rician" if kind == "magnitude" else "gaussian")
    assert estimate.sigma == pytest.approx(compute_rms(COARSE_RAMP[COARSE > 0]), rel=0.05)
    assert np.abs(estimate.map / COARSE_RAMP - 1).mean() < 0.07
    expected = measure_lag_1(simulate_scan(0 * series, 1, blur=0.6))
    np.testing.assert_allclose(get_lag_1(estimate), expected, atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeat": HEAD[1:]}, "repeat has shape"),
        ({"repeat": HEAD * 1j}, "repeat has type"),
        ({"repeat": HEAD}, "does not differ"),
        ({"noise_scan": HEAD[1:]}, "noise_scan has shape"),
        ({"noise_scan": 0 * HEAD}, "holds no noise"),
        ({"noise_scan": simulate_scan(HEAD, 5)}, "holds signal"),
        ({"repeat": HEAD, "noise_scan": HEAD}, "mutually exclusive"),
    ],
)
def test_estimate_noise_rejects_invalid_evidence(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.estimate_noise(HEAD, **options)


@pytest.mark.parametrize("width", [0.4, 0.6, 2])
def test_compute_repeat_gain_matches_true_gain(width):
    first, second = (simulate_scan(HEAD, 15, seed) for seed in (1, 2))
    result, mask = ndimage.gaussian_filter(first, width), HEAD > 0
    expected = 20 * np.log10(compute_rms((first - HEAD)[mask]) / compute_rms((result - HEAD)[mask]))
    gain = nh.compute_repeat_gain(result, second, noisy=first, mask=mask)
    assert gain == pytest.approx(expected, abs=0.1)


def test_compute_repeat_gain_excludes_background_by_default():
    first, second = (simulate_scan(HEAD, 5, seed) for seed in (1, 2))
    assert nh.compute_repeat_gain(first * (HEAD > 0), second, noisy=first) == pytest.approx(0)


def test_compute_repeat_gain_accepts_results_and_array_kinds(device):
    first, second = (simulate_scan(np.stack([HEAD] * 2), 15, seed) for seed in (1, 2))
    second[0, 28, 36, 32] = np.nan
    mask = np.where(HEAD > 0, 1, np.nan)
    result = nh.denoise(first, ranks=(1, 30, 40, 40))
    expected = nh.compute_repeat_gain(result.data, second, noisy=first, mask=HEAD > 0)
    for repeat in second, torch.from_numpy(second).to(device), da.from_array(second, 30):
        assert nh.compute_repeat_gain(result, repeat, mask=mask) == pytest.approx(
            expected, abs=1e-4
        )
    assert nh.compute_repeat_gain(first, second, noisy=first) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeat": HEAD + 1}, "noisy="),
        ({"repeat": HEAD[1:], "noisy": HEAD}, "repeat has shape"),
        ({"repeat": HEAD + 1, "noisy": HEAD, "mask": HEAD[1:]}, "mask has shape"),
        ({"repeat": HEAD, "noisy": HEAD}, "does not differ"),
    ],
)
def test_compute_repeat_gain_rejects_invalid_input(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.compute_repeat_gain(HEAD, **options)


@pytest.mark.parametrize("options", [{}, {"rician": True}, {"zero_filled": True}, {"masked": True}])
def test_residual_structure_measures_removed_anatomy(options):
    noisy = simulate_scan(HEAD, create_ramp(6), **options)
    blurred, inside = ndimage.gaussian_filter(HEAD, 1.5), HEAD > 50
    expected = (compute_rms((HEAD - blurred)[inside]) / compute_rms((noisy - blurred)[inside])) ** 2
    assert nh.residual_structure(noisy, HEAD) < 0.03
    assert 0.7 * expected < nh.residual_structure(noisy, blurred) < 1.05 * expected
    assert nh.residual_structure(noisy, noisy) == 0


def test_residual_structure_flags_shifted_mean():
    assert nh.residual_structure(simulate_scan(HEAD, 20, rician=True), 0.65 * HEAD) > 0.5


@pytest.mark.parametrize("denoise", [nh.denoise, nh.denoise_patches])
def test_residual_structure_flags_excessive_sigma(denoise):
    noisy = simulate_scan(COARSE, 3, masked=True)
    assert nh.residual_structure(denoise(noisy)) < MAX_NOISE_STRUCTURE
    assert nh.residual_structure(denoise(noisy, sigma=30)) > MAX_NOISE_STRUCTURE


def test_residual_structure_fails_despite_wrong_noise_estimate():
    noisy, wrong = simulate_scan(HEAD, 5), nh.NoiseEstimate.white(100, SHAPE)
    assert nh.residual_structure(nh.denoise(noisy, sigma=wrong), noise=wrong) > 0.5
