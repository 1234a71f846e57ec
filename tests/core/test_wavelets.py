import dask.array as da
import numpy as np
import pytest
import pywt
import torch
from scipy import ndimage, stats

from napari_hosvd.core.wavelets.smoothing import WAVELETS, wavelet_smooth
from napari_hosvd.errors import InputError


def compute_reference_bayes_shrink(data, wavelet, levels=None, sigma=None):
    levels = levels or max(pywt.dwtn_max_level(data.shape, wavelet), 1)
    coarse, *details = pywt.wavedecn(data, wavelet, "periodization", levels)
    if sigma is None:
        unit_median = (
            stats.rayleigh.median(scale=0.5**0.5) if np.iscomplexobj(data) else 0.67448975019608
        )
        finest = np.abs(details[-1]["d" * data.ndim])
        sigma = np.median(finest[finest > 1e-9]) / unit_median
    for level in details:
        for name, band in level.items():
            signal = np.sqrt(max(np.mean(np.abs(band) ** 2) - sigma**2, 1e-300))
            level[name] = np.sign(band) * (np.abs(band) - sigma**2 / signal).clip(0)
    return pywt.waverecn([coarse, *details], wavelet, "periodization")[
        tuple(map(slice, data.shape))
    ]


def create_images(shape, sigma=5.0):
    """Return a clean image with edges and shading, and a noisy copy."""
    rng = np.random.default_rng(0)
    shading = ndimage.gaussian_filter(rng.standard_normal(shape), 3, mode="wrap")
    clean = 100 + 20 * shading / shading.std() + 20 * (shading > 0)
    return clean, clean + sigma * rng.standard_normal(shape)


def compute_rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def assert_matches(result, expected, data, tolerance=1e-3):
    assert compute_rms(result - expected) <= tolerance * compute_rms(data - expected)


pytestmark = pytest.mark.filterwarnings("ignore:Level value")


@pytest.mark.parametrize("wavelet", ["db6", "sym8", "haar"])
@pytest.mark.parametrize(
    "shape", [(48, 64, 46), (45, 47, 51), (3, 64, 65), (201, 150), (5, 24, 25, 26)]
)
def test_wavelet_smooth_matches_pywavelets(shape, wavelet, device):
    data = create_images(shape)[1].astype(np.float32)
    result = wavelet_smooth(data, wavelet=wavelet, device=device)
    assert result.dtype == np.float32
    assert_matches(result, compute_reference_bayes_shrink(data.astype(float), wavelet), data)


@pytest.mark.parametrize("wavelet", [name for name in WAVELETS if name != "dmey"])
def test_wavelet_smooth_supports_orthogonal_families(wavelet):
    data = create_images((90, 101))[1]
    result = wavelet_smooth(data, wavelet=wavelet, levels=2, sigma=5, device="cpu")
    assert result.dtype == np.float64
    assert_matches(result, compute_reference_bayes_shrink(data, wavelet, 2, 5), data)


def test_wavelet_smooth_approximates_discrete_meyer():
    data = create_images((128, 128))[1] - 110
    expected = compute_reference_bayes_shrink(data, "dmey")
    assert_matches(wavelet_smooth(data, wavelet="dmey"), expected, data, 0.05)


def test_wavelet_smooth_shrinks_complex_magnitude(device):
    data = (
        create_images((50, 47, 48))[1] + 1j * create_images((47, 50, 48))[1].swapaxes(0, 1)
    ).astype("c8")
    result = wavelet_smooth(data, device=device)
    assert result.dtype == np.complex64
    assert_matches(result, compute_reference_bayes_shrink(data.astype(complex), "db6"), data)


@pytest.mark.parametrize("wavelet", ["db6", "sym8", "coif3"])
@pytest.mark.parametrize("background", [0, np.nan, -1024])
def test_wavelet_smooth_ignores_masked_background(background, wavelet, device):
    clean, noisy = create_images((65, 64, 64))
    inside = np.square(np.indices(clean.shape) - 32).sum(0) < 22**2
    interior = ndimage.binary_erosion(inside, iterations=4)
    masked = np.where(inside, noisy, background).astype(np.float32)
    result = wavelet_smooth(masked, wavelet=wavelet, device=device)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(masked))
    assert compute_rms((result - noisy)[interior]) > 0.5
    assert compute_rms((result - clean)[interior]) < compute_rms((noisy - clean)[interior])


def test_wavelet_smooth_preserves_scattered_nan(device):
    clean, noisy = create_images((48, 48, 48))
    missing = np.random.default_rng(1).random(clean.shape) < 0.01
    incomplete = np.where(missing, np.nan, noisy + 1000).astype(np.float32)
    incomplete[5, 5, 5], missing[5, 5, 5] = np.inf, True
    result = wavelet_smooth(incomplete, device=device) - 1000
    np.testing.assert_array_equal(result[missing], incomplete[missing])
    complete_result = wavelet_smooth(noisy.astype(np.float32), device=device)
    assert compute_rms((result - clean)[~missing]) < 1.03 * compute_rms(complete_result - clean)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_wavelet_smooth_is_scale_invariant(scale, device):
    data = create_images((30, 40, 50))[1].astype(np.float32)
    result = wavelet_smooth(data * np.float32(scale), device=device).astype(float) / scale
    assert_matches(result, wavelet_smooth(data, device=device), data)


@pytest.mark.parametrize("value", [0, 7, np.nan])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9, 1), (24, 25, 3)])
def test_wavelet_smooth_preserves_constant(shape, value, device):
    data = np.full(shape, value, np.float32)
    np.testing.assert_allclose(wavelet_smooth(data, device=device), data, rtol=1e-6)


def test_wavelet_smooth_accepts_any_memory_layout(device):
    data = create_images((30, 40))[1].round()
    strided = data.astype(">i2")[::-1].copy()[::-1, :, None]
    strided.flags.writeable = False
    expected = wavelet_smooth(data.astype(np.float32), device=device)
    np.testing.assert_array_equal(wavelet_smooth(strided, device=device), expected[..., None])


def test_wavelet_smooth_keeps_tensor_on_its_device(device):
    data = torch.tensor(create_images((30, 40))[1], dtype=torch.float32, device=device)
    before = data.clone()
    assert wavelet_smooth(data).device == data.device
    assert torch.equal(data, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelet": "bior2.2"}, "orthogonal"),
        ({"wavelet": "db99"}, "db99"),
        ({"levels": 0}, "levels"),
        ({"levels": 1.5}, "levels"),
        ({"sigma": -1}, "sigma"),
    ],
)
def test_wavelet_smooth_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        wavelet_smooth(np.ones((30, 30)), **options)


def test_wavelet_smooth_rejects_lazy_input():
    oversized = da.ones((10_000,) * 3, chunks=1000)
    with pytest.raises(InputError, match="in memory"):
        wavelet_smooth(oversized)
