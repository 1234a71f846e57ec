"""A scan with its geometry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from napari_hosvd.image_kind import ImageKind, classify_image
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.kinds import LABEL_KINDS, Component
from napari_hosvd.provenance import Provenance


@dataclass(frozen=True, kw_only=True, eq=False)
class Volume:
    """Voxels in one fixed axis order, with all that is needed to save them as they were stored.

    Attributes
    ----------
    data
        Axes: (volumes,) inferior→superior, posterior→anterior, left→right. NumPy, or Dask for Zarr.
    geometry
        The position, storage order, header and sidecars.
    name, path
        A layer name, and the path that was read.
    series, sample
        The argument of `load` or `load_sample` that reads it again, if it is a series or a sample.
    provenance
        How the data was computed, if napari-hosvd computed it.
    coarser_levels
        The lower resolutions of a multiscale image.
    declared_kind, component
        The kind of image and the part of a complex image, if the file states them.
    is_paired, phase_path
        Whether `data` was combined from two real images, and the path of the second.
    stored_metadata
        The record that napari-hosvd embedded in the file.

    Examples
    --------
    >>> volume = nh.load_sample("icbm152")
    >>> volume.spacing, volume.orientation, volume.kind
    ((1.0, 1.0, 1.0), 'RAS', 'intensity')
    """

    data: Any = field(repr=False)
    geometry: Geometry
    name: str = "volume"
    path: Path | None = None
    series: str | None = None
    sample: str | None = None
    provenance: Provenance | None = None
    coarser_levels: tuple[Any, ...] = field(default=(), repr=False)
    declared_kind: ImageKind | None = None
    component: Component | None = None
    is_paired: bool = False
    phase_path: Path | None = None
    stored_metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def kind(self) -> ImageKind:
        """One of "intensity", "labels", "mask" and "phase", by declaration or by the voxels."""
        dtype_kind = self.data.dtype.kind
        # A float image may have inherited the label intent from the header of an atlas.
        is_doubtful = dtype_kind == "c" or (dtype_kind == "f" and self.declared_kind in LABEL_KINDS)
        if self.declared_kind and not is_doubtful:
            return self.declared_kind
        return classify_image(self.data)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres per voxel along each axis of `data`; 1 along a non-spatial axis."""
        return self.geometry.spacing

    @property
    def axis_labels(self) -> tuple[str, ...]:
        """A name for each axis of `data`, such as "echo", "time" or "L→R"."""
        return self.geometry.axis_labels

    @property
    def orientation(self) -> str | None:
        """The directions of the file's own axes, such as "LAS"; None if they are unknown."""
        return self.geometry.orientation

    @property
    def affine(self) -> np.ndarray:
        """The transform from the file's own voxel indices to RAS millimetres, as in nibabel."""
        return self.geometry.affine

    @property
    def header(self) -> nib.Nifti1Header:
        """The file's NIfTI header, or an anonymous one created for another format."""
        return self.geometry.header

    @property
    def repetition_time(self) -> float | None:
        """The seconds between volumes; None if they are unknown."""
        return self.geometry.repetition_time

    @property
    def b_values(self) -> np.ndarray | None:
        """The b-value of each volume in s/mm²; None without a table of matching length."""
        return self.geometry.b_values

    @property
    def checksum(self) -> str | None:
        """The SHA-256 of the source file, computed on first use; None if the file has changed."""
        return self.geometry.source.checksum if self.geometry.source else None
