"""The position of a scan in world space, and its storage order in a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import inv_ornt_aff, io_orientation

from napari_hosvd.errors import InputError
from napari_hosvd.io import headers
from napari_hosvd.io.axes import ANATOMICAL_AXES, PLAIN_AXES, infer_volume_axes
from napari_hosvd.io.sidecars import filter_valid_sidecars, has_gradients, parse_b_values
from napari_hosvd.io.source import SourceFiles

REVERSE_AXES = np.eye(4)[[2, 1, 0, 3]]
"""Exchanges (x, y, z) and (z, y, x) in homogeneous coordinates."""
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
"""Converts DICOM and ITK world coordinates to those of NIfTI, and back."""

type Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """Everything but the voxels that saving a scan needs.

    Attributes
    ----------
    shape
        Of the upright array: (volumes,) inferior→superior, posterior→anterior, left→right.
    header
        The file's NIfTI header, or one created for it. Its shape is the stored shape.
    affine
        From stored voxel indices to RAS millimetres. It is assumed if `header` states none.
    is_plain
        Whether the array is no scan, so that its axes have no anatomical direction.
    volume_axes
        The names of the non-spatial axes, if the file states them.
    sidecars
        The contents of the companion files, by suffix.
    acquisition
        The sequence parameters of an MGH file, for which NIfTI has no fields.
    source
        The files that the scan was read from.
    """

    shape: Shape
    header: nib.Nifti1Header = field(repr=False)
    affine: np.ndarray = field(repr=False)
    is_plain: bool = False
    volume_axes: tuple[str, ...] = ()
    sidecars: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    acquisition: Mapping[str, float] = field(default_factory=dict, repr=False)
    source: SourceFiles | None = field(default=None, repr=False)

    @classmethod
    def from_header(
        cls, header: nib.Nifti1Header, assumed_affine: np.ndarray | None = None, **fields: Any
    ) -> Self:
        """Describe a file. Axes of length 1 are dropped, but a series keeps three spatial axes."""
        if assumed_affine is None or headers.get_stated_affine(header) is not None:
            affine = headers.get_world_affine(header)
        else:
            affine = headers.check_affine(assumed_affine)
        geometry = cls(shape=(), header=header, affine=affine, **fields)
        volume_shape = [length for length in geometry._full_shape[:-3] if length > 1]
        spatial_shape = list(geometry.spatial_shape)
        if not volume_shape and 1 in spatial_shape:
            spatial_shape.remove(1)
        return replace(geometry, shape=(*volume_shape, *spatial_shape))

    @classmethod
    def from_array(cls, shape: Sequence[int], to_world: np.ndarray | None = None) -> Self:
        """Describe a plain array. `to_world` maps indices (z, y, x) to millimetres (z, y, x)."""
        affine = np.eye(4) if to_world is None else REVERSE_AXES @ to_world @ REVERSE_AXES
        code = "unknown" if to_world is None else "aligned"
        header = headers.create_header(shape[::-1], affine, code)
        return cls(shape=tuple(shape), header=header, affine=affine, is_plain=True)

    @property
    def stored_shape(self) -> Shape:
        return tuple(int(length) for length in self.header.get_data_shape())

    @property
    def spatial_shape(self) -> Shape:
        """The three upright spatial lengths, including any of 1 that `shape` omits."""
        return self._full_shape[-3:]

    @cached_property
    def has_position(self) -> bool:
        """Whether `affine` is stated, and not assumed."""
        return headers.get_stated_affine(self.header) is not None

    @property
    def is_anatomical(self) -> bool:
        """Whether the anatomical direction of each axis is known."""
        return self.has_position and not self.is_plain

    @property
    def orientation(self) -> str | None:
        """The directions of the stored axes, such as "LAS"; None if they are unknown."""
        return "".join(nib.aff2axcodes(self.affine)) if self.is_anatomical else None

    @cached_property
    def upright_affine(self) -> np.ndarray:
        """The transform from the upright spatial indices (z, y, x) to RAS millimetres."""
        return self.affine @ self._upright_to_stored

    @property
    def spacing(self) -> tuple[float, ...]:
        return self._expand_to_axes(1.0, voxel_sizes(self.upright_affine).tolist())

    @property
    def origin(self) -> tuple[float, ...]:
        """The first voxel's position in mm, after any tilt is undone about the centre."""
        center_index = (np.array(self.spatial_shape) - 1) / 2
        center = apply_affine(self.upright_affine, center_index)[::-1]
        origin = center - center_index * voxel_sizes(self.upright_affine)
        return self._expand_to_axes(0.0, origin.tolist())

    @cached_property
    def axis_labels(self) -> tuple[str, ...]:
        volume_axes = self.volume_axes
        if len(volume_axes) != len(self.shape[:-3]):
            volume_axes = infer_volume_axes(self.shape[:-3], self.header, self.sidecars)
        spatial_names = ANATOMICAL_AXES if self.is_anatomical else PLAIN_AXES
        return (*volume_axes, *(spatial_names[axis] for axis in self.spatial_axes))

    @cached_property
    def spatial_axes(self) -> list[int]:
        """The members of (z, y, x) that the upright array has."""
        axes = [0, 1, 2]
        if len(self.shape) < 3:
            axes.remove(self.spatial_shape.index(1))
        return axes

    @property
    def repetition_time(self) -> float | None:
        """The seconds between volumes; None if they are unknown."""
        return headers.get_repetition_time(self.header)

    @cached_property
    def b_values(self) -> np.ndarray | None:
        """The b-value of each index along the last non-spatial axis; None without a valid table."""
        values = parse_b_values(self.sidecars)
        return values if values is not None and values.shape == self.shape[-4:-3] else None

    def convert_to_world(self, index: Sequence[float]) -> tuple[float, ...]:
        """Return the RAS millimetres (x, y, z) of an index into the upright array."""
        return tuple(apply_affine(self.upright_affine, self._get_spatial_index(index)).tolist())

    def convert_to_file_index(self, index: Sequence[float]) -> tuple[int, ...]:
        """Return the file's own (i, j, k, ...) of an index into the upright array."""
        spatial_index = apply_affine(self._upright_to_stored, self._get_spatial_index(index))
        volume_indices = list(index[:-3])
        file_index = [
            *spatial_index,
            *(volume_indices.pop() if n > 1 and volume_indices else 0 for n in self._volume_shape),
        ]
        return tuple(round(float(value)) for value in file_index[: len(self.stored_shape)])

    def to_upright(self, stored: np.ndarray) -> np.ndarray:
        """Return an upright view of an array that is indexed like the file, (i, j, k, ...)."""
        stored = stored.reshape(self._padded_shape)
        return nib.apply_orientation(stored, self._axis_map).T.reshape(self.shape)

    def to_file_order(self, upright: Any) -> Any:
        """Return a view of a NumPy or Dask array whose C order is the voxel order of the file."""
        if len(self.shape) < 3:
            upright = upright[
                tuple(slice(None) if axis in self.spatial_axes else None for axis in range(3))
            ]
        world_axes, steps = self._axis_map[::-1].T
        order = [*range(upright.ndim - 3), *(upright.ndim - 1 - world_axes)]
        return upright.transpose(order)[(..., *(slice(None, None, step) for step in steps))]

    def mark_as_assumed(self) -> Self:
        """Return a copy whose position and orientation are saved as unknown."""
        header = self.header.copy()
        header["qform_code"] = header["sform_code"] = 0
        return replace(self, header=header)

    def fit_to_shape(self, shape: Sequence[int]) -> Self:
        """Describe an array on the same spatial grid, which may have other non-spatial axes."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if shape[-3:] != self.spatial_shape:
            raise InputError(
                f"Data of shape {shape} cannot be saved like a scan of shape {self.shape}, "
                "as it would get the wrong position."
            )
        return self.regrid(shape, np.eye(4))

    def regrid(self, shape: Sequence[int], to_parent: np.ndarray) -> Self:
        """Describe a crop or resampling whose indices (z, y, x) `to_parent` maps to this grid's."""
        volume_shape, spatial_shape = tuple(shape[:-3]), np.ones(3, int)
        spatial_shape[self.spatial_axes if len(shape) < 3 else slice(None)] = shape[-3:]
        stored_shape = (*spatial_shape[::-1][self._axis_map[:, 0]].tolist(), *volume_shape[::-1])
        upright_to_stored = inv_ornt_aff(self._axis_map, stored_shape[:3]) @ REVERSE_AXES
        transform = self._upright_to_stored @ to_parent @ np.linalg.inv(upright_to_stored)
        if np.linalg.det(transform) < 0 and has_gradients(self.sidecars):
            raise InputError("A mirrored diffusion scan would no longer match its .bvec file.")
        has_same_slices = stored_shape[:3] == self._padded_shape[:3]
        return replace(
            self,
            shape=tuple(shape),
            header=headers.regrid_header(
                self.header, stored_shape, transform, has_same_slices=has_same_slices
            ),
            affine=self.affine @ transform,
            volume_axes=self.volume_axes[len(self.shape) - len(shape) :],
            sidecars=filter_valid_sidecars(
                self.sidecars,
                has_same_volumes=math.prod(volume_shape) == math.prod(self.shape[:-3])
                or volume_shape[-1:] == self.shape[-4:-3],
                has_same_slices=has_same_slices,
            ),
        )

    @cached_property
    def _axis_map(self) -> np.ndarray:
        """The closest world axis and its direction, for each stored spatial axis."""
        return io_orientation(np.eye(4) if self.is_plain else self.affine).astype(int)

    @property
    def _padded_shape(self) -> Shape:
        return self.stored_shape + (1,) * (3 - len(self.stored_shape))

    @property
    def _volume_shape(self) -> Shape:
        return self.stored_shape[3:]

    @property
    def _full_shape(self) -> Shape:
        """The upright shape, including axes of length 1."""
        lengths = (self._padded_shape[axis] for axis in np.argsort(self._axis_map[:, 0]))
        return (*lengths, *self._volume_shape)[::-1]

    @property
    def _upright_to_stored(self) -> np.ndarray:
        return inv_ornt_aff(self._axis_map, self._padded_shape[:3]) @ REVERSE_AXES

    def _get_spatial_index(self, index: Sequence[float]) -> np.ndarray:
        spatial_index = np.zeros(3)
        spatial_index[self.spatial_axes] = index[-len(self.spatial_axes) :]
        return spatial_index

    def _expand_to_axes(self, default: float, spatial_values: list[float]) -> tuple[float, ...]:
        values = [spatial_values[axis] for axis in self.spatial_axes]
        return (*[default] * (len(self.shape) - len(values)), *values)


def create_spatial_affine(
    scale: Sequence[float], translation: Sequence[float], axes: Sequence[int]
) -> np.ndarray:
    """Return a 4×4 matrix on (z, y, x) that applies the last `len(axes)` values to `axes`."""
    matrix = np.eye(4)
    matrix[axes, axes] = scale[-len(axes) :]
    matrix[axes, 3] = translation[-len(axes) :]
    return matrix
