"""NIfTI headers, which describe the stored scan of every format."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SECONDS_CODE = 8
_SECONDS_PER_UNIT_CODE = {_SECONDS_CODE: 1.0, 16: 1e-3, 24: 1e-6}
_SPATIAL_UNIT_BITS = 0b000111
_TIME_UNIT_BITS = 0b111000
_NIFTI1_MAX_AXIS_LENGTH = 32767
_MAX_SHEAR_COSINE = 1e-3
_FORMS = ("sform", "qform")


def is_invertible(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def check_affine(affine: np.ndarray) -> np.ndarray:
    if not is_invertible(affine):
        raise ValueError("its voxel size is zero or not finite")
    return affine


def get_stated_affine(header: nib.Nifti1Header) -> np.ndarray | None:
    """Return the sform, or else the qform; None if neither has a code."""
    sform = _get_coded_form(header, "sform")
    return _get_coded_form(header, "qform") if sform is None else sform


def get_world_affine(header: nib.Nifti1Header) -> np.ndarray:
    """Return the transform from stored indices to RAS millimetres."""
    affine = get_stated_affine(header)
    affine = check_affine(header.get_base_affine() if affine is None else affine)
    scale = _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS, 1.0)
    return np.diag([scale, scale, scale, 1]) @ affine


def get_repetition_time(header: nib.Nifti1Header) -> float | None:
    """Return the step along the fourth stored axis in seconds; None if it has no time unit."""
    scale = _SECONDS_PER_UNIT_CODE.get(int(header["xyzt_units"]) & _TIME_UNIT_BITS, 0)
    seconds = scale * float(header["pixdim"][4])
    has_time_axis = header["dim"][0] > 3 and header["dim"][4] > 1
    return seconds if has_time_axis and 0 < seconds < np.inf else None


def set_repetition_time(header: nib.Nifti1Header, seconds: float | None) -> None:
    spatial_code = int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS
    header["xyzt_units"] = spatial_code + (_SECONDS_CODE if seconds else 0)
    header["pixdim"][4] = seconds or 1


def set_affine(header: nib.Nifti1Header, affine: np.ndarray, code: str) -> None:
    """Set the sform and, unless `affine` has a shear that a qform cannot hold, the qform."""
    directions = check_affine(affine)[:3, :3] / nib.affines.voxel_sizes(affine)
    is_orthogonal = np.allclose(directions.T @ directions, np.eye(3), atol=_MAX_SHEAR_COSINE)
    header.set_qform(affine, code if is_orthogonal else "unknown")
    header.set_sform(affine, code)


def create_header(
    shape: Sequence[int], affine: np.ndarray, code: str, repetition_time: float | None = None
) -> nib.Nifti1Header:
    """Return a header with only a shape, an affine in millimetres and a time step in seconds.

    `code` is "unknown" if `affine` is assumed.
    """
    header = nib.Nifti2Header() if max(shape) > _NIFTI1_MAX_AXIS_LENGTH else nib.Nifti1Header()
    header.set_data_shape(shape)
    set_affine(header, affine, code)
    header.set_xyzt_units("mm")
    set_repetition_time(header, repetition_time)
    return header


def regrid_header(
    header: nib.Nifti1Header, shape: Sequence[int], to_parent: np.ndarray, *, has_same_slices: bool
) -> nib.Nifti1Header:
    """Return a copy for a grid whose stored indices `to_parent` maps to those of `header`."""
    result = header.copy()
    result.set_data_shape(shape)
    if not np.allclose(to_parent, np.eye(4)):
        steps = header["pixdim"][1:4, None] * to_parent[:3, :3]
        result["pixdim"][1:4] = np.linalg.norm(steps, axis=0)
        for form in _FORMS:
            if (affine := _get_coded_form(header, form)) is not None:
                getattr(result, f"set_{form}")(affine @ to_parent, int(header[f"{form}_code"]))
    if not has_same_slices:
        for field in ("slice_start", "slice_end", "slice_code"):
            result[field] = 0
    return result


def _get_coded_form(header: nib.Nifti1Header, form: str) -> np.ndarray | None:
    try:
        affine, _ = getattr(header, f"get_{form}")(coded=True)
    except (HeaderDataError, ValueError):
        return None
    return affine if affine is not None and is_invertible(affine) else None
