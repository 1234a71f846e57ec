import numpy as np
import pytest
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.core.noise.classification import estimate_coil_count


@pytest.fixture(scope="module")
def brain():
    volume = nh.load_sample("icbm152").data[::4, ::3, ::3].astype(np.float32)
    return volume / volume.max()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_magnitudes(amplitude, coil_count=1):
    return np.sqrt(np.random.default_rng(0).noncentral_chisquare(2 * coil_count, amplitude**2))


def classify(sample, std=1):
    return estimate_coil_count(sample, np.asarray(std))


@pytest.mark.parametrize("coil_count", [1, 2, 8, 32, 64])
def test_estimate_coil_count_matches_simulation(brain, coil_count):
    assert classify(simulate_magnitudes(20 * brain, coil_count)) == pytest.approx(coil_count, 0.05)


@pytest.mark.parametrize("options", [{"zero_fill": 2}, {"variation": 3}])
def test_estimate_coil_count_handles_scanner_noise(brain, options):
    assert classify(nh.add_noise(brain, sigma=0.06, model="rician", **options), 0.06) == 1


@pytest.mark.parametrize("amplitude", [1.5, 2, 2.5])
def test_estimate_coil_count_does_not_mistake_dim_tissue_for_coils(brain, amplitude):
    assert classify(simulate_magnitudes(20 * brain + amplitude)) == 1


def test_estimate_coil_count_ignores_outliers_and_unit_axes(brain):
    sample = simulate_magnitudes(20 * brain)
    sample[3, 4, 4], sample[5, 4, 4], sample[7, 4, 4], sample[9] = -1, 1e12, np.inf, np.nan
    assert classify(sample) == classify(sample[None, ..., None]) == classify(sample[20]) == 1


@pytest.mark.parametrize("offset", [0, 1, 2, 3, 10])
def test_estimate_coil_count_rejects_clipped_gaussian_noise(brain, rng, offset):
    assert classify(rng.normal(20 * brain + offset).clip(0)) is None


@pytest.mark.parametrize("offset", [2, 4, 10, 30])
def test_estimate_coil_count_rejects_counts(brain, rng, offset):
    assert classify(0.3 * rng.poisson(40 * brain + offset), 0.3 * np.sqrt(40 + offset)) is None


def test_estimate_coil_count_rejects_other_nonnegative_images(brain, rng):
    is_tissue = brain > 0
    assert classify(np.abs(rng.normal(20 * brain))) is None
    assert classify(simulate_magnitudes(20 * brain) * is_tissue) is None
    assert classify(simulate_magnitudes(np.ones(brain.shape)), 0.77) is None
    flat_map = np.where(ndimage.binary_dilation(is_tissue), rng.normal(40, 1, brain.shape), 0)
    assert classify(np.where(flat_map, flat_map, rng.rayleigh(10, brain.shape))) is None


def test_estimate_coil_count_rejects_textured_tissue(brain, rng):
    texture = ndimage.gaussian_filter(rng.normal(size=brain.shape), 1)
    sample = 10 * np.exp(0.15 * texture / texture.std()) + 30 * brain
    assert classify(sample, 0.1) is None


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (3, 2, 3), (5, 1, 1, 1), (30, 30)])
@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_estimate_coil_count_rejects_degenerate_images(shape, value):
    assert classify(np.full(shape, value)) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("repeats/dwi_run-1", 1),
        ("repeats/water_dwi", 1),
        ("repeats/motion_interleaved", None),  # its floor is negligible
        ("repeats/philips_fmri", None),
        ("complex/gre3_part-mag", None),
    ],
)
def test_estimate_noise_classifies_real_scans(shared_data, name, expected):
    noise = nh.estimate_noise(nh.load(shared_data / f"{name}.nii.gz").data)
    assert (noise.coil_count if noise.model == "rician" else None) == expected


def test_estimate_noise_counts_coils_of_real_magnitude(shared_data):
    data = nh.load(shared_data / "repeats/motion_interleaved.nii.gz").data
    assert nh.estimate_noise(data, noise="rician").coil_count == pytest.approx(32, 0.1)
