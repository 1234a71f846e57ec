"""The controls that show, compare and export a result."""

from collections.abc import Callable
from pathlib import Path

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QApplication

from napari_hosvd.arrays import is_lazy
from napari_hosvd.model.descriptions import describe_response, describe_scores
from napari_hosvd.planes import PLANES
from napari_hosvd.plugin.launch import open_dock
from napari_hosvd.plugin.view.orientation import CONVENTIONS
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    FIGURE_FILTERS,
    create_button,
    create_menu_button,
    create_plain_label,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Panel

_IMAGE_FILTERS = (
    "NIfTI (*.nii.gz *.nii)",
    "NRRD (*.nrrd)",
    "MetaImage (*.mha)",
    "MGH (*.mgz)",
)
_SCORES_TOOLTIP = (
    "Error: ‖result − reference‖ / ‖reference‖.\n"
    "Removed: ‖residual‖ / ‖input‖.\n"
    "Noise: the level and model; if it is marked ⚠, choose a repeat or give σ.\n"
    "Structure: how much of the residual is not noise. Near 0% is good;\n"
    "more means that anatomy is being removed."
)


class ResultPanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.compare_button = create_button(
            "Side by side",
            "Show reference, input, result and residual together. Click again to go back.",
            self._toggle_comparison,
        )
        self.compare_button.setCheckable(True)
        self.convention = ComboBox(
            choices=[(name.title(), name) for name in CONVENTIONS],
            tooltip="Radiological shows the patient's left on the right; neurological on the left.",
        )
        self.convention.changed.connect(self._set_convention)
        self.plane_buttons = {
            plane: create_button(plane.title(), f"Show {plane} slices.", self._show_plane)
            for plane in PLANES
        }
        self.summary, self.scores = create_plain_label(), create_plain_label()
        self.scores.setToolTip(_SCORES_TOOLTIP)
        self.keep_button = create_button(
            "Keep", "Freeze this result as its own layer.", self._keep_result
        )
        self.save_button = create_menu_button(
            "Save",
            "Save the result, or the way to make it.",
            {
                "Image…": (
                    "The result, with the scan's geometry.",
                    self._save_image,
                ),
                "Phase…": ("The denoised phase, in radians.", self._save_phase),
                "Tucker file…": ("Core and factors, in a small file.", self._save_tucker),
                "Figure…": ("The comparison, as PNG, SVG or PDF.", self._save_figure),
                "Settings…": ("These settings, for napari-hosvd batch.", self._save_settings),
                "Copy as Python": ("Copy a script that makes this result.", self._copy_script),
            },
        )
        self.explore_button = create_menu_button(
            "Explore",
            "Measure the result, and compare it with others.",
            {
                "Compare…": ("Compare several results, in one table.", self._open_compare),
                "Measure…": ("Region statistics, profiles and time courses.", self._open_measure),
                "Bias–variance plots": ("Plot the error against each rank.", self._open_tradeoff),
                "Sweep…": ("Try noise levels, ranks and wavelets in a grid.", self._open_sweep),
                "Add plain HOSVD": (
                    "Put it beside the result, at these ranks.",
                    self._add_plain_hosvd,
                ),
                "Add HOOI": ("Put it beside the result, at these ranks.", self._add_hooi),
            },
        )
        fill_layout(
            self,
            create_row(self.compare_button, *self.plane_buttons.values()),
            self.summary,
            self.scores,
            create_row(self.keep_button, self.save_button, self.explore_button, self.convention),
        )
        state.inputs_changed.connect(self._update_from_session)
        state.settings_changed.connect(self._update_convention)
        state.result_changed.connect(self._update_from_session)
        state.scores_changed.connect(self._update_from_session)
        state.comparison.changed.connect(self._update_from_session)
        self._update_from_session()
        self._update_convention()

    def _update_convention(self) -> None:
        with self.convention.changed.blocked():
            self.convention.value = self.session.convention

    def _update_from_session(self) -> None:
        state = self.session
        self.compare_button.setChecked(state.comparison.active)
        self.compare_button.setEnabled(state.source is not None)
        self.keep_button.setEnabled(bool(state.response and not state.response.is_preview))
        for control in self.plane_buttons.values():
            control.setEnabled(state.source is not None and state.source.ndim >= 3)
        self.summary.setText(describe_response(state.response) if state.response else "")
        # The previous scores stay, disabled, until the new ones arrive, so the layout is stable.
        self.scores.setEnabled(state.scores is not None)
        if state.scores is not None:
            self.scores.setText(describe_scores(state.scores))
        elif state.response is None or state.response.is_preview:
            self.scores.clear()

    def _toggle_comparison(self) -> None:
        with report_errors(self.session.jobs):
            self.session.compare(self.compare_button.isChecked())

    def _set_convention(self, convention: str) -> None:
        self.session.convention = convention

    def _show_plane(self) -> None:
        with report_errors(self.session.tasks):
            self.session.show_plane(self.sender().text().lower())

    def _keep_result(self) -> None:
        with report_errors(self.session.tasks):
            self.session.keep()

    def _save_image(self) -> None:
        self._save_result("denoised", self._list_image_filters(), self.session.save)

    def _save_phase(self) -> None:
        self._save_result("denoised_phase", self._list_image_filters(), self.session.save_phase)

    def _save_tucker(self) -> None:
        self._save_result("denoised", ["Tucker file (*.tucker)"], self.session.save)

    def _save_figure(self) -> None:
        self.save_file("figure", FIGURE_FILTERS, self.session.export_figure)

    def _save_settings(self) -> None:
        self.save_file("settings", ["JSON (*.json)"], self.session.save_settings)

    def _list_image_filters(self) -> list[str]:
        """Return the file filters, starting with Zarr for a scan that is read in chunks."""
        filters = list(_IMAGE_FILTERS)
        filters.insert(0 if is_lazy(self.session.data) else 1, "OME-Zarr (*.zarr)")
        return filters

    def _save_result(self, tag: str, filters: list[str], save: Callable[[Path], object]) -> None:
        with report_errors(self.session.tasks):
            self.session.get_complete_result()
            self.save_file(tag, filters, save)

    def _copy_script(self) -> None:
        with report_errors(self.session.tasks):
            QApplication.clipboard().setText(self.session.script())
            self.session.tasks.set_status("Copied a script that makes this result.")

    def _add_plain_hosvd(self) -> None:
        with report_errors(self.session.tasks):
            self.session.add_baseline("plain-hosvd")

    def _add_hooi(self) -> None:
        with report_errors(self.session.tasks):
            self.session.add_baseline("hooi")

    def _open_tradeoff(self) -> None:
        open_dock(self.session.viewer, "Trade-off")

    def _open_sweep(self) -> None:
        open_dock(self.session.viewer, "Sweep")

    def _open_compare(self) -> None:
        open_dock(self.session.viewer, "Compare")

    def _open_measure(self) -> None:
        open_dock(self.session.viewer, "Measure")
