import csv

import dask.array as da
import pytest
from PIL import Image
from qtpy.QtWidgets import QLabel

import napari_hosvd as nh
from napari_hosvd.plugin.widgets import sweep
from napari_hosvd.plugin.widgets.sweep import SweepWidget


@pytest.fixture
def dock(viewer, scan, qtbot):
    widget = SweepWidget(viewer)
    viewer.window.add_dock_widget(widget)
    widget.levels.setText("0.1 0.2")
    widget.ranks.setText("4, 3×5×6,")
    widget.wavelets.setText("DB2")
    return widget


def test_run_sweep_matches_api(dock, noisy, tmp_path, monkeypatch):
    assert not dock.save_png.isEnabled()
    dock.run_button.click()
    dock.jobs.wait()
    expected = nh.sweep(noisy, levels=[0.1, 0.2], ranks=[4, (3, 5, 6)], wavelets=["db2"]).table
    assert dock.result.table == expected
    assert dock.table.item(3, 3).text() == f"{expected[3]['error']:.2%}"

    monkeypatch.setattr(sweep, "ask_save_path", lambda parent, title, name, kind: tmp_path / name)
    dock.save_png.click()
    dock.save_csv.click()
    dock.jobs.wait()
    with (tmp_path / "scan sweep.csv").open() as file:
        assert [float(row["ssim"]) for row in csv.DictReader(file)] == [r["ssim"] for r in expected]
    window = dock.preview.open_full_size()
    with Image.open(tmp_path / "scan sweep.png") as figure:
        assert window.findChild(QLabel).pixmap().width() == figure.width
    window.close()


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("levels", "ten", "not a list"),
        ("levels", "0,1", "written like 0.05"),
        ("ranks", "500", "longest axis"),
        ("wavelets", "", "at least one wavelet"),
    ],
)
def test_run_sweep_reports_invalid_field(dock, field, text, message):
    getattr(dock, field).setText(text)
    dock.run_button.click()
    with pytest.raises(nh.InputError):
        dock.jobs.wait()
    assert message in dock.status.message.text()


def test_run_sweep_rejects_lazy_layer(viewer, dock, noisy):
    dock.scan.layer = viewer.add_image(da.from_array(noisy))
    dock.run_sweep()
    with pytest.raises(nh.InputError, match="read in chunks"):
        dock.jobs.wait()


@pytest.mark.parametrize("action", ["cancel", "remove the layer", "close the dock"])
def test_run_sweep_can_be_cancelled(viewer, dock, action):
    dock.run_sweep()
    if action == "cancel":
        dock.status.cancel_button.click()
    elif action == "remove the layer":
        viewer.layers.clear()
    else:
        viewer.window.remove_dock_widget(dock)
    dock.jobs.wait()
    assert dock.result is None
    assert dock.jobs.message.startswith("Cancelled")


def test_scan_choice_follows_clean_layer(session, scan, dock):
    session.add_noise()
    session.wait()
    assert session.source is not scan
    assert dock.scan.layer is scan
