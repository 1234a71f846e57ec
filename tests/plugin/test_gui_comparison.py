import csv

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.plugin.launch import open_dock
from napari_hosvd.plugin.napari_compat import get_canvas
from napari_hosvd.plugin.view.cursor import get_cursor_value
from napari_hosvd.plugin.view.panels import arrange_panels


@pytest.fixture
def state(model, noisy):
    """A session without a window that has a result."""
    model.add_image(noisy, name="scan", scale=(2, 1, 1))
    state = nh.session(model)
    state.ranks = (3, 4, 5)
    state.wait()
    return state


@pytest.fixture
def shown_state(viewer, scan, session, qtbot):
    viewer.window.show()
    qtbot.waitExposed(get_canvas(viewer))
    session.ranks = (3, 4, 5)
    session.wait()
    return session


def get_titles(state):
    """Return each panel's title by its (row, column) in napari's grid."""
    layers, grid = state.viewer.layers, state.viewer.canvas.grid
    return {
        grid.position(layers.index(panel.layer), layers): panel.title
        for panel in state.comparison.panels
    }


def get_view_state(viewer, layers):
    camera, grid = viewer.scene.camera, viewer.canvas.grid
    return {
        "layers": [(layer.name, layer.visible) for layer in viewer.layers if layer in layers],
        "camera": np.round([camera.zoom, *camera.center[1:]], 6).tolist(),
        "grid": (type(grid), grid.enabled, grid.stride, grid.shape),
    }


def split_into_cells(screenshot, shape):
    rows = np.array_split(screenshot.astype(int), shape[0])
    return [cell for row in rows for cell in np.array_split(row, shape[1], axis=1)]


def test_compare_shows_four_panels_and_restores_view(viewer, scan, session, clean):
    viewer.add_points(ndim=3)
    session.reference = reference = viewer.add_image(clean, name="truth", scale=scan.scale)
    reference.contrast_limits, reference.visible = (0, 50), False
    viewer.canvas.grid.shape = (1, 2)
    viewer.scene.camera.zoom = 3
    layers = list(viewer.layers)
    expected_view = get_view_state(viewer, layers)

    session.compare()
    result = session.wait()
    viewer.dims.set_point(0, 10)
    viewer.cursor.position = (10, 6, 7)
    titles = [title for _, title in sorted(get_titles(session).items())]
    assert titles == ["Reference: truth", "Input: scan", "Denoised", "Residual"]
    values = [get_cursor_value(viewer, panel.layer) for panel in session.comparison.panels]
    assert values == [a[5, 6, 7] for a in (clean, scan.data, result.data, result.residual)]
    scan.contrast_limits = (-10, 10)
    assert reference.contrast_limits == viewer.layers["Denoised scan"].contrast_limits == [-10, 10]
    assert viewer.layers["Residual scan"].contrast_limits != [-10, 10]

    session.compare(False)
    assert get_view_state(viewer, layers) == expected_view
    scan.contrast_limits = (-20, 20)
    assert reference.contrast_limits == [0, 50]


def test_compare_keeps_plane_after_leaving(state):
    state.compare()
    state.show_plane("sagittal")
    state.compare(False)
    assert state.viewer.dims.order == (2, 0, 1)


def test_compare_links_contrast_of_kept_layer_and_hides_it_afterwards(state):
    state.compare()
    kept = state.keep()
    state.source.contrast_limits = (-10, 10)
    assert kept.contrast_limits == [-10, 10]
    kept.visible = True
    state.wait()
    assert "Residual Ranks 3×4×5" in get_titles(state).values()
    state.compare(False)
    assert [layer.name for layer in state.viewer.layers if layer.visible] == [
        "scan",
        "Denoised scan",
    ]
    assert kept.contrast_limits == state.source.contrast_limits == [-10, 10]


def test_compare_follows_baselines_and_removed_layers(state):
    viewer = state.viewer
    for method in ("hooi", "plain-hosvd"):
        state.add_baseline(method)
    state.wait()
    assert len(get_titles(state)) == 7
    viewer.layers.remove("HOOI 3×4×5 scan")
    state.wait()
    assert len(get_titles(state)) == len(viewer.layers) == 5
    state.source.visible = False
    assert "Input: scan" not in get_titles(state).values()
    viewer.canvas.grid.enabled = False
    assert not state.comparison.active
    state.compare()
    viewer.layers.clear()
    state.wait()
    assert (state.comparison.active, viewer.canvas.grid.enabled, state.compared) == (
        False,
        False,
        {},
    )


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("canvas_size", [(600, 600), (600, 700), (900, 500), (400, 1500)])
def test_arrange_panels_leaves_no_empty_cell(count, canvas_size):
    assert np.prod(arrange_panels([None] * count, canvas_size, (233, 197)).shape) == count


def test_arrange_panels_prefers_spare_cell_to_single_row():
    assert sorted(arrange_panels([None] * 5, (670, 670), (68, 68)).shape) == [2, 3]


def test_add_comparison_scores_foreign_result(state, clean, noisy, tmp_path):
    viewer, smoothed = state.viewer, ndimage.gaussian_filter(noisy, 1)
    state.reference = viewer.add_image(clean, name="truth", scale=state.source.scale)
    state.add_comparison(viewer.add_image(smoothed, name="=other"))
    state.compare()
    state.wait()
    state.save_comparison_table(tmp_path / "scores.csv")
    np.testing.assert_array_equal(viewer.layers["Residual =other"].data, noisy - smoothed)
    np.testing.assert_array_equal(viewer.layers["=other"].scale, state.source.scale)
    own, other = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert (own["result"], other["result"]) == ("Denoised scan", "'=other")
    expected_error = np.linalg.norm(smoothed - clean) / np.linalg.norm(clean)
    assert float(other["error"]) == pytest.approx(expected_error, rel=1e-4)
    cells = {title: np.array(cell) for cell, title in get_titles(state).items()}
    assert abs(cells["Residual =other"] - cells["=other"]).sum() == 1
    limits = [viewer.layers[f"Residual {name}"].contrast_limits for name in ("scan", "=other")]
    assert limits[0] == limits[1]


def test_add_comparison_reads_file_in_other_axis_order(model, noisy, tmp_path):
    image = nib.Nifti1Image(noisy, np.diag([1.0, 2, 3, 1]))
    image.to_filename(tmp_path / "scan.nii")
    halved = nib.Nifti1Image(noisy / 2, image.affine)
    halved.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])).to_filename(tmp_path / "other.nii")
    nib.Nifti1Image(noisy, nib.affines.from_matvec(np.eye(3), [500, 0, 0])).to_filename(
        tmp_path / "distant.nii"
    )
    state = nh.session(model)
    state.open(tmp_path / "scan.nii")
    state.wait()
    state.add_comparison(tmp_path / "other.nii")
    state.wait()
    state.compare()
    assert state.wait() is None
    assert list(get_titles(state).values()) == ["Input: scan", "other", "Residual other"]
    assert state.get_comparison_table()[0]["removed"] == pytest.approx(0.5)
    state.add_comparison(tmp_path / "distant.nii")
    with pytest.raises(nh.InputError, match="overlap"):
        state.wait()
    assert "distant" not in model.layers


def test_add_comparison_scores_magnitude_against_complex_source(model, noisy, tmp_path):
    data = (noisy + 1000) * np.exp(1j * noisy / 50).astype(np.complex64)
    state = nh.session(model)
    state.open(nh.save(tmp_path / "scan.nii", data))
    state.wait()
    state.add_comparison(model.add_image(0.9 * abs(data), name="other"))
    state.wait()
    assert state.get_comparison_table()[0]["removed"] == pytest.approx(0.1, rel=1e-3)
    np.testing.assert_allclose(model.layers["Residual other"].data, 0.1 * abs(data), rtol=1e-3)


def test_compare_draws_labels_and_captions_in_every_panel(shown_state):
    viewer = shown_state.viewer
    labels = shown_state.add_roi_layer()
    labels.colormap, labels.opacity = {None: "transparent", 1: "#00ff00"}, 1
    viewer.layers.move(len(viewer.layers) - 1, 0)
    shown_state.compare()
    labels.brush_size = 7
    labels.paint((viewer.dims.current_step[0], 14, 10), 1)
    shape = viewer.canvas.grid.actual_shape(viewer.layers)
    assert np.prod(shape) == 3

    def count_green_pixels():
        cells = split_into_cells(viewer.screenshot(flash=False), shape)
        return [(cell[..., :3] == (0, 255, 0)).all(-1).sum() for cell in cells]

    counts = count_green_pixels()
    assert min(counts) > 0.9 * max(counts) > 100
    labels.visible = False
    assert count_green_pixels() == [0, 0, 0]

    viewer.scene.camera.center = (0, 1e4, 1e4)
    cells = split_into_cells(viewer.screenshot(flash=False), shape)
    assert all(cell[:20, :, :3].max() > 200 for cell in cells)
    assert (cells[-1][-20:, :, 0] - cells[-1][-20:, :, 2]).max() > 150


def test_compare_split_and_flicker_show_both_images(shown_state):
    viewer, canvas = shown_state.viewer, get_canvas(shown_state.viewer)
    shape, scale = shown_state.shape, shown_state.source.scale
    green, red = (
        viewer.add_image(np.full(shape, 1e4), colormap=name, scale=scale, contrast_limits=(0, 1))
        for name in ("green", "red")
    )

    def get_red_fraction():
        viewer.scene.camera.zoom = 200
        screenshot = viewer.screenshot(flash=False)
        return np.mean(screenshot[len(screenshot) // 3, :, 1] < 100)

    shown_state.compare(mode="split", layers=(red, green))
    assert get_red_fraction() == pytest.approx(0.5, abs=0.02)
    handle = shown_state.cursor_overlay.split_handle
    QTest.mousePress(handle, Qt.MouseButton.LeftButton)
    QTest.mouseMove(handle, handle.mapFromParent(QPoint(canvas.width() // 4, 50)))
    QTest.mouseRelease(handle, Qt.MouseButton.LeftButton)
    assert get_red_fraction() == pytest.approx(0.25, abs=0.02)
    fractions = []
    for _ in range(3):
        QTest.keyClick(canvas, Qt.Key.Key_W)
        fractions.append(get_red_fraction())
    assert fractions == [1, 0, 1]
    with pytest.raises(nh.InputError, match="two different image layers"):
        shown_state.compare(mode="split", layers=(red, red))


def test_compare_widget_adds_and_removes_result(shown_state):
    dock, kept = open_dock(shown_state.viewer, "Compare"), shown_state.keep()
    choice, table = dock.results.layer_choice, dock.results.table
    assert [choice.itemText(index) for index in range(1, choice.count())] == [kept.name]
    choice.setCurrentIndex(1)
    shown_state.wait()
    assert dock.view.mode_buttons["panels"].isChecked()
    assert table.item(0, 1).text() == table.item(1, 1).text() == f"{shown_state.scores.removed:.1%}"
    dock.view.residuals_box.click()
    residual = shown_state.viewer.layers["Residual scan"]
    residual.visible = True
    assert (len(shown_state.comparison.panels), residual.visible) == (3, False)
    dock.view.mode_buttons["split"].click()
    dock.view.pair_choices[0].setCurrentText(kept.name)
    assert [panel.title for panel in shown_state.comparison.panels] == ["Ranks 3×4×5", "Denoised"]
    table.selectRow(1)
    dock.results.remove_button.click()
    shown_state.wait()
    assert table.rowCount() == 1
    assert f"Residual {kept.name}" not in shown_state.viewer.layers
