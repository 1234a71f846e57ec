import gc
import weakref

import dask.array as da
import numpy as np
import pytest
from napari.utils.theme import get_theme
from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QComboBox

import napari_hosvd as nh
from napari_hosvd.plugin.widgets.tradeoff import TradeoffWidget


@pytest.fixture
def dock(viewer, session, qtbot):
    widget = TradeoffWidget(viewer)
    qtbot.addWidget(widget)
    widget.resize(650, 240)
    widget.show()
    yield widget
    widget.close()
    widget.jobs.wait()


@pytest.fixture
def wait_for_analysis(dock, session, qtbot):
    def wait(condition=lambda result: True):
        session.wait()
        qtbot.waitUntil(
            lambda: dock.result.ranks == session.ranks and bool(condition(dock.result)),
            timeout=30_000,
        )
        return dock.result

    return wait


def get_rank_position(dock, rank):
    plot = dock.errors.view
    middle = np.mean(plot.viewRange()[1])
    return plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(rank, middle)))


def test_curves_are_estimated_without_reference(
    viewer, scan, clean, session, dock, wait_for_analysis
):
    session.auto()
    assert wait_for_analysis().trade_off.best_ranks == session.ranks
    assert "estimated from σ" in dock.description.text()
    assert "Theorem 1" in dock.summary.text()

    session.reference = viewer.add_image(clean)
    exact = wait_for_analysis(lambda result: result.exact).exact
    assert "Measured" in dock.description.text()
    assert exact.total == pytest.approx(nh.relative_error(session.result.data, clean))
    assert f"error {exact.total:.2%}" in dock.summary.text()
    ranks, percent = dock.errors.total.getData()
    assert percent[dock.errors.marker.value() == ranks] == pytest.approx(
        100 * exact.total, rel=0.03
    )
    assert dock.errors.optimum.getData()[1] == percent.min()

    session.ranks = (2, 2, 2)
    dock.best_button.click()
    assert session.ranks == dock.result.trade_off.best_ranks


def test_markers_follow_sliders_from_cached_table(scan, session, dock, wait_for_analysis):
    session.ranks = (5, 6, 7)
    first = wait_for_analysis()
    session.ranks = (9, 15, 3)
    second = wait_for_analysis()
    assert second.trade_off is first.trade_off
    assert second.histogram.rms != first.histogram.rms
    assert dock.errors.marker.value() == 15
    assert dock.spectra.dots.getData()[0].tolist() == [9, 15, 3]


@pytest.mark.parametrize(
    ("axis_index", "locked", "start", "end"),
    [(0, False, 6, (13, 15, 12)), (3, False, 7, (5, 6, 15)), (0, True, 6, (15, 15, 15))],
)
def test_dragging_marker_sets_ranks(
    scan, session, dock, wait_for_analysis, qtbot, axis_index, locked, start, end
):
    session.ranks = (5, 6, 7)
    wait_for_analysis()
    dock.axis_choice.setCurrentIndex(axis_index)
    session.locked = locked
    qtbot.wait(150)
    canvas = dock.errors.view.viewport()
    QTest.mouseMove(canvas, get_rank_position(dock, start))
    QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=get_rank_position(dock, start))
    for rank in (10, 19, 15):
        qtbot.wait(60)
        QTest.mouseMove(canvas, get_rank_position(dock, rank))
    QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=get_rank_position(dock, 15))
    assert session.wait().ranks == end


def test_summary_shows_theorem_2_for_2d_layer(
    viewer, noisy, clean, session, dock, wait_for_analysis
):
    session.source = viewer.add_image(noisy[0])
    session.reference = viewer.add_image(clean[0])
    session.ranks = (4, 9)
    wait_for_analysis()
    tail = np.linalg.norm(np.linalg.svdvals(clean[0])[4:])
    bound = (2 + np.sqrt(2)) * (2 * np.linalg.norm(noisy[0] - clean[0], 2) + tail)
    assert "Truncated SVD of rank 4" in dock.summary.text()
    assert f"{bound / np.linalg.norm(clean[0]):.2%}" in dock.summary.text()
    assert dock.errors.bound.isVisible()


def test_analysis_samples_lazy_layer(viewer, noisy, clean, session, dock, wait_for_analysis):
    reads = []

    class RecordingArray:
        shape, dtype, ndim = noisy.shape, noisy.dtype, noisy.ndim

        def __getitem__(self, index):
            reads.append(noisy[index].size)
            return noisy[index]

    session.source = viewer.add_image(da.from_array(RecordingArray(), chunks=4, name=False))
    session.reference = viewer.add_image(clean)
    session.update(sigma=20)
    session.ranks = (5, 6, 7)
    session.wait()
    reads.clear()
    result = wait_for_analysis()
    assert "Not in memory" in dock.description.text()
    assert result.histogram.rms == pytest.approx(20, rel=0.2)
    assert 0 < sum(reads) < noisy.size


def test_patch_result_shows_only_histogram(scan, session, dock, wait_for_analysis):
    session.run(method="patch")
    assert wait_for_analysis(lambda result: result.histogram).trade_off is None
    assert "no ranks" in dock.description.text()


@pytest.mark.parametrize("value", [0, 7, 1e20])
def test_constant_scan_is_drawn(viewer, session, dock, wait_for_analysis, value):
    viewer.add_image(np.full((8, 9, 10), value, np.float32))
    session.auto()
    wait_for_analysis()
    assert not dock.grab().isNull()
    assert "nan" not in dock.summary.text()


def test_removing_layer_frees_running_analysis(viewer, noisy, session, dock, qtbot):
    array_reference = weakref.ref(viewer.add_image(noisy.copy(), name="scan").data)
    session.ranks = (5, 6, 7)
    session.wait()
    dock._start_analysis()
    assert dock.jobs.busy
    viewer.layers.clear()
    dock.jobs.wait()
    session.wait()
    qtbot.wait(50)
    gc.collect()
    assert dock.result.trade_off is None
    assert array_reference() is None


def test_hidden_dock_defers_analysis(scan, session, dock, wait_for_analysis, qtbot):
    session.ranks = (5, 6, 7)
    session.wait()
    dock._start_analysis()
    dock.close()
    dock.jobs.wait()
    session.ranks = (6, 6, 6)
    session.wait()
    qtbot.wait(450)
    assert dock.result.ranks is None
    dock.show()
    assert wait_for_analysis().ranks == (6, 6, 6)


def test_plots_follow_theme_and_escape_names(viewer, scan, session, dock, wait_for_analysis):
    scan.axis_labels = ("<img src=x>", "y", "x")
    session.ranks = (5, 6, 7)
    wait_for_analysis()
    assert "&lt;img" in dock.spectra.heading.text()
    for name in ("light", "dark"):
        viewer.theme = name
        background = dock.errors.view.grab().toImage().pixelColor(1, 1)
        assert background == QColor(get_theme(name).background.as_hex())
    controls = [*dock.findChildren(QAbstractButton), *dock.findChildren(QComboBox)]
    assert all(control.toolTip() for control in [*controls, dock.errors.view])
    assert dock.minimumSizeHint().height() < 200
