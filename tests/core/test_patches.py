import threading

import numpy as np
import pytest
import torch
from oracles import blobs, noisy_blobs
from patch_regions import denoise_region
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.core.backend.missing_values import fill_missing
from napari_hosvd.core.patches import image, passes, postprocessing

SHAPE = (26, 30, 28)


def compute_rms(values):
    return np.sqrt(np.nanmean(np.abs(values) ** 2))


def create_noise(shape, sigma, seed=1):
    return np.random.default_rng(seed).normal(0, sigma, shape).astype(np.float32)


@pytest.fixture(scope="module")
def brain():
    crop = nh.load_sample("icbm152").data[80:120, 90:130, 50:90].astype(np.float32)
    return crop / crop.max()


@pytest.mark.parametrize("sigma", [0.01, 0.09])
def test_denoise_patches_outperforms_gaussian_blur(brain, sigma, device):
    noisy = brain + create_noise(brain.shape, sigma)
    blurred = min(
        compute_rms(ndimage.gaussian_filter(noisy, w) - brain) for w in np.arange(0.3, 2, 0.1)
    )
    result = nh.denoise_patches(noisy, sigma=sigma, device=device)
    assert compute_rms(result.data - brain) < blurred * 10 ** (-1.5 / 20)
    np.testing.assert_allclose(result.data + result.residual, noisy, atol=1e-6)
    assert result.provenance["method"] == "patch"


@pytest.mark.parametrize(
    "shape",
    [SHAPE, (90, 70), (1, 60, 50), (2, 50, 40), (40, 3, 45), (50, 40, 1), (4, 20, 22, 3),
     (1, 20, 20, 20), (2, 3, 14, 16, 18), (1, 900)],
)  # fmt: skip
def test_denoise_patches_filters_every_voxel(shape):
    clean = np.ones(shape, np.float32)
    result = nh.denoise_patches(clean + create_noise(shape, 0.1), sigma=0.1)
    assert (result.residual != 0).mean() > 0.999
    for axis in range(len(shape)):
        assert compute_rms(np.take(result.data - clean, [0, -1], axis)) < 0.05


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2), (1, 1, 1), (3, 2, 3), (5, 1, 1, 1), (9, 2, 4, 3)]
)
@pytest.mark.parametrize("sigma", [None, 0.5])
def test_denoise_patches_handles_tiny_images(shape, sigma):
    result = nh.denoise_patches(create_noise(shape, 1), sigma=sigma)
    assert result.data.shape == shape
    assert np.abs(result.residual).max() < 4


@pytest.mark.parametrize("value", [0, 7])
@pytest.mark.parametrize("sigma", [None, 1])
def test_denoise_patches_preserves_constant(value, sigma):
    data = np.full(SHAPE, value, np.int16)
    result = nh.denoise_patches(data, sigma=sigma).data
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, data, atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e20, 0), (1e-20, 0), (1, 1e9)])
def test_denoise_patches_is_equivariant_to_scale_and_offset(scale, offset):
    data = noisy_blobs(SHAPE).astype(np.float64 if offset else np.float32)
    expected = nh.denoise_patches(data, sigma=0.1).data
    result = nh.denoise_patches(data * scale + offset, sigma=0.1 * scale, noise="gaussian").data
    assert result.dtype == data.dtype
    assert compute_rms((result - offset) / scale - expected) < 0.002


@pytest.mark.parametrize("sigma", [1e-3, 1e-4, 1e-5, 1e-9])
def test_denoise_patches_bounds_residual_at_high_snr(brain, sigma):
    for data in (brain, brain > 0.8):
        assert np.abs(nh.denoise_patches(data, sigma=sigma).residual).max() < 6 * sigma + 1e-6


def test_denoise_patches_isolates_non_finite_voxels():
    data, clean = noisy_blobs(SHAPE), blobs(SHAPE)
    data[:, :9] = np.nan
    data[np.random.default_rng(0).random(SHAPE) < 0.05] = np.nan
    data[20, 20, 20] = np.inf
    result = nh.denoise_patches(data, sigma=0.1).data
    is_finite = np.isfinite(data)
    np.testing.assert_array_equal(result[~is_finite], data[~is_finite])
    assert np.isfinite(result[is_finite]).all()
    assert compute_rms((result - clean)[is_finite]) < 0.05
    assert compute_rms((result - clean)[:, 9]) < 0.06


def test_fill_missing_is_independent_of_batch():
    random = np.random.default_rng(0)
    tiles = torch.from_numpy(random.normal(5, 1, (4, 2, 9, 6, 7)))
    missing = torch.from_numpy(random.random(tiles.shape) < 0.3)
    missing[0], missing[1], missing[2, :, 1:] = True, False, True
    tiles[missing] = torch.nan
    expected = torch.stack([fill_missing(*tile) for tile in zip(tiles, missing, strict=True)])
    torch.testing.assert_close(fill_missing(tiles, missing, batch_axes=1), expected)
    assert not expected[0].any()


@pytest.mark.parametrize("model", ["gaussian", "rician"])
def test_denoise_patches_preserves_zero_background(model):
    is_inside = np.zeros((30, 70, 30), bool)
    is_inside[4:-4, 8:30, 5:-5] = True
    result = nh.denoise_patches(
        (1 + create_noise(is_inside.shape, 0.1)) * is_inside, sigma=0.1, noise=model
    )
    assert not result.data[~is_inside].any()
    assert compute_rms(result.data[is_inside] - 1) < 0.03


@pytest.mark.parametrize("model", ["gaussian", "rician"])
def test_smooth_flat_regions_halves_background_error(model, monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.patches.background._MAX_MEAN_SIGNAL", 0)
    clean = np.zeros((40, 44, 48), np.float32)
    clean[:, :, 30:] = 10
    noisy = nh.add_noise(clean, sigma=1, model=model)
    error = nh.denoise_patches(noisy, sigma=1, noise=model).data - clean
    monkeypatch.setattr(postprocessing, "smooth_flat_regions", lambda image, _: image.clone())
    unsmoothed = nh.denoise_patches(noisy, sigma=1, noise=model).data - clean
    assert error[:, :, :24].std() < 0.5 * unsmoothed[:, :, :24].std()
    assert compute_rms(error[:, :, 24:]) < compute_rms(unsmoothed[:, :, 24:])


def test_denoise_patches_changes_only_masked_voxels():
    data = noisy_blobs((3, 20, 70, 20))
    mask = np.zeros(data.shape[1:], np.uint8)
    mask[2:9, 5:12, 3:] = 4
    expected = np.where(mask, nh.denoise_patches(data, sigma=0.1).data, data)
    np.testing.assert_allclose(
        nh.denoise_patches(data, sigma=0.1, mask=mask).data, expected, 0, 0.01
    )
    np.testing.assert_array_equal(nh.denoise_patches(data, sigma=0.1, mask=0 * mask).data, data)


@pytest.mark.parametrize("region", [np.s_[40:41,], np.s_[:, 3:9, -1:], np.s_[60:, :, :4]])
def test_denoise_region_matches_full_result(region):
    data = noisy_blobs((90, 24, 20))
    estimate = nh.NoiseEstimate.white(0.1, data.shape)
    expected = nh.denoise_patches(data, sigma=estimate).data[region]
    np.testing.assert_allclose(denoise_region(data, region, estimate), expected, atol=0.01)


def test_denoise_patches_is_independent_of_slab_size(monkeypatch):
    data = noisy_blobs((24, 20, 120))
    expected = nh.denoise_patches(data, sigma=0.1).data
    monkeypatch.setattr(passes, "_MIN_TILES_PER_SLAB", 1)
    np.testing.assert_allclose(nh.denoise_patches(data, sigma=0.1).data, expected, atol=0.01)


def test_denoise_patches_residual_grows_with_strength(brain):
    noisy = brain + create_noise(brain.shape, 0.03)
    residuals = [
        compute_rms(nh.denoise_patches(noisy, sigma=0.03, strength=s).residual)
        for s in (0, 0.6, 1, 2)
    ]
    assert residuals[0] == 0
    assert residuals == sorted(set(residuals))


def test_denoise_patches_accepts_complex_data():
    clean = blobs(SHAPE) * np.exp(1j * np.linspace(0, 3, SHAPE[2]))
    noisy = (clean + create_noise(SHAPE, 0.1) + 1j * create_noise(SHAPE, 0.1, 2)).astype(
        np.complex64
    )
    result = nh.denoise_patches(noisy).data
    assert result.dtype == np.complex64
    assert compute_rms(result - clean) < 0.4 * compute_rms(noisy - clean)


@pytest.mark.parametrize("noise_options", [{}, {"variation": 3}, {"zero_fill": 2}])
def test_denoise_patches_estimates_scanner_noise(noise_options):
    clean = nh.load_sample("icbm152").data[70:110, 60:130, :70].astype(np.float32)
    sigma = 0.06 * clean.max()
    noisy = nh.add_noise(clean, sigma=sigma, model="rician", **noise_options)
    result = nh.denoise_patches(noisy).data
    is_inside = clean > 0
    gain = 20 * np.log10(
        compute_rms((noisy - clean)[is_inside]) / compute_rms((result - clean)[is_inside])
    )
    assert gain > (4 if "zero_fill" in noise_options else 9)
    assert (
        result[~ndimage.binary_dilation(is_inside, iterations=2)].mean() < 0.6 * sigma
    )  # from 1.25


def test_denoise_patches_is_deterministic_without_side_effects(device):
    data = torch.from_numpy(noisy_blobs((30, 50, 50))).to(device)
    copy, thread_count, active_count = (
        data.clone(),
        torch.get_num_threads(),
        threading.active_count(),
    )
    first = nh.denoise_patches(data).data
    with torch.device("meta"):
        second = nh.denoise_patches(data).data
    assert first.device == data.device
    assert torch.equal(first, second)
    assert torch.equal(data, copy)
    thread_counts = []
    thread = threading.Thread(target=lambda: thread_counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert thread_counts == [torch.get_num_threads()] == [thread_count]
    assert threading.active_count() == active_count


def test_denoise_patches_is_independent_of_batch_size_and_blas(monkeypatch):
    data = noisy_blobs((2, 45, 45, 24))
    data[..., :22, :] *= 0.1
    expected = [nh.denoise_patches(y, sigma=0.1).data for y in (data, data[0])]
    monkeypatch.setattr(passes, "_CPU_BATCH_VOXELS_PER_THREAD", 2**21)
    monkeypatch.setattr("napari_hosvd.core.backend.torch_compat.HAS_ONEDNN", False)
    for y, expected_result in zip((data, data[0]), expected, strict=True):
        assert compute_rms(nh.denoise_patches(y, sigma=0.1).data - expected_result) < 0.002


def test_denoise_patches_falls_back_to_cpu_on_cuda_oom(monkeypatch):
    create_workers = image.create_torch_workers

    def create_failing_workers(device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return create_workers(device)

    monkeypatch.setattr(
        "napari_hosvd.core.backend.devices.list_available_devices", lambda: ["cuda:0", "cpu"]
    )
    monkeypatch.setattr("napari_hosvd.core.backend.devices.probe_device", lambda name: None)
    monkeypatch.setattr(image, "create_torch_workers", create_failing_workers)
    with pytest.warns(UserWarning, match="finishing on the CPU"):
        assert nh.denoise_patches(noisy_blobs(SHAPE), sigma=0.1).device == "cpu"


def test_denoise_patches_reports_progress_and_cancels(device):
    data, steps = noisy_blobs((45, 45, 45)), []
    nh.denoise_patches(
        data, sigma=0.1, device=device, progress=lambda done, total: steps.append(done / total)
    )
    assert steps == sorted(steps)
    assert steps[0] < (0.3 if device == "cpu" else 0.6)  # a GPU takes each pass in one batch
    assert steps[-1] == 1

    def raise_cancelled(done, total):
        raise nh.Cancelled

    active_count = threading.active_count()
    with pytest.raises(nh.Cancelled):
        nh.denoise_patches(data, sigma=0.1, device=device, progress=raise_cancelled)
    assert threading.active_count() == active_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": -1}, "strength"),
        ({"sigma": np.nan}, "sigma"),
        ({"noise": "poisson"}, "noise model"),
        ({"mask": np.ones((3, 3, 3))}, "mask has shape"),
        ({"device": "tpu"}, "not available"),
    ],
)
def test_denoise_patches_rejects_invalid_options(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.denoise_patches(noisy_blobs(SHAPE), **options)
