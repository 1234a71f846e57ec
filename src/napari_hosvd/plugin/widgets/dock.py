"""The base classes of the docks: panels in a scrolling column, above a status line."""

from collections.abc import Callable
from pathlib import Path

from napari import Viewer
from qtpy.QtCore import QEvent, QObject, QSize, Qt
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QFrame,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from napari_hosvd.plugin.layers.results import get_scan_directory, get_scan_name
from napari_hosvd.plugin.viewer_session import ViewerSession, session
from napari_hosvd.plugin.widgets.controls import (
    StatusLine,
    ask_save_path,
    fill_layout,
    report_errors,
)

DOCK_WIDTH = 350


class Panel(QWidget):
    """A group of controls that shows the session."""

    def __init__(self, state: ViewerSession) -> None:
        super().__init__()
        self.session = state

    def save_file(self, tag: str, filters: list[str], save: Callable[[Path], object]) -> None:
        """Ask for a path that starts as "SCAN_`tag`" beside the scan's file, and call `save`."""
        source = self.session.source
        stem = tag if source is None else f"{get_scan_name(source)}_{tag}"
        directory = None if source is None else get_scan_directory(source)
        if path := ask_save_path(self, "Save", stem, ";;".join(filters), directory):
            with report_errors(self.session.tasks):
                save(path)


class Dock(QWidget):
    """A dock widget. Subclasses create their panels, then call `set_panels`."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.session = session(napari_viewer)
        self.status = StatusLine(self.session.tasks, self.session.jobs, self.session.scoring)

    def set_panels(self, *widgets: QWidget) -> None:
        self._content = fill_layout(QWidget(), *widgets)
        self._content.layout().addStretch()
        self.scroll_area = QScrollArea()
        self.scroll_area.setWidget(self._content)
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 2, 6, 2)
        layout.addWidget(self.scroll_area)
        layout.addWidget(self.status)
        self.setMinimumWidth(DOCK_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        for control in self.findChildren(QComboBox) + self.findChildren(QAbstractSpinBox):
            control.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Make the wheel scroll the dock, instead of changing the control under the cursor."""
        if event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True

    def sizeHint(self) -> QSize:
        height = self._content.sizeHint().height() + self.status.sizeHint().height()
        return QSize(DOCK_WIDTH, height)


def create_heading(text: str) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold; padding-top: 4px")
    return label


class Section(QCollapsible):
    """A collapsible section in the style of napari's themes. It starts collapsed."""

    def __init__(self, title: str, tooltip: str, content: QWidget, style: str = "") -> None:
        super().__init__(title)
        self.setDuration(0)
        self.addWidget(content)
        for layout in (self.layout(), self.content().layout()):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(0)
        button = self.toggleButton()
        button.setToolTip(tooltip)
        button.setStyleSheet(f"text-align: left; background: none; padding: 3px; {style}")
        button.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        # QCollapsible paints its arrows once, before the theme's text colour applies.
        if event.type() == QEvent.Type.PaletteChange:
            self.setExpandedIcon("▼")
            self.setCollapsedIcon("►")
        return super().eventFilter(watched, event)
