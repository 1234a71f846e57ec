"""The blind noise estimate, scored against second acquisitions of public scans."""

from dataclasses import replace

import numpy as np
import pytest
from noise_phantoms import compute_rms, get_lag_1
from scipy import signal

import napari_hosvd as nh
from benchmarks.repeat_cases import load_cases
from napari_hosvd.core.noise.structure import MAX_NOISE_STRUCTURE

METHODS = [nh.denoise, nh.denoise_patches]
COARSE_SCANS = ["Philips fMRI", "GRASE ASL", "pCASL", "Two-echo EPI", "Siemens EPI"]


@pytest.fixture(scope="module")
def cases_by_name(shared_data):
    return {case.name: case for case in load_cases(shared_data)}


def compute_gain(denoise, case):
    return case.compute_gain(denoise(case.data, preserve_noise_floor=True))


@pytest.mark.parametrize("name", ["Diffusion", "Water phantom", "Philips fMRI"])
def test_estimate_noise_matches_repeats(cases_by_name, name):
    case = cases_by_name[name]
    estimate = nh.estimate_noise(case.data, noise="gaussian")
    sigma, _, lags = case.measure_noise()
    assert compute_rms(estimate.map[..., case.mask]) == pytest.approx(sigma, rel=0.15)
    np.testing.assert_allclose(get_lag_1(estimate)[1:], lags, atol=0.1)


@pytest.mark.parametrize(("name", "mppca_gain"), [("Diffusion", 4.69), ("Water phantom", 8.43)])
def test_denoise_patches_beats_mppca(cases_by_name, name, mppca_gain):
    assert compute_gain(nh.denoise_patches, cases_by_name[name]) > mppca_gain + 1.5


@pytest.mark.parametrize(
    ("name", "index", "ants_gain"),
    [("Diffusion", 0, 2.55), ("Water phantom", 14, 6.23), ("Water phantom", 30, 7.68)],
)
def test_denoise_patches_beats_ants(cases_by_name, name, index, ants_gain):
    # The diffusion volume leads by 1.01 dB, so rounding on another CPU needs a tolerance.
    assert (
        compute_gain(nh.denoise_patches, cases_by_name[name].select_volume(index))
        > ants_gain + 0.95
    )


@pytest.mark.parametrize("denoise", METHODS)
@pytest.mark.parametrize("name", COARSE_SCANS)
def test_denoise_does_not_harm_coarse_volume(cases_by_name, name, denoise):
    case = cases_by_name[name].select_volume(0)
    result = denoise(case.data)
    assert not result.noise_estimate.is_reliable
    assert case.compute_gain(result) > -0.1


@pytest.mark.parametrize("index", [7, 19])
def test_denoise_does_not_harm_slices(cases_by_name, index):
    slices = cases_by_name["Diffusion"].select_volume(index).select_slices()
    assert min(compute_gain(nh.denoise, case) for case in slices) > -0.1


def test_denoise_does_not_harm_interpolated_volume(cases_by_name):
    def interpolate_planes(volume):
        for axis in (1, 2):
            volume = signal.resample(volume, 2 * volume.shape[axis], axis=axis)
        return np.abs(volume)

    case = cases_by_name["Spinal fMRI"].select_volume(0)
    data, repeat = map(interpolate_planes, (case.data, case.repeat))
    case = replace(case, data=data, repeat=repeat, mask=case.mask.repeat(2, 1).repeat(2, 2))
    assert compute_gain(nh.denoise, case) > -0.1


def test_estimate_noise_finds_noise_of_interpolated_t1(shared_data):
    data = nh.load(shared_data / "scans/uih_t1_slab.nii.gz").data
    estimate = nh.estimate_noise(data)
    assert estimate.is_reliable
    assert estimate.sigma == pytest.approx(nh.estimate_noise(data[::2, ::2]).sigma)
    assert min(get_lag_1(estimate)[:2]) > 0.6


@pytest.mark.parametrize("name", ["Philips fMRI", "GRASE ASL"])
def test_residual_structure_flags_harm_from_wrong_sigma(cases_by_name, name):
    case = cases_by_name[name].select_volume(0)
    harmed = nh.denoise_patches(case.data, sigma=3 * case.measure_noise()[1])
    assert case.compute_gain(harmed) < -0.1
    assert nh.residual_structure(harmed) > MAX_NOISE_STRUCTURE
    assert nh.residual_structure(nh.denoise_patches(case.data)) < MAX_NOISE_STRUCTURE
