"""Default settings preserve what users measure. benchmarks/measurements.py prints the figures."""

import numpy as np
import pytest
from scipy import ndimage

import napari_hosvd as nh
from benchmarks import series_phantoms as phantoms

pytestmark = pytest.mark.parametrize("denoise", [nh.denoise, nh.denoise_patches])


def compute_fractional_anisotropy(voxels, b_values, vectors):
    """Return FA and mean diffusivity from a log-linear tensor fit to (volumes, voxels)."""
    products = -b_values[:, None] * np.einsum("vi,vj->vij", vectors, vectors).reshape(-1, 9)
    design = np.column_stack([products, np.ones(len(b_values))])
    tensors = np.linalg.lstsq(design, np.log(voxels.clip(1e-4)))[0][:9].T.reshape(-1, 3, 3)
    eigenvalues = np.linalg.eigvalsh(tensors).clip(1e-9)
    anisotropy = np.sqrt(1.5 * eigenvalues.var(1) / np.mean(eigenvalues**2, 1))
    return anisotropy, eigenvalues.mean(1)


@pytest.mark.parametrize("sigma", [0.003, 0.02])
def test_activation_is_kept_without_false_positives(denoise, sigma):
    clean, ball, design = phantoms.simulate_fmri(48)
    noisy = nh.add_noise(clean, sigma=sigma, model="rician")
    denoised = denoise(noisy).data
    actual, expected = (
        phantoms.compute_contrast(x, design)[ball].mean() for x in (denoised, noisy)
    )
    assert actual > 0.85 * expected
    is_inactive = phantoms.find_head(clean) & ~ndimage.binary_dilation(ball, iterations=2)
    assert phantoms.compute_false_positive_rate(denoised, design, is_inactive) < 0.01


def test_perfusion_ratios_are_kept(denoise):
    clean, masks, is_control = phantoms.simulate_asl()
    denoised = denoise(nh.add_noise(clean, sigma=0.01, model="rician")).data
    actual, expected = (
        phantoms.compute_perfusion_ratios(x, masks, is_control) for x in (denoised, clean)
    )
    assert actual[0] == pytest.approx(expected[0], abs=0.1)
    assert actual[1] == pytest.approx(expected[1], rel=0.05)


def test_t2_star_is_unbiased(denoise):
    clean = phantoms.simulate_multi_echo()
    is_tissue = sum(phantoms.load_tissue_fractions(2)[1:]) > 0.9
    denoised = denoise(nh.add_noise(clean, sigma=0.03, model="rician")).data
    expected = phantoms.fit_t2_star(clean, is_tissue)
    assert phantoms.fit_t2_star(denoised, is_tissue) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("kind", phantoms.MAP_KINDS)
def test_map_keeps_mean_and_loses_error(denoise, kind):
    clean, noisy, is_tissue = phantoms.simulate_map(kind)
    denoised = denoise(noisy).data
    assert denoised.min() >= 0
    assert denoised[is_tissue].mean() == pytest.approx(noisy[is_tissue].mean(), rel=0.02)
    errors = [np.linalg.norm((x - clean)[is_tissue]) for x in (denoised, noisy)]
    assert errors[0] <= 1.001 * errors[1]


@pytest.mark.parametrize("coil_count", [None, 32])
def test_multi_coil_floor_is_removed(denoise, coil_count):
    amplitude, noisy = phantoms.simulate_multi_coil_volume(32)
    is_tissue = amplitude > 6
    denoised = denoise(noisy, coil_count=coil_count).data
    assert noisy[is_tissue].mean() > 1.25 * amplitude[is_tissue].mean()
    assert denoised[is_tissue].mean() == pytest.approx(amplitude[is_tissue].mean(), rel=0.05)


def test_uniform_weak_signal_is_not_removed(denoise):
    noisy = nh.add_noise(np.full((32, 32, 32), 10.0), sigma=10, model="rician")
    assert denoise(noisy).data.mean() == pytest.approx(noisy.mean(), rel=0.02)


def test_floor_removal_creates_no_anisotropy(denoise):
    vectors = np.random.default_rng(0).normal(size=(21, 3))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    b_values = np.r_[0, np.full(20, 1000)]
    fluid, gray, white = phantoms.load_tissue_fractions()
    decays = [np.exp(-b_values * d) for d in (3e-3, 8e-4, 3e-4 + 1.3e-3 * vectors[:, 0] ** 2)]
    clean = np.einsum("tv,tzyx->vzyx", decays, [fluid, 0.5 * gray, 0.4 * white])
    noisy = nh.add_noise(clean.astype(np.float32), sigma=0.06, model="rician")
    counts = [
        np.count_nonzero(
            compute_fractional_anisotropy(x[:, fluid > 0.7], b_values, vectors)[0] > 0.4
        )
        for x in (denoise(noisy).data, noisy)
    ]
    assert counts[0] <= 1.5 * counts[1]


def test_real_csf_gains_no_anisotropy(denoise, shared_data):
    series = nh.load(shared_data / "series/siemens_dwi.nii.gz").data[:, 30:54].astype(np.float32)
    gradients = [
        np.loadtxt(shared_data / f"series/siemens_dwi.{key}").T for key in ("bval", "bvec")
    ]
    is_head = series[0] > np.percentile(series[0], 70)
    before, diffusivity = compute_fractional_anisotropy(series[:, is_head], *gradients)
    after, _ = compute_fractional_anisotropy(denoise(series).data[:, is_head], *gradients)
    is_csf = diffusivity > 2e-3
    assert np.count_nonzero(after[is_csf] > 0.4) <= 1.5 * np.count_nonzero(before[is_csf] > 0.4)


def test_real_water_decay_is_recovered(denoise, shared_data):
    series = nh.load(shared_data / "repeats/water_dwi.nii.gz").data.astype(np.float32)
    b_values = np.loadtxt(shared_data / "repeats/water_dwi.bval")
    assert abs(phantoms.compute_decay_error(series, series, b_values)) > 0.25
    assert abs(phantoms.compute_decay_error(denoise(series).data, series, b_values)) < 0.15


def test_real_fmri_keeps_planted_effects(denoise, shared_data):
    series = nh.load(shared_data / "series/sct_fmri.nii.gz").data.astype(np.float32)
    denoised = denoise(series).data
    retention = phantoms.measure_effect_retention(lambda x: denoise(x).data, series, denoised, 0.3)
    assert retention > 0.7
    if denoise is nh.denoise_patches:
        dwidenoise_tsnr = 13.3
        assert phantoms.compute_median_tsnr(denoised, phantoms.find_head(series)) > dwidenoise_tsnr


def test_real_asl_keeps_mean_difference(denoise, shared_data):
    series = nh.load(shared_data / "repeats/asl_grase.nii.gz").data.astype(np.float32)
    head, is_even = phantoms.find_head(series), np.arange(len(series)) % 2 == 0
    denoised = denoise(series, preserve_noise_floor=True).data
    actual, expected = (phantoms.compute_contrast(x, is_even)[head] for x in (denoised, series))
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.01)
    # The floor compresses differences in dim voxels, so its removal raises them slightly.
    actual = phantoms.compute_contrast(denoise(series).data, is_even)[head]
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.03)
    assert np.corrcoef(actual, expected)[0, 1] > 0.99
