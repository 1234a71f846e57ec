import pickle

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
    get_squared_radius,
    measure_lag_1,
    simulate_scan,
)
from scipy import ndimage, signal

import napari_hosvd as nh
from napari_hosvd.core.noise.estimation import resolve_noise
from napari_hosvd.io.synthetic import generate_synthetic_tensor

HEAD = create_head()
RAMP = create_ramp(12)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.mark.parametrize("sigma", [2, 12, 30])
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"rician": True}])
def test_estimate_noise_finds_white_noise(sigma, options):
    estimate = nh.estimate_noise(simulate_scan(HEAD, sigma, **options))
    assert estimate.sigma == pytest.approx(sigma, rel=0.05)
    assert estimate.model == ("rician" if "rician" in options else "gaussian")
    assert estimate.is_white
    assert estimate.is_uniform
    assert estimate.is_reliable


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"rician": True}])
@pytest.mark.parametrize("given", [None, 12])
def test_resolve_noise_finds_zero_filling(options, given):
    estimate = resolve_noise(simulate_scan(HEAD, 12, zero_filled=True, **options), given)
    assert estimate.sigma == pytest.approx(12, rel=0.1)
    assert estimate.correlation[0].tolist() == [1]
    for lags, matrix in zip(estimate.correlation[1:], estimate.covariances(SHAPE)[1:], strict=True):
        np.testing.assert_allclose(lags[:3], np.sinc(np.arange(3) / 2), atol=0.12)
        assert np.linalg.eigvalsh(matrix).min() > -1e-9


@pytest.mark.parametrize("blur", [0.42, 0.5, 0.6])
def test_estimate_noise_finds_mild_correlation(blur):
    noisy = simulate_scan(HEAD, 12, blur=blur)
    estimate = nh.estimate_noise(noisy)
    assert estimate.sigma == pytest.approx(12, rel=0.05)
    np.testing.assert_allclose(get_lag_1(estimate), measure_lag_1(noisy - HEAD), atol=0.05)


@pytest.mark.parametrize("sigma", [RAMP, 6 + 12 * np.exp(-get_squared_radius() / 0.3)])
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"rician": True}, {"zero_filled": True}])
def test_estimate_noise_maps_threefold_variation(sigma, options):
    estimate = nh.estimate_noise(simulate_scan(HEAD, sigma, **options))
    assert np.abs(estimate.map / sigma - 1)[HEAD > 0].mean() < 0.1


def test_estimate_noise_maps_variation_along_thin_axis():
    sigma = np.linspace(6, 18, 20)[:, None, None]
    estimate = nh.estimate_noise(simulate_scan(HEAD[18:38], sigma, masked=True))
    assert np.abs(estimate.map / sigma - 1)[HEAD[18:38] > 0].mean() < 0.1


def test_estimate_noise_maps_sharp_edge_in_featureless_volume():
    sigma = np.where(get_squared_radius() < 0.5, 15, 8)
    estimate = nh.estimate_noise(simulate_scan(np.full(SHAPE, 100), sigma))
    assert np.median(estimate.map[sigma == 15]) == pytest.approx(15, rel=0.1)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, da.from_array])
def test_estimate_noise_measures_interpolated_image_on_acquired_grid(convert):
    interpolated = simulate_scan(HEAD, 3)[20:36]
    for axis in (1, 2):
        interpolated = signal.resample(interpolated, 2 * SHAPE[axis], axis=axis)
    estimate = nh.estimate_noise(convert(interpolated))
    assert estimate.map.shape == interpolated.shape
    assert estimate.sigma == pytest.approx(3, rel=0.1)
    np.testing.assert_allclose(get_lag_1(estimate), [0, np.sinc(0.5), np.sinc(0.5)], atol=0.03)


@pytest.mark.parametrize("levels", [[0, 10, 20, 30, 100], [0, 0, 15, 100], [0, 0, 100, 20, 0]])
def test_denoise_patches_separates_dim_tissue_from_floor(levels):
    steps = np.tile(np.repeat(np.float32(levels), 16), (32, 48, 1))
    result = nh.denoise_patches(simulate_scan(steps, 10, rician=True))
    assert result.sigma == pytest.approx(10, rel=0.07)
    np.testing.assert_allclose(result.data.mean((0, 1))[8::16], levels, atol=2.5)


@pytest.mark.parametrize("index", [np.s_[90, ::2, ::2], np.s_[::4, ::4, ::4]])
def test_estimate_noise_reads_floor_of_coarse_image(index):
    noisy = simulate_scan(nh.load_sample("icbm152").data[index], 5, rician=True)
    assert nh.estimate_noise(noisy).sigma == pytest.approx(5, rel=0.15)


def test_estimate_noise_ignores_thresholded_background():
    noisy = simulate_scan(np.pad(HEAD, 40), 12, rician=True)
    assert nh.estimate_noise(noisy * (noisy > 26)).sigma == pytest.approx(12, rel=0.1)


def test_estimate_noise_ignores_suppressed_background():
    noisy = simulate_scan(HEAD, np.where(HEAD > 20, 10, 1.5), rician=True, zero_filled=True)
    estimate = nh.estimate_noise(noisy)
    assert estimate.sigma == pytest.approx(10, rel=0.15)
    assert estimate.map[:4, :4].mean() == pytest.approx(1.5, rel=0.3)


@pytest.mark.parametrize("background_range", [400, 4000])
def test_estimate_noise_ignores_noisy_background(rng, background_range):
    background = rng.uniform(0, background_range, SHAPE)
    estimate = nh.estimate_noise(np.where(HEAD > 20, simulate_scan(HEAD, 8), background))
    assert np.median(estimate.map[HEAD > 20]) == pytest.approx(8, rel=0.15)
    assert np.quantile(estimate.map[HEAD > 20], 0.95) < 1.5 * 8


@pytest.mark.parametrize("index", [np.s_[:], np.s_[10], np.s_[:, :, 24], np.s_[8:11]])
@pytest.mark.parametrize("masked", [False, True])
def test_estimate_noise_errs_low_without_flat_tissue(index, masked):
    clean = create_coarse_head()
    estimate = nh.estimate_noise(simulate_scan(clean, 3, blur=0.5, masked=masked)[index])
    assert estimate.sigma < 1.4 * 3
    assert not estimate.is_reliable
    assert "uncertain" in estimate.summary


@pytest.mark.parametrize("options", [{}, {"rician": True}, {"masked": True}])
def test_total_variance_covers_whole_image(options):
    first, second = (simulate_scan(HEAD, RAMP, seed, **options) for seed in (1, 2))
    expected = np.mean((first - second) ** 2) / 2
    assert nh.estimate_noise(first).total_variance == pytest.approx(expected, rel=0.1)


def set_voxels(data, fraction, value):
    return np.where(np.random.default_rng(0).random(data.shape) < fraction, value, data)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data[27:29],
        lambda data: data[None],
        lambda data: data[..., None],
        lambda data: data[::-1].T,
        lambda data: data.round().astype(">i2"),
        lambda data: data.astype(float) + 1e10,
        lambda data: np.pad(data, 50),
        lambda data: np.where(data < 20, np.nan, data),
        lambda data: set_voxels(data, 0.2, np.nan),
        lambda data: set_voxels(data, 1e-4, 1e4),
        lambda data: set_voxels(data, 1e-4, 1e12),
        lambda data: set_voxels(data, 1e-4, -1e30),
    ],
)
def test_estimate_noise_accepts_shapes_types_and_outliers(transform):
    estimate = nh.estimate_noise(transform(simulate_scan(HEAD, 8)))
    assert estimate.sigma == pytest.approx(8, rel=0.06)


@pytest.mark.parametrize("index", [np.s_[20], np.s_[28], np.s_[:, 30], np.s_[None, :, :, 30:31]])
def test_estimate_noise_accepts_single_slices(index):
    assert nh.estimate_noise(simulate_scan(HEAD, 8)[index]).sigma == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("value", [-1, 1e12])
def test_estimate_noise_ignores_one_outlier_in_magnitude(value):
    noisy = simulate_scan(HEAD, 12, rician=True)
    expected = nh.estimate_noise(noisy)
    noisy[28, 36, 32] = value
    estimate = nh.estimate_noise(noisy)
    assert estimate.model == "rician"
    np.testing.assert_allclose(estimate.map, expected.map, rtol=0.01)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_estimate_noise_is_scale_equivariant(scale):
    noisy = simulate_scan(HEAD, 8, rician=True)
    scaled = nh.estimate_noise(noisy * np.float32(scale))
    assert scaled.sigma / scale == pytest.approx(nh.estimate_noise(noisy).sigma, rel=1e-3)


def test_estimate_noise_sums_complex_channels():
    estimate = nh.estimate_noise(simulate_scan(HEAD, 3) + 1j * simulate_scan(HEAD, 4, seed=2))
    assert (estimate.model, estimate.sigma) == ("gaussian", pytest.approx(5, rel=0.03))


@pytest.mark.parametrize("coil_count", [None, 8])
def test_estimate_noise_is_per_channel_for_several_coils(coil_count):
    coils = [simulate_scan(HEAD / 8**0.5, 10, seed, rician=True) for seed in range(8)]
    estimate = nh.estimate_noise(np.linalg.norm(coils, axis=0), coil_count=coil_count)
    assert (estimate.model, estimate.coil_count) == ("rician", pytest.approx(8, abs=1))
    assert estimate.sigma == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("shape", [(30, 40, 50), (200, 150), (12, 14, 16, 18)])
@pytest.mark.parametrize("distribution", ["standard_normal", "random"])
def test_estimate_noise_accepts_rough_low_rank_data(rng, shape, distribution):
    draw = getattr(rng, distribution)
    tensor = draw((3,) * len(shape))
    for length in shape:
        tensor = np.tensordot(tensor, draw((3, length)), (0, 0))
    sigma = 0.05 * tensor.std()
    assert nh.estimate_noise(simulate_scan(tensor, sigma)).sigma == pytest.approx(sigma, rel=0.05)
    assert nh.estimate_noise(tensor).sigma < 1e-4 * tensor.std()


@pytest.mark.parametrize(("length", "rank"), [(20, 15), (30, 20), (50, 25)])
@pytest.mark.parametrize("level", [3, 10, 50])
def test_estimate_noise_accepts_synthetic_tensor_of_paper(rng, length, rank, level):
    tensor = generate_synthetic_tensor(length, rank, level, rng)
    assert nh.estimate_noise(simulate_scan(tensor, 1)).sigma == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    "clean",
    [HEAD, ndimage.gaussian_filter(HEAD, 1.5), np.sin(np.indices(SHAPE).sum(0) / 5)],
    ids=["piecewise constant", "blurred", "wave"],
)
def test_denoise_keeps_clean_images(clean):
    assert compute_rms(nh.denoise(clean).residual) < 0.01 * compute_rms(clean)


@pytest.mark.parametrize("index", [60, 80, 100, 120])
def test_estimate_noise_is_small_on_coarse_clean_slices(index):
    image = nh.load_sample("icbm152").data[index, ::2, ::2]
    assert nh.estimate_noise(image).sigma < 0.03 * image.max()


@pytest.mark.filterwarnings("error")
def test_estimate_noise_is_finite_on_degenerate_data(rng):
    for _ in range(25):
        shape = tuple(rng.choice([1, 2, 3, 5, 9], rng.integers(2, 6)).tolist())
        normal, gradient = rng.standard_normal(shape), np.indices(shape).sum(0)
        for data in normal, abs(normal), normal > 0, np.where(normal > 1, np.inf, normal), gradient:
            estimate = nh.estimate_noise(data, noise=str(rng.choice(["auto", "rician"])))
            assert estimate.map.shape == shape
            assert np.isfinite([estimate.map.sum(), estimate.total_variance]).all()
        assert [nh.estimate_noise(np.full(shape, fill)).sigma for fill in (0, 3, np.nan)] == [0] * 3


def test_estimate_noise_is_the_same_for_every_array_kind(device):
    noisy = simulate_scan(HEAD, RAMP, rician=True)
    expected = nh.estimate_noise(noisy).map
    for data in torch.from_numpy(noisy).to(device), da.from_array(noisy, 20):
        np.testing.assert_allclose(nh.estimate_noise(data).map, expected, rtol=1e-5)


def test_estimate_noise_reads_few_chunks_of_huge_array():
    read_ids = []

    def create_chunk(block_id=None):
        read_ids.append(block_id)
        return 3 * np.random.default_rng(block_id).standard_normal((50, 50, 50), np.float32)

    huge = da.map_blocks(create_chunk, chunks=((50,) * 30,) * 3, meta=np.empty((0, 0, 0), "f4"))
    estimate = nh.estimate_noise(huge)
    assert (estimate.shape, estimate.sigma) == (huge.shape, pytest.approx(3, rel=0.02))
    assert len(read_ids) < 0.02 * huge.npartitions
    assert len(pickle.dumps(estimate)) < 300_000


def test_estimate_noise_reports_progress_and_cancels():
    noisy, reports = simulate_scan(HEAD, 8), []
    nh.estimate_noise(noisy, progress=lambda done, total: reports.append(done / total))
    assert reports == sorted(reports)
    assert reports[-1] == 1

    def cancel(done, total):
        raise nh.Cancelled

    with pytest.raises(nh.Cancelled):
        nh.estimate_noise(noisy, progress=cancel)


def test_resolve_noise_overrides_model():
    noisy = simulate_scan(HEAD, 8, rician=True)
    assert nh.estimate_noise(noisy, noise="gaussian").model == "gaussian"
    assert resolve_noise(noisy, nh.estimate_noise(noisy), "gaussian").model == "gaussian"
    assert resolve_noise(noisy, nh.estimate_noise(noisy), coil_count=4).coil_count == 4


def test_resolve_noise_takes_small_given_sigma_as_white():
    noisy = simulate_scan(simulate_scan(HEAD, 6, zero_filled=True), 5, seed=2)
    assert not nh.estimate_noise(noisy).is_white
    assert resolve_noise(noisy, 5).is_white


def test_resolve_noise_keeps_given_map():
    noisy = simulate_scan(HEAD, RAMP, rician=True)
    estimate = resolve_noise(np.stack([noisy, noisy + 1]), RAMP)
    np.testing.assert_allclose(estimate.map[1], RAMP, rtol=1e-6)
    assert estimate.uncertainty == 0


@pytest.mark.parametrize("fill", [0, np.nan])
def test_denoise_estimates_noise_where_given_map_is_unset(fill):
    noisy = simulate_scan(HEAD, 20)
    result = nh.denoise(noisy, sigma=np.where(HEAD > 0, 20, fill))
    assert compute_rms(result.data - HEAD) < 1.05 * compute_rms(
        nh.denoise(noisy, sigma=20).data - HEAD
    )


def test_crop_agrees_with_whole_map():
    estimate = nh.estimate_noise(simulate_scan(HEAD, RAMP))
    region = (slice(3, 4), slice(17, 50), slice(60, None))
    np.testing.assert_allclose(estimate.crop(region).map, estimate.map[region], rtol=1e-6)


def test_covariances_follow_marginal_variance():
    first, second, third = resolve_noise(simulate_scan(HEAD, 1), RAMP[:1, :, :1]).covariances(SHAPE)
    variance = RAMP[0, :, 0] ** 2
    assert first is third is None
    np.testing.assert_allclose(second, np.diag(variance / variance.mean()), rtol=0.06)


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (-1, "at least 0"),
        ("3", "must be a number"),
        ([1, 2], "one number"),
        (np.ones((3, 3)), "map has shape"),
        (-np.ones((4, 4)), "at least 0"),
        (np.full((4, 4), np.nan), "only NaN"),
        (nh.NoiseEstimate.white(1, (5, 5)), "estimate has shape"),
    ],
)
def test_resolve_noise_rejects_invalid_sigma(sigma, message):
    with pytest.raises(nh.InputError, match=message):
        resolve_noise(np.ones((4, 4)), sigma)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (complex, {"noise": "rician"}, "Complex"),
        (complex, {"coil_count": 2}, "Complex"),
        (float, {"coil_count": 0}, "coil_count must be"),
        (float, {"coil_count": 2, "noise": "gaussian"}, "does not apply"),
    ],
)
def test_estimate_noise_rejects_invalid_model(dtype, options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.estimate_noise(np.ones((4, 4), dtype), **options)
