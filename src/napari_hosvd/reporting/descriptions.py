"""Text descriptions of geometry, provenance and results. None reads a header's free text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from napari_hosvd.formatting import format_ranks
from napari_hosvd.provenance import Provenance

if TYPE_CHECKING:
    from napari_hosvd.core.result import Denoised
    from napari_hosvd.io.volume import Volume

_B_VALUE_STEP = 50  # s/mm²; scanners report b-values that scatter about the nominal shell


def describe_result(result: Denoised) -> str:
    """Return one line about `result`, in ASCII for any terminal."""
    parts = [f"{result.method} HOSVD on {result.device}"]
    if result.ranks:
        parts.append(f"ranks {format_ranks(result.ranks, ',')}")
        parts.append(f"compression {result.compression:.1f}")
    if result.sigma is not None:
        parts.append(f"sigma {result.sigma:.4g}" + (f" ({result.noise})" if result.noise else ""))
    if result.repaired_mask is not None:
        parts.append(f"slices repaired: {result.repaired_mask.sum()}")
    return ", ".join(parts)


def describe_geometry(volume: Volume) -> dict[str, str]:
    """Return the shape, voxel size, orientation and timing of `volume`, by heading."""
    spacing = " × ".join(f"{step:.4g}" for step in volume.spacing[-3:])
    fields = {
        "Shape": f"{format_ranks(volume.data.shape, ' × ')} ({', '.join(volume.axis_labels)})",
        "Voxel size": f"{spacing} mm",
        "Stored shape": format_ranks(volume.geometry.stored_shape, " × "),
        "Stored orientation": volume.orientation or "not stated in the file",
    }
    if volume.repetition_time:
        fields["Repetition time"] = f"{volume.repetition_time:.4g} s"
    if volume.b_values is not None:
        rounded = np.round(volume.b_values / _B_VALUE_STEP) * _B_VALUE_STEP
        shells = zip(*np.unique(rounded, return_counts=True), strict=True)
        fields["b-values"] = ", ".join(f"{shell:g} (×{count})" for shell, count in shells)
    return fields


def describe_step(step: Provenance) -> dict[str, str]:
    """Return the recorded fields of one item of `list_steps` as text, by key."""
    return {key: _format_value(value) for key, value in step.items() if value is not None}


def _format_value(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case dict():
            return "; ".join(f"{key} {_format_value(item)}" for key, item in value.items())
    return str(value)
