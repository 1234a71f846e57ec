"""The widgets that show a sweep's figure and table."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import (
    QDialog,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QToolButton,
    QVBoxLayout,
)


class FigurePreview(QToolButton):
    """A thumbnail that opens the figure at full size."""

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip("The sweep's slice grid. Click to see it at full size.")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(60)
        self.setEnabled(False)
        self.pixmap = QPixmap()
        self.clicked.connect(self.open_full_size)

    def show_figure(self, figure: Image) -> None:
        width, height = figure.size
        pixels = figure.tobytes()
        image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888)
        self.pixmap = QPixmap.fromImage(image)
        self.setIcon(QIcon(self.pixmap))
        self.setEnabled(True)

    def resizeEvent(self, event: Any) -> None:
        self.setIconSize(self.size() - QSize(6, 6))

    def open_full_size(self) -> QDialog:
        image_label = QLabel()
        image_label.setPixmap(self.pixmap)
        area = QScrollArea()
        area.setAlignment(Qt.AlignmentFlag.AlignCenter)
        area.setWidget(image_label)
        window = QDialog(self)
        window.setWindowTitle("Sweep")
        window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        QVBoxLayout(window).addWidget(area)
        window.resize((self.pixmap.size() + QSize(40, 40)).boundedTo(0.9 * self.screen().size()))
        window.show()
        return window


class MetricsTable(QTableWidget):
    """One row of metrics for each fit of the sweep."""

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip("Each fit against its reference. The CSV file has more digits and columns.")
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setMinimumHeight(60)
        self.verticalHeader().hide()

    def sizeHint(self) -> QSize:
        return QSize(300, 150)

    def show_rows(self, rows: Sequence[Sequence[str]]) -> None:
        headings, *body = rows
        self.setColumnCount(len(headings))
        self.setHorizontalHeaderLabels(headings)
        self.setRowCount(len(body))
        for row_index, row in enumerate(body):
            for column_index, text in enumerate(row):
                self.setItem(row_index, column_index, QTableWidgetItem(text))
        self.resizeColumnsToContents()
        self.resizeRowsToContents()
