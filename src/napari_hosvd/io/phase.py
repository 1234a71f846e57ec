"""Combining two real images into a complex one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.errors import InputError
from napari_hosvd.image_kind import INTEGER_PHASE_RANGES, RADIAN_RANGES
from napari_hosvd.io.resampling import is_same_grid
from napari_hosvd.io.sidecars import parse_json_sidecar
from napari_hosvd.io.volume import Volume

_DEGREE_RANGES = ((-180, 180), (0, 360))
_FULL_SCALE_RANGES = ((0, 256), (-32768, 32768), (0, 65536))
_CYCLE_RANGES = (*INTEGER_PHASE_RANGES, *_DEGREE_RANGES, *_FULL_SCALE_RANGES)
# Rounding, or interpolation by the scanner, may exceed a range slightly.
_MAX_OVERSHOOT = 0.002
# A wrapped phase reaches both ends of its range. A narrower span leaves the scale ambiguous.
_MIN_SPAN = 0.9


def convert_to_radians(phase: Any, name: str = "The phase") -> Any:
    """Convert a NumPy or Dask phase image to radians, inferring its unit from its range.

    Radians are kept. Degrees and the vendors' integer ranges are mapped to [-π, π], or to
    [0, 2π] for degrees from 0. `name` starts the error message for any other range.
    """
    phase = phase.astype(get_working_dtype(phase.dtype), copy=False)
    minimum, maximum = float(np.nanmin(phase)), float(np.nanmax(phase))

    def is_within(low: float, high: float) -> bool:
        margin = _MAX_OVERSHOOT * (high - low)
        return low - margin <= minimum and maximum <= high + margin

    if any(is_within(*limits) for limits in RADIAN_RANGES):
        return phase
    for low, high in _CYCLE_RANGES:
        if is_within(low, high) and maximum - minimum >= _MIN_SPAN * (high - low):
            zero = 0 if (low, high) in _DEGREE_RANGES else (low + high) / 2
            return (phase - zero) * (math.tau / (high - low))
    raise InputError(
        f"{name} ranges from {minimum:.4g} to {maximum:.4g}, which is not one cycle in radians, "
        "degrees or a scanner's integers; convert it to radians between -π and π."
    )


def combine_arrays(magnitude: Any, phase: Any) -> Any:
    """Return the complex array of a NumPy or Dask `magnitude` and a `phase` in any known unit."""
    if magnitude.shape != phase.shape:
        raise InputError(
            f"The phase has shape {phase.shape}, but the magnitude has shape {magnitude.shape}."
        )
    return _apply_phase(magnitude, convert_to_radians(phase))


def combine_with_phase(volume: Volume, partner: Volume) -> Volume:
    """Return the complex image of a magnitude and its phase, or of a real and an imaginary part.

    The result has the geometry and the sidecars of `volume`.
    """
    _check_pair(volume, partner)
    if _is_cartesian(volume, partner):
        dtype = get_working_dtype(volume.data.dtype)
        data = volume.data.astype(dtype, copy=False) + 1j * partner.data.astype(dtype, copy=False)
    else:
        data = _apply_phase(volume.data, _read_radians(partner))
    return replace(
        volume,
        data=data,
        coarser_levels=(),
        declared_kind=None,
        component=None,
        is_paired=True,
        phase_path=partner.path,
    )


def _apply_phase(magnitude: Any, radians: Any) -> Any:
    dtype = get_working_dtype(magnitude.dtype)
    radians = radians.astype(dtype, copy=False)
    # NumPy vectorises the real sine and cosine, but not the complex exponential.
    return magnitude.astype(dtype, copy=False) * (np.cos(radians) + 1j * np.sin(radians))


def _is_cartesian(volume: Volume, partner: Volume) -> bool:
    return volume.component == "real" or partner.component == "imaginary"


def _read_radians(phase: Volume) -> Any:
    try:
        return convert_to_radians(phase.data, f"The phase image '{phase.name}'")
    except InputError:
        if parse_json_sidecar(phase.geometry.sidecars).get("Units") == "rad":
            return phase.data  # unwrapped
        raise


def _check_pair(volume: Volume, partner: Volume) -> None:
    names = f"'{volume.name}' and '{partner.name}'"
    if "c" in (volume.data.dtype.kind, partner.data.dtype.kind):
        raise InputError(f"{names} cannot be combined: one is already complex.")
    if volume.data.shape != partner.data.shape:
        raise InputError(
            f"{names} cannot be combined: their shapes are {volume.data.shape} and "
            f"{partner.data.shape}."
        )
    if not is_same_grid(volume.geometry, partner.geometry):
        raise InputError(f"{names} cannot be combined: they lie on different grids.")
    first, second = ("phase" if v.kind == "phase" else v.component for v in (volume, partner))
    expected = ("real", "imaginary") if _is_cartesian(volume, partner) else ("magnitude", "phase")
    if first not in (None, expected[0]) or second not in (None, expected[1]):
        raise InputError(
            f"{names} must be the {expected[0]} and the {expected[1]} image, in this order."
        )
    if volume.path and (volume.path, volume.series) == (partner.path, partner.series):
        raise InputError(f"'{volume.name}' cannot be its own phase image.")
