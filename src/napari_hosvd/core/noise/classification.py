"""Decide whether an image is a magnitude, and of how many coils.

The only evidence is a dark region at the edge of the field of view that is distributed as the
magnitude of noise. Parameter maps are non-negative and often masked too, so neither counts.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from napari_hosvd.core.noise import rician

MAX_COIL_COUNT = 128

_BLOCK_LENGTH = 8
_MAX_SAMPLE_SIZE = 2**20  # voxels
_NOISE_LAG = 3  # voxels this far apart have nearly independent noise
_MIN_BACKGROUND_BLOCK_COUNT = 4
_MAX_ZERO_FRACTION = 0.2  # of a block that is not masked
_EXTREME_QUANTILE = 0.03  # defines the darkest and the brightest blocks
_MAX_RELATIVE_STD = 1.4  # of a background block, to the median; more is an edge or a ghost
_MIN_OBJECT_CONTRAST = 2  # in noise standard deviations above the floor
_MIN_OBJECT_NOISE = 0.8  # relative to the background; bright magnitudes have 1.4
_MAX_VARIATION = 0.62  # standard deviation / mean: 0.52 for one coil, 0.76 for |Gaussian|
_MIN_RELATIVE_SKEWNESS = 0.55  # to that of χ; dim tissue from one coil has at most 0.45
_MIN_SKEWNESS_Z_SCORE = 2.5
_MAX_EXCESS_SKEWNESS = 0.35  # over that of χ, from ghosts
_TEXTURE_TOLERANCE = 0.12  # the ratio is 1 for noise, and mostly above 1.2 for real tissue
_MIN_TEXTURE_VOXEL_COUNT = 4096
_AIR_CONTRAST = 15  # no flat tissue is this many times darker than the brightest
_POISSON_TOLERANCE = 0.2


@dataclass(frozen=True)
class BackgroundStatistics:
    """The distribution of the voxels in background blocks, each relative to its block's mean.

    Attributes
    ----------
    variation
        The standard deviation over the mean.
    skewness
        From trimmed means over the blocks, so that a few blocks with an edge do not count.
    texture_ratio
        The variogram at lag 5 over that at lag 2.
    """

    mean: float
    variation: float
    skewness: float
    texture_ratio: float
    zero_count: int
    voxel_count: int
    quantization_step: float

    @classmethod
    def from_blocks(cls, blocks: np.ndarray) -> Self:
        means = blocks.mean((1, 2))
        relative = blocks / means[:, None, None] - 1
        squares = relative * relative
        third_moments = np.mean(squares * relative, (1, 2))
        return cls(
            mean=float(np.median(means)),
            variation=math.sqrt(_compute_variogram(relative, _NOISE_LAG)),
            skewness=float(
                _compute_trimmed_mean(third_moments)
                / _compute_trimmed_mean(squares.mean((1, 2))) ** 1.5
            ),
            texture_ratio=_compute_variogram(relative, 5) / (_compute_variogram(relative, 2) or 1),
            zero_count=int(np.count_nonzero(blocks <= 0)),
            voxel_count=blocks.size,
            quantization_step=float(np.diff(np.unique(blocks)).min()),
        )

    @property
    def variance(self) -> float:
        return (self.variation * self.mean) ** 2

    @property
    def gaussian_zero_count(self) -> float:
        """The number of voxels that Gaussian noise of this variation would take to 0 or below."""
        return self.voxel_count * special.ndtr(-1 / self.variation)

    @property
    def is_featureless(self) -> bool:
        is_measurable = self.voxel_count >= _MIN_TEXTURE_VOXEL_COUNT
        return is_measurable and abs(self.texture_ratio - 1) < _TEXTURE_TOLERANCE

    @property
    def is_clipped(self) -> bool:
        """Whether more voxels are 0 than rounding and isolated outliers explain."""
        rounded_count = self.voxel_count * (self.quantization_step / self.mean) ** 2
        return self.zero_count > rounded_count + 0.3 * self.gaussian_zero_count + 2


def estimate_coil_count(sample: np.ndarray, local_std: np.ndarray) -> int | None:
    """Return the effective number of coils; None without evidence that `sample` is a magnitude.

    Parameters
    ----------
    sample
        Real voxels, as whole slices. They may include NaN and masked zeros.
    local_std
        The standard deviation of the noise in the voxel values; it broadcasts to `sample`.
    """
    blocks, block_stds, is_peripheral = _extract_blocks(sample, local_std)
    if np.count_nonzero(is_peripheral) < _MIN_BACKGROUND_BLOCK_COUNT:
        return None
    means, stds = blocks.mean((1, 2)), np.sqrt(_estimate_variances(blocks))
    is_background = _find_background(means, stds)
    if np.count_nonzero(is_background & is_peripheral) < _MIN_BACKGROUND_BLOCK_COUNT:
        return None
    background = BackgroundStatistics.from_blocks(blocks[is_background])
    is_object = means >= np.quantile(means, 1 - _EXTREME_QUANTILE)
    object_mean, object_std = np.median(means[is_object]), np.median(block_stds[is_object])
    if (
        not 0 < background.variation < _MAX_VARIATION
        or background.is_clipped
        # Without a brighter object, a weak uniform signal cannot be told from the floor.
        or object_mean < object_std * (1 / background.variation + _MIN_OBJECT_CONTRAST)
        # The ratio or fit behind a parameter map amplifies the noise where there is no signal.
        or np.median(stds[is_object]) < _MIN_OBJECT_NOISE * math.sqrt(background.variance)
        or _is_poisson(background, object_mean, object_std**2)
    ):
        return None
    coil_count = _fit_coil_count(background)
    # The texture of flat tissue in a cropped scan can imitate the narrow χ of many coils.
    is_air = background.is_featureless or object_mean > _AIR_CONTRAST * background.mean
    return coil_count if is_air or coil_count == 1 else None


def _fit_coil_count(background: BackgroundStatistics) -> int | None:
    """Return the coil count whose χ distribution has the background's variation and skewness."""
    counts = np.arange(1, MAX_COIL_COUNT + 1)
    means = np.vectorize(rician.compute_floor_mean)(counts)
    stds = np.sqrt(2 * counts - means**2)
    index = np.abs(np.log(stds / means / background.variation)).argmin()
    expected_skewness = means[index] * (1 - 2 * stds[index] ** 2) / stds[index] ** 3
    standard_error = math.sqrt(6 / background.voxel_count)
    if background.skewness > expected_skewness + _MAX_EXCESS_SKEWNESS + 2 * standard_error:
        return None
    min_skewness = max(
        _MIN_RELATIVE_SKEWNESS * expected_skewness, _MIN_SKEWNESS_Z_SCORE * standard_error
    )
    if background.skewness > min_skewness and counts[index] < MAX_COIL_COUNT:
        return int(counts[index])
    # Dim tissue from one coil is less skewed, but approaches 0 without reaching it.
    return 1 if background.gaussian_zero_count > 10 + 3 * background.zero_count else None


def _is_poisson(
    background: BackgroundStatistics, object_mean: float, object_variance: float
) -> bool:
    """Return whether variance = mean · quantization step, as for counts, whose skewness is χ's."""
    step = background.quantization_step
    is_background_poisson = math.isclose(
        background.variance, background.mean * step, rel_tol=_POISSON_TOLERANCE
    )
    return is_background_poisson and object_variance > object_mean * step / 2


def _find_background(means: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Return the flat blocks that are about as dark as any in the image."""
    is_darkest = means <= np.quantile(means, _EXTREME_QUANTILE)
    is_dark = means <= means[is_darkest].max() + np.median(stds[is_darkest])
    return is_dark & (stds <= _MAX_RELATIVE_STD * np.median(stds[is_dark]))


def _compute_trimmed_mean(values: np.ndarray) -> float:
    trimmed_count = len(values) // 10
    return float(np.sort(values)[trimmed_count : len(values) - trimmed_count].mean())


def _compute_variogram(blocks: np.ndarray, lag: int) -> float:
    """Return the variance at `lag`, averaged over both axes and all blocks."""
    return float(np.mean([_estimate_variances(b, lag) for b in (blocks, blocks.swapaxes(1, 2))]))


def _estimate_variances(blocks: np.ndarray, lag: int = _NOISE_LAG) -> np.ndarray:
    """Return each block's variance, from differences that ignore correlation and slow trends."""
    differences = blocks[..., lag:] - blocks[..., :-lag]
    return np.mean(differences * differences, (1, 2)) / 2


def _extract_blocks(
    sample: np.ndarray, local_std: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tile some slices with blocks, and drop those that are masked or constant. NaN is masked.

    Returns the blocks, `local_std` at each, and whether each lies at the edge of its slice.
    """
    sample, local_std = (
        np.array(array.squeeze(), ndmin=3, copy=None)
        for array in np.broadcast_arrays(sample, local_std)
    )
    slice_axis = int(np.argmin(sample.shape[-3:])) - 3
    sample, local_std = (np.moveaxis(array, slice_axis, -3) for array in (sample, local_std))
    *stack_shape, height, width = sample.shape
    slice_count = math.prod(stack_shape)
    chosen_count = min(max(_MAX_SAMPLE_SIZE // (height * width), 1), slice_count)
    chosen = np.random.default_rng(0).choice(slice_count, chosen_count, replace=False)
    index = np.unravel_index(chosen, stack_shape)
    slices = np.nan_to_num(sample[index].astype(np.float64), nan=0, posinf=0, neginf=0)
    blocks, block_stds = _tile(slices), _tile(local_std[index])[..., 0, 0]
    is_peripheral = np.ones(blocks.shape[:3], bool)
    is_peripheral[:, 1:-1, 1:-1] = False
    is_valid = (
        ((blocks <= 0).mean((3, 4)) <= _MAX_ZERO_FRACTION)
        & (blocks.sum((3, 4)) > 0)
        & (blocks != blocks[..., :1]).any((3, 4))
    )
    return blocks[is_valid], block_stds[is_valid], is_peripheral[is_valid]


def _tile(slices: np.ndarray) -> np.ndarray:
    """Return (slices, rows, columns, y, x), without the outermost voxels, which scanners zero."""
    slices = slices[:, 1:-1, 1:-1]
    rows, columns = (length // _BLOCK_LENGTH for length in slices.shape[1:])
    cropped = slices[:, : rows * _BLOCK_LENGTH, : columns * _BLOCK_LENGTH]
    return cropped.reshape(len(slices), rows, _BLOCK_LENGTH, columns, _BLOCK_LENGTH).swapaxes(2, 3)
