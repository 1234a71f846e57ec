"""The controls that choose the session's input layers."""

from functools import partial

from napari.layers import Image, Labels, Layer

from napari_hosvd.arrays import is_lazy
from napari_hosvd.memory import format_bytes
from napari_hosvd.model.inputs import ROLES
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    LayerChoice,
    create_form,
    create_plain_label,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Panel


class InputChoice(LayerChoice):
    """Shows and sets the layer that has one of the session's roles."""

    def __init__(
        self,
        state: ViewerSession,
        role: str,
        tooltip: str,
        placeholder: str = "None",
    ) -> None:
        layer_type = Labels if ROLES[role].is_labels else Image
        accept = partial(_is_candidate, state, role)
        super().__init__(state.viewer, tooltip, layer_type, placeholder, accept)
        self._session, self._role = state, role
        self.chosen.connect(self._set_input)
        state.inputs_changed.connect(self._update_from_session)
        self._update_from_session()

    def _set_input(self, layer: Layer | None) -> None:
        with report_errors(self._session.jobs):
            self._session.set_input(self._role, layer)
        self._update_from_session()

    def _update_from_session(self) -> None:
        self.layer = self._session.inputs[self._role]


def _is_candidate(state: ViewerSession, role: str, layer: Layer) -> bool:
    """Return whether to list `layer`. Choosing one that does not fit reports the cause."""
    return role == "source" or layer not in (state.source, *state.results.by_role.values())


class ScanPanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.source = InputChoice(state, "source", "The image layer to work on.")
        self.description = create_plain_label()
        fill_layout(self, create_form({"Scan": self.source}), self.description)
        state.inputs_changed.connect(self._update_description)
        self._update_description()

    def _update_description(self) -> None:
        source, data = self.session.source, self.session.data
        if source is None or data is None:
            self.description.setText("No scan yet. Open one, or drop a file on the window.")
            return
        orientation = getattr(source.metadata.get("geometry"), "orientation", None)
        size = " × ".join(f"{step:.3g}" for step in source.scale[-3:])
        unit = f"{source.units[-1]:~}".replace("pixel", "").replace("px", "")
        shape = " × ".join(map(str, data.shape))
        storage = f", {format_bytes(data.nbytes)} in chunks" if is_lazy(data) else ""
        stored = f"stored as {orientation}" if orientation else "no orientation"
        voxels = f"Voxels {size} {unit}".strip()
        self.description.setText(f"{shape}, {data.dtype.name}{storage}\n{voxels}, {stored}")
