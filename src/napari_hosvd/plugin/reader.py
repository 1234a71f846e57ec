"""The reader behind File > Open."""

from collections.abc import Callable
from pathlib import Path

import napari

from napari_hosvd.errors import HosvdError
from napari_hosvd.io.dicom.files import is_dicom
from napari_hosvd.io.errors import SeveralSeriesError
from napari_hosvd.io.load import deduplicate_paths, is_scan, list_series, load
from napari_hosvd.io.names import get_paired_path
from napari_hosvd.io.volume import Volume
from napari_hosvd.plugin.layers.conversion import LayerData, create_layer_data
from napari_hosvd.plugin.napari_compat import get_main_window, list_paths_being_opened
from napari_hosvd.plugin.view.orientation import watch_for_scans

type Paths = str | list[str]
type ReaderResult = list[LayerData] | list[tuple[None]]


def get_reader(path: Paths) -> Callable[[Paths], ReaderResult] | None:
    """Return the reader for `path`, or None if it is not a scan."""
    return read_layers if all(map(is_scan, _list_paths(path))) else None


def read_layers(path: Paths) -> ReaderResult:
    """Return one layer per scan. DICOM files that are opened together give one per series."""
    volumes = []
    for scan_path in _select_scan_paths(path):
        try:
            volumes.append(load(scan_path))
        except SeveralSeriesError:
            if (viewer := napari.current_viewer()) is None:
                raise
            _open_series_dialog(scan_path, viewer)
    # [(None,)] is napari's sentinel for a successful read without layers.
    return prepare_layers(*volumes) if volumes else [(None,)]


def prepare_layers(*volumes: Volume) -> list[LayerData]:
    """Return layer data, and make the viewer orient and register the layers that it adds."""
    if (viewer := napari.current_viewer()) is not None:
        watch_for_scans(viewer)
    return [create_layer_data(volume) for volume in volumes]


def _list_paths(path: Paths) -> list[Path]:
    return [Path(item) for item in (path if isinstance(path, list) else [path])]


def _select_scan_paths(path: Paths) -> list[Path]:
    """Return the paths to load, with one for each DICOM series or pair of files."""
    paths = _list_paths(path)
    selection = list_paths_being_opened()
    if len(paths) > 1 or paths[0] not in selection:
        return deduplicate_paths(paths)
    # napari calls the reader once per selected file. The first DICOM file loads every series.
    preceding_paths = selection[: selection.index(paths[0])]
    if not is_dicom(paths[0]):
        return [] if get_paired_path(paths[0]) in preceding_paths else paths
    if any(map(is_dicom, preceding_paths)):
        return []
    return deduplicate_paths(item for item in selection if is_dicom(item))


def _open_series_dialog(path: Path, viewer: napari.Viewer) -> None:
    """Ask for a series without blocking, because a script may have called `viewer.open`."""
    from napari.utils.notifications import show_error
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QApplication, QInputDialog

    series_by_label = {str(series): series for series in list_series(path)}

    def add_series(label: str) -> None:
        try:
            (layer_data,) = prepare_layers(load(path, series=series_by_label[label]))
        except HosvdError as error:
            show_error(str(error))
        else:
            viewer.add_layer(napari.layers.Layer.create(*layer_data))

    dialog = QInputDialog(QApplication.activeWindow() or get_main_window(viewer))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle("Open a series")
    dialog.setLabelText("This path holds several series. Select the one to open.")
    dialog.setOption(QInputDialog.InputDialogOption.UseListViewForComboBoxItems)
    dialog.setComboBoxItems(list(series_by_label))
    dialog.setTextValue(next(iter(series_by_label)))
    dialog.textValueSelected.connect(add_series)
    dialog.open()
