"""The session's method for exporting the comparison as a figure."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Image, Labels

from napari_hosvd.errors import InputError
from napari_hosvd.model.positions import describe_slice
from napari_hosvd.model.sections import extract_section
from napari_hosvd.plugin.layers.results import get_scan_name
from napari_hosvd.plugin.layers.transforms import get_geometry
from napari_hosvd.plugin.view.captions import sample_colormap
from napari_hosvd.plugin.view.comparison_session import ComparisonMixin
from napari_hosvd.plugin.view.orientation import get_side_labels
from napari_hosvd.progress import Progress
from napari_hosvd.reporting.comparison import (
    DEFAULT_WIDTH,
    ColorScale,
    ComparisonFigure,
    FigureImage,
    FigurePanel,
    check_figure_options,
)
from napari_hosvd.typing import Array, PathLike

# The (height, width) for which the panels are arranged.
PAGE_SIZE = (2, 3)
COLOR_COUNT = 256
MAX_SECTION_SIZE = 2**24


class FigureExportMixin(ComparisonMixin):
    """Reads the state of the view on the main thread, and renders it in a worker."""

    def export_figure(
        self, path: PathLike, *, width: int = DEFAULT_WIDTH, title: str | None = None
    ) -> None:
        """Write the panels of the comparison as a figure, in the background.

        It has the slice, zoom, contrast and labels on screen, with titles, side letters, a scale
        bar and colour bars. Call `wait` before reading the file.

        Parameters
        ----------
        path : path
            Ends in .png, .svg or .pdf.
        width : int
            In pixels. In SVG and PDF it sets the resolution of the images.
        title : str, optional
            By default, the scan's name and the position of the slice.
        """
        check_figure_options(path, width)
        self.create_request()
        viewer, dims = self.viewer, self.viewer.dims
        if dims.ndisplay != 2 or min(dims.displayed) < dims.ndim - min(self.source.ndim, 3):
            raise InputError("A figure shows a spatial slice; select a plane in the 2D view first.")
        layout = self.create_panel_layout(PAGE_SIZE)
        readers = {panel: self._prepare_section(panel.layer) for panel in layout.panels}
        scales = {panel: _create_scale(panel.layer, panel.quantity) for panel in layout.panels}
        titles = {panel: panel.title for panel in layout.panels}
        overlay_readers = [
            partial(_color_labels, self._prepare_section(layer), layer.colormap.map, layer.opacity)
            for layer in viewer.layers
            if isinstance(layer, Labels) and layer.visible
        ]
        y_limits, x_limits = self._get_visible_limits()
        create_figure = partial(
            ComparisonFigure,
            title=self._create_figure_title() if title is None else title,
            x_limits=x_limits,
            y_limits=y_limits,
            unit=f"{self.source.units[-1]:~}",
            side_labels=get_side_labels(viewer),
        )

        def write_figure(progress: Progress) -> Path:
            from napari_hosvd.reporting.comparison_rendering import write_comparison_figure

            panels: list[FigurePanel | None] = []
            for cell in layout.cells:
                progress(len(panels), len(layout.cells) + 1)
                panels += [FigurePanel(titles[p], readers[p](), scales[p]) for p in cell] or [None]
            column_count = layout.shape[1]
            rows = [panels[i : i + column_count] for i in range(0, len(panels), column_count)]
            figure = create_figure(rows=rows, overlays=[read() for read in overlay_readers])
            return write_comparison_figure(path, figure, width=width)

        self.tasks.enqueue(
            f"Saving {Path(path).name}",
            write_figure,
            lambda written_path: self.tasks.set_status(f"Saved {written_path.name}."),
        )

    def _create_figure_title(self) -> str:
        source, dims = self.source, self.viewer.dims
        index = np.rint(source.world_to_data(dims.point)).astype(int).tolist()
        displayed_axes = [axis - dims.ndim for axis in dims.displayed]
        description = describe_slice(get_geometry(source), index, displayed_axes)
        return ", ".join(filter(None, [get_scan_name(source), description]))

    def _get_visible_limits(self) -> list[tuple[float, float]]:
        """Return (bottom, top) and (left, right) of the part of the source that is on screen."""
        viewer, extent = self.viewer, self.source.extent
        camera, axes = viewer.scene.camera, np.subtract(viewer.dims.displayed, viewer.dims.ndim)
        bounds = (extent.world + np.outer([-0.5, 0.5], extent.step))[:, axes]
        half_size = np.divide(viewer.canvas.viewbox_size(viewer.layers), 2 * camera.zoom)
        visible = np.clip(np.outer([-1, 1], half_size) + camera.center[-2:], *bounds)
        if not np.all(visible[1] > visible[0]):
            visible = bounds
        return [
            (lower, upper) if str(direction) in ("up", "right") else (upper, lower)
            for (lower, upper), direction in zip(visible.T, camera.orientation2d, strict=True)
        ]

    def _prepare_section(self, layer: Image | Labels) -> Callable[[], FigureImage]:
        """Return a function that reads the slice on screen without accessing `layer`."""
        dims, ndim = self.viewer.dims, layer.ndim
        displayed_axes = [axis - dims.ndim + ndim for axis in dims.displayed]
        sizes = [math.prod(shape[axis] for axis in displayed_axes) for shape in layer.level_shapes]
        level = next((i for i, size in enumerate(sizes) if size <= MAX_SECTION_SIZE), -1)
        data = layer.data[level] if layer.multiscale else layer.data
        origin = np.array(layer.data_to_world([0] * ndim))
        transform = np.eye(ndim + 1)
        for axis, step in enumerate(np.diag(layer.downsample_factors[level])):
            transform[:ndim, axis] = layer.data_to_world(step) - origin
        transform[:ndim, ndim] = origin
        return partial(_read_section, data, transform, dims.point[-ndim:], displayed_axes)


def _read_section(
    data: Array, transform: np.ndarray, point: Sequence[float], displayed_axes: list[int]
) -> FigureImage:
    pixels, section_to_data = extract_section(data, transform, point, displayed_axes)
    axes = [*displayed_axes, -1]
    return FigureImage(pixels, (transform @ section_to_data)[np.ix_(axes, axes)])


def _color_labels(
    read_section: Callable[[], FigureImage],
    map_colors: Callable[[np.ndarray], np.ndarray],
    opacity: float,
) -> FigureImage:
    image = read_section()
    return FigureImage(map_colors(image.pixels) * [1, 1, 1, opacity], image.transform)


def _create_scale(layer: Image, quantity: str | None) -> ColorScale:
    lower, upper = layer.contrast_limits
    return ColorScale(quantity or layer.name, (lower, upper), sample_colormap(layer, COLOR_COUNT))
