import dask.array as da
import numpy as np
import pytest
import torch
from scipy import stats

from napari_hosvd import InputError, add_noise
from napari_hosvd.core.noise.generator import compute_coil_profile
from napari_hosvd.core.noise.simulation import convert_level_to_sigma

SHAPE = (40, 64, 66)


@pytest.fixture
def ball():
    radius = np.linalg.norm(np.indices(SHAPE).T - np.divide(SHAPE, 2), axis=-1).T
    return np.where(radius < 18, 100 + radius, 0).astype(np.float32)


def test_add_noise_has_level_of_paper(ball, device):
    kappa = 0.2 * np.linalg.norm(ball) / np.sqrt(ball.size)
    noise = add_noise(ball, level=0.2, device=device) - ball
    assert convert_level_to_sigma(ball, 0.2) == pytest.approx(kappa, rel=1e-4)
    assert stats.kstest(noise.ravel() / kappa, "norm").pvalue > 0.001


def test_add_noise_follows_rice_distribution(device):
    noisy = add_noise(np.full(SHAPE, 3.0, np.float32), sigma=2, model="rician", device=device)
    assert stats.kstest(noisy.ravel()[::5], stats.rice(1.5, scale=2).cdf).pvalue > 0.001


def test_add_noise_depends_only_on_seed(ball, device):
    first = add_noise(ball, seed=1, device=device)
    np.testing.assert_allclose(first, add_noise(ball, seed=1, device="cpu"), atol=1e-4)
    assert abs(np.corrcoef((first - ball).flat, (add_noise(ball, seed=2) - ball).flat)[0, 1]) < 0.01
    assert not np.array_equal(add_noise(ball, seed=None), add_noise(ball, seed=None))


def test_add_noise_zero_fills_k_space():
    noise = add_noise(np.zeros(SHAPE), sigma=3, zero_fill=2)
    spectrum = np.abs(np.fft.fft2(noise))
    assert noise.std() == pytest.approx(3, rel=0.02)
    assert max(spectrum[:, 17:48].max(), spectrum[:, :, 17:50].max()) < 1e-6 * spectrum.max()


def test_add_noise_varies_by_given_ratio():
    profile = compute_coil_profile(SHAPE, 3)
    noise = add_noise(np.zeros(SHAPE), sigma=2, variation=3)
    assert profile.max() / profile.min() == pytest.approx(3, rel=1e-5)
    assert noise.std() == pytest.approx(2, rel=0.01)
    assert stats.kstest((noise / profile).ravel() / 2, "norm").pvalue > 0.001


def test_add_noise_masks_background_but_not_cavity(ball):
    outside = ball == 0
    ball[18:22, 30:34, 31:35] = 0
    noisy = add_noise(ball, model="rician", masked=True)
    np.testing.assert_array_equal(noisy == 0, outside)


def test_add_noise_splits_complex_variance():
    noise = add_noise(np.zeros(SHAPE, np.complex64), sigma=2)
    assert [noise.real.var(), noise.imag.var()] == pytest.approx([2, 2], rel=0.02)


@pytest.mark.parametrize(("dtype", "expected"), [(">i2", "f4"), ("f4", "f4"), ("f8", "f8")])
def test_add_noise_returns_working_dtype(ball, dtype, expected):
    data = ball.astype(dtype)[::-1]
    data.flags.writeable = False
    assert add_noise(data, model="rician", variation=2).dtype == expected


@pytest.mark.parametrize("model", ["gaussian", "rician"])
def test_add_noise_does_not_modify_input(ball, model):
    original = ball.copy()  # `ball` is contiguous float32, so torch shares its memory
    add_noise(ball, model=model, variation=2, masked=True, device="cpu")
    np.testing.assert_array_equal(ball, original)


def test_add_noise_follows_noncentral_chi_distribution():
    noisy = add_noise(np.full(SHAPE, 3.0), sigma=1, model="rician", coil_count=4)
    assert stats.kstest(noisy.ravel()[::5] ** 2, stats.ncx2(8, 9).cdf).pvalue > 0.001


def test_add_noise_keeps_tensor_device(ball, device):
    noisy = add_noise(torch.from_numpy(ball).to(device), variation=2, zero_fill=2, masked=True)
    assert noisy.device.type == device


def test_add_noise_accepts_nan_and_huge_values(ball):
    ball *= 1e20
    ball[0, 0, 0] = np.nan
    noisy = add_noise(ball, model="rician", masked=True)
    np.testing.assert_array_equal(np.isfinite(noisy), np.isfinite(ball))
    rms = np.sqrt(np.nanmean(ball.astype(float) ** 2))
    assert convert_level_to_sigma(ball, 1) == pytest.approx(rms, rel=1e-4)


@pytest.mark.parametrize("shape", [SHAPE, (2, 20, 64, 66), (40 * 64, 66)])
def test_add_noise_is_independent_of_chunks(ball, shape):
    data = ball.reshape(shape)
    options = {"model": "rician", "variation": 3, "zero_fill": 2, "masked": True}
    lazy, expected = add_noise(da.from_array(data, 29), **options), add_noise(data, **options)
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-3)
    np.testing.assert_allclose(lazy[-1, 7:19].compute(), expected[-1, 7:19], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": -1}, "noise level"),
        ({"sigma": np.nan}, "sigma"),
        ({"model": "poisson"}, "model"),
        ({"coil_count": 2}, "needs model"),
        ({"seed": -1}, "seed"),
        ({"variation": 0.5}, "variation"),
        ({"zero_fill": 0}, "zero-filling"),
    ],
)
def test_add_noise_rejects_invalid_options(ball, options, message):
    with pytest.raises(InputError, match=message):
        add_noise(ball, **options)
