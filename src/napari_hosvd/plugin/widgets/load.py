"""The controls that open a scan."""

from collections.abc import Iterable
from pathlib import Path

from napari import Viewer
from napari.utils.history import get_open_history, update_open_history
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QComboBox, QFileDialog

from napari_hosvd.io.load import is_scan
from napari_hosvd.io.series import Series
from napari_hosvd.plugin.viewer_session import ViewerSession
from napari_hosvd.plugin.widgets.controls import (
    create_button,
    create_menu_button,
    create_row,
    fill_layout,
    report_errors,
)
from napari_hosvd.plugin.widgets.dock import Dock, Panel
from napari_hosvd.plugin.widgets.scan import ScanPanel
from napari_hosvd.typing import PathLike


class LoadPanel(Panel):
    def __init__(self, state: ViewerSession) -> None:
        super().__init__(state)
        self._series_path = Path()
        self.file_button = create_button(
            "Open file…",
            "Open a scan, an atlas or a saved result: NIfTI, DICOM, NRRD, MGH and others.\n"
            "You can also drop one on this dock.",
            self._ask_file,
        )
        self.directory_button = create_button(
            "Open folder…", "Open a folder of DICOM files, or a Zarr store.", self._ask_directory
        )
        self.sample_button = create_menu_button(
            "Sample",
            "Open clean data to add noise to. It needs no download.",
            {
                "ICBM152 T1 brain": ("The MNI's average of 152 brains.", self._open_brain),
                "Synthetic tensor": ("The paper's low-rank test tensor.", self._open_tensor),
            },
        )
        self.series = QComboBox()
        self.series.setToolTip("The DICOM series to open from this folder.")
        self.series.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.series.activated.connect(self._open_series)
        self.series.hide()
        self.incomplete_button = create_button(
            "Open the incomplete series",
            "Open the series although it lacks images. Missing inner slices become NaN.",
            self._open_incomplete_series,
        )
        state.tasks.changed.connect(self._update_from_session)
        self._update_from_session()
        fill_layout(
            self,
            create_row(self.file_button, self.directory_button, self.sample_button),
            self.series,
            self.incomplete_button,
        )

    def open_paths(self, paths: Iterable[PathLike]) -> None:
        self.series.hide()
        with report_errors(self.session.tasks):
            self.session.open_files(paths, on_choice=self._list_series)

    def _update_from_session(self) -> None:
        self.incomplete_button.setVisible(self.session.incomplete_series is not None)

    def _open_incomplete_series(self) -> None:
        if self.session.incomplete_series is not None:
            path, series = self.session.incomplete_series
            self.session.open(path, series=series, allow_incomplete=True)

    def _ask_file(self) -> None:
        self._open_selected_path(
            QFileDialog.getOpenFileName(self, "Open a scan", get_open_history()[0])[0]
        )

    def _ask_directory(self) -> None:
        self._open_selected_path(
            QFileDialog.getExistingDirectory(self, "Open a folder", get_open_history()[0])
        )

    def _open_selected_path(self, name: str) -> None:
        if name:
            update_open_history(name)
            self.open_paths([name])

    def _open_brain(self) -> None:
        self.session.open_sample("icbm152")

    def _open_tensor(self) -> None:
        self.session.open_sample("synthetic")

    def _list_series(self, path: Path, choices: list[Series]) -> None:
        self._series_path = path
        self.series.clear()
        for choice in choices:
            self.series.addItem(str(choice), choice.key)
        self.series.setPlaceholderText(f"Choose one of {len(choices)} series…")
        self.series.setCurrentIndex(-1)
        self.series.show()
        self.session.tasks.set_status(f"{path.name} holds several series; choose one above.")

    def _open_series(self, index: int) -> None:
        self.session.open(self._series_path, series=self.series.itemData(index))


class LoadingDock(Dock):
    """A dock that opens the files dropped on it."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.load = LoadPanel(self.session)
        self.scan = ScanPanel(self.session)
        self.setAcceptDrops(True)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        # Sidecars may be dropped with their scan; a file dropped alone reports why it is no scan.
        self.load.open_paths(list(filter(is_scan, paths)) or paths[:1])
        event.acceptProposedAction()


class LoadWidget(LoadingDock):
    """Open a scan and see its shape, voxel size, orientation and type."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.set_panels(self.load, self.scan)
