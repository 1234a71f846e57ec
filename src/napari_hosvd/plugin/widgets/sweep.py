"""The dock that runs a sweep over noise levels, ranks and wavelets."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari import Viewer
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QComboBox, QFormLayout, QLineEdit, QSpinBox, QVBoxLayout, QWidget

from napari_hosvd.analysis import sweep_plan as plan
from napari_hosvd.errors import InputError
from napari_hosvd.planes import PLANES
from napari_hosvd.plugin.layers.conversion import convert_layer_to_volume
from napari_hosvd.plugin.viewer_session import session
from napari_hosvd.plugin.widgets.controls import (
    LayerChoice,
    StatusLine,
    ask_save_path,
    create_button,
    create_row,
    report_errors,
)
from napari_hosvd.plugin.widgets.sweep_results import FigurePreview, MetricsTable
from napari_hosvd.plugin.workers import create_background_queue
from napari_hosvd.reporting.sweep import (
    SUFFIXES,
    format_summary_lines,
    render_sweep_figure,
    save_sweep,
)
from napari_hosvd.settings import NOISE_MODELS, SEED

if TYPE_CHECKING:
    from PIL.Image import Image

    from napari_hosvd.analysis.sweep import Sweep
    from napari_hosvd.io.volume import Volume
    from napari_hosvd.progress import Progress

_MIDDLE_INDEX = -1


def _format_list(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _parse_list(field: QLineEdit, convert: Callable[[str], Any], example: str) -> list[Any]:
    try:
        return [convert(item) for item in field.text().replace(",", " ").split()]
    except ValueError:
        raise InputError(f"'{field.text()}' is not a list such as {example}.") from None


def _run_sweep(
    data: Any, like: Volume, options: dict[str, Any], progress: Progress
) -> tuple[Sweep, Volume, Image]:
    from napari_hosvd.analysis.sweep import sweep

    result = sweep(data, **options, progress=progress)
    return result, like, render_sweep_figure(result, like=like)


class SweepWidget(QWidget):
    """The paper's Figure 1 for any image layer. `result` is the latest `Sweep`."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._session = session(napari_viewer)
        self._like: Volume | None = None
        self._swept_layer: Any = None
        self.result: Sweep | None = None
        self.jobs = create_background_queue(self)
        self.scan = LayerChoice(napari_viewer, "The scan to smooth, add noise to and denoise.")
        self.run_button = create_button("Run sweep", "Denoise every combination.", self.run_sweep)
        self.save_png = create_button(
            "Save PNG…", "Save the labelled slice grid.", self._save_figure
        )
        self.save_csv = create_button("Save CSV…", "Save the table of metrics.", self._save_table)
        self.status = StatusLine(self.jobs)
        self.preview, self.table = FigurePreview(), MetricsTable()
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.addLayout(self._create_form())
        layout.addWidget(create_row(self.run_button, self.save_png, self.save_csv))
        layout.addWidget(self.status)
        layout.addWidget(self.preview, 1)
        layout.addWidget(self.table, 1)
        self.jobs.changed.connect(self._update_buttons)
        self._session.inputs_changed.connect(self._update_from_session)
        napari_viewer.layers.events.removed.connect(self._on_layer_removed)
        self.scan.chosen.connect(self._suggest_ranks)
        self.scan.setCurrentIndex(min(self.scan.count() - 1, 1))
        self._update_from_session()
        self._update_buttons()

    def _create_form(self) -> QFormLayout:
        self.levels = QLineEdit(_format_list(plan.LEVELS))
        self.ranks = QLineEdit()
        self.wavelets = QLineEdit(_format_list(plan.WAVELETS))
        self.model, self.plane = QComboBox(), QComboBox()
        self.model.addItems([model.capitalize() for model in NOISE_MODELS[1:]])
        self.plane.addItems(["Automatic", *(plane.capitalize() for plane in PLANES)])
        self.seed, self.index = QSpinBox(), QSpinBox()
        self.seed.setRange(0, 999_999)
        self.seed.setPrefix("seed ")
        self.seed.setValue(SEED)
        self.index.setRange(_MIDDLE_INDEX, 999_999)
        self.index.setSpecialValueText("middle")
        self.index.setValue(_MIDDLE_INDEX)
        for control, tooltip in (
            (self.levels, "A row for each λ: the noise's σ as a fraction of the RMS intensity."),
            (
                self.ranks,
                "A column for each: one rank for all axes, such as 65; 40x50x60; or auto.",
            ),
            (self.wavelets, "A block for each wavelet that smooths the reference, or none."),
            (self.model, "The kind of noise to add."),
            (self.seed, "The same seed gives the same noise."),
            (self.plane, "The plane to show. Automatic is sagittal, or a thin stack's own plane."),
            (self.index, "The index of the slice to show."),
        ):
            control.setToolTip(tooltip)
        form = QFormLayout()
        form.setSpacing(4)
        form.addRow("Scan", self.scan)
        form.addRow("Noise levels", self.levels)
        form.addRow("Ranks", self.ranks)
        form.addRow("Wavelets", self.wavelets)
        form.addRow("Noise", create_row(self.model, self.seed))
        form.addRow("Slice", create_row(self.plane, self.index))
        return form

    def run_sweep(self) -> None:
        """Start a sweep with the values in the form."""
        with report_errors(self.jobs):
            layer = self.scan.layer
            if layer is None:
                raise InputError("There is no scan to sweep; open one or choose an image layer.")
            data = self._session.get_input_array(layer)
            # Only the geometry is kept, so that removing the layer frees its voxels.
            like = replace(convert_layer_to_volume(layer), data=None, coarser_levels=())
            self.jobs.submit(
                "Sweeping", partial(_run_sweep, data, like, self._read_options()), self._show_sweep
            )
            self._swept_layer = layer

    def save_result(self, path: Path) -> None:
        """Save the latest sweep as the PNG or CSV file `path`."""
        result, like = self.result, self._like
        if result is not None:
            self.jobs.enqueue(
                "Saving",
                lambda progress: save_sweep(path, result, like=like),
                lambda _: self.jobs.set_status(f"Saved {path}."),
            )

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # napari removes a closed dock's widget from the window, but does not destroy it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.jobs.cancel()

    def _read_options(self) -> dict[str, Any]:
        plane, index = self.plane.currentIndex(), self.index.value()
        return {
            "levels": _parse_list(self.levels, float, _format_list(plan.LEVELS)),
            "ranks": _parse_list(self.ranks, plan.parse_rank, "65, 40x50x60, auto") or None,
            "wavelets": _parse_list(self.wavelets, str.lower, _format_list(plan.WAVELETS)),
            "model": self.model.currentText().lower(),
            "seed": self.seed.value(),
            "plane": PLANES[plane - 1] if plane else None,
            "index": None if index == _MIDDLE_INDEX else index,
            "device": self._session.settings.device,
        }

    def _show_sweep(self, finished: tuple[Sweep, Volume, Image]) -> None:
        self.result, self._like, figure = finished
        self.preview.show_figure(figure)
        self.table.show_rows(format_summary_lines(self.result))
        self.jobs.set_status(f"Swept {self._like.name}. Click the figure to enlarge it.")

    def _update_buttons(self) -> None:
        if not self.jobs.busy:
            self._swept_layer = None
        for control in (self.save_png, self.save_csv):
            control.setEnabled(self.result is not None)

    def _update_from_session(self) -> None:
        if self._session.source is not None:
            self.scan.layer = self._session.clean_layer
        self._suggest_ranks()

    def _suggest_ranks(self) -> None:
        layer = self.scan.layer
        ranks = plan.RANKS if layer is None else plan.get_default_ranks(layer.level_shapes[0])
        self.ranks.setPlaceholderText(_format_list(ranks))

    def _on_layer_removed(self, event: Any) -> None:
        if event.value == self._swept_layer:
            self.jobs.cancel("Cancelled: the scan was removed.")

    def _save_figure(self) -> None:
        self._ask_and_save(SUFFIXES[0], "PNG image")

    def _save_table(self) -> None:
        self._ask_and_save(SUFFIXES[1], "CSV table")

    def _ask_and_save(self, suffix: str, format_name: str) -> None:
        name = f"{self._like.name if self._like else 'scan'} sweep{suffix}"
        if path := ask_save_path(self, "Save the sweep", name, f"{format_name} (*{suffix})"):
            self.save_result(path)
