import gc
import shutil
import subprocess
import sys
import threading
import time
import weakref

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QFileDialog,
    QLabel,
    QLineEdit,
    QMenu,
    QSlider,
)

import napari_hosvd as nh
from napari_hosvd import memory
from napari_hosvd.plugin import launch
from napari_hosvd.plugin.widgets.workflow import WorkflowWidget


@pytest.fixture
def dock(qtbot, model):
    dock = WorkflowWidget(model)
    qtbot.addWidget(dock)
    return dock


@pytest.fixture
def loaded_dock(dock, model, noisy):
    model.add_image(noisy, name="<b>scan</b>", axis_labels=("z", "y", "x"))
    return dock


@pytest.fixture
def wait_until_idle(qtbot):
    """Return a function that runs Qt's event loop until a dock's session is idle."""

    def wait_until_idle(dock):
        qtbot.waitUntil(lambda: not dock.session.busy, timeout=60_000)

    return wait_until_idle


def trigger_menu_action(dock, text):
    actions = (action for menu in dock.findChildren(QMenu) for action in menu.actions())
    next(action for action in actions if action.text() == text).trigger()


def drop_paths(dock, *paths):
    mime = QMimeData()
    mime.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    modifiers = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    dock.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, mime, *modifiers))


def test_sliders_start_at_automatic_ranks(loaded_dock, model, noisy, wait_until_idle):
    ranks = loaded_dock.denoise.ranks
    assert [slider.maximum() for slider in ranks.sliders] == list(noisy.shape)
    assert {"Rank z", "Rank y", "Rank x"} <= {x.text() for x in ranks.findChildren(QLabel)}
    loaded_dock.denoise.method_buttons["one-step"].click()
    wait_until_idle(loaded_dock)
    automatic = nh.denoise(noisy).ranks
    assert tuple(slider.value() for slider in ranks.sliders) == automatic
    assert loaded_dock.result.summary.text().startswith("Automatic ranks")

    ranks.lock.value = True
    for rank in range(10, 27):
        ranks.sliders[1].setValue(rank)
    wait_until_idle(loaded_dock)
    assert [slider.value() for slider in ranks.sliders] == [24, 26, 20]
    assert model.layers[1].metadata["provenance"]["ranks"] == [24, 26, 20]
    assert "on " + loaded_dock.session.result.device in loaded_dock.result.summary.text()
    assert "Gaussian" in loaded_dock.result.scores.text()

    ranks.auto_button.click()
    wait_until_idle(loaded_dock)
    assert tuple(slider.value() for slider in ranks.sliders) == automatic


def test_target_button_selects_ranks(loaded_dock, noisy, wait_until_idle):
    ranks = loaded_dock.denoise.ranks
    for name, goal, value in (("compression", 25, 25), ("max_error", 30, 0.3)):
        ranks.target.value, ranks.goal.value = name, goal
        ranks.target_button.click()
        wait_until_idle(loaded_dock)
        assert loaded_dock.session.ranks == nh.denoise(noisy, **{name: value}).ranks


def test_widgets_follow_session(loaded_dock, model, clean):
    state, panel = nh.session(model), loaded_dock.denoise
    state.reference = model.add_image(clean, name="truth")
    state.ranks = (2, 3, 4)
    state.wait()
    state.reference.name = "renamed"
    assert [slider.value() for slider in panel.ranks.sliders] == [2, 3, 4]
    assert panel.noise.reference.currentText() == "renamed"
    assert f"{nh.relative_error(state.result.data, clean):.2%}" in loaded_dock.result.scores.text()
    state.update(method="patch", strength=1.5, noise="gaussian", sigma=0.00125, device="cpu")
    assert panel.method_buttons["patch"].isChecked()
    controls = (panel.strength, panel.noise.model, panel.noise.device)
    assert [control.value for control in controls] == [1.5, "gaussian", "cpu"]
    assert panel.noise.sigma.text() == "0.00125"
    state.convention = "neurological"
    assert loaded_dock.result.convention.value == "neurological"


def test_method_buttons_switch_without_recomputing(loaded_dock, wait_until_idle):
    buttons, results = loaded_dock.denoise.method_buttons, []
    assert [button.text() for button in buttons.values()] == ["Tune ranks", "Denoise patches"]
    for method in ("patch", "one-step", "patch", "patch"):
        buttons[method].click()
        wait_until_idle(loaded_dock)
        results.append(loaded_dock.session.result)
        assert [name for name, button in buttons.items() if button.isChecked()] == [method]
        assert loaded_dock.denoise.ranks.isHidden() == (method == "patch")
    assert results[2] is results[0]
    assert results[3] is not results[0]


def test_cancel_button_keeps_last_result(loaded_dock, wait_until_idle, qtbot, monkeypatch):
    def run_forever(self, request):
        while True:
            request.progress(3, 10)
            time.sleep(0.01)

    loaded_dock.session.auto()
    before = loaded_dock.session.wait()
    monkeypatch.setattr("napari_hosvd.core.patches.method.PatchMethod.run", run_forever)
    monkeypatch.setattr(loaded_dock.session, "get_preview_region", lambda: None)
    loaded_dock.denoise.method_buttons["patch"].click()
    qtbot.waitUntil(lambda: loaded_dock.status.bar.value() == 30)
    loaded_dock.status.cancel_button.click()
    wait_until_idle(loaded_dock)
    assert (loaded_dock.status.message.text(), loaded_dock.session.result) == ("Cancelled.", before)


def test_noise_button_passes_every_option(loaded_dock, noisy, wait_until_idle):
    options = {"model": "rician", "level": 0.2, "variation": 3, "zero_fill": 2, "masked": True}
    for name, value in options.items():
        loaded_dock.prepare.options[name].value = value
    loaded_dock.prepare.noise_button.click()
    wait_until_idle(loaded_dock)
    np.testing.assert_array_equal(loaded_dock.session.data, nh.add_noise(noisy, **options))


def test_status_line_shows_errors_as_plain_text(
    loaded_dock, tmp_path, wait_until_idle, monkeypatch
):
    message = loaded_dock.status.message
    assert message.textFormat() == Qt.TextFormat.PlainText
    (tmp_path / "bad.nii").write_bytes(b"nonsense")
    drop_paths(loaded_dock, tmp_path / "bad.nii")
    wait_until_idle(loaded_dock)
    assert "bad.nii" in message.text()
    for text in ("many", "-1", "nan"):
        loaded_dock.denoise.noise.sigma.setText(text)
        loaded_dock.denoise.noise.sigma.editingFinished.emit()
        assert "must be a number" in message.text()
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 0)
    loaded_dock.denoise.noise.map_button.click()
    wait_until_idle(loaded_dock)
    assert "of memory" in message.text()
    monkeypatch.undo()
    loaded_dock.denoise.method_buttons["one-step"].click()
    wait_until_idle(loaded_dock)
    assert message.text() == ""
    assert loaded_dock.session.result is not None


def test_drop_event_opens_pair_once(dock, model, tmp_path, wait_until_idle):
    image = nib.Nifti1Pair(np.ones((4, 5, 6), np.int16), np.diag([-1, 1.5, 2, 1]))
    nib.save(image, tmp_path / "pair.hdr")
    drop_paths(dock, tmp_path / "pair.hdr", tmp_path / "pair.img")
    wait_until_idle(dock)
    assert len(model.layers) == 1
    assert dock.scan.description.text() == "6 × 5 × 4, int16\nVoxels 2 × 1.5 × 1 mm, stored as LAS"


def test_drop_event_lists_dicom_series(dock, model, shared_data, wait_until_idle):
    drop_paths(dock, shared_data / "dicom" / "transfer_syntax" / "dcm")
    wait_until_idle(dock)
    assert (len(model.layers), dock.load.series.count()) == (0, 9)
    dock.load.series.activated.emit(2)
    wait_until_idle(dock)
    assert dock.session.source.name == dock.load.series.itemText(2)


def test_save_menu_writes_every_format(loaded_dock, tmp_path, wait_until_idle, monkeypatch):
    def accept(dialog):
        dialog.selectFile(str(tmp_path / "out"))
        return True

    monkeypatch.setattr(QFileDialog, "exec", accept)
    loaded_dock.denoise.method_buttons["one-step"].click()
    wait_until_idle(loaded_dock)
    for entry in ("Image…", "Tucker file…", "Settings…", "Copy as Python"):
        trigger_menu_action(loaded_dock, entry)
    wait_until_idle(loaded_dock)
    assert {path.name for path in tmp_path.glob("out*")} == {"out.nii.gz", "out.tucker", "out.json"}
    assert QApplication.clipboard().text() == loaded_dock.session.script()


def test_controls_have_tooltips(loaded_dock):
    def get_tooltip(widget):
        return widget is not None and (widget.toolTip() or get_tooltip(widget.parentWidget()))

    kinds = (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QSlider)
    controls = [control for kind in kinds for control in loaded_dock.findChildren(kind)]
    assert len(controls) > 30
    assert [control for control in controls if not get_tooltip(control)] == []


def test_closing_dock_frees_denoiser(viewer, scan, session):
    dock = launch.open_dock(viewer, "Denoise")
    dock.denoise.method_buttons["one-step"].click()
    session.wait()
    denoiser = weakref.ref(session.response.request.denoiser)
    session.ranks = (2, 2, 2)
    viewer.window.remove_dock_widget(dock)
    del dock
    assert session.wait() is None
    gc.collect()
    assert denoiser() is None
    assert viewer.layers["Denoised scan"].metadata["provenance"]["ranks"] != [2, 2, 2]


def test_demo_fits_laptop_screen(viewer, clean, tmp_path, qtbot):
    dock = launch.start_workflow(viewer, nh.save(tmp_path / "t1.nii", clean), demo=True)
    viewer.show()
    viewer.window.resize(1366, 700)
    dock.session.wait()
    qtbot.wait(100)
    assert dock.result.compare_button.isChecked()
    assert dock.session.comparison.layout.shape == (2, 2)
    assert dock.window().height() <= 700
    assert dock.scroll_area.verticalScrollBar().maximum() == 0
    assert dock.scroll_area.widget().width() <= dock.scroll_area.viewport().width()
    for entry in ("Bias–variance plots", "Sweep…"):
        trigger_menu_action(dock, entry)
    for name in ("Load", "Prepare"):
        launch.open_dock(viewer, name)
    qtbot.wait(100)
    assert dock.window().height() <= 700
    assert launch.open_dock(viewer, "Workflow") is dock
    assert len(viewer.window.dock_widgets) == 5
    viewer.layers.clear()
    qtbot.waitUntil(lambda: not any("hosvd" in t.name for t in threading.enumerate()))


def test_start_workflow_does_not_import_torch(tmp_path, noisy):
    code = (
        "import sys, napari; from napari_hosvd.plugin.launch import start_workflow;"
        "dock = start_workflow(napari.Viewer(show=False), sys.argv[1]); dock.session.wait();"
        "print(dock.session.shape, 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, nh.save(tmp_path / "t1.nii", noisy)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.strip() == f"{noisy.shape} False"


def test_closing_window_cancels_job():
    code = """
import time, napari, numpy
from qtpy.QtCore import QTimer
from napari_hosvd.plugin.launch import start_workflow

def run_forever(progress):
    while True:
        progress(0, 1)
        time.sleep(0.01)

viewer = napari.Viewer()
viewer.add_image(numpy.ones((4, 5, 6)))
dock = start_workflow(viewer)
dock.session.jobs.submit("Working", run_forever, print)
QTimer.singleShot(0, lambda: dock.window().close(quit_app=True))
napari.run()
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0
    assert "Traceback" not in process.stderr


def test_save_dialog_starts_beside_scan(dock, noisy, tmp_path, wait_until_idle, monkeypatch):
    monkeypatch.setattr(QFileDialog, "exec", lambda dialog: True)
    drop_paths(dock, nh.save(tmp_path / "t1.nii", noisy))
    wait_until_idle(dock)
    dock.session.smooth()
    wait_until_idle(dock)
    dock.session.auto()
    wait_until_idle(dock)
    trigger_menu_action(dock, "Image…")
    wait_until_idle(dock)
    assert nh.load(tmp_path / "t1_denoised.nii.gz").data.shape == noisy.shape


def test_noise_panel_sets_every_option(dock, model, clean):
    model.add_image(np.stack([clean] * 3))
    panel = dock.denoise.noise
    panel.coil_count.setValue(8)
    for flag in panel.flags.values():
        flag.value = True
    expected = nh.Settings(coil_count=8, preserve_noise_floor=True, repair_slices=True)
    assert dock.session.settings == expected
    panel.model.value = "gaussian"
    assert (dock.session.settings.coil_count, panel.coil_count.text()) == (None, "Estimated")


def test_input_choice_reports_rejected_layer(loaded_dock, model, noisy):
    model.add_image(noisy[1:], name="cropped")
    choice = loaded_dock.denoise.noise.repeat
    choice.setCurrentText("cropped")
    assert (choice.currentText(), loaded_dock.session.repeat) == ("None", None)
    assert "source's voxel grid" in loaded_dock.status.message.text()


def test_sliders_are_named_after_non_spatial_axes(dock, model):
    model.add_image(np.ones((3, 4, 5, 6, 7)), axis_labels=("echo", "time", "z", "y", "x"))
    ranks = dock.denoise.ranks
    assert [slider.maximum() for slider in ranks.sliders] == [3, 4, 5, 6, 7]
    assert {"Rank echo", "Rank time"} <= {label.text() for label in ranks.findChildren(QLabel)}


def test_scores_label_warns_of_unreliable_noise(loaded_dock, wait_until_idle, monkeypatch):
    monkeypatch.setattr(nh.NoiseEstimate, "is_reliable", False)
    loaded_dock.session.auto()
    wait_until_idle(loaded_dock)
    assert loaded_dock.result.scores.text().startswith("⚠ Noise")


def test_incomplete_button_opens_series(dock, shared_data, tmp_path, wait_until_idle):
    paths = sorted((shared_data / "dicom" / "classic_ge" / "dcm").iterdir())
    for path in paths[:10] + paths[11:]:
        shutil.copy(path, tmp_path)
    drop_paths(dock, tmp_path)
    wait_until_idle(dock)
    assert (dock.session.source, dock.load.incomplete_button.isHidden()) == (None, False)
    dock.load.incomplete_button.click()
    wait_until_idle(dock)
    assert np.isnan(dock.session.data).all(axis=(1, 2)).sum() == 1
