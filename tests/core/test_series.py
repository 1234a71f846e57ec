"""Series through both methods: detection of repeats, and the agreement of all code paths."""

import dask.array as da
import numpy as np
import pytest
import torch
from patch_regions import denoise_region

import napari_hosvd as nh
from benchmarks import series_phantoms as phantoms
from napari_hosvd.core.patches.volumes import compute_series_factors
from napari_hosvd.core.series.repeats import RepeatStructure, detect_repeats
from napari_hosvd.core.series.restoration import RESTORATION_RADIUS, restore_contrast

DENOISERS = [nh.denoise, nh.denoise_patches]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def simulate_noise(shape, sigma=1):
    return np.random.default_rng(1).normal(0, sigma, shape).astype(np.float32)


def restore(residual, repeat_weight=1, device="cpu"):
    restored = torch.zeros(residual.shape)
    restore_contrast(restored, torch.tensor(residual), 1, repeat_weight, torch.device(device))
    return restored.numpy()


@pytest.fixture(scope="module")
def brain():
    crop = nh.load_sample("icbm152").data[80:120, 90:130, 50:90].astype(np.float32)
    return crop / crop.max()


@pytest.fixture(scope="module")
def noisy_asl():
    clean = phantoms.simulate_asl(4)[0][:, 6:14]
    return nh.add_noise(np.tile(clean, (1, 1, 3, 1))[..., :20], sigma=0.02, model="rician")


def test_detect_repeats_classifies_simulated_series():
    fmri, asl = phantoms.simulate_fmri()[0], phantoms.simulate_asl()[0]
    fmri += simulate_noise(fmri.shape, 0.05)
    drift = np.linspace(1, 1.03, len(fmri))[:, None, None, None]
    echoes = phantoms.simulate_multi_echo(40)
    assert detect_repeats(fmri * drift) == RepeatStructure((0,), (), 1)
    assert 0 < detect_repeats(fmri).weight < 0.5
    assert detect_repeats(asl + simulate_noise(asl.shape, 0.02)).paired_axes == (0,)
    assert detect_repeats(echoes) == RepeatStructure((0,), (), 1)
    assert detect_repeats(echoes[:6]) == RepeatStructure((0,), (), 0)
    assert detect_repeats(echoes[0]) == detect_repeats(echoes[0, 0]) == RepeatStructure()
    assert detect_repeats(np.repeat(echoes[0, ::2] ** 3, 12, 0)) == RepeatStructure((0,), (), 0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("repeats/dwi_run-1", RepeatStructure()),
        ("series/siemens_dwi", RepeatStructure()),
        ("series/sct_fmri", RepeatStructure((0,), (), 1)),
        ("repeats/asl_grase", RepeatStructure((0,), (0,), 1)),
    ],
)
def test_detect_repeats_classifies_real_series(shared_data, name, expected):
    assert detect_repeats(nh.load(shared_data / f"{name}.nii.gz").data) == expected


@pytest.mark.parametrize("volume_count", [8, 30, 150])
@pytest.mark.parametrize(
    ("region", "bounds"), [(np.s_[5:8, 5:8, 5:8], (0.75, 1.1)), (np.s_[:,], (0.999, 1.001))]
)
def test_restore_contrast_keeps_undetectable_effects(volume_count, region, bounds, device):
    noise = simulate_noise((volume_count, 13, 13, 13))
    design, effect = phantoms.create_block_design(volume_count), np.zeros_like(noise)
    effect[design, *region] = 0.2
    change = restore(noise + effect, device=device) - restore(noise, device=device)
    retention = phantoms.compute_contrast(change, design)[region].mean() / 0.2
    assert bounds[0] < retention < bounds[1]


@pytest.mark.parametrize(("repeat_weight", "max_variance"), [(0, 0.002), (1, 0.15)])
def test_restore_contrast_returns_little_noise(repeat_weight, max_variance):
    assert restore(simulate_noise((40, 16, 24, 24)), repeat_weight).var() < max_variance


def test_restore_contrast_keeps_significant_effects_without_repeats():
    residual = simulate_noise((30, 13, 13, 13))
    design = phantoms.create_block_design(30)
    residual[design, 5:8, 5:8, 5:8] += 2
    assert phantoms.compute_contrast(restore(residual, 0), design)[5:8, 5:8, 5:8].mean() > 1.7


def test_restore_contrast_reads_only_its_radius():
    residual = simulate_noise((8, 6, 6, 40))
    cropped = restore(residual[..., : 10 + RESTORATION_RADIUS].copy())
    np.testing.assert_allclose(cropped[..., :10], restore(residual)[..., :10], atol=1e-5)


def test_compute_series_factors_gains_from_separate_axes(device):
    rng = np.random.default_rng(0)
    expected = np.kron(*(np.linalg.qr(rng.normal(size=(n, 1)))[0] for n in (12, 10)))
    tiles = 1.5 * expected * rng.normal(size=216) + rng.normal(size=(120, 216))
    tiles = torch.tensor(tiles, dtype=torch.float32, device=device).view(1, 120, 6, 6, 6)
    flat, separate = (
        compute_series_factors(tiles, shape, 1)[0].cpu().numpy() for shape in ((120,), (12, 10))
    )
    np.testing.assert_allclose(separate.T @ separate, np.eye(120), atol=1e-5)
    flat_error, separate_error = (1 - (f[:, 0] @ expected).item() ** 2 for f in (flat, separate))
    assert separate_error < 0.7 * flat_error


def test_denoise_patches_gains_from_other_volumes(brain):
    clean = brain[:24, :24, :24] ** np.linspace(1, 3, 12, dtype="f4")[:, None, None, None]
    noisy = clean + simulate_noise(clean.shape, 0.05)
    separate = nh.denoise_patches(noisy[5], sigma=0.05).data
    joint = nh.denoise_patches(noisy, sigma=0.05).data[5]
    assert compute_rms(joint - clean[5]) < 0.7 * compute_rms(separate - clean[5])


def test_denoise_patches_keeps_weak_diffusion_components():
    clean = phantoms.simulate_diffusion()[0]
    denoised = nh.denoise_patches(nh.add_noise(clean, sigma=0.04, model="rician")).data
    assert -20 * np.log10(compute_rms((denoised - clean)[:, clean[0] > 0.1])) > 37.45


def test_denoise_patches_keeps_activation_local(brain):
    design, block = phantoms.create_block_design(60), np.s_[8:13, 12:17, 12:17]
    clean = np.stack([brain[:20, :30, :30]] * 60)
    clean[design, *block] *= 1.02
    denoised = nh.denoise_patches(clean + simulate_noise(clean.shape, 0.015), sigma=0.015).data
    effect = denoised[design].mean(0) / denoised[~design].mean(0) - 1
    assert effect[block].mean() > 0.85 * 0.02
    assert compute_rms(effect[:4]) < 0.001  # the input has 0.005


def test_denoise_region_matches_whole_series(noisy_asl, device):
    result = nh.denoise_patches(noisy_asl, device=device)
    for region in np.s_[2:5, 3:4], np.s_[:, :, 110:], np.s_[7:, :, 60:64, :3]:
        actual = denoise_region(noisy_asl, region, result.noise_estimate, device=device)
        np.testing.assert_allclose(actual, result.data[region], atol=0.002)


@pytest.mark.parametrize("denoise", DENOISERS)
def test_lazy_series_matches_in_memory(denoise, noisy_asl, monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.patches.chunked.get_block_bytes", lambda: 2**18)
    expected = denoise(noisy_asl)
    actual = denoise(da.from_array(noisy_asl, (3, 8, 50, 20)), sigma=expected.noise_estimate)
    assert actual.ranks == expected.ranks
    np.testing.assert_allclose(actual.data.compute(), expected.data, atol=0.002)


def test_denoise_patches_leaves_series_unchanged_outside_mask(noisy_asl):
    series = noisy_asl[:, :, :24]
    mask = np.full(series.shape[1:], np.nan)
    mask[1:-1, 3:-3, 2:-2] = 1
    expected = np.where(mask == 1, nh.denoise_patches(series, sigma=0.02).data, series)
    np.testing.assert_allclose(
        nh.denoise_patches(series, sigma=0.02, mask=mask).data, expected, 1e-4
    )


def test_denoise_patches_keeps_missing_voxels_of_series(noisy_asl):
    series = noisy_asl[:, :, :24].copy()
    series[2, 3, 10, 10], series[:, 5, 12, 12], series[6] = np.inf, np.nan, np.nan
    denoised, is_finite = nh.denoise_patches(series).data, np.isfinite(series)
    np.testing.assert_array_equal(denoised[~is_finite], series[~is_finite])
    assert np.abs(denoised - series, where=is_finite, out=np.zeros_like(series)).max() < 0.15


@pytest.mark.parametrize("denoise", DENOISERS)
@pytest.mark.parametrize("index", [np.s_[0, 4], np.s_[0], np.s_[:]])
def test_trailing_unit_axis_changes_nothing(denoise, noisy_asl, index):
    data = noisy_asl[:, :, :44][index]
    np.testing.assert_allclose(denoise(data[..., None]).data[..., 0], denoise(data).data, atol=1e-4)
