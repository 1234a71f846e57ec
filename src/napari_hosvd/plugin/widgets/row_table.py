"""A read-only table of measurement rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_hosvd.model.measurements import TableRow

ROW_HEIGHT = 22
CSV_FILTERS = ["CSV (*.csv)"]


@dataclass(frozen=True)
class Column:
    """A column's heading and tooltip. `format_value` is None for the one column of text."""

    heading: str
    tooltip: str
    format_value: Callable[[Any], str] | None = None


class RowTable(QTableWidget):
    """Shows the values of `columns`, by key, and hides the columns that have none."""

    def __init__(self, tooltip: str, columns: Mapping[str, Column]) -> None:
        super().__init__(0, len(columns))
        self._columns = columns
        self.setToolTip(tooltip)
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.setWordWrap(False)
        self.setStyleSheet("QHeaderView::section { padding: 2px 0 }")
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        header = self.horizontalHeader()
        header.setMinimumSectionSize(ROW_HEIGHT)
        for index, column in enumerate(columns.values()):
            self.setHorizontalHeaderItem(index, QTableWidgetItem(column.heading))
            self.horizontalHeaderItem(index).setToolTip(column.tooltip)
            if column.format_value is None:
                header.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
            else:
                header.setSectionResizeMode(index, QHeaderView.ResizeMode.ResizeToContents)

    def set_rows(self, rows: Sequence[TableRow]) -> None:
        self.setRowCount(len(rows))
        for column_index, (key, column) in enumerate(self._columns.items()):
            values = [row[key] for row in rows]
            self.setColumnHidden(column_index, bool(rows) and all(v is None for v in values))
            for row_index, value in enumerate(values):
                item = QTableWidgetItem(
                    "" if value is None else (column.format_value or str)(value)
                )
                if column.format_value is not None:
                    item.setTextAlignment(
                        Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
                    )
                self.setItem(row_index, column_index, item)
