"""A voxel's position in the scanner and in its file."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_hosvd.io.geometry import Geometry
from napari_hosvd.planes import PLANES

# The letters of the negative and the positive direction of each RAS axis.
_DIRECTION_LETTERS = ("LR", "PA", "IS")


@dataclass(frozen=True)
class Position:
    """The position of one voxel.

    Attributes
    ----------
    index
        In the layer's array.
    file_index
        In the file's own axis order, (i, j, k, volume), as in nibabel and FSLeyes.
    ras
        Millimetres to the right, anterior and superior; None if the file states no position.
    """

    index: tuple[int, ...]
    file_index: tuple[int, ...]
    ras: tuple[float, ...] | None

    def __str__(self) -> str:
        lines = [f"Voxel {', '.join(map(str, self.file_index))}"]
        if self.ras is not None:
            coordinates = (
                f"{letters[value >= 0]} {abs(value):.1f}"
                for letters, value in zip(_DIRECTION_LETTERS, self.ras, strict=True)
            )
            lines.append(f"{', '.join(coordinates)} mm")
        return "\n".join(lines)


def compute_position(geometry: Geometry | None, index: Sequence[int]) -> Position:
    if geometry is None:
        return Position(tuple(index), tuple(index), None)
    file_index = tuple(map(int, geometry.convert_to_file_index(index)))
    ras = tuple(map(float, geometry.convert_to_world(index))) if geometry.is_anatomical else None
    return Position(tuple(index), file_index, ras)


def get_b_value(geometry: Geometry | None, index: Sequence[int]) -> float | None:
    """Return the b-value of the volume at `index`, in s/mm², if the series has a gradient table."""
    b_values = None if geometry is None or len(index) != 4 else geometry.b_values
    return (
        None if b_values is None or not 0 <= index[0] < len(b_values) else float(b_values[index[0]])
    )


def describe_slice(
    geometry: Geometry | None, index: Sequence[int], displayed_axes: Sequence[int]
) -> str:
    """Describe the slice through `index` that spans the negative `displayed_axes`."""
    parts = []
    if len(index) >= 3:
        (normal_axis,) = {-3, -2, -1} - set(displayed_axes)
        is_anatomical = geometry is not None and geometry.is_anatomical
        plane = f"{PLANES[normal_axis]} " if is_anatomical else ""
        parts.append(f"{plane}slice {index[normal_axis]}")
    if len(index) > 3:
        parts.append(f"volume {', '.join(map(str, index[:-3]))}")
    if (b_value := get_b_value(geometry, index)) is not None:
        parts.append(format_b_value(b_value))
    return ", ".join(parts)


def format_b_value(b_value: float) -> str:
    return f"b = {b_value:.0f} s/mm²"
