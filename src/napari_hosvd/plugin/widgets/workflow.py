"""The Workflow dock: every step from loading to saving."""

from napari import Viewer

from napari_hosvd.plugin.widgets.denoise import DenoisingDock
from napari_hosvd.plugin.widgets.dock import Section, create_heading
from napari_hosvd.plugin.widgets.load import LoadingDock
from napari_hosvd.plugin.widgets.prepare import PreparePanel


class WorkflowWidget(LoadingDock, DenoisingDock):
    """Load, prepare, denoise, compare and save."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.prepare = PreparePanel(self.session)
        self.preparation = Section(
            "2  Prepare a simulation (optional)",
            "Simulate a test with a known ground truth. Skip this to denoise your own scan.",
            self.prepare,
            "font-weight: bold",
        )
        self.set_panels(
            create_heading("1  Load"),
            self.load,
            self.scan,
            self.preparation,
            create_heading("3  Denoise"),
            self.denoise,
            create_heading("4  Compare and save"),
            self.result,
            self.provenance,
        )
