import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.io.synthetic import generate_synthetic_tensor


@pytest.fixture(scope="module")
def truth():
    """A series of rank 3 across its volumes, whose first volume is brighter."""
    rng = np.random.default_rng(0)
    maps = 1 + ndimage.gaussian_filter(rng.normal(size=(3, 8, 20, 22)), (0, 0, 1, 1))
    weights = rng.uniform(10, 50, (14, 3))
    weights[0] *= 3
    return np.tensordot(weights, maps, 1).astype(np.float32)


@pytest.fixture(scope="module")
def series(truth):
    return truth + np.random.default_rng(1).normal(0, 4, truth.shape).astype(np.float32)


def create_slice_mask(shape, axis=1):
    mask = np.zeros([n if k in (0, axis) else 1 for k, n in enumerate(shape)], bool)
    mask.reshape(len(mask), -1)[[3, 9, 9, 9], [0, 2, 4, 6]] = True
    return mask


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("factor", [0, 0.5])
def test_detect_outlier_slices_finds_planted_dropouts(series, axis, factor):
    planted = create_slice_mask(series.shape, axis)
    found = nh.detect_outlier_slices(np.where(planted, factor * series, series))
    np.testing.assert_array_equal(found, planted)


def test_detect_outlier_slices_ignores_nan_and_empty_slices(series):
    data = series.copy()
    data[:, 0], data[4, 3, :12], data[5, 5] = 0, np.nan, np.nan
    assert not nh.detect_outlier_slices(data).any()


def test_detect_outlier_slices_rejects_single_volume(series):
    with pytest.raises(nh.InputError, match="at least 3 volumes"):
        nh.detect_outlier_slices(series[0])


@pytest.mark.parametrize("name", ["repeats/dwi_run-2", "repeats/water_dwi", "series/siemens_dwi"])
def test_detect_outlier_slices_on_real_series(shared_data, name):
    data = nh.load(shared_data / f"{name}.nii.gz").data
    false_alarms = nh.detect_outlier_slices(data)
    assert false_alarms.mean() < 0.01
    planted = np.random.default_rng(0).random(false_alarms.shape) < 0.03
    assert nh.detect_outlier_slices(np.where(planted, data / 2, data))[planted].all()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, lambda x: da.from_array(x, 7)])
def test_complete_tensor_fills_slices_and_keeps_observed_voxels(series, truth, convert):
    missing = create_slice_mask(series.shape)
    data = convert(np.where(missing, np.float32(1e6), series))
    result = nh.complete_tensor(data, convert(missing)).data
    assert isinstance(result, type(data))
    assert np.asarray(data).max() == 1e6
    result, missing = np.asarray(result), np.broadcast_to(missing, series.shape)
    np.testing.assert_array_equal(result[~missing], series[~missing])
    assert (result - truth)[missing].std() < 0.7 * (series - truth).std()


def test_complete_tensor_recovers_exact_low_rank(device):
    rng = np.random.default_rng(0)
    signal = generate_synthetic_tensor(20, 3, 10, rng).astype(np.float32)
    data = np.where(rng.random(signal.shape) < 0.4, np.nan, signal)
    result = nh.complete_tensor(data, ranks=(3, 3, 3), device=device)
    np.testing.assert_allclose(result.data, signal, atol=0.01)


def test_complete_tensor_selects_true_ranks():
    rng = np.random.default_rng(0)
    signal = generate_synthetic_tensor(24, 4, 10, rng)
    missing = rng.random(signal.shape) < 0.5
    result = nh.complete_tensor(signal + rng.normal(size=signal.shape), missing)
    assert result.ranks == (4, 4, 4)
    assert (result.data - signal)[missing].std() < 0.4


def test_complete_tensor_beats_acquired_slices(shared_data):
    first, second = (
        nh.load(shared_data / f"repeats/dwi_run-{run}.nii.gz").data.astype(np.float32)
        for run in (1, 2)
    )
    missing = np.zeros((*first.shape[:2], 1, 1), bool)
    missing[[3, 11, 15, 7], [4, 8, 12, 10]] = True
    scored = missing & (first[0] > first[0].mean())
    variance = np.mean((first - second)[scored] ** 2) / 2
    error = np.mean((nh.complete_tensor(first, missing).data - second)[scored] ** 2) - variance
    assert 10 * np.log10(variance / error) > 2.5


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.ones((3, 3)), "does not broadcast"), (np.ones((1, 1)), "Every voxel"), ("a", "booleans")],
)
def test_complete_tensor_rejects_invalid_mask(mask, message):
    with pytest.raises(nh.InputError, match=message):
        nh.complete_tensor(np.ones((4, 5)), mask)


@pytest.mark.parametrize("denoise", [nh.denoise, nh.denoise_patches])
def test_repair_slices_is_opt_in_and_recorded(denoise, series, truth):
    planted = create_slice_mask(series.shape)
    data = np.where(planted, series / 2, series)
    assert denoise(data).repaired_mask is None
    result = denoise(data, repair_slices=True)
    np.testing.assert_array_equal(result.repaired_mask, planted)
    np.testing.assert_allclose(result.data + result.residual, data, atol=1e-3)
    assert result.provenance["repaired_slice_count"] == 4
    assert abs(result.data - truth)[np.broadcast_to(planted, data.shape)].mean() < 4


def test_repair_slices_changes_nothing_outside_mask(series):
    data = np.where(create_slice_mask(series.shape), series / 2, series)
    mask = np.indices(series.shape[1:])[2] < 11
    result = nh.denoise_patches(data, mask=mask, repair_slices=True)
    np.testing.assert_array_equal(result.data[:, ~mask], data[:, ~mask])
