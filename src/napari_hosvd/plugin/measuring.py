"""The session's methods for measuring the input and its results."""

from collections.abc import Callable, Sequence

import numpy as np
from napari import Viewer
from napari.layers import Labels, Shapes

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import TIME_AXIS
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.model import measurements
from napari_hosvd.model.inputs import ArrayLoader, unwrap_proxy
from napari_hosvd.model.measurements import Curves, NamedImages, TableRow
from napari_hosvd.model.positions import Position, compute_position, format_b_value, get_b_value
from napari_hosvd.plugin.layers.conversion import get_grid_kwargs
from napari_hosvd.plugin.layers.transforms import get_geometry
from napari_hosvd.plugin.view.comparison_session import ComparisonMixin
from napari_hosvd.plugin.view.cursor import CursorOverlay, get_cursor_point
from napari_hosvd.plugin.view.panels import get_short_name
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.typing import PathLike

type Measurement[T] = Callable[[Progress], T]
"""Computes a measurement without accessing a layer, so a worker thread can call it."""

BRUSH_SIZE_FRACTION = 1 / 25
PROFILE_COLOR = "#ffc828"


class MeasurementMixin(ComparisonMixin):
    """Each `measure_` method blocks; its `prepare_` counterpart returns the work for a thread."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        self.measuring = self.create_queue()
        if isinstance(viewer, Viewer):
            self.cursor_overlay = CursorOverlay(self.comparison, self._describe_cursor)

    def get_position(self, point: Sequence[float] | None = None) -> Position | None:
        """Return the source's voxel under the cursor, or at a world `point`; None outside it."""
        if self.source is None:
            return None
        index = self._get_index(point)
        if not all(0 <= i < length for i, length in zip(index, self.shape, strict=False)):
            return None
        return compute_position(self._get_source_geometry(), index)

    @property
    def b_value(self) -> float | None:
        """The b-value of the volume on screen in s/mm²; None without a gradient table."""
        if self.source is None:
            return None
        return get_b_value(self._get_source_geometry(), self._get_index())

    def add_roi_layer(self) -> Labels:
        """Add an empty labels layer on one volume of the source, ready for painting."""
        self.create_request()
        shape = tuple(self.source.level_shapes[0][: self.source.ndim][-3:])
        layer = self.viewer.add_labels(
            np.zeros(shape, np.uint16), name="ROI", opacity=0.4, **get_grid_kwargs(self.source, 3)
        )
        layer.brush_size = max(1, round(max(shape) * BRUSH_SIZE_FRACTION))
        layer.mode = "paint"
        return layer

    def add_profile_layer(self) -> Shapes:
        """Add a shapes layer in the source's indices, ready for drawing a line."""
        self.create_request()
        kwargs = get_grid_kwargs(self.source, 3)
        layer = self.viewer.add_shapes(
            name="Profile", ndim=len(kwargs["scale"]), edge_color=PROFILE_COLOR, **kwargs
        )
        layer.mode = "add_line"
        return layer

    def measure_rois(self, labels: Labels, *, cnr_label: int | None = None) -> list[TableRow]:
        """Return the mean, SD, SNR and CNR of each label, in the input and in every result.

        Parameters
        ----------
        labels : Labels
            Painted or loaded. On another grid they are resampled onto the source's.
        cnr_label : int, optional
            The label that contrast is measured against. By default, the lowest.

        Returns
        -------
        list of dict
            One row per label and image. For a series, they describe the volume on screen.
        """
        return self.prepare_roi_table(labels, cnr_label)(ignore_progress)

    def save_roi_table(
        self, path: PathLike, labels: Labels, *, cnr_label: int | None = None
    ) -> None:
        """Write the rows of `measure_rois` as CSV."""
        if not (rows := self.measure_rois(labels, cnr_label=cnr_label)):
            raise InputError(f"The layer '{labels.name}' has no label on the scan; paint a region.")
        self.save_rows(path, rows)

    def measure_profile(self, *vertices: Sequence[float]) -> Curves:
        """Return the input and every result along a line through spatial indices of the source."""
        return self.prepare_profile(vertices)(ignore_progress)

    def measure_time_course(self, index: Sequence[int] | None = None) -> Curves:
        """Return every volume's value at a spatial `index`, by default that under the cursor."""
        return self.prepare_time_course(index)(ignore_progress)

    def prepare_roi_table(
        self, labels: Labels, cnr_label: int | None = None
    ) -> Measurement[list[TableRow]]:
        load_images, volume_index = self.prepare_images(), self._get_volume_index()
        load_labels = self._prepare_overlay("mask", unwrap_proxy(labels))
        volume = {"volume": " ".join(map(str, volume_index))} if volume_index else {}

        def compute_rows(progress: Progress) -> list[TableRow]:
            rows = measurements.compute_roi_table(
                load_images(), load_labels(), volume_index, cnr_label, progress
            )
            return [row | volume for row in rows]

        return compute_rows

    def prepare_profile(self, vertices: Sequence[Sequence[float]]) -> Measurement[Curves]:
        load_images, volume_index = self.prepare_images(), self._get_volume_index()
        spacing, unit = self.source.scale[-3:], f"{self.source.units[-1]:~}"
        if len(vertices) < 2 or any(len(vertex) != len(spacing) for vertex in vertices):
            raise InputError(
                f"A profile needs at least 2 vertices of {len(spacing)} indices, not {vertices}."
            )
        points = np.array(vertices, float)
        if not np.all(np.abs(points) <= 10 * max(self.shape)):
            raise InputError(f"The vertices {vertices} are far outside the shape {self.shape}.")
        return lambda _: measurements.compute_line_profile(
            load_images(), points, spacing, unit, volume_index
        )

    def prepare_time_course(self, index: Sequence[int] | None = None) -> Measurement[Curves]:
        load_images, axis = self.prepare_images(), self.get_series_axis()
        index = self._get_index()[-3:] if index is None else index
        if len(index) != 3 or not all(
            0 <= i < n for i, n in zip(index, self.shape[-3:], strict=True)
        ):
            raise InputError(f"The index {tuple(index)} is outside the shape {self.shape[-3:]}.")
        region: list[int | slice] = [*self._get_volume_index(), *index]
        region[axis] = slice(None)
        geometry = self._get_source_geometry()
        is_time = self.source.axis_labels[axis] == TIME_AXIS
        time_step = geometry.repetition_time if geometry and is_time else None
        return lambda _: measurements.compute_time_course(load_images(), tuple(region), time_step)

    def prepare_images(self) -> Callable[[], NamedImages]:
        """Return a loader of the input, the results and the reference, on the source's grid."""
        request, response = self.create_request(), self.response
        if self.source.rgb:
            raise InputError(f"The layer '{self.source.name}' is RGB; split it into its channels.")
        loaders: dict[str, ArrayLoader] = {"Input": lambda: request.data}
        if response is not None and response.result is not None:
            loaders["Denoised"] = lambda: response.shown.data
        if self.reference is not None:
            loaders["Reference"] = request.loaders["reference"]
        for layer, entry in self.compared.items():
            name = get_short_name(layer)
            loaders[f"{layer.name} (layer)" if name in loaders else name] = entry.load_array
        return lambda: {name: load() for name, load in loaders.items()}

    def get_series_axis(self) -> int:
        """Return the source's time axis, or else its last non-spatial axis."""
        labels = self.source.axis_labels[:-3]
        if not labels:
            raise InputError(f"This needs a series, but the scan has shape {self.shape}.")
        return labels.index(TIME_AXIS) if TIME_AXIS in labels else len(labels) - 1

    def _get_source_geometry(self) -> Geometry | None:
        geometry = get_geometry(self.source)
        return geometry if geometry is not None and geometry.shape == self.shape else None

    def _get_index(self, point: Sequence[float] | None = None) -> list[int]:
        point = get_cursor_point(self.viewer) if point is None else point
        return np.rint(self.source.world_to_data(point)).astype(int).tolist()

    def _get_volume_index(self) -> tuple[int, ...]:
        index = self._get_index(self.viewer.dims.point)[:-3]
        return tuple(
            min(max(i, 0), length - 1) for i, length in zip(index, self.shape, strict=False)
        )

    def _describe_cursor(self, is_over_canvas: bool) -> str:
        if self.source not in self.viewer.layers:
            return ""
        position, b_value = self.get_position() if is_over_canvas else None, self.b_value
        lines = [] if position is None else [str(position)]
        return "\n".join(lines if b_value is None else [*lines, format_b_value(b_value)])
