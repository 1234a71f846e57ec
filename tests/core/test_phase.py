import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_hosvd as nh

SHAPE = (10, 4, 40, 44)


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    maps = ndimage.gaussian_filter(rng.normal(size=(2, *SHAPE[1:])), (0, 2, 4, 4))
    return np.exp(0.25 * np.tensordot(rng.normal(size=(SHAPE[0], 2)), maps / maps.std(), 1))


def simulate_series(truth, snr, phase_width=10, ramp=0.0):
    rng = np.random.default_rng(1)
    phase = ndimage.gaussian_filter(
        rng.normal(size=SHAPE), (0, 0, phase_width, phase_width), mode="wrap"
    )
    phase = (
        phase / phase.std() + rng.uniform(0, 7, (*SHAPE[:2], 1, 1)) + ramp * np.arange(SHAPE[-1])
    )
    noise = rng.normal(size=(*SHAPE, 2)) @ [1, 1j] / snr
    return ((truth + noise) * np.exp(1j * phase)).astype(np.complex64), phase


def compute_gain_over_magnitude(data, truth, snr):
    from_magnitude = nh.denoise_patches(abs(data), sigma=1 / snr, noise="rician").data
    from_complex = abs(nh.denoise_patches(data, sigma=2**0.5 / snr).data)
    return 10 * np.log10(
        np.mean((from_magnitude - truth) ** 2) / np.mean((from_complex - truth) ** 2)
    )


@pytest.mark.parametrize("ramp", [0, 1.3])
def test_phase_removal_beats_magnitude_at_low_snr(truth, ramp):
    assert compute_gain_over_magnitude(simulate_series(truth, 1, ramp=ramp)[0], truth, 1) > 1.5


@pytest.mark.parametrize("snr", [10, 100])
def test_phase_removal_matches_magnitude_with_rough_phase(truth, snr):
    data = simulate_series(truth, snr, phase_width=1.5)[0]
    assert compute_gain_over_magnitude(data, truth, snr) > -0.1


def test_denoise_patches_denoises_phase_and_estimates_sigma(truth, device):
    data, phase = simulate_series(truth, 5)
    result = nh.denoise_patches(torch.from_numpy(data).to(device))
    errors = [np.angle(x * np.exp(-1j * phase)).std() for x in (result.data.cpu().numpy(), data)]
    assert errors[0] < errors[1] / 2
    assert result.sigma == pytest.approx(2**0.5 / 5, rel=0.15)
    assert result.provenance["phase_removed"]
    np.testing.assert_allclose((result.data + result.residual).cpu(), data, atol=1e-5)


def test_phase_removal_keeps_masked_missing_and_zero_voxels(truth):
    data = simulate_series(truth, 5)[0]
    data[..., :8] = 0
    data[2, 1, 20, 20] = np.nan
    mask = np.indices(SHAPE[1:])[1] < 30
    result = nh.denoise_patches(data, sigma=0.3, mask=mask).data
    np.testing.assert_array_equal(result[:, ~mask], data[:, ~mask])
    assert not result[..., :8].any()
    np.testing.assert_array_equal(np.isnan(result), np.isnan(data))


def test_phase_removal_of_lazy_data_matches_memory(truth):
    data = simulate_series(truth, 5)[0]
    expected = nh.denoise_patches(data)
    lazy = nh.denoise_patches(da.from_array(data, (5, 2, 20, 20)), sigma=expected.noise_estimate)
    np.testing.assert_allclose(lazy.data.compute(), expected.data, atol=0.01)
    np.testing.assert_allclose(lazy.residual.compute(), expected.residual, atol=0.01)
