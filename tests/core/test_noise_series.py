import numpy as np
import pytest
from noise_phantoms import (
    compute_rms,
    create_coarse_head,
    create_head,
    create_texture,
    get_lag_1,
    measure_lag_1,
    simulate_scan,
)

import napari_hosvd as nh

ANATOMY = create_coarse_head((12, 40, 40))
INSIDE = ANATOMY > 0


def create_series(volume_count):
    return ANATOMY * np.linspace(1, 0.5, volume_count)[:, None, None, None]


def get_volume_sigmas(estimate):
    return np.sqrt(np.mean(estimate.map[..., INSIDE] ** 2, -1))


@pytest.mark.parametrize("volume_count", [2, 3, 5, 12, 60])
@pytest.mark.parametrize("options", [{}, {"rician": True}, {"masked": True}])
def test_estimate_noise_cancels_anatomy_across_volumes(volume_count, options):
    estimate = nh.estimate_noise(simulate_scan(create_series(volume_count), 5, **options))
    np.testing.assert_allclose(get_volume_sigmas(estimate), 5, rtol=0.06)
    assert estimate.is_reliable
    assert estimate.is_white


@pytest.mark.parametrize("volume_count", [3, 12])
def test_estimate_noise_finds_correlation_in_series(volume_count):
    clean = create_series(volume_count)
    noisy = simulate_scan(clean, 5, blur=0.5)
    estimate = nh.estimate_noise(noisy)
    assert estimate.sigma == pytest.approx(5, rel=0.05)
    np.testing.assert_allclose(get_lag_1(estimate), measure_lag_1(noisy - clean), atol=0.05)


def test_estimate_noise_maps_sharp_edge_in_series():
    sigma = np.where(np.abs(np.arange(40) - 19.5) < 5, 10.0, 5)
    estimate = nh.estimate_noise(simulate_scan(create_series(16), sigma))
    profile = estimate.map[0, 4:8, 10:30].mean((0, 1))
    columns = [8, 11, 18, 21, 28, 31]
    np.testing.assert_allclose(profile[columns], sigma[columns], rtol=0.1)


def test_estimate_noise_errs_low_when_every_volume_has_own_anatomy():
    contrast = 20 * np.exp(0.7 * create_texture(ANATOMY.shape, 1.5))
    clean = [ANATOMY + contrast * create_texture(ANATOMY.shape, 0.6, seed) for seed in range(1, 7)]
    estimate = nh.estimate_noise(simulate_scan(np.array(clean), 3))
    assert estimate.sigma < 1.4 * 3


@pytest.mark.parametrize(
    "derive",
    [
        lambda series: np.cbrt(series[1:4].prod(0, keepdims=True)),
        lambda series: series.mean(0, keepdims=True),
        lambda series: series[1:2] - series[2:3],
        lambda series: series,
        lambda series: np.zeros_like(series[:1]),
        lambda series: np.full_like(series[:1], np.nan),
    ],
    ids=["trace", "mean", "difference", "duplicates", "blank", "missing"],
)
@pytest.mark.parametrize("volume_count", [4, 14])
def test_estimate_noise_ignores_dependent_volumes(derive, volume_count):
    acquired = simulate_scan(create_series(volume_count), 20, rician=True)
    estimate = nh.estimate_noise(np.concatenate([acquired, derive(acquired)]))
    np.testing.assert_allclose(get_volume_sigmas(estimate)[:volume_count], 20, rtol=0.2)


@pytest.mark.parametrize("volume_count", [6, 16, 50])
@pytest.mark.parametrize("sigma", [8, 100])
def test_estimate_noise_finds_level_of_each_volume(volume_count, sigma):
    sigmas = np.full(volume_count, 40.0)
    sigmas[3] = sigma
    noisy = simulate_scan(create_series(volume_count), sigmas[:, None, None, None], rician=True)
    estimate = nh.estimate_noise(noisy)
    assert estimate.sigma == pytest.approx(40, rel=0.05)
    measured = get_volume_sigmas(estimate)
    assert measured[3] == pytest.approx(sigma, rel=0.4)
    np.testing.assert_allclose(np.delete(measured, 3), 40, rtol=0.05)
    np.testing.assert_allclose(estimate.crop([slice(3, 5)]).map, estimate.map[3:5], rtol=1e-6)


def test_denoise_patches_does_not_harm_quiet_volume():
    clean = 4 * create_head((16, 40, 40)) * np.linspace(1, 0.5, 8)[:, None, None, None]
    sigmas = np.array([8.0, *[40] * 7])[:, None, None, None]
    result = nh.denoise_patches(simulate_scan(clean, sigmas))
    assert compute_rms(result.data[0] - clean[0]) < 8


def test_estimate_noise_accepts_5d_series():
    sigmas = np.array([5.0, 5, 10])[:, None, None, None]
    estimate = nh.estimate_noise(simulate_scan(np.stack([create_series(3)] * 10), sigmas))
    np.testing.assert_allclose(get_volume_sigmas(estimate), np.tile([5, 5, 10], (10, 1)), rtol=0.15)


def test_estimate_noise_accepts_complex_series():
    clean = create_series(10) * np.exp(1j * np.arange(10))[:, None, None, None]
    noisy = simulate_scan(clean.real, 3) + 1j * simulate_scan(clean.imag, 3, seed=2)
    assert nh.estimate_noise(noisy).sigma == pytest.approx(3 * 2**0.5, rel=0.03)


def test_estimate_noise_accepts_series_of_single_slices():
    noisy = simulate_scan(create_series(30)[:, 6:7], 5)
    assert nh.estimate_noise(noisy).sigma == pytest.approx(5, rel=0.05)


def test_floor_coil_count_excludes_physiological_noise():
    clean = np.pad(create_series(8) / 2, ((0, 0), (0, 0), (12, 12), (12, 12)))
    coils = [simulate_scan(clean / 4, 10, seed, rician=True) for seed in range(16)]
    thermal = np.linalg.norm(coils, axis=0)
    assert nh.estimate_noise(thermal).floor_coil_count == pytest.approx(16, abs=2)
    estimate = nh.estimate_noise(thermal + simulate_scan(0 * clean, 30, seed=16) * (clean > 0))
    assert estimate.coil_count == pytest.approx(16, abs=2)
    assert estimate.floor_coil_count == 2


def test_estimate_noise_ignores_negligible_floor():
    clean = np.pad(ANATOMY, 12)
    coils = [simulate_scan(clean / 4, 5, seed, rician=True) for seed in range(16)]
    magnitude = np.linalg.norm(coils, axis=0)
    assert nh.estimate_noise(magnitude).model == "gaussian"
    assert nh.estimate_noise(magnitude, coil_count=16).floor_coil_count == 16
