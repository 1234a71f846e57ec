"""The positions of a series' slices, as its headers state them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from napari_hosvd.io.dicom.files import Header, SeriesFiles, get_instance_number

POSITION_TOLERANCE_MM = 0.01
_DIRECTION_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Frame:
    """One slice. Vectors are in LPS; `directions` holds the row and the column direction."""

    path: Path
    header: Header
    position: np.ndarray
    directions: np.ndarray
    pixel_spacing: Any

    @property
    def instance_number(self) -> int:
        return get_instance_number(self.header)

    @property
    def matrix_size(self) -> tuple[int, int]:
        return self.header.Rows, self.header.Columns


@dataclass
class Stack:
    """Parallel frames of one matrix size."""

    frames: list[Frame] = field(default_factory=list)

    @cached_property
    def slices(self) -> list[list[Frame]]:
        """The frames at each position, in order along the normal."""
        frames = sorted(self.frames, key=self._get_depth)
        depths = np.array([self._get_depth(frame) for frame in frames])
        starts = np.flatnonzero(np.diff(depths) > POSITION_TOLERANCE_MM) + 1
        return [frames[start:stop] for start, stop in pairwise([0, *starts, len(frames)])]

    @property
    def gaps(self) -> np.ndarray:
        """The millimetres between consecutive slices."""
        return np.diff([self._get_depth(frames[0]) for frames in self.slices])

    def accepts(self, frame: Frame) -> bool:
        first = self.frames[0]
        is_parallel = np.abs(frame.directions - first.directions).max() <= _DIRECTION_TOLERANCE
        return is_parallel and frame.matrix_size == first.matrix_size

    @cached_property
    def _normal(self) -> np.ndarray:
        return np.cross(*self.frames[0].directions)

    def _get_depth(self, frame: Frame) -> float:
        return float(frame.position @ self._normal)


def group_into_stacks(series: SeriesFiles) -> list[Stack]:
    """Return the stacks of a series. Mosaics and frames without a position are omitted."""
    stacks: list[Stack] = []
    for path, header in series.headers.items():
        for frame in _iterate_frames(path, header):
            if stack := next((stack for stack in reversed(stacks) if stack.accepts(frame)), None):
                stack.frames.append(frame)
            else:
                stacks.append(Stack([frame]))
    return stacks


def count_frames(header: Header) -> int:
    return int(header.get("NumberOfFrames") or 1)


def is_mosaic(header: Header) -> bool:
    return "MOSAIC" in (header.get("ImageType") or ())


def _iterate_frames(path: Path, header: Header) -> Iterator[Frame]:
    if is_mosaic(header):
        return
    shared_groups = header.get("SharedFunctionalGroupsSequence") or []
    for groups in header.get("PerFrameFunctionalGroupsSequence") or [header]:
        owners = (groups, *shared_groups)
        position = _find_value(header, owners, "PlanePosition", "ImagePositionPatient")
        directions = _find_value(header, owners, "PlaneOrientation", "ImageOrientationPatient")
        pixel_spacing = _find_value(header, owners, "PixelMeasures", "PixelSpacing")
        if np.size(position) == 3 and np.size(directions) == 6:
            vectors = np.array([*position, *directions], float).reshape(3, 3)
            yield Frame(path, header, vectors[0], vectors[1:], pixel_spacing)


def _find_value(header: Header, owners: tuple[Header, ...], group_name: str, tag: str) -> Any:
    """Return `tag` from the first functional group that has it, or else from the top level."""
    groups = (owner.get(f"{group_name}Sequence") for owner in owners)
    return next(filter(None, groups), [header])[0].get(tag)
