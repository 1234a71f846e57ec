"""The section that shows how a layer was computed."""

from qtpy.QtWidgets import QApplication

from napari_hosvd.model.descriptions import describe_steps
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import create_button, create_plain_label, fill_layout
from napari_hosvd.plugin.widgets.dock import Panel, Section
from napari_hosvd.provenance import describe_methods


class ProvenancePanel(Panel):
    """The record of the selected layer, or else of the source. Hidden if neither has one."""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.steps, self.methods = create_plain_label(), create_plain_label()
        self.copy_button = create_button(
            "Copy methods paragraph", "Copy the paragraph and its references.", self._copy_methods
        )
        self.section = Section(
            "Provenance",
            "How the selected layer was computed, and a paragraph for a methods section.",
            fill_layout(Panel(state), self.steps, self.methods, self.copy_button),
        )
        fill_layout(self, self.section)
        state.viewer.layers.selection.events.active.connect(self._update_from_session)
        for signal in (state.inputs_changed, state.result_changed, self.section.toggled):
            signal.connect(self._update_from_session)
        self._update_from_session()

    def _update_from_session(self) -> None:
        candidates = (self.session.viewer.layers.selection.active, self.session.source)
        layer = next((c for c in candidates if c and c.metadata.get("provenance")), None)
        self.section.setVisible(layer is not None)
        if layer is not None and self.section.isExpanded():
            record = layer.metadata["provenance"]
            self.steps.setText(f"{layer.name}\n{describe_steps(record)}")
            self.methods.setText(describe_methods(record))
            self.copy_button.setVisible(bool(self.methods.text()))

    def _copy_methods(self) -> None:
        QApplication.clipboard().setText(self.methods.text())
        self.session.tasks.set_status("Copied the methods paragraph.")
