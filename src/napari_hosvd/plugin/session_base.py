"""The base class of the viewer session's mixins: its viewer, job queues and result layers."""

import weakref

from napari import Viewer
from napari.layers import Image, Layer
from napari.utils.events import Event
from psygnal import SignalInstance

from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.result import Denoised
from napari_hosvd.model.inputs import LayerArray, convert_to_array
from napari_hosvd.model.jobs import JobQueue
from napari_hosvd.model.state import Session
from napari_hosvd.plugin.layers.conversion import get_layer_voxels
from napari_hosvd.plugin.layers.displayed_regions import find_displayed_region, find_preview_region
from napari_hosvd.plugin.layers.repairs import RepairMarker
from napari_hosvd.plugin.layers.results import ResultLayers
from napari_hosvd.plugin.napari_compat import get_canvas
from napari_hosvd.plugin.workers import get_dispatcher


class BaseViewerSession(Session):
    """A session whose results are layers in a viewer.

    Attributes
    ----------
    tasks
        The queue for opening, preparing and saving, which denoising does not cancel.
    results
        The layers that show the result.
    """

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(get_dispatcher())
        # Weak, so that the session is freed with its viewer.
        self._viewer_reference = weakref.ref(viewer)
        self.tasks = JobQueue(get_dispatcher())
        self._queues = [self.tasks, self.jobs, self.scoring]
        self._layer_updates = self.create_queue()
        self.results = ResultLayers(self._viewer_reference)
        self._repair_marker = RepairMarker(viewer.layers)
        self.inputs_changed.connect(self._detach_input_layers)
        self.result_changed.connect(self._show_result)
        viewer.layers.events.removed.connect(self._detach_removed_layer)
        if isinstance(viewer, Viewer):
            get_canvas(viewer).destroyed.connect(self._close)

    @property
    def viewer(self) -> Viewer:
        return self._viewer_reference()

    @property
    def busy(self) -> bool:
        """Whether anything is still running in the background."""
        return any(queue.busy for queue in self._queues)

    def create_queue(self) -> JobQueue:
        """Return a new queue that `busy` and `wait` include, and that closes with the window."""
        self._queues.append(JobQueue(get_dispatcher()))
        return self._queues[-1]

    def wait(self) -> Denoised | None:
        while True:
            for queue in self._queues:
                queue.wait()
            if not self.busy:
                return self.result

    def get_input_array(self, layer: Layer) -> LayerArray:
        return convert_to_array(get_layer_voxels(layer))

    def release(self) -> None:
        self.results.complete_deferred_data()
        super().release()

    def get_displayed_region(self) -> Region | None:
        return find_displayed_region(self.viewer, self.source)

    def get_preview_region(self) -> Region:
        return find_preview_region(self.viewer, self.source)

    def _close(self) -> None:
        """Stop with the window. A file that is being saved is still completed."""
        for owner in (self, *vars(self).values()):
            for signal in getattr(owner, "__dict__", {}).values():
                if isinstance(signal, SignalInstance):
                    signal.disconnect()
        for queue in self._queues:
            queue.close()
        self.release()

    def _detach_input_layers(self) -> None:
        self.results.set_source(self.source)
        for layer in self.inputs.values():
            if isinstance(layer, Image):
                self.results.detach_layer(layer)

    def _detach_removed_layer(self, event: Event) -> None:
        self.results.detach_layer(event.value)

    def _show_result(self) -> None:
        if self.response is None:
            return
        self.results.show_denoised(self.response)
        if "residual" in self.results.by_role:
            self._show_residual()
        else:
            # Adding a layer is slow, so the window is repainted between the two.
            self._layer_updates.call_after(self._show_residual)

    def _show_residual(self) -> None:
        if self.response is not None:
            self.results.show_residual(self.response)
            self._repair_marker.mark_slices(self.source, self.response.shown.repaired_mask)
