"""The Measure dock: region statistics, a line profile, and the time course of a series."""

from collections.abc import Callable
from functools import partial

import numpy as np
from napari import Viewer
from napari.layers import Labels, Shapes
from qtpy.QtWidgets import QSpinBox, QTabWidget

from napari_hosvd.model.measurements import Curves, TableRow, format_value
from napari_hosvd.model.positions import Position, format_b_value
from napari_hosvd.plugin.measuring import Measurement
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    StatusLine,
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.curve_plot import CurvePlot
from napari_hosvd.plugin.widgets.dock import Dock, Panel
from napari_hosvd.plugin.widgets.measurement_panel import LayerMeasurementPanel, MeasurementPanel
from napari_hosvd.plugin.widgets.row_table import Column, RowTable

MIN_TABLE_HEIGHT = 300
MAX_LABEL = 2**31 - 1

_format_ratio = partial(format_value, digit_count=3)
_ROI_COLUMNS = {
    "label": Column("Label", "The value in the labels layer.", str),
    "image": Column("Image", "The input, or a result."),
    "voxel_count": Column("Voxels", "The number of finite values in the region.", str),
    "mean": Column("Mean", "The mean intensity.", format_value),
    "std": Column("SD", "The standard deviation.", _format_ratio),
    "snr": Column("SNR", "Mean / SD. Anatomy within the region counts as noise.", _format_ratio),
    "cnr": Column("CNR", "The difference of two means / the RMS of both SDs.", _format_ratio),
}


class RoiPanel(LayerMeasurementPanel[list[TableRow]]):
    file_tag = "regions"

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state, Labels, "A painted or loaded labels layer.")
        self.paint_button = create_button(
            "Paint", "Add a labels layer to paint in.", self._add_layer
        )
        self.cnr_label = QSpinBox()
        self.cnr_label.setRange(0, MAX_LABEL)
        self.cnr_label.setSpecialValueText("Lowest label")
        self.cnr_label.setToolTip("The label that contrast is measured against.")
        self.cnr_label.valueChanged.connect(self.request_update)
        self.table = RowTable("Each region in the input and in every result.", _ROI_COLUMNS)
        self.table.setMinimumHeight(MIN_TABLE_HEIGHT)
        form = create_form(
            {
                "Labels": create_row(self.layer_choice, self.paint_button),
                "CNR against": self.cnr_label,
            }
        )
        fill_layout(self, form, self.hint, self.table, self.save_button)

    def prepare_measurement(self) -> Measurement[list[TableRow]] | None:
        if (labels := self.layer_choice.layer) is None:
            return None
        return self.session.prepare_roi_table(labels, self.cnr_label.value() or None)

    def show_value(self, value: list[TableRow] | None) -> list[TableRow]:
        rows = value or []
        self.table.set_rows(rows)
        if not rows:
            self.hint.setText("Paint a region of uniform tissue, or open an atlas.")
        else:
            self.hint.setText(f"Volume {rows[0]['volume']}" if "volume" in rows[0] else "")
        self.hint.setVisible(bool(self.hint.text()))
        return rows

    def _add_layer(self) -> None:
        self.session.add_roi_layer()


class ProfilePanel(LayerMeasurementPanel[Curves]):
    file_tag = "profile"

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state, Shapes, "A shapes layer. Its last line or path is plotted.")
        self.draw_button = create_button("Draw", "Draw a line on the image.", self._start_drawing)
        self.hint.setText("Press Draw, then drag across the image.")
        self.plot = CurvePlot(state.viewer, "The intensity along the line.")
        form = create_form({"Line": create_row(self.layer_choice, self.draw_button)})
        fill_layout(self, form, self.hint, self.plot, self.save_button)

    def prepare_measurement(self) -> Measurement[Curves] | None:
        layer, source = self.layer_choice.layer, self.session.source
        if layer is None:
            return None
        shapes = zip(layer.data, layer.shape_type, strict=True)
        paths = [vertices for vertices, kind in shapes if kind in ("line", "path")]
        if not paths:
            return None
        point = np.array(self.session.viewer.dims.point)
        vertices = []
        for vertex in paths[-1]:
            point[-len(vertex) :] = layer.data_to_world(vertex)
            vertices.append(source.world_to_data(point)[-3:])
        return self.session.prepare_profile(vertices)

    def show_value(self, value: Curves | None) -> list[TableRow]:
        self.plot.set_curves(value)
        self.hint.setVisible(value is None)
        return value.to_rows() if value else []

    def _start_drawing(self) -> None:
        layer = self.layer_choice.layer or self.session.add_profile_layer()
        self.session.viewer.layers.selection.active = layer
        layer.mode = "add_line"


class SeriesPanel(MeasurementPanel[Curves]):
    file_tag = "time_course"

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self._position: Position | None = None
        self.plot = CurvePlot(state.viewer, "The voxel under the cursor, in every volume.")
        self.tsnr_button = create_button(
            "tSNR maps",
            "Add the temporal mean / SD of the input and each result as layers.",
            partial(self._add_maps, ViewerSession.add_tsnr_maps),
        )
        self.residual_button = create_button(
            "RMS residual",
            "Add the root mean square of each residual over the volumes as a layer.",
            partial(self._add_maps, ViewerSession.add_residual_maps),
        )
        buttons = create_row(self.tsnr_button, self.residual_button, self.save_button)
        fill_layout(self, self.hint, self.plot, buttons)
        state.viewer.cursor.events.position.connect(self.request_update)
        state.viewer.dims.events.point.connect(self.request_update)
        state.inputs_changed.connect(self._clear_position)

    def prepare_measurement(self) -> Measurement[Curves] | None:
        state = self.session
        is_series = state.source.ndim > 3
        self.setEnabled(is_series)
        # The last voxel stays while the mouse travels to the dock.
        self._position = state.get_position() or self._position
        if not is_series or self._position is None:
            self.hint.setText("Point at a voxel." if is_series else "The scan is not a series.")
            return None
        b_value = [] if state.b_value is None else [format_b_value(state.b_value)]
        self.hint.setText("\n".join([str(self._position), *b_value]))
        return state.prepare_time_course(self._position.index[-3:])

    def show_value(self, value: Curves | None) -> list[TableRow]:
        self.plot.set_curves(value)
        return value.to_rows() if value else []

    def _clear_position(self) -> None:
        self._position = None

    def _add_maps(self, add_maps: Callable[[ViewerSession], None], *_: object) -> None:
        with report_errors(self.session.tasks):
            add_maps(self.session)


class MeasureWidget(Dock):
    """Measure the input and its results."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state = self.session
        self.status = StatusLine(state.tasks, state.measuring)
        self.regions = RoiPanel(state)
        self.profile = ProfilePanel(state)
        self.series = SeriesPanel(state)
        self.tabs = QTabWidget()
        panels: dict[str, Panel] = {
            "Regions": self.regions,
            "Profile": self.profile,
            "Series": self.series,
        }
        for title, panel in panels.items():
            panel.layout().setContentsMargins(4, 4, 4, 4)
            self.tabs.addTab(panel, title)
        self.set_panels(self.tabs)
