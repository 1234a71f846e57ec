"""Putting one layer's voxels on the grid of another, by their positions in the world."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from napari.layers import Labels, Layer
from nibabel.affines import apply_affine

from napari_hosvd.errors import InputError
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.resampling import is_same_grid, resample_to_grid
from napari_hosvd.io.volume import Volume
from napari_hosvd.model.inputs import LayerArray, convert_to_array, get_layer_shape
from napari_hosvd.plugin.layers.conversion import (
    convert_layer_to_volume,
    get_grid_kwargs,
    get_layer_voxels,
)
from napari_hosvd.plugin.layers.transforms import get_geometry


@dataclass(frozen=True, eq=False)
class Alignment:
    """A layer's voxels, and the grid to resample them onto, in common coordinates."""

    volume: Volume
    like: Volume
    is_labels: bool

    @property
    def index_transform(self) -> np.ndarray:
        """The matrix from the spatial indices of `like` to those of `volume`."""
        affines = self.volume.geometry.upright_affine, self.like.geometry.upright_affine
        return np.linalg.solve(*affines)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.volume.data.shape[:-3], *self.like.data.shape[-3:])

    def check_overlap(self) -> None:
        """Raise `InputError` unless the bounding boxes are known to overlap. No voxel is read."""
        for scan in (self.volume, self.like):
            if not scan.geometry.has_position:
                raise InputError(f"'{scan.name}' states no position, so it cannot be aligned.")
        edges = [(-0.5, length - 0.5) for length in self.like.geometry.spatial_shape]
        corners = apply_affine(self.index_transform, list(itertools.product(*edges)))
        upper_edge = np.subtract(self.volume.geometry.spatial_shape, 0.5)
        if (corners.max(axis=0) <= -0.5).any() or (corners.min(axis=0) >= upper_edge).any():
            raise InputError(f"'{self.volume.name}' does not overlap '{self.like.name}'.")

    def resample(self) -> LayerArray:
        return resample_to_grid(self.volume, self.like, self.is_labels)


def find_alignment(layer: Layer, source: Layer) -> Alignment | None:
    """Return how to resample `layer` onto `source`; None if their voxels already coincide."""
    if _is_rgb(layer) or _is_rgb(source) or is_unpositioned_copy(layer, source):
        return None
    volume, like = convert_layer_to_volume(layer), convert_layer_to_volume(source)
    if volume.geometry.is_plain or like.geometry.is_plain:
        volume, like = _create_viewer_volume(layer), _create_viewer_volume(source)
    if is_same_grid(volume.geometry, like.geometry):
        return None
    volume = replace(volume, data=convert_to_array(volume.data))
    return Alignment(volume, like, isinstance(layer, Labels))


def align_layer(layer: Layer, source: Layer) -> LayerArray:
    """Return the voxels of `layer` on the grid of `source`."""
    alignment = find_alignment(layer, source)
    return convert_to_array(get_layer_voxels(layer)) if alignment is None else alignment.resample()


def is_unpositioned_copy(layer: Layer, source: Layer) -> bool:
    """Return whether `layer` is a bare array, with no position, of the source's spatial shape."""
    geometry = get_geometry(layer)
    return (
        (geometry is None or geometry.is_plain)
        and get_layer_shape(layer)[-3:] == get_layer_shape(source)[-3:]
        and np.array_equal(_compute_world_transform(layer), np.eye(4))
    )


def move_onto_source(layer: Layer, source: Layer) -> None:
    """Give `layer` the position of `source`, so that it is drawn where it is applied."""
    kwargs = get_grid_kwargs(source, layer.ndim)
    layer.metadata.update(kwargs.pop("metadata"))
    for name, value in kwargs.items():
        if value is not None:
            setattr(layer, name, value)


def _is_rgb(layer: Layer) -> bool:
    return not isinstance(layer, Labels) and layer.rgb


def _create_viewer_volume(layer: Layer) -> Volume:
    """Return `layer` in the viewer's coordinates, for comparison with a layer from no scanner."""
    data = get_layer_voxels(layer)
    geometry = Geometry.from_array(data.shape, _compute_world_transform(layer))
    return Volume(data=data, geometry=geometry, name=layer.name)


def _compute_world_transform(layer: Layer) -> np.ndarray:
    """Return the 4×4 matrix from the spatial indices of `layer` to the viewer's coordinates."""
    axis_count = min(layer.ndim, 3)
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    steps = [layer.data_to_world(step) - origin for step in np.eye(layer.ndim)[-axis_count:]]
    transform = np.eye(4)
    transform[3 - axis_count : 3, 3 - axis_count : 3] = np.transpose(steps)[-axis_count:]
    transform[3 - axis_count : 3, 3] = origin[-axis_count:]
    return transform
