import dask.array as da
import numpy as np
import pytest
import torch

import napari_hosvd as nh


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, lambda x: da.from_array(x, 4)])
@pytest.mark.parametrize("shape", [(30, 20), (9, 10, 11), (3, 9, 10, 11), (2, 3, 5, 6, 7)])
def test_compute_roi_statistics_matches_numpy(shape, convert, monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.metrics.roi._SLAB_SIZE", 200)
    rng = np.random.default_rng(0)
    data = 1e9 + rng.normal(size=shape)
    data.flat[::17] = np.nan
    labels = rng.choice([0, -2, 3, 2**40], shape[-3:])
    regions = nh.compute_roi_statistics(convert(data), convert(labels))
    assert list(regions) == [-2, 3, 2**40]
    for label, region in regions.items():
        values = data[..., labels == label]
        assert region.voxel_count == np.isfinite(values).sum()
        assert region.mean == pytest.approx(np.nanmean(values), abs=1e-5)
        assert region.std == pytest.approx(np.nanstd(values), rel=1e-5)
        assert region.snr == pytest.approx(region.mean / region.std)


def test_compute_roi_statistics_of_degenerate_regions():
    data = np.array([[3j, -3, np.nan, 7]])
    regions = nh.compute_roi_statistics(data, np.array([[1, 1, 2, np.nan]]))
    assert (regions[1].mean, regions[1].snr) == (3, np.inf)
    assert regions[2].voxel_count == 0
    assert list(regions) == [1, 2]


def test_compute_cnr():
    assert nh.RoiStatistics(10, 1, 5).compute_cnr(nh.RoiStatistics(30, 7, 5)) == pytest.approx(4)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.ones((2, 3)), r"has shape \(2, 3\)"), (np.full((2, 2), 0.5), "one is 0.5"), ("a", "not")],
)
def test_compute_roi_statistics_rejects_invalid_labels(labels, message):
    with pytest.raises(nh.InputError, match=message):
        nh.compute_roi_statistics(np.ones((2, 2)), labels)
