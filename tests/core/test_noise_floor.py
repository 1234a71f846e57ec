from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import optimize, stats

import napari_hosvd as nh
from napari_hosvd.core.noise import rician, stabilization
from napari_hosvd.core.noise.floor import remove_floor_from_means, remove_floor_from_noisy
from napari_hosvd.core.noise.stabilization import invert_stabilization, stabilize_variance
from napari_hosvd.core.series.layout import AxisLayout

SIGMA = 7.0
VOLUME = AxisLayout((40, 40, 40))
PLANE = AxisLayout((1, 2))
DENOISERS = [nh.denoise, nh.denoise_patches]


def simulate_magnitudes(amplitude, shape=(40, 40, 40), coil_count=1):
    """Return magnitudes for an `amplitude` in units of SIGMA."""
    power = np.broadcast_to(np.square(amplitude), shape)
    samples = np.random.default_rng(0).noncentral_chisquare(2 * coil_count, power)
    return (SIGMA * np.sqrt(samples)).astype(np.float32)


def compute_quantiles(amplitude, coil_count):
    probabilities = (np.arange(4000) + 0.5) / 4000
    return np.sqrt(stats.ncx2.ppf(probabilities, 2 * coil_count, amplitude**2))


def create_noise(data, sigma=SIGMA, coil_count=1):
    return replace(nh.NoiseEstimate.white(sigma, data.shape, "rician"), coil_count=coil_count)


@pytest.mark.parametrize("coil_count", [1, 4, 32, 128])
@pytest.mark.parametrize("amplitude", [0, 1, 3, 9])
def test_rician_moments_match_scipy(amplitude, coil_count):
    samples = compute_quantiles(amplitude, coil_count)
    mean, std = samples.mean(), samples.std()
    expectation = rician.compute_expectation(np.positive, np.array([amplitude]), coil_count)
    assert expectation.item() == pytest.approx(mean, abs=2e-3)
    assert rician.compute_relative_variance(mean, coil_count) == pytest.approx(std**2, abs=0.01)
    assert rician.compute_channel_sigma(5 * mean, 5 * std, coil_count) == pytest.approx(5, rel=0.01)


def test_stabilizer_constants_are_optimal():
    z = np.linspace(0, 20, 1001)
    density = stats.rice.pdf(z, np.linspace(0, 8, 81)[:, None])
    density /= density.sum(1, keepdims=True)

    def compute_misfit(constants):
        stabilized = z - constants[0] * np.exp(-z / constants[1])
        centered = stabilized - (density @ stabilized)[:, None]
        variance, third_moment = ((density * centered**order).sum(1) for order in (2, 3))
        return np.r_[np.sqrt(variance) - 1, third_moment / variance**1.5 / 5]

    optimum = optimize.least_squares(compute_misfit, [1, 1], bounds=(0.01, 20)).x
    assert optimum == pytest.approx([stabilization.DEPTH, stabilization.WIDTH], rel=0.02)


@pytest.mark.parametrize("coil_count", [1, 8, 32])
@pytest.mark.parametrize("amplitude", [0, 1, 2, 3, 6, 15, 100])
def test_stabilize_variance_gives_standard_normal_noise(amplitude, coil_count, device):
    noisy = torch.tensor(SIGMA * compute_quantiles(amplitude, coil_count)[None]).float().to(device)
    stabilized = stabilize_variance(noisy, create_noise(noisy, SIGMA, coil_count)).cpu().numpy()
    assert 0.91 < stabilized.std() < 1.04
    assert abs(stats.skew(stabilized, None)) < 0.25


@pytest.mark.parametrize("coil_count", [1, 32])
@pytest.mark.parametrize(("amplitude", "sigma"), [(0, 7), (0, 12), (1, 7), (3, 7), (100, 7)])
def test_invert_stabilization_gives_mean_magnitude(amplitude, sigma, coil_count, device):
    noisy = torch.tensor(SIGMA * compute_quantiles(amplitude, coil_count)[None]).float().to(device)
    mean = stabilize_variance(noisy, create_noise(noisy, sigma, coil_count)).mean().expand(1, 1)
    actual = invert_stabilization(mean, create_noise(mean, sigma, coil_count))
    assert actual.item() == pytest.approx(noisy.mean().item(), abs=0.01 * SIGMA)


@pytest.mark.parametrize(
    ("amplitude", "coil_count"), [(1, 1), (2, 1), (6, 1), (100, 1), (3, 32), (20, 32)]
)
def test_remove_floor_from_means_gives_amplitude(amplitude, coil_count, device):
    mean = torch.full(
        (1, 1), SIGMA * compute_quantiles(amplitude, coil_count).mean(), device=device
    )
    actual = remove_floor_from_means(mean, create_noise(mean, SIGMA, coil_count), PLANE)
    assert actual.item() / SIGMA == pytest.approx(amplitude, abs=0.1)


@pytest.mark.parametrize("coil_count", [1, 32])
def test_remove_floor_from_means_is_positive_and_monotonic(coil_count):
    means = torch.linspace(0.1, 200, 2000)[None]
    amplitudes = remove_floor_from_means(means, create_noise(means, SIGMA, coil_count), PLANE)
    assert ((amplitudes > 0) & (amplitudes < means)).all()
    assert (amplitudes.diff() >= 0).all()


def test_transforms_keep_zero_nan_and_huge_values(device):
    data = torch.tensor([[0, torch.nan, 1e20, 50]], device=device)
    noise = create_noise(data, 1e-3)
    for actual in (
        invert_stabilization(stabilize_variance(data, noise), noise),
        remove_floor_from_means(data, noise, PLANE),
        remove_floor_from_noisy(data, noise, PLANE),
    ):
        torch.testing.assert_close(actual, data, equal_nan=True)


def test_stabilize_variance_divides_by_noise_map(device):
    data = torch.ones(4, 5, device=device)
    noise = nh.denoise(data, sigma=np.tile([2.0, 3, 4, 5, 6], (4, 1))).noise_estimate
    stabilized = stabilize_variance(data, replace(noise, model="gaussian"))
    np.testing.assert_allclose(1 / stabilized[0].cpu(), [2, 3, 4, 5, 6], rtol=1e-6)


@pytest.mark.parametrize(
    ("amplitude", "coil_count"), [(1.5, 1), (3, 1), (5, 1), (8, 1), (4, 32), (20, 32)]
)
def test_remove_floor_from_noisy_gives_amplitude_on_average(amplitude, coil_count, device):
    noisy = torch.from_numpy(simulate_magnitudes(amplitude, coil_count=coil_count)).to(device)
    corrected = remove_floor_from_noisy(noisy, create_noise(noisy, SIGMA, coil_count), VOLUME)
    assert corrected.mean().item() / SIGMA == pytest.approx(amplitude, abs=0.1)
    assert corrected.std() < 1.1 * noisy.std()


def test_remove_floor_from_noisy_ignores_bright_neighbors():
    amplitude = np.where(np.arange(40) % 10 < 3, 1.5, 20)
    noisy = torch.from_numpy(simulate_magnitudes(amplitude))
    error = remove_floor_from_noisy(noisy, create_noise(noisy), VOLUME).numpy() / SIGMA - amplitude
    assert np.abs(error.mean((0, 1))).max() < 0.1


def test_remove_floor_from_noisy_is_independent_of_slab_size(monkeypatch):
    noisy = torch.from_numpy(simulate_magnitudes(1))
    expected = remove_floor_from_noisy(noisy, create_noise(noisy), VOLUME)
    monkeypatch.setattr("napari_hosvd.core.series.layout._CPU_SLAB_VOXELS", 1)
    torch.testing.assert_close(
        remove_floor_from_noisy(noisy, create_noise(noisy), VOLUME), expected
    )


@pytest.mark.parametrize("denoise", DENOISERS)
@pytest.mark.parametrize(("amplitude", "coil_count"), [(1.5, 1), (6, 32)])
@pytest.mark.parametrize("convert", [np.asarray, lambda data: da.from_array(data, 16)])
def test_denoisers_remove_or_preserve_floor(denoise, amplitude, coil_count, convert, device):
    noisy = simulate_magnitudes(amplitude, (24, 24, 24), coil_count)
    options = {"sigma": create_noise(noisy, SIGMA, coil_count), "device": device}
    removed = denoise(convert(noisy), **options).data
    preserved = denoise(convert(noisy), preserve_noise_floor=True, **options).data
    assert np.asarray(removed).mean() == pytest.approx(amplitude * SIGMA, rel=0.04)
    assert np.asarray(preserved).mean() == pytest.approx(noisy.mean(), rel=0.01)
    assert np.asarray(preserved).std() < 0.3 * noisy.std()


@pytest.mark.parametrize("denoise", DENOISERS)
@pytest.mark.parametrize("noise", ["gaussian", "rician"])
@pytest.mark.parametrize("convert", [np.asarray, lambda data: da.from_array(data, 16)])
def test_denoisers_keep_nonnegative_data_nonnegative(denoise, noise, convert):
    noisy = simulate_magnitudes(np.where(np.arange(24) % 8 < 3, 30, 0), (24, 24, 24))
    noisy[:, :6] *= np.random.default_rng(0).random((24, 6, 24)) < 0.1
    assert np.asarray(denoise(convert(noisy), sigma=SIGMA, noise=noise).data).min() >= 0


@pytest.mark.parametrize("denoise", DENOISERS)
def test_denoisers_keep_signed_data_signed(denoise):
    noisy = np.random.default_rng(0).normal(-0.3, 1, (24, 24, 24))
    assert denoise(noisy, sigma=1).data.mean() == pytest.approx(noisy.mean(), abs=0.01)


def test_denoise_clamps_only_at_automatic_ranks(tmp_path):
    noisy = nh.add_noise(nh.load_sample("icbm152").data[::6, ::6, ::6], sigma=20, model="rician")
    automatic = nh.denoise(noisy)
    nh.save(tmp_path / "fit.tucker", automatic)
    reopened = np.asarray(nh.load(tmp_path / "fit.tucker").data)
    assert reopened.min() == 0
    np.testing.assert_allclose(reopened, automatic.data, atol=0.01)
    explicit = nh.denoise(noisy, ranks=(5, 5, 5)).data
    assert explicit.min() < 0
    np.testing.assert_array_equal(explicit, nh.one_step_hosvd(noisy, (5, 5, 5)).to_tensor())
