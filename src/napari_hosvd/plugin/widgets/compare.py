"""The Compare dock: any results side by side, split or flickered, with their scores."""

from functools import partial

from napari import Viewer
from napari.layers import Image
from napari.utils.history import get_open_history, update_open_history
from qtpy.QtWidgets import QCheckBox, QFileDialog
from superqt.utils import signals_blocked

from napari_hosvd.plugin.compared_results import is_residual_layer
from napari_hosvd.plugin.view.comparison_session import FLICKER_KEY
from napari_hosvd.plugin.view.panels import get_short_name
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    FIGURE_FILTERS,
    LayerChoice,
    StatusLine,
    create_button,
    create_form,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Dock, Panel, create_heading
from napari_hosvd.plugin.widgets.row_table import CSV_FILTERS, Column, RowTable

_MODE_TOOLTIPS = {
    "panels": "Show the input, every result and their residuals side by side.",
    "split": "Show two images either side of a divider that you can drag.",
    "flicker": f"Show one of two images at a time. Press {FLICKER_KEY} to exchange them.",
}
_SCORE_COLUMNS = {
    "result": Column("Result", "The layer's name."),
    "removed": Column("Removed", "‖residual‖ / ‖input‖.", "{:.1%}".format),
    "structure": Column("Struct.", "How much of the residual is not noise.", "{:.0%}".format),
    "error": Column("Error", "‖result − reference‖ / ‖reference‖.", "{:.1%}".format),
    "psnr": Column("dB", "PSNR against the reference.", "{:.1f}".format),
    "ssim": Column("SSIM", "Structural similarity to the reference.", "{:.3f}".format),
}


class ComparedResultsPanel(Panel):
    """The table of scores, and the controls that add and remove its results."""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.layer_choice = LayerChoice(
            state.viewer,
            "Compare a kept result, or any other layer that denoises the scan.",
            placeholder="Add a layer…",
            accept=self._is_candidate,
        )
        self.layer_choice.chosen.connect(self._add_layer)
        self.file_button = create_button(
            "Add a file…", "Compare a saved result, or another tool's output.", self._add_file
        )
        self.table = RowTable("The scores of each result.", _SCORE_COLUMNS)
        self.table.itemSelectionChanged.connect(self._update_buttons)
        self.remove_button = create_button(
            "Remove", "Stop comparing the selected result. Its layer stays.", self._remove_result
        )
        self.save_button = create_button("Save CSV…", "Save the table.", self._save_table)
        fill_layout(
            self,
            create_row(self.layer_choice, self.file_button),
            self.table,
            create_row(self.remove_button, self.save_button),
        )
        for signal in (
            state.compared_changed,
            state.scores_changed,
            state.result_changed,
            state.results.changed,
        ):
            signal.connect(self._update_from_session)
        state.viewer.layers.events.renamed.connect(self._update_from_session)
        self._update_from_session()

    def _is_candidate(self, layer: Image) -> bool:
        state = self.session
        is_used = layer in (
            *state.inputs.values(),
            *state.results.by_role.values(),
            *state.compared,
        )
        return not (is_used or is_residual_layer(layer)) and state.accepts_input("reference", layer)

    def _get_selected_layer(self) -> Image | None:
        layers = list(self.session.get_result_scores())
        selected = [
            layers[index.row()]
            for index in self.table.selectionModel().selectedRows()
            if index.row() < len(layers)
        ]
        return next((layer for layer in selected if layer in self.session.compared), None)

    def _update_from_session(self) -> None:
        rows = zip(
            self.session.get_result_scores(), self.session.get_comparison_table(), strict=True
        )
        self.table.set_rows([row | {"result": get_short_name(layer)} for layer, row in rows])
        self.layer_choice.layer = None
        self._update_buttons()

    def _update_buttons(self) -> None:
        self.file_button.setEnabled(self.session.source is not None)
        self.remove_button.setEnabled(self._get_selected_layer() is not None)
        scores = self.session.get_result_scores().values()
        self.save_button.setEnabled(bool(scores) and None not in scores)

    def _add_layer(self, layer: Image | None) -> None:
        if layer is not None:
            with report_errors(self.session.tasks):
                self.session.add_comparison(layer)
                self.session.compare()

    def _add_file(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Compare a result", get_open_history()[0])
        if path:
            update_open_history(path)
            with report_errors(self.session.tasks):
                self.session.add_comparison(path)
                self.session.tasks.call_after(self._show_added_file)

    def _show_added_file(self) -> None:
        if self.session.compared:
            self.session.compare()

    def _remove_result(self) -> None:
        self.session.remove_comparison(self._get_selected_layer())

    def _save_table(self) -> None:
        self.save_file("scores", CSV_FILTERS, self.session.save_comparison_table)


class ViewModePanel(Panel):
    """The controls of the view's mode, and of the figure."""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self.mode_buttons = {
            mode: create_button(mode.title(), tooltip, partial(self._toggle_mode, mode))
            for mode, tooltip in _MODE_TOOLTIPS.items()
        }
        for button in self.mode_buttons.values():
            button.setCheckable(True)
        self.residuals_box = QCheckBox("Show residuals")
        self.residuals_box.setToolTip("Give each result's residual, input − result, a panel.")
        self.residuals_box.toggled.connect(self._set_show_residuals)
        self.pair_choices = [
            LayerChoice(state.viewer, f"The {ordinal} image of Split and Flicker.", placeholder="")
            for ordinal in ("first", "second")
        ]
        for choice in self.pair_choices:
            choice.chosen.connect(self._select_pair)
        self.flicker_button = create_button(
            f"Exchange ({FLICKER_KEY})", "Show the other image.", self._flicker
        )
        self.figure_button = create_button(
            "Save figure…", "Save the panels as a titled PNG, SVG or PDF.", self._save_figure
        )
        self._pair_form = create_form(
            list(zip(("First", "Second"), self.pair_choices, strict=True))
        )
        fill_layout(
            self,
            create_row(*self.mode_buttons.values()),
            self._pair_form,
            self.flicker_button,
            create_row(self.residuals_box, self.figure_button),
        )
        for signal in (state.comparison.changed, state.compared_changed, state.inputs_changed):
            signal.connect(self._update_from_session)
        self._update_from_session()

    def _update_from_session(self) -> None:
        state, comparison = self.session, self.session.comparison
        mode = comparison.mode if comparison.active else None
        for name, button in self.mode_buttons.items():
            button.setChecked(name == mode)
        self.setEnabled(state.source is not None)
        with signals_blocked(self.residuals_box):
            self.residuals_box.setChecked(state.show_residuals)
        self.flicker_button.setVisible(mode == "flicker")
        is_superimposed = mode in ("split", "flicker")
        self._pair_form.setVisible(is_superimposed)
        if is_superimposed:
            for choice, panel in zip(self.pair_choices, comparison.panels, strict=True):
                choice.layer = panel.layer

    def _toggle_mode(self, mode: str, *_: object) -> None:
        with report_errors(self.session.tasks):
            self.session.compare(self.mode_buttons[mode].isChecked(), mode=mode)
        self._update_from_session()

    def _select_pair(self) -> None:
        layers = [choice.layer for choice in self.pair_choices]
        if layers[0] is layers[1]:
            layers = [panel.layer for panel in reversed(self.session.comparison.panels)]
        with report_errors(self.session.tasks):
            self.session.compare(mode=self.session.comparison.mode, layers=layers)
        self._update_from_session()

    def _set_show_residuals(self, is_shown: bool) -> None:
        self.session.show_residuals = is_shown

    def _flicker(self) -> None:
        self.session.flicker()

    def _save_figure(self) -> None:
        self.save_file("figure", FIGURE_FILTERS, self.session.export_figure)


class CompareWidget(Dock):
    """Compare any results of one scan."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state = self.session
        self.status = StatusLine(state.tasks, state.jobs, state.comparing)
        self.results = ComparedResultsPanel(state)
        self.view = ViewModePanel(state)
        self.set_panels(create_heading("Results"), self.results, create_heading("View"), self.view)
