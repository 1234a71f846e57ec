"""The cosine coefficients of the image blocks from which the noise is estimated."""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from scipy import fft

from napari_hosvd.core.noise.sampling import BlockGrid

MAX_REPEATED_FRACTION = 0.6
"""A block in which more voxels equal their predecessor is masked, saturated or noise-free."""
MIN_MASKED_FRACTION = 0.02
"""If at least this fraction of the blocks is mostly zero, zeros mark a mask."""
MIN_NOISY_FRACTION = 0.1
"""If fewer of the non-constant blocks hold noise, they are the edges of a noise-free image."""
MAX_DYNAMIC_RANGE = 1e7
"""Blocks whose range exceeds the median by this factor would overflow float32 statistics."""
FOREGROUND_BRIGHTNESS = 0.45
"""Scanners suppress the noise in dimmer regions, so they are left out of the object."""
BACKGROUND_BRIGHTNESS = 0.2
MIN_BACKGROUND_FRACTION = 0.15
"""Fewer dark blocks are dim tissue inside a mask."""
EXTREME_QUANTILE = 0.005
MAX_WEIGHTED_SNR = 10


@dataclass(frozen=True, eq=False)
class BlockSample:
    """The blocks of a grid that hold noise.

    Attributes
    ----------
    nodes
        Each block's flat index in `grid`.
    coefficients
        Orthonormal DCT coefficients as (volume, frequency, block), with the mean set to 0.
    means
        The mean intensity, as (volume, block).
    brightness
        The mean over the volumes, scaled so that the darkest block has 0 and typical tissue 1.
    unit
        The intensity that 1 represents in `coefficients` and `means`.
    noisy_fraction
        For every node of `grid`, the fraction of voxels that are neither masked nor missing.
    """

    grid: BlockGrid
    nodes: np.ndarray
    coefficients: np.ndarray
    means: np.ndarray
    brightness: np.ndarray
    unit: float
    noisy_fraction: np.ndarray

    @property
    def is_foreground(self) -> np.ndarray:
        return self.brightness >= FOREGROUND_BRIGHTNESS

    @property
    def is_background(self) -> np.ndarray:
        return self.brightness < BACKGROUND_BRIGHTNESS

    @property
    def has_background(self) -> bool:
        return bool(self.is_background.mean() >= MIN_BACKGROUND_FRACTION)


@cache
def get_dct_matrix(size: tuple[int, ...]) -> np.ndarray:
    """Return the orthonormal DCT of a flattened block, with one frequency per row."""
    # In single precision, an axis of length 1 would get a factor that is not exactly 1.
    factors = (fft.dct(np.eye(side), axis=0, norm="ortho") for side in size)
    return reduce(np.kron, factors).astype(np.float32)


def compute_power(values: np.ndarray) -> np.ndarray:
    return (values * values.conj()).real


def transform_blocks(
    grid: BlockGrid, blocks: np.ndarray, means: np.ndarray | None = None
) -> BlockSample | None:
    """Return the sample of `blocks`, given as (volume, voxel, node); None if none holds noise.

    `means` replaces the blocks' own means, as (volume, node), if they are differences.
    """
    blocks, present_fraction = _fill_missing(blocks)
    with np.errstate(over="ignore", invalid="ignore"):
        means = blocks.mean(1) if means is None else means
        # Differences within a block keep their precision in float32, whatever the offset.
        detail = blocks - blocks[:, :1]
        ranges = np.abs(detail).max(1)
    is_usable, noisy_fraction = _find_noisy_blocks(blocks, ranges)
    if not is_usable.any():
        return None
    unit = float(np.quantile(ranges[is_usable], 0.5, method="lower"))
    is_usable &= ranges / MAX_DYNAMIC_RANGE < unit
    completeness = (is_usable * present_fraction).mean(0)
    nodes = np.flatnonzero(completeness >= np.median(completeness[completeness > 0]))

    is_usable, detail = is_usable[:, nodes], detail.take(nodes, 2)
    if not is_usable.all():
        detail = np.where(is_usable[:, None], detail, 0)
    detail /= (unit * np.sqrt(np.where(is_usable, present_fraction[:, nodes], 1)))[:, None]
    detail = detail.astype(np.complex64 if np.iscomplexobj(detail) else np.float32, copy=False)
    coefficients = get_dct_matrix(grid.size) @ detail
    coefficients[:, 0] = 0

    means = np.nan_to_num(means / np.float64(unit), posinf=0, neginf=0)
    means = np.abs(means) if np.iscomplexobj(means) else means
    brightness = _normalize_brightness(means[:, nodes].mean(0), coefficients)
    noisy_fraction = (noisy_fraction * present_fraction).mean(0)
    return BlockSample(grid, nodes, coefficients, means[:, nodes], brightness, unit, noisy_fraction)


def _fill_missing(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace non-finite voxels by their block's mean. Also return the finite fraction."""
    is_finite = np.isfinite(blocks)
    if is_finite.all():
        return blocks, np.ones(blocks[:, 0].shape, np.float32)
    blocks = np.where(is_finite, blocks, 0)
    counts = is_finite.sum(1, keepdims=True, dtype=np.float32)
    means = (blocks / np.maximum(counts, 1)).sum(1, keepdims=True)
    return np.where(is_finite, blocks, means), counts[:, 0] / blocks.shape[1]


def _find_noisy_blocks(blocks: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each block holds noise throughout, and its fraction of noisy voxels."""
    voxel_count = blocks.shape[1]
    is_varying = (ranges > 0) & np.isfinite(ranges)
    repeated_counts = (blocks[:, 1:] == blocks[:, :-1]).sum(1, dtype=np.uint8)
    is_noisy = is_varying & (repeated_counts < MAX_REPEATED_FRACTION * (voxel_count - 1))
    noisy_fraction = is_varying.astype(np.float32)
    zero_counts = (blocks == 0).sum(1, dtype=np.uint8)
    if np.mean(zero_counts > MAX_REPEATED_FRACTION * voxel_count) >= MIN_MASKED_FRACTION:
        is_varying &= zero_counts == 0
        is_noisy &= is_varying
        noisy_fraction *= 1 - zero_counts / np.float32(voxel_count)
    return is_noisy & (is_noisy.sum() >= MIN_NOISY_FRACTION * is_varying.sum()), noisy_fraction


def _normalize_brightness(means: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Scale the blocks' `means` so that no signal is 0 and typical tissue is 1."""
    darkest, brightest = np.quantile(means, [EXTREME_QUANTILE, 1 - EXTREME_QUANTILE])
    heights = means.clip(darkest, brightest) - min(darkest, 0)
    # Neither a dark background nor the bright, noisy one of a parameter map has a high SNR.
    stds = np.sqrt(compute_power(coefficients[0]).mean(0), dtype=np.float64)
    weights = heights * (heights / (stds + heights / MAX_WEIGHTED_SNR + 1e-30)) ** 4
    if not weights.any():
        return np.ones(len(means))
    typical = np.quantile(heights, 0.5, weights=weights, method="inverted_cdf")
    floor = min(heights.min(), typical / 2)
    return (heights - floor) / (typical - floor)
