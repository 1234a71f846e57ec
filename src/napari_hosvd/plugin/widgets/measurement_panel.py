"""The base classes of measurements that are repeated while their inputs change."""

from functools import partial

from napari.layers import Layer
from napari.utils.events import Event
from qtpy.QtGui import QShowEvent
from superqt.utils import qthrottled

from napari_hosvd.model.measurements import TableRow
from napari_hosvd.plugin.layers.results import is_derived_layer
from napari_hosvd.plugin.measuring import Measurement
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    LayerChoice,
    create_button,
    create_plain_label,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Panel
from napari_hosvd.plugin.widgets.row_table import CSV_FILTERS

UPDATE_INTERVAL_MS = 60
_EDIT_EVENTS = ("paint", "data", "set_data")


class MeasurementPanel[T](Panel):
    """Runs `prepare_measurement` in the background, and passes its value to `show_value`."""

    file_tag = ""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.rows: list[TableRow] = []
        self.hint = create_plain_label()
        self.save_button = create_button("Save CSV…", "Save these values.", self._save_rows)
        self._throttled_update = qthrottled(
            self._submit_measurement, UPDATE_INTERVAL_MS, leading=False, parent=self
        )
        for signal in (state.inputs_changed, state.result_changed, state.compared_changed):
            signal.connect(self.request_update)
        self.destroyed.connect(partial(_cancel_measuring, state))

    def prepare_measurement(self) -> Measurement[T] | None:
        """Return the work to run; None if there is nothing to measure."""
        raise NotImplementedError

    def show_value(self, value: T | None) -> list[TableRow]:
        """Display `value`, and return it as rows for saving."""
        raise NotImplementedError

    def request_update(self) -> None:
        self._throttled_update()

    def showEvent(self, event: QShowEvent) -> None:
        self._submit_measurement()

    def _submit_measurement(self) -> None:
        response = self.session.response
        # During a slider drag only the slice on screen exists; the complete result follows.
        if not self.isVisible() or (response is not None and response.is_deferred):
            return
        queue, measurement = self.session.measuring, None
        self.setEnabled(self.session.source is not None)
        queue.set_status("")
        with report_errors(queue):
            if self.session.source is not None:
                measurement = self.prepare_measurement()
        if measurement is None:
            queue.cancel("")
            self._deliver_value(None)
        else:
            # The running job may finish, or nothing would be displayed until the mouse stops.
            queue.submit("Measuring", measurement, self._deliver_value, interrupt=False)

    def _deliver_value(self, value: T | None) -> None:
        self.rows = self.show_value(value)
        self.save_button.setEnabled(bool(self.rows))

    def _save_rows(self) -> None:
        self.save_file(self.file_tag, CSV_FILTERS, partial(self.session.save_rows, rows=self.rows))


def _cancel_measuring(state: ViewerSession, *_: object) -> None:
    state.measuring.cancel("")


class LayerMeasurementPanel[T](MeasurementPanel[T]):
    """A measurement that follows the edits of one layer, by default the newest of its type."""

    def __init__(self, state: ViewerSession, layer_type: type[Layer], tooltip: str) -> None:
        super().__init__(state)
        viewer = state.viewer
        self._layer_type = layer_type
        self._point = viewer.dims.point
        self.layer_choice = LayerChoice(viewer, tooltip, layer_type)
        self.layer_choice.chosen.connect(self.request_update)
        viewer.layers.events.connect(self._on_layer_event)
        viewer.dims.events.point.connect(self._on_point_changed, position="last")
        self.layer_choice.layer = next(filter(self._is_default, reversed(viewer.layers)), None)

    def _is_default(self, layer: Layer) -> bool:
        return isinstance(layer, self._layer_type) and not is_derived_layer(layer)

    def _on_layer_event(self, event: Event) -> None:
        if event.type in ("inserted", "removed") and isinstance(event.value, self._layer_type):
            if event.type == "inserted" and self._is_default(event.value):
                self.layer_choice.layer = event.value
            self.request_update()
        # Undo emits only set_data, as does moving to another slice.
        elif event.type in _EDIT_EVENTS and self.layer_choice.layer in event.sources:
            is_same_slice = self._point == self.session.viewer.dims.point
            if is_same_slice:
                self.request_update()

    def _on_point_changed(self) -> None:
        previous_point, self._point = self._point, self.session.viewer.dims.point
        if previous_point[:-3] != self._point[:-3]:
            self.request_update()
