"""Remove the noise floor: the amount by which magnitude noise raises the mean of dark voxels."""

from functools import cache
from typing import NamedTuple

import torch

from napari_hosvd.core.backend.regions import get_full_region, get_relative_region, pad_region
from napari_hosvd.core.backend.tensors import allocate_tensor
from napari_hosvd.core.noise import rician
from napari_hosvd.core.noise.lookup import LookupTable
from napari_hosvd.core.noise.model import NoiseEstimate
from napari_hosvd.core.noise.stabilization import get_local_sigma, has_noise_floor
from napari_hosvd.core.series.layout import AxisLayout, split_into_slabs


class FloorPrior(NamedTuple):
    """The parameters of `rician.estimate_amplitude`."""

    uncertainty: float
    background_weight: float


# In a single volume, the floor matters in flat regions, whose mean is accurate and often
# background. In a series, a steep inverse turns each voxel's error into false anisotropy, so the
# uncertainty is that error, as measured on real diffusion repeats.
VOLUME_PRIOR = FloorPrior(uncertainty=0.06, background_weight=1)
SERIES_PRIOR = FloorPrior(uncertainty=0.3, background_weight=0)
NOISY_VOLUME_PRIOR = FloorPrior(uncertainty=0.08, background_weight=3)

_MIN_SERIES_MAGNITUDE = 0.05  # in σ; 0.1% of noisy magnitudes are lower
_DARK_MARGIN = 4.75  # in σ above the floor: pure noise hardly ever exceeds it
_QUANTIZATION_STEPS = 2**12  # of a dark magnitude, so that local sums are integers
_COUNT_BIT = 20


def remove_floor_from_means(
    means: torch.Tensor, noise: NoiseEstimate, layout: AxisLayout
) -> torch.Tensor:
    """Return the amplitudes of denoised magnitudes `means`, which span every volume of `layout`."""
    if not has_noise_floor(noise):
        return means
    normalized = means / get_local_sigma(noise, means)
    volume_table = _tabulate_amplitude_ratio(noise.floor_coil_count, VOLUME_PRIOR)
    if layout.volume_count == 1:
        return volume_table.evaluate(normalized).mul_(means)
    series_table = _tabulate_amplitude_ratio(noise.floor_coil_count, SERIES_PRIOR)
    # A voxel is background in all volumes or in none. One scale for all creates no contrast.
    average = normalized.nanmean(tuple(range(len(layout.series_shape))))
    scale = volume_table.evaluate(average).div_(series_table.evaluate(average)).clamp_(max=1)
    return series_table.evaluate(normalized).mul_(scale).mul_(means)


def remove_floor_from_noisy(
    data: torch.Tensor, noise: NoiseEstimate, layout: AxisLayout
) -> torch.Tensor:
    """Return `data`, still noisy, corrected so that its local mean is the amplitude.

    A volume has its bias subtracted, which leaves the noise as `noise` describes it. A series is
    scaled instead, which keeps it positive for log-domain fits.
    `data` may be a block of the image that `layout` describes.
    """
    radii = get_neighborhood_radii(layout)
    is_series = layout.volume_count > 1
    prior = SERIES_PRIOR if is_series else NOISY_VOLUME_PRIOR
    table = _tabulate_amplitude_ratio(noise.floor_coil_count, prior)
    result = allocate_tensor(tuple(data.shape), data)
    for slab in split_into_slabs(get_full_region(data.shape), 0, data.device, 8 * radii[0]):
        padded = pad_region(slab, radii, data.shape)
        means = _estimate_local_means(data[padded], noise.crop(padded), radii)
        means = means[get_relative_region(slab, padded)]
        ratios = table.evaluate(means)
        if is_series:
            torch.mul(data[slab], ratios, out=result[slab])
        else:
            sigma = get_local_sigma(noise.crop(slab), data)
            torch.addcmul(data[slab], ratios.sub_(1).mul_(means), sigma, out=result[slab])
    return result


def get_lower_bound(noise: NoiseEstimate) -> float:
    """Return the least value that an estimate of non-negative data should take.

    In a series it is positive, because a log-domain fit reads 0 as infinite attenuation.
    """
    return _MIN_SERIES_MAGNITUDE * noise.sigma if AxisLayout(noise.shape).volume_count > 1 else 0.0


def get_neighborhood_radii(layout: AxisLayout) -> tuple[int, ...]:
    """Return per axis how far `remove_floor_from_noisy` reads: 5×5×5 voxels, or 7×7 in a plane."""
    radius = 3 if 1 in layout.spatial_shape else 2
    return layout.replace_spatial([0] * len(layout.shape), [radius] * 3)


def _estimate_local_means(
    data: torch.Tensor, noise: NoiseEstimate, radii: tuple[int, ...]
) -> torch.Tensor:
    """Return in σ each bright voxel's value, and each dark voxel's mean over its dark neighbors.

    Bright neighbors are excluded, because they would hide the floor beside tissue.
    """
    threshold = rician.compute_floor_mean(noise.floor_coil_count) + _DARK_MARGIN
    step = threshold / _QUANTIZATION_STEPS
    normalized = (data / get_local_sigma(noise, data)).nan_to_num_().clamp_(min=0)
    # Arithmetic on masks of 0 and 1 is several times faster than `where`. Zeros are masked voxels.
    is_dark = (threshold - normalized).sign_().clamp_(min=0).mul_(normalized.sign())
    # One integer holds both the sum and the count, so one box filter gives the mean.
    packed = normalized.clamp(max=threshold).div_(step).add_(0.5 + 2**_COUNT_BIT).mul_(is_dark)
    sums = _sum_neighborhoods(packed.int(), radii)
    counts = (sums >> _COUNT_BIT).clamp_(min=1)
    dark_means = sums.bitwise_and_(2**_COUNT_BIT - 1).to(data.dtype).div_(counts).mul_(step)
    return normalized.lerp_(dark_means, is_dark)


def _sum_neighborhoods(values: torch.Tensor, radii: tuple[int, ...]) -> torch.Tensor:
    """Return the box sums of `values`, which is overwritten."""
    sums = torch.empty_like(values)
    for axis, radius in enumerate(radii):
        if not radius:
            continue
        sums.copy_(values)
        for shift in range(1, min(radius + 1, values.shape[axis])):
            length = values.shape[axis] - shift
            sums.narrow(axis, 0, length).add_(values.narrow(axis, shift, length))
            sums.narrow(axis, shift, length).add_(values.narrow(axis, 0, length))
        values, sums = sums, values
    return values


@cache
def _tabulate_amplitude_ratio(coil_count: int, prior: FloorPrior) -> LookupTable:
    """Tabulate amplitude / mean as a function of the mean."""
    return LookupTable(
        lambda mean: rician.estimate_amplitude(mean, coil_count, *prior) / mean,
        rician.compute_floor_mean(coil_count),
    )
