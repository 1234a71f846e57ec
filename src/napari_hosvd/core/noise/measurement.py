"""From an image, or its difference from a repeat, to a `NoiseEstimate`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from napari_hosvd.core.noise.block_sample import BlockSample, transform_blocks
from napari_hosvd.core.noise.components import NoiseComponents, select_noise_components
from napari_hosvd.core.noise.low_rank import estimate_low_rank_sigma
from napari_hosvd.core.noise.magnitude import (
    classify_noise,
    classify_noise_scan,
    compute_floor_fraction,
    compute_variance_factors,
    convert_to_channel_variance,
    is_floor_negligible,
)
from napari_hosvd.core.noise.model import WHITE, NoiseEstimate
from napari_hosvd.core.noise.oversampling import (
    decimate_image,
    interpolate_estimate,
    list_decimation_steps,
)
from napari_hosvd.core.noise.sampling import (
    BlockGrid,
    Indices,
    is_oversized,
    select_evenly,
)
from napari_hosvd.core.noise.variance_map import VarianceMap, fit_variance_map
from napari_hosvd.core.noise.volume_levels import estimate_volume_levels
from napari_hosvd.core.series.layout import AxisLayout
from napari_hosvd.progress import Progress, scale_progress
from napari_hosvd.typing import Array

MAX_VOLUME_COUNT = 24
MAX_BLOCK_COUNT = 24_000
TOTAL_BLOCK_COUNT_RANGE = 2**15, 2**18
VOXELS_PER_BLOCK = 50
"""Within that range, the sampled volumes together have one block per this many voxels."""
MAX_LEVEL_BLOCK_COUNT = 700
MAX_LEVEL_UNCERTAINTY = 0.8
LEVEL_RANGE = 0.1, 10
MIN_BLOCK_VOXELS = 8
STEP_COUNT = 4


@dataclass(frozen=True, eq=False)
class NoiseSource:
    """An image with its optional `repeat`, or an image that `is_noise_only`."""

    data: Array
    repeat: Array | None = None
    is_noise_only: bool = False

    @property
    def is_pure_noise(self) -> bool:
        return self.repeat is not None or self.is_noise_only

    def read_sample(self, volumes: Indices, max_block_count: int) -> BlockSample | None:
        volume_count = math.prod(map(len, volumes))
        voxel_count = volume_count * math.prod(self.data.shape[len(volumes) :])
        total_count = np.clip(voxel_count / VOXELS_PER_BLOCK, *TOTAL_BLOCK_COUNT_RANGE)
        grid = BlockGrid.create(self.data, min(max_block_count, total_count / volume_count))
        if math.prod(grid.size) < MIN_BLOCK_VOXELS:
            return None
        blocks = grid.read_blocks(self.data, volumes)
        if self.repeat is None:
            return transform_blocks(grid, blocks)
        with np.errstate(invalid="ignore", over="ignore"):
            differences = (blocks - grid.read_blocks(self.repeat, volumes)) / math.sqrt(2)
            return transform_blocks(grid, differences, blocks.mean(1))

    def select_components(self, sample: BlockSample, volume_stds: np.ndarray) -> NoiseComponents:
        if not self.is_pure_noise:
            return select_noise_components(sample, volume_stds)
        is_present = sample.coefficients.any((1, 2))
        return NoiseComponents(np.diag(1 / volume_stds)[is_present], is_pure_noise=True)


def measure_noise(
    source: NoiseSource, model: str, coil_count: int | None, progress: Progress
) -> NoiseEstimate:
    """Measure the noise, on the acquired grid if the image was interpolated from it."""
    data = source.data
    if source.is_pure_noise or is_oversized(data):
        return _measure_on_grid(source, model, coil_count, progress)
    grids = list_decimation_steps(data)
    estimates = []
    for index, steps in enumerate(grids):
        part = scale_progress(progress, index / len(grids), (index + 1) / len(grids))
        decimated = NoiseSource(decimate_image(data, steps))
        estimate = _measure_on_grid(decimated, model, coil_count, part)
        estimates.append(interpolate_estimate(estimate, steps, tuple(data.shape)))
    return min(estimates, key=lambda estimate: estimate.uncertainty)


def _measure_on_grid(
    source: NoiseSource, model: str, coil_count: int | None, progress: Progress
) -> NoiseEstimate:
    """Estimate the noise as observed, classify it, and refit it under the resulting model."""
    data, is_coil_count_given = source.data, coil_count is not None
    series_shape = AxisLayout(data.shape).series_shape
    volumes = select_evenly(series_shape, MAX_VOLUME_COUNT)
    progress(0, STEP_COUNT)
    sample = source.read_sample(volumes, MAX_BLOCK_COUNT)
    if sample is None:
        return _create_white_noise(0, data, model, coil_count)
    is_blind = source.repeat is None and not is_oversized(data)
    if is_blind and (sigma := estimate_low_rank_sigma(data, sample)) is not None:
        return _create_white_noise(sigma, data, model, coil_count)

    progress(1, STEP_COUNT)
    sampled_levels = np.ones(len(sample.means))
    components = source.select_components(sample, sampled_levels)
    fit = fit_variance_map(sample, components, np.ones(sample.means.shape))

    progress(2, STEP_COUNT)
    if source.is_noise_only:
        coil_count = classify_noise_scan(sample, fit, coil_count)
    elif coil_count is None and model != "gaussian" and not np.iscomplexobj(sample.coefficients):
        coil_count = classify_noise(data, sample, fit) or (1 if model == "rician" else None)
    if coil_count:
        fit = convert_to_channel_variance(fit, sample, components, coil_count, source.is_noise_only)

    progress(3, STEP_COUNT)
    levels = _measure_levels(source, sample, fit, coil_count).reshape(series_shape)
    sampled_levels = levels[np.ix_(*volumes)].reshape(-1, 1)
    factors = compute_variance_factors(
        sample, fit.variance, sampled_levels, coil_count, source.is_noise_only
    )
    if coil_count or (levels != 1).any():
        relative_variance = sampled_levels**2 * factors
        volume_stds = np.sqrt(relative_variance[:, sample.is_foreground].mean(1))
        fit = fit_variance_map(
            sample,
            source.select_components(sample, volume_stds),
            relative_variance,
            bool(coil_count),
        )
    progress(STEP_COUNT, STEP_COUNT)
    estimate = _create_estimate(sample, fit, factors, levels, coil_count)
    if coil_count is None or is_coil_count_given:
        return estimate
    is_optional = model == "auto" and not source.is_noise_only
    if is_optional and is_floor_negligible(sample, fit.variance, coil_count):
        return replace(estimate, model="gaussian", coil_count=1)
    return replace(
        estimate, floor_fraction=compute_floor_fraction(sample, fit.variance, coil_count)
    )


def _create_white_noise(
    sigma: float, data: Array, model: str, coil_count: int | None
) -> NoiseEstimate:
    model = "rician" if coil_count or model == "rician" else "gaussian"
    return replace(NoiseEstimate.white(sigma, data.shape, model), coil_count=coil_count or 1)


def _measure_levels(
    source: NoiseSource, sample: BlockSample, fit: VarianceMap, coil_count: int | None
) -> np.ndarray:
    """Return the relative σ of every volume, from a sparse sample of them all."""
    volumes = tuple(map(np.arange, sample.grid.series_shape))
    levels = np.ones((math.prod(map(len, volumes)), 1))
    if len(levels) == 1 or fit.uncertainty > MAX_LEVEL_UNCERTAINTY:
        return levels
    if (sparse := source.read_sample(volumes, MAX_LEVEL_BLOCK_COUNT)) is None:
        return levels
    variance = sparse.grid.evaluate_field(sample.grid.create_field(fit.variance), volumes)[0]
    variance = variance * (sample.unit / sparse.unit) ** 2
    is_foreground = sparse.is_foreground
    coefficients = sparse.coefficients[..., is_foreground]
    for _ in range(2):  # the second pass corrects the first one's assumption of equal levels
        factors = compute_variance_factors(
            sparse, variance, levels, coil_count, source.is_noise_only
        )
        expected = (factors * variance[sparse.nodes])[:, is_foreground]
        normalized = coefficients / levels[..., None].astype(np.float32)
        levels *= estimate_volume_levels(normalized, expected, fit.spectrum, sparse.grid.overlap)[
            :, None
        ]
        if (levels == 1).all():
            break
    return (levels / np.quantile(levels, 0.5, method="higher")).clip(*LEVEL_RANGE)


def _create_estimate(
    sample: BlockSample,
    fit: VarianceMap,
    factors: np.ndarray,
    levels: np.ndarray,
    coil_count: int | None,
) -> NoiseEstimate:
    grid = sample.grid
    mean_variance = fit.variance[sample.nodes[sample.is_foreground]].mean(dtype=np.float64)
    profile = grid.create_field(np.sqrt(fit.variance / mean_variance))
    if (levels != 1).any():
        scale = levels.reshape(*levels.shape, *[1] * len(grid.size)).astype(np.float32)
        profile = replace(profile, volume_scale=scale)
    variance_fraction = sample.noisy_fraction.copy()
    variance_fraction[sample.nodes] *= factors.mean(0)
    return NoiseEstimate(
        sigma=math.sqrt(mean_variance) * sample.unit,
        model="rician" if coil_count else "gaussian",
        coil_count=coil_count or 1,
        uncertainty=fit.uncertainty,
        correlation=(WHITE,) * levels.ndim + fit.spectrum.lags,
        profile=profile,
        variance_fraction=grid.create_field(variance_fraction),
    )
