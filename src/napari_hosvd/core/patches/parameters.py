"""Parameters of the two passes. They were tuned on the volumes of `benchmarks/crops.py`."""

from dataclasses import dataclass
from typing import NamedTuple


class PatchSampling(NamedTuple):
    """The maximum number of values in a patch; one position in `stride` is used."""

    patch_size: int
    stride: int


@dataclass(frozen=True, kw_only=True)
class PassParameters:
    """Sizes of one pass over a volume; `tiling` and `layout` adapt them to other shapes.

    Attributes
    ----------
    has_pilot
        Whether the guide image is the first pass's estimate instead of the noisy image.
    tile_positions
        Approximate number of patch positions in a tile.
    tile_overlap
        Voxels that adjacent tiles share along an axis.
    volume_sampling, series_sampling
        The patches of one volume, and the patches that span several components of a series.
    max_rank
        Number of coefficients per patch that are changed; None for all of them.
    group_size
        Approximate number of patches in a group.
    kaiser_beta
        Shape parameter of the Kaiser window that averages overlapping patches.
    """

    has_pilot: bool
    tile_positions: int
    tile_overlap: int
    volume_sampling: PatchSampling
    series_sampling: PatchSampling
    max_rank: int | None
    group_size: int
    kaiser_beta: float

    @property
    def noise_variance(self) -> float:
        """The variance of the noise in the guide image."""
        return 0.0 if self.has_pilot else 1.0


# The tile sizes differ, so that the second pass covers the seams of the first.
PASSES = (
    PassParameters(
        has_pilot=False,
        tile_positions=25**3,
        tile_overlap=3,
        volume_sampling=PatchSampling(patch_size=64, stride=3),
        series_sampling=PatchSampling(patch_size=128, stride=2),
        max_rank=None,
        group_size=96,
        kaiser_beta=2.0,
    ),
    PassParameters(
        has_pilot=True,
        tile_positions=19**3,
        tile_overlap=2,
        volume_sampling=PatchSampling(patch_size=32, stride=1),
        series_sampling=PatchSampling(patch_size=64, stride=1),
        max_rank=32,
        group_size=72,
        kaiser_beta=0.8,
    ),
)
