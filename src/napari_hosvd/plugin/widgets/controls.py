"""The controls and layout functions that all docks share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from napari import Viewer
from napari.layers import Image, Layer
from napari.utils.history import get_save_history, update_save_history
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QMenu,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

from napari_hosvd.errors import HosvdError
from napari_hosvd.model.inputs import unwrap_proxy
from napari_hosvd.model.jobs import JobQueue

# Jobs shorter than this show no progress bar, which would flicker during a drag.
PROGRESS_DELAY_MS = 250
FIGURE_FILTERS = ["PNG (*.png)", "SVG (*.svg)", "PDF (*.pdf)"]

_SUFFIX_PATTERN = r"\*\.([\w.]+)"


@contextmanager
def report_errors(jobs: JobQueue) -> Iterator[None]:
    """Show an expected error in the status line of `jobs` instead of raising it."""
    try:
        yield
    except (HosvdError, OSError) as error:
        jobs.set_error(error)


def create_button(text: str, tooltip: str, on_click: Callable[[], Any]) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(tooltip)
    widget.clicked.connect(on_click)
    return widget


def create_menu_button(
    text: str, tooltip: str, entries: dict[str, tuple[str, Callable[[], Any]]]
) -> QPushButton:
    """Return a button that opens a menu. `entries` maps each text to its tooltip and action."""
    widget = QPushButton(text)
    widget.setToolTip(tooltip)
    menu = QMenu(widget)
    menu.setToolTipsVisible(True)
    for entry, (entry_tooltip, on_click) in entries.items():
        action = menu.addAction(entry)
        action.setToolTip(entry_tooltip)
        action.triggered.connect(on_click)
    widget.setMenu(menu)
    return widget


def create_plain_label(text: str = "") -> QLabel:
    """Return a wrapping label that never interprets its text as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)
    return label


def create_row(*widgets: Any) -> QWidget:
    return _apply_layout(QWidget(), QHBoxLayout, widgets)


def fill_layout(container: QWidget, *widgets: Any) -> QWidget:
    """Add `widgets` to `container` in a column."""
    return _apply_layout(container, QVBoxLayout, widgets)


def create_form(rows: dict[str, Any] | list[tuple[str, Any]]) -> QWidget:
    """Return a form of Qt or magicgui controls, each beside its label."""
    container = QWidget()
    layout = QFormLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for text, control in rows.items() if isinstance(rows, dict) else rows:
        label = create_plain_label(text)
        label.setWordWrap(False)
        label.setMinimumWidth(0)
        layout.addRow(label, getattr(control, "native", control))
    return container


def _apply_layout(
    container: QWidget, layout_class: type[QBoxLayout], widgets: tuple[Any, ...]
) -> QWidget:
    layout = layout_class(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(getattr(widget, "native", widget))
    return container


def ask_save_path(
    parent: QWidget, title: str, default_name: str, filters: str, directory: Path | None = None
) -> Path | None:
    """Ask for an output path, starting in `directory` or else where napari last saved."""
    dialog = QFileDialog(parent, title, str(directory or get_save_history()[0]), filters)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    suffixes = [f".{suffix}" for suffix in re.findall(_SUFFIX_PATTERN, filters)]
    default_name += "" if default_name.endswith(tuple(suffixes)) else suffixes[0]
    dialog.selectFile(default_name.replace("/", "-"))

    # The dialog adds the suffix itself, so that it asks before replacing the right file.
    def set_default_suffix(selected_filter: str) -> None:
        dialog.setDefaultSuffix(re.findall(_SUFFIX_PATTERN, selected_filter)[0])

    set_default_suffix(filters)
    dialog.filterSelected.connect(set_default_suffix)
    names = dialog.selectedFiles() if dialog.exec() else []
    dialog.deleteLater()
    if not names:
        return None
    update_save_history(names[0])
    return Path(names[0])


class LayerChoice(QComboBox):
    """A combo box of the layers of one type. `chosen` is emitted when the user picks one."""

    chosen = Signal(object)

    def __init__(
        self,
        viewer: Viewer,
        tooltip: str,
        layer_type: type[Layer] = Image,
        placeholder: str = "None",
        accept: Callable[[Layer], bool] = lambda layer: True,
    ) -> None:
        super().__init__()
        self._layers = unwrap_proxy(viewer).layers
        self._layer_type, self._placeholder, self._accept = layer_type, placeholder, accept
        self._items: list[Layer | None] = [None]
        self.setToolTip(tooltip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        for event in ("inserted", "removed", "reordered", "renamed"):
            getattr(self._layers.events, event).connect(self._update_items)
        self.currentIndexChanged.connect(self._emit_chosen)
        self._update_items()

    @property
    def layer(self) -> Layer | None:
        return self._items[max(self.currentIndex(), 0)]

    @layer.setter
    def layer(self, chosen: Layer | None) -> None:
        candidates: list[Layer] = [
            layer
            for layer in reversed(self._layers)
            if layer is chosen or (isinstance(layer, self._layer_type) and self._accept(layer))
        ]
        self._items = [None, *candidates]
        with signals_blocked(self):
            self.clear()
            self.addItems([self._placeholder, *(layer.name for layer in candidates)])
            self.setCurrentIndex(self._items.index(chosen) if chosen in candidates else 0)

    def _update_items(self) -> None:
        self.layer = self.layer

    def _emit_chosen(self) -> None:
        self.chosen.emit(self.layer)


class StatusLine(QWidget):
    """The latest message of some queues, and a progress bar with Cancel while they run."""

    def __init__(self, *queues: JobQueue) -> None:
        super().__init__()
        self._queues = queues
        self._initial_message_index = max(queue.message_index for queue in queues)
        self.message = create_plain_label()
        self.message.hide()
        self.bar = QProgressBar()
        self.bar.setToolTip("The progress of the running job.")
        self.cancel_button = create_button(
            "Cancel", "Stop the work in progress.", self._cancel_jobs
        )
        self._progress = create_row(self.bar, self.cancel_button)
        self._progress.hide()
        self._delay_timer = QTimer(self)
        self._delay_timer.setSingleShot(True)
        self._delay_timer.setInterval(PROGRESS_DELAY_MS)
        self._delay_timer.timeout.connect(self._show_progress)
        fill_layout(self, self.message, self._progress)
        for queue in queues:
            queue.changed.connect(self._update_from_queues)

    def _cancel_jobs(self) -> None:
        for queue in self._queues:
            queue.cancel()

    def _show_progress(self) -> None:
        self._progress.show()
        self._update_from_queues()

    def _update_from_queues(self) -> None:
        running = next((queue for queue in self._queues if queue.label), None)
        if running is None:
            self._delay_timer.stop()
            self._progress.hide()
        elif self._progress.isHidden():
            if not self._delay_timer.isActive():
                self._delay_timer.start()
        else:
            # No moving "busy" bar: without a GPU, redrawing the window would slow the work.
            self.bar.setValue(running.percent or 0)
            self._set_message(f"{running.label}…")
            return
        latest = max(self._queues, key=lambda queue: queue.message_index)
        if latest.message_index > self._initial_message_index:
            self._set_message(f"⚠ {latest.message}" if latest.failed else latest.message)
        else:
            self._set_message("")

    def _set_message(self, text: str) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))
