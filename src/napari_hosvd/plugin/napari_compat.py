"""Every use of a private napari name, in one module to check when napari changes.

Reading a file imports this module, so Qt and vispy are imported only where they are used.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.components.grid import GridCanvas
from napari.layers import Image, Labels, Layer
from napari.layers._scalar_field._slice import _ScalarFieldSliceResponse, _ScalarFieldView
from napari.layers._scalar_field.scalar_field import ScalarFieldSlicingState
from napari.layers.image.image import _ImageSlicingState
from napari.layers.labels.labels import _LabelsSlicingState
from napari.layers.utils._slice_input import _SliceInput, _ThickNDSlice
from napari.utils import progress
from napari.utils.transforms import Affine

from napari_hosvd.model.sections import extract_section

if TYPE_CHECKING:
    from napari import Viewer
    from napari._vispy.layers.base import VispyBaseLayer
    from napari.components import Dims, ViewerModel
    from qtpy.QtWidgets import QWidget
    from vispy.scene import SceneCanvas, ViewBox

type LayerVisual = VispyBaseLayer


def get_main_window(viewer: Viewer) -> QWidget:
    return viewer.window._qt_window


def get_canvas(viewer: Viewer) -> QWidget:
    return viewer.window._qt_viewer.canvas.native


def get_scene_canvas(viewer: Viewer) -> SceneCanvas:
    return viewer.window._qt_viewer.canvas._scene_canvas


def list_paths_being_opened() -> list[Path]:
    """Return every path of the running `viewer.open` call, which its progress bar iterates."""
    bars = [bar for bar in progress._all_instances if bar.desc.startswith("Opening Files")]
    return [Path(path) for bar in bars for path in bar.iterable if isinstance(path, str)]


def replace_voxels(viewer: Viewer, layer: Image, data: Any) -> None:
    """Set data of the same shape without updating the sliders' ranges, which halves the time."""
    with layer.events.data.blocker(viewer._on_layers_change):
        layer.data = data


def hide_brush_box(viewer: Viewer) -> None:
    """Remove the box behind the paint cursor, which crashes Mesa once all layers are removed."""
    viewer.canvas.overlays._brush_circle.box = False


# Panels

_cell_indices: WeakKeyDictionary[Layer, int] = WeakKeyDictionary()


class _AssignedGrid(GridCanvas):
    """A grid in which layers have assigned cells, and every other layer shares the first."""

    def _viewbox_groups(self, layers: Sequence[Layer]) -> tuple[dict[int, int], list[int]]:
        cell_indices = [_cell_indices.get(layer, 0) for layer in layers]
        return dict(enumerate(cell_indices)), list(range(max(cell_indices, default=0) + 1))


def assign_grid_cells(viewer: ViewerModel, cell_indices: Mapping[Layer, int]) -> None:
    """Put layers in these row-major cells. An empty mapping restores napari's assignment."""
    for layer in viewer.layers:
        _cell_indices.pop(layer, None)
    _cell_indices.update(cell_indices)
    # The canvas is connected to this instance's events, so it cannot be replaced.
    grid_type = _AssignedGrid if cell_indices else GridCanvas
    object.__setattr__(viewer.canvas.grid, "__class__", grid_type)


@contextmanager
def defer_scene_update(viewer: ViewerModel) -> Iterator[None]:
    """Rebuild the scene graph once, after a block of changes to visibility and the grid."""
    if not hasattr(viewer, "window"):
        yield
        return
    canvas = viewer.window._qt_viewer.canvas
    was_paused, canvas._pause_scene_graph = canvas._pause_scene_graph, True
    try:
        yield
    finally:
        canvas._pause_scene_graph = was_paused
        canvas._update_scenegraph()
        # napari leaves hidden layers in the replaced grid, and then fails to remove them.
        for layer, visual in canvas.layer_to_visual.items():
            if not layer.visible:
                visual.node.parent = canvas.view.scene
        # napari keeps every grid that it has replaced, at a megabyte each.
        root = canvas.central_widget
        for widget in [widget for widget in root._widgets if widget.parent is None]:
            root.remove_widget(widget)


def get_grid_views(viewer: Viewer) -> list[ViewBox]:
    return viewer.window._qt_viewer.canvas.grid_views


def get_layer_visual(viewer: Viewer, layer: Layer) -> LayerVisual | None:
    return viewer.window._qt_viewer.canvas.layer_to_visual.get(layer)


def create_layer_visual(viewer: Viewer, layer: Layer) -> LayerVisual:
    """Return another visual that follows `layer`, until its `close` method is called."""
    from napari._vispy.utils.visual import create_vispy_layer

    visual = create_vispy_layer(layer, font_info=viewer.window._qt_viewer.canvas.font_info())
    visual.world_units = viewer.layers.extent.units
    return visual


def set_draw_order(viewer: Viewer, visual: LayerVisual, order: int) -> None:
    if visual.order != order:
        visual.order = order
        get_scene_canvas(viewer)._draw_order.clear()


# Oblique slicing


@dataclass(frozen=True)
class _SectionRequest:
    """A slice request that returns the voxels which a tilted plane intersects."""

    id: int
    slice_input: _SliceInput
    data: Any
    level_to_data: np.ndarray
    data_to_world: np.ndarray

    def __call__(self) -> _ScalarFieldSliceResponse:
        section, section_to_level = extract_section(
            self.data,
            self.data_to_world @ self.level_to_data,
            self.slice_input.world_slice.point,
            self.slice_input.displayed,
        )
        view = _ScalarFieldView.from_view(section)
        transform = Affine(affine_matrix=self.level_to_data @ section_to_level, name="tile2data")
        return _ScalarFieldSliceResponse(view, view, transform, self.slice_input, self.id)


class _ObliqueSlicingState(ScalarFieldSlicingState):
    """Slicing that applies out-of-plane rotation, which napari ignores with a warning."""

    def _is_oblique(self, slice_input: _SliceInput) -> bool:
        linear_matrix = self.layer._data_to_world.linear_matrix
        is_tilted = linear_matrix[np.ix_(slice_input.not_displayed, slice_input.displayed)].any()
        is_spatial = slice_input.ndisplay == 2 and min(slice_input.displayed) >= self.ndim - 3
        return bool(is_tilted and is_spatial) and not getattr(self.layer, "rgb", False)

    def _get_center_slice(self, slice_input: _SliceInput) -> _ThickNDSlice:
        point = np.array(self.layer.world_to_data(slice_input.world_slice.point))
        point[slice_input.displayed] = np.nan
        return _ThickNDSlice.make_full(point=tuple(point))

    @property
    def data_slice(self) -> _ThickNDSlice:
        if self._is_oblique(self._slice_input):
            return self._get_center_slice(self._slice_input)
        return super().data_slice

    def _slice_indices(self, slice_input: _SliceInput, dims: Dims) -> _ThickNDSlice:
        if self._is_oblique(slice_input):
            return self._get_center_slice(slice_input)
        return super()._slice_indices(slice_input, dims)

    def _make_slice_request_internal(self, *, slice_input: _SliceInput, **options: Any) -> Any:
        request = super()._make_slice_request_internal(slice_input=slice_input, **options)
        if not self._is_oblique(slice_input):
            return request
        layer = self.layer
        # A section needs a whole slab, so a multiscale layer shows its coarsest level.
        return _SectionRequest(
            id=request.id,
            slice_input=slice_input,
            data=layer.data[-1] if layer.multiscale else layer.data,
            level_to_data=np.diag([*layer.downsample_factors[-1], 1]),
            data_to_world=layer._data_to_world.affine_matrix,
        )


class _ObliqueImageSlicingState(_ObliqueSlicingState, _ImageSlicingState):
    pass


class _ObliqueLabelsSlicingState(_ObliqueSlicingState, _LabelsSlicingState):
    def refresh_section(self) -> None:
        """Slice again, because napari updates only an orthogonal slice after painting."""
        if self._is_oblique(self._slice_input):
            self.layer.refresh()


def enable_oblique_slicing(layer: Image | Labels) -> None:
    """Make `layer` display true sections when its transform tilts it out of the screen plane."""
    state = layer._slicing_state
    if isinstance(state, _ObliqueSlicingState):
        return
    if isinstance(layer, Labels):
        state.__class__ = _ObliqueLabelsSlicingState
        layer.events.paint.connect(state.refresh_section)
    else:
        state.__class__ = _ObliqueImageSlicingState
    layer.refresh()
