import csv

import dask.array as da
import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.plugin.launch import open_dock


@pytest.fixture
def series(noisy):
    noise = np.random.default_rng(2).normal(0, 10, (6, *noisy.shape))
    return (noisy + 1000 + noise).astype(np.float32)


def denoise_array(viewer, data, **options):
    viewer.add_image(data, name="scan", **options)
    state = nh.session(viewer)
    state.ranks = (3,) * data.ndim
    return state, np.asarray(state.wait().data)


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_measure_rois_matches_numpy(model, noisy, convert, tmp_path):
    state, denoised = denoise_array(model, convert(noisy))
    labels = state.add_roi_layer()
    assert state.measure_rois(labels) == []
    labels.data[2:6, 3:9, 4:8], labels.data[10:20, 5:9, 9:15] = 4, 9
    rows = state.measure_rois(labels)
    assert [(row["label"], row["image"]) for row in rows] == [
        (label, name) for label in (4, 9) for name in ("Input", "Denoised")
    ]
    for row, image in zip(rows[2:], (noisy, denoised), strict=True):
        values, other = image[labels.data == 9], image[labels.data == 4]
        cnr = abs(values.mean() - other.mean()) / np.sqrt((values.var() + other.var()) / 2)
        expected = [values.size, values.mean(), values.std(), values.mean() / values.std(), cnr]
        keys = ("voxel_count", "mean", "std", "snr", "cnr")
        assert [row[key] for key in keys] == pytest.approx(expected, rel=1e-4)
    assert state.measure_rois(labels, cnr_label=9)[0]["cnr"] == rows[2]["cnr"]
    state.save_roi_table(tmp_path / "rois.csv", labels)
    saved_rows = csv.DictReader((tmp_path / "rois.csv").read_text().splitlines())
    assert [float(row["snr"]) for row in saved_rows] == [row["snr"] for row in rows]


def test_measure_rois_uses_displayed_volume(model, series):
    state, _ = denoise_array(model, series)
    labels = model.add_labels(np.zeros(series.shape, np.uint8))
    labels.data[0, 2:6, 3:9, 4:8] = 1
    model.dims.set_current_step(0, 4)
    row = state.measure_rois(labels)[0]
    assert (row["volume"], row["mean"]) == ("4", pytest.approx(series[4, 2:6, 3:9, 4:8].mean()))


def test_measure_rois_resamples_atlas_in_world_space(model, noisy, tmp_path):
    nib.Nifti1Image(noisy, np.eye(4)).to_filename(tmp_path / "scan.nii")
    atlas, affine = np.zeros(noisy.shape, np.int16), np.eye(4)
    atlas[2:10, 4:20, 4:16], affine[0, 3] = 5, 10
    nib.Nifti1Image(atlas, affine).to_filename(tmp_path / "atlas.nii")
    state = nh.session(model)
    for name in ("scan.nii", "atlas.nii"):
        state.open(tmp_path / name)
    state.wait()
    (row,) = state.measure_rois(model.layers["atlas"])
    assert row["mean"] == pytest.approx(noisy[12:20, 4:20, 4:16].mean(), rel=1e-4)


def test_measure_profile_samples_in_world_units(model, noisy):
    state, denoised = denoise_array(model, noisy, scale=(1, 2, 3), units=["mm"] * 3)
    profile = state.measure_profile((5, 2, 7), (5, 30, 7))
    np.testing.assert_allclose(profile.positions, 2 * np.arange(29))
    np.testing.assert_allclose(profile.values["Input"][:26], noisy[5, 2:, 7], atol=1e-4)
    np.testing.assert_allclose(profile.values["Denoised"][:26], denoised[5, 2:, 7], atol=1e-4)
    assert np.isnan(profile.values["Input"][26:]).all()
    assert profile.unit == "mm"
    with pytest.raises(nh.InputError, match="2 vertices of 3 indices"):
        state.measure_profile((1, 2), (3, 4))
    with pytest.raises(nh.InputError, match="needs a series"):
        state.measure_time_course()


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_add_series_maps_matches_numpy(model, series, convert):
    state, denoised = denoise_array(model, convert(series))
    state.compare()
    for _ in range(2):
        state.add_tsnr_maps()
    state.add_residual_maps()
    state.wait()
    expected_maps = {
        "tSNR Input scan": series.mean(0) / series.std(0),
        "tSNR Denoised scan": denoised.mean(0) / denoised.std(0),
        "RMS residual Denoised scan": np.sqrt(np.mean((series - denoised) ** 2, 0)),
    }
    assert [panel.layer.name for panel in state.comparison.panels[3:]] == list(expected_maps)
    for name, expected in expected_maps.items():
        np.testing.assert_allclose(model.layers[name].data, expected, rtol=1e-2)
    assert state.source.name == "scan"


def test_measure_widget_follows_painting_drawing_and_cursor(
    viewer, series, qtbot, monkeypatch, tmp_path
):
    _, denoised = denoise_array(viewer, series)
    viewer.window.show()
    dock = open_dock(viewer, "Measure")
    volume, depth = viewer.dims.current_step[:2]

    dock.regions.paint_button.click()
    labels = viewer.layers["ROI"]
    labels.paint((depth, 10, 10), 1)
    qtbot.waitUntil(lambda: len(dock.regions.rows) == 2)
    assert dock.regions.rows[0]["mean"] == pytest.approx(series[volume][labels.data > 0].mean())
    assert dock.regions.table.item(1, 1).text() == "Denoised"
    path = tmp_path / "regions.csv"
    monkeypatch.setattr("napari_hosvd.plugin.widgets.dock.ask_save_path", lambda *_: path)
    dock.regions.save_button.click()
    assert [row["image"] for row in csv.DictReader(path.read_text().splitlines())] == [
        "Input",
        "Denoised",
    ]
    labels.undo()
    qtbot.waitUntil(lambda: dock.regions.table.rowCount() == 0)

    dock.tabs.setCurrentWidget(dock.profile)
    dock.profile.draw_button.click()
    viewer.layers["Profile"].add_lines([[depth, 3, 2], [depth, 3, 12]])
    qtbot.waitUntil(lambda: bool(dock.profile.rows))
    values = dock.profile.plot.curves.values
    np.testing.assert_allclose(values["Input"], series[volume, depth, 3, 2:13], rtol=1e-6)

    dock.tabs.setCurrentWidget(dock.series)
    viewer.cursor.position = (volume, depth, 6, 7)
    expected = denoised[:, depth, 6, 7].tolist()
    qtbot.waitUntil(lambda: [row["Denoised"] for row in dock.series.rows] == expected)
    viewer.layers.clear()
    qtbot.waitUntil(lambda: not dock.series.rows)
