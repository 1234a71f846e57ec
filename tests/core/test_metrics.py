import math

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

from napari_hosvd.core.metrics import tiled_pair
from napari_hosvd.core.metrics.reference import psnr, relative_error, ssim
from napari_hosvd.errors import InputError

METRICS = [relative_error, psnr, ssim]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiled_pair, "_SMALL_TILE", 3000)
    monkeypatch.setattr(tiled_pair, "_LARGE_TILE", 9000)


def create_pair(shape=(23, 30, 41)):
    rng = np.random.default_rng(0)
    reference = 50 + 300 * ndimage.gaussian_filter(rng.standard_normal(shape), 1.5)
    return (reference + 9 * rng.standard_normal(shape)).astype("f4"), reference.astype("f4")


def compute_reference_ssim(x, y, window, mask=True):
    """Compute SSIM one window at a time, from the finite voxels in each."""
    peak = np.nanmax(y) - np.nanmin(y)
    valid = np.isfinite(x) & np.isfinite(y)
    scores = []
    for corner in np.ndindex(*(np.subtract(x.shape, window) + 1)):
        if (valid & mask)[tuple(np.add(corner, np.floor_divide(window, 2)))]:
            region = tuple(map(slice, corner, np.add(corner, window)))
            a, b = x[region][valid[region]].astype(float), y[region][valid[region]].astype(float)
            covariance, c1, c2 = np.cov(a, b), (0.01 * peak) ** 2, (0.03 * peak) ** 2
            luminance = (2 * a.mean() * b.mean() + c1) / (a.mean() ** 2 + b.mean() ** 2 + c1)
            scores.append(luminance * (2 * covariance[0, 1] + c2) / (covariance.trace() + c2))
    return np.mean(scores)


@pytest.mark.parametrize("shape", [(23, 30, 41), (7, 7, 7), (150, 131), (8, 9, 20, 21)])
@pytest.mark.parametrize("data_range", [None, 1000])
def test_metrics_match_scikit_image(shape, data_range, device):
    peer = pytest.importorskip("skimage.metrics")
    x, y = create_pair(shape)
    doubles, peak = (y.astype(float), x.astype(float)), data_range or float(np.ptp(y))
    options = {"data_range": data_range, "device": device}
    assert ssim(x, y, **options) == pytest.approx(
        peer.structural_similarity(*doubles, data_range=peak), abs=1e-6
    )
    assert psnr(x, y, **options) == pytest.approx(
        peer.peak_signal_noise_ratio(*doubles, data_range=peak), abs=1e-4
    )
    assert relative_error(x, y, device=device) == pytest.approx(peer.normalized_root_mse(*doubles))


@pytest.mark.parametrize(("shape", "window"), [((1, 20, 18), (1, 7, 7)), ((12, 14, 4), (7, 7, 3))])
def test_ssim_narrows_window_on_short_axes(shape, window, device):
    x, y = create_pair(shape)
    assert ssim(x, y, device=device) == pytest.approx(
        compute_reference_ssim(x, y, window), abs=1e-5
    )


def test_metrics_exclude_missing_and_masked_voxels(device):
    x, y = create_pair((70, 60))
    mask = np.random.default_rng(1).integers(0, 3, x.shape)
    x[::5, ::7], y[:20, :9], x[30, 30] = np.nan, np.nan, np.inf
    is_included = np.isfinite(x) & np.isfinite(y) & (mask != 0)
    error = (x - y)[is_included].astype(float)
    options = {"mask": mask, "device": device}
    assert relative_error(x, y, **options) == pytest.approx(
        np.linalg.norm(error) / np.linalg.norm(y[is_included])
    )
    assert psnr(x, y, data_range=200, **options) == pytest.approx(
        10 * np.log10(200**2 / np.mean(error**2))
    )
    assert ssim(x, y, **options) == pytest.approx(
        compute_reference_ssim(x, y, (7, 7), mask != 0), abs=1e-5
    )


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_broadcast_mask_over_volumes(metric, device):
    x, y = create_pair((3, 12, 20, 21))
    mask = y[0] > 50
    expected = metric(x, y, mask=np.stack([mask] * 3), device=device)
    assert metric(x, y, mask=mask, device=device) == pytest.approx(expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-25, 1e3, 1e20])
def test_metrics_are_scale_invariant(metric, scale, device):
    x, y = create_pair()
    scaled = metric(x * np.float32(scale), y * np.float32(scale), device=device)
    assert scaled == pytest.approx(metric(x, y, device=device), rel=1e-5)


def test_ssim_is_accurate_under_large_offset(device):
    x, y = (image + np.float32(1e6) for image in create_pair((30, 30)))
    assert ssim(x, y, device=device) == pytest.approx(
        compute_reference_ssim(x, y, (7, 7)), abs=1e-5
    )


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_accept_all_array_types(metric, device):
    x, y = (image.clip(0).round() for image in create_pair())
    expected = pytest.approx(metric(x, y, device=device), rel=1e-5)
    assert metric(x.astype(">u2"), y.astype("u2"), device=device) == expected
    assert metric(torch.tensor(x, device=device), y) == expected
    assert metric(x.astype(float), y, device="cpu") == expected
    assert metric(x * np.complex64(1j), y * np.complex64(1j), device=device) == expected


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_read_lazy_arrays_in_tiles(metric, monkeypatch):
    x, y = create_pair((40, 40, 40))
    expected, sizes, convert = metric(x, y), [], tiled_pair.to_tensor
    monkeypatch.setattr(tiled_pair, "to_tensor", lambda a, d: sizes.append(a.size) or convert(a, d))
    assert metric(da.from_array(x, 16), da.from_array(y, 25)) == pytest.approx(expected)
    assert max(sizes) < x.size / 3


def test_relative_error_reads_each_chunk_once():
    x, y = create_pair((40, 40, 40))
    read_sizes = []
    chunked = da.from_array(x, 16).map_blocks(lambda b: read_sizes.append(b.size) or b, meta=x[:0])
    assert relative_error(chunked, y) == pytest.approx(relative_error(x, y))
    assert sum(read_sizes) == x.size


@pytest.mark.parametrize("value", [0, 5])
def test_metrics_of_equal_constants(value):
    constant = np.full((9, 9), value)
    assert [metric(constant, constant) for metric in METRICS] == [0, math.inf, 1]


def test_relative_error_of_zero_reference():
    assert relative_error(np.ones((3, 3)), np.zeros((3, 3))) == math.inf


@pytest.mark.parametrize("metric", METRICS)
def test_metrics_reject_invalid_input(metric):
    x, y = create_pair((9, 10))
    with pytest.raises(InputError, match=r"\(9, 10\), but the reference has \(10, 9\)"):
        metric(x, y.T)
    if metric is not relative_error:
        with pytest.raises(InputError, match="data range"):
            metric(x, y, data_range=0)
    with pytest.raises(InputError, match="mask has shape"):
        metric(x, y, mask=y.T)
    with pytest.raises(InputError, match="nothing to compare"):
        metric(x, y, mask=np.zeros(x.shape))
    with pytest.raises(InputError, match="nothing to compare"):
        metric(x, y * np.nan)
