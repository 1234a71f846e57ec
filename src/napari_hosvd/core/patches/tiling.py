"""The grid of tiles. It depends only on the image's shape, so every region sees the same tiles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.patches.parameters import PassParameters

type Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TileGrid:
    """Overlapping tiles of one shape, with their start indices along each axis."""

    tile_shape: Shape
    starts: tuple[np.ndarray, ...]

    @classmethod
    def from_shape(cls, shape: Shape, parameters: PassParameters) -> Self:
        """Cover an image of `shape` with the tiles of one pass."""
        overlap = parameters.tile_overlap
        spans = [max(length - overlap, 1) for length in shape]
        edges = compute_edge_lengths(parameters.tile_positions, spans)
        tile_shape, starts = [], []
        for length, span, edge in zip(shape, spans, edges, strict=True):
            count = max(round(span / edge), 1)
            tile_shape.append(min(math.ceil(span / count) + overlap, length))
            starts.append(np.linspace(0, length - tile_shape[-1], count).round().astype(int))
        return cls(tuple(tile_shape), tuple(starts))

    @property
    def tile_count(self) -> int:
        return math.prod(map(len, self.starts))

    @property
    def tile_voxels(self) -> int:
        return math.prod(self.tile_shape)

    @property
    def region(self) -> Region:
        """The voxels that the tiles cover."""
        pairs = zip(self.starts, self.tile_shape, strict=True)
        return tuple(slice(int(starts[0]), int(starts[-1]) + length) for starts, length in pairs)

    def select_tiles(self, region: Region) -> Self:
        """Return the grid of the tiles that intersect `region`."""
        axes = zip(self.starts, self.tile_shape, region, strict=True)
        selected = (
            starts[(starts < span.stop) & (starts + length > span.start)]
            for starts, length, span in axes
        )
        return replace(self, starts=tuple(selected))

    def split_into_slabs(self, axis: int, min_tile_count: int) -> list[Self]:
        """Split the grid along `axis` into grids of about `min_tile_count` tiles or more."""
        slab_count = min(max(self.tile_count // min_tile_count, 1), len(self.starts[axis]))
        before, after = self.starts[:axis], self.starts[axis + 1 :]
        return [
            replace(self, starts=(*before, starts, *after))
            for starts in np.array_split(self.starts[axis], slab_count)
        ]


def compute_edge_lengths(volume: float, limits: Sequence[float]) -> list[float]:
    """Return edge lengths as equal as `limits` allow, whose product is at most `volume`."""
    edges = [1.0] * len(limits)
    for index, axis in enumerate(np.argsort(limits, kind="stable").tolist()):
        edges[axis] = min(volume ** (1 / (len(limits) - index)), limits[axis])
        volume /= edges[axis]
    return edges


def group_indices_by_key(keys: np.ndarray) -> Iterator[tuple[Shape, np.ndarray]]:
    """Yield each distinct row of the integer matrix `keys`, with the indices where it occurs."""
    for key in sorted(set(map(tuple, keys.tolist()))):
        yield key, np.flatnonzero((keys == key).all(1))


def replace_span(region: Region, axis: int, start: int, stop: int) -> Region:
    """Return `region` with the range along `axis` replaced."""
    return (*region[:axis], slice(start, stop), *region[axis + 1 :])
