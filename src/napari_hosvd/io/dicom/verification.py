"""Checking the output of dcm2niix against the DICOM headers."""

import itertools

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from napari_hosvd.errors import InputError
from napari_hosvd.io.dicom.frames import Stack
from napari_hosvd.io.geometry import LPS_TO_RAS, Geometry
from napari_hosvd.io.headers import set_affine

# As a fraction of the smallest voxel side. DICOM's decimal strings round the directions.
_CORNER_TOLERANCE = 0.25
# About 15°, which is more than motion correction rotates a scan.
_MAX_DIRECTION_CHANGE = 0.25


def check_single_plane(stacks: list[Stack]) -> None:
    """Refuse slices of several planes. dcm2niix separates them for MR, but stacks them for CT."""
    directions = np.array([stack.frames[0].directions for stack in stacks])
    if np.abs(directions - directions[:1]).max(initial=0) > _MAX_DIRECTION_CHANGE:
        raise InputError("Its slices lie in several planes, and do not form one volume.")


def find_slice_axis(affine: np.ndarray, stack: Stack) -> tuple[int, np.ndarray]:
    """Return the axis of `affine` across the slices, and the matrix from LPS to its indices."""
    to_index = np.linalg.inv(LPS_TO_RAS @ affine)
    in_plane_steps = to_index[:3, :3] @ stack.frames[0].directions.T
    return int(np.argmin(np.abs(in_plane_steps).max(axis=1) * voxel_sizes(affine))), to_index


def verify_position(geometry: Geometry, stacks: list[Stack]) -> Geometry:
    """Return `geometry` with its corners where the headers put them; raise if that is impossible.

    dcm2niix shortens the slice step of a sheared stack, as a tilted CT gantry acquires it.
    """
    shape = (*geometry.stored_shape, 1)[:3]
    indices = np.array(list(itertools.product(*((0, length - 1) for length in shape))))
    corners = apply_affine(geometry.affine, indices)
    candidates = [
        (stack, _match_corners(corners, _compute_corners(stack)))
        for stack in stacks
        if sorted((*stack.frames[0].matrix_size, len(stack.slices))) == sorted(shape)
        and np.size(stack.frames[0].pixel_spacing) == 2
    ]
    if not (candidates and geometry.has_position):
        return geometry  # a mosaic, or a part of a stack
    stack, expected = min(candidates, key=lambda item: np.abs(item[1] - corners).max())
    tolerance = _CORNER_TOLERANCE * voxel_sizes(geometry.affine).min()
    if np.abs(expected - corners).max() <= tolerance:
        return geometry
    affine, (axis, _) = geometry.affine.copy(), find_slice_axis(geometry.affine, stack)
    last_corner = expected[len(indices) >> (axis + 1)]
    affine[:3, 3] = expected[0]
    if shape[axis] > 1:
        affine[:3, axis] = (last_corner - expected[0]) / (shape[axis] - 1)
    if np.abs(apply_affine(affine, indices) - expected).max() > tolerance:
        raise InputError(
            f"The converted volume lies up to {np.abs(expected - corners).max():.3g} mm from "
            "the slice positions in its DICOM headers."
        )
    header = geometry.header.copy()
    set_affine(header, affine, "scanner")
    return Geometry.from_header(header, sidecars=geometry.sidecars)


def _compute_corners(stack: Stack) -> np.ndarray:
    """Return the RAS centres of the corner pixels of the first and the last slice."""
    first = stack.frames[0]
    extents = (np.array(first.matrix_size) - 1) * np.array(first.pixel_spacing, float)
    edges = extents[::-1, None] * first.directions
    offsets = np.array(list(itertools.product((0, 1), repeat=2))) @ edges
    ends = np.array([stack.slices[0][0].position, stack.slices[-1][0].position])
    return apply_affine(LPS_TO_RAS, (ends[:, None] + offsets).reshape(-1, 3))


def _match_corners(corners: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the nearest of `expected` for each corner, after the centres are aligned."""
    centered = corners - corners.mean(axis=0) + expected.mean(axis=0)
    return expected[np.linalg.norm(centered[:, None] - expected, axis=2).argmin(axis=1)]
