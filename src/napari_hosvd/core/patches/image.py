"""Convert between the caller's image and the unit-variance volumes that the pipeline filters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch.nn import functional

from napari_hosvd.arrays import binarize_mask
from napari_hosvd.core.backend.devices import get_array_device
from napari_hosvd.core.backend.parallel import create_torch_workers
from napari_hosvd.core.backend.regions import (
    Region,
    get_region_shape,
    get_relative_region,
    intersect_regions,
    pad_region,
)
from napari_hosvd.core.backend.tensors import move_tensor, to_tensor
from napari_hosvd.core.noise.floor import remove_floor_from_means
from napari_hosvd.core.noise.model import WHITE, NoiseEstimate
from napari_hosvd.core.noise.stabilization import (
    get_zero_signal_mean,
    has_noise_floor,
    invert_stabilization,
    stabilize_variance,
)
from napari_hosvd.core.patches.pipeline import PatchPipeline, get_context_radius
from napari_hosvd.core.series.layout import AxisLayout, split_into_slabs
from napari_hosvd.core.series.repeats import RepeatStructure, detect_repeats
from napari_hosvd.core.series.restoration import (
    RESTORATION_RADIUS,
    restore_contrast,
    restore_paired_means,
)
from napari_hosvd.progress import Progress
from napari_hosvd.typing import Array

_IN_PLANE_RADIUS = 2  # of two dilations


@dataclass(frozen=True, eq=False)
class PatchOptions:
    """What every region of one image is denoised with."""

    noise: NoiseEstimate
    strength: float
    preserve_noise_floor: bool
    repeats: RepeatStructure

    @classmethod
    def create(
        cls, data: Array, noise: NoiseEstimate, strength: float, preserve_noise_floor: bool
    ) -> Self:
        """Complete the caller's options with the properties of the whole image `data`."""
        return cls(noise, strength, preserve_noise_floor, detect_repeats(data))


def get_halo(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return per axis how far beyond a region `NoisyImage.denoise` may read."""
    layout = AxisLayout(shape)
    margin = _get_restoration_margin(layout)
    radii = [radius + margin for radius in get_context_radius(layout.spatial_shape)]
    return layout.replace_spatial(shape, radii)


def _get_restoration_margin(layout: AxisLayout) -> int:
    return RESTORATION_RADIUS if layout.volume_count > 1 else 0


@dataclass(frozen=True, eq=False)
class NoisyImage:
    """The part `data_region` of an image. Only one slab at a time is sent to `device`."""

    data: Array
    mask: Array | None
    data_region: Region
    options: PatchOptions
    device: torch.device

    def denoise(self, region: Region, progress: Progress) -> torch.Tensor:
        """Return the denoised voxels of `region`, on the device that holds `data`."""
        layout, options = self._layout, self.options
        data_device = get_array_device(self.data)
        target = self._crop_to_mask(region) if options.noise.sigma and options.strength else None
        if target is None:
            return self._read(self.data, region, data_device).clone()
        target = layout.expand_region(layout.select_spatial(target, slice(0, 1)))
        padded = pad_region(target, [_get_restoration_margin(layout)] * len(target), layout.shape)
        means = self._filter(padded, data_device, progress)
        if layout.volume_count > 1:
            self._restore_contrast(means, padded)
        # Without a margin or a mask's bounding box, the result reuses the memory of `means`.
        is_whole = target == padded == region
        result = means if is_whole else self._read(self.data, region, data_device).clone()
        for slab in split_into_slabs(target, layout.spatial_axes[0], self.device):
            denoised = move_tensor(means[get_relative_region(slab, padded)], self.device)
            if not options.preserve_noise_floor:
                denoised = remove_floor_from_means(denoised, options.noise.crop(slab), layout)
            _copy_overlap(self._merge_with_input(denoised, slab), slab, result, region)
        progress(1, 1)
        return result

    @cached_property
    def _layout(self) -> AxisLayout:
        return AxisLayout(self.options.noise.shape)

    def _filter(
        self, region: Region, data_device: torch.device, progress: Progress
    ) -> torch.Tensor:
        """Return the expected intensities of `region`, noise floor included."""
        means = self._read(self.data, region, data_device).clone()
        noise, layout = self.options.noise, self._layout
        is_series = layout.volume_count > 1
        # Users fit models to series, and removing the floor magnifies any bias.
        removes_floor = has_noise_floor(noise) and not self.options.preserve_noise_floor
        is_unbiased = is_series or removes_floor
        # Flat-region smoothing would remove the faint contrasts that a series resolves.
        zero_signal = None if is_series else get_zero_signal_mean(noise) / self.options.strength
        with create_torch_workers(self.device) as mapper:
            pipeline = PatchPipeline(
                layout.spatial_shape,
                layout.select_spatial(region, slice(0, 1)),
                layout.select_spatial(noise.correlation, WHITE),
                is_unbiased,
                zero_signal,
                mapper,
                progress,
                series_shape=layout.series_shape,
            )
            for spatial_region, volumes in pipeline.run(self._read_stabilized, self.device):
                slab = layout.expand_region(spatial_region)
                _copy_overlap(self._convert_to_intensities(volumes, slab), slab, means, region)
        return means

    def _restore_contrast(self, means: torch.Tensor, region: Region) -> None:
        sigma, repeats = self.options.noise.sigma, self.options.repeats
        residual = (self._read(self.data, region, means.device) - means).nan_to_num_(0, 0, 0)
        for axis in repeats.paired_axes:
            restore_paired_means(means, residual, axis)
        shape = (-1, *self._layout.select_spatial(means.shape, 1))
        restore_contrast(
            means.view(shape), residual.view(shape), sigma, repeats.weight, self.device
        )

    def _read(
        self, source: Array, region: Region, device: torch.device | None = None
    ) -> torch.Tensor:
        """Return `region` of the data, or of a mask that may lack the leading axes."""
        index = get_relative_region(region, self.data_region)[-source.ndim :]
        return to_tensor(source[index], device or self.device)

    def _read_stabilized(self, spatial_region: Region) -> torch.Tensor:
        """Return (volumes, z, y, x) with noise of variance 1, and NaN where not finite."""
        region = self._layout.expand_region(spatial_region)
        volumes = stabilize_variance(self._read(self.data, region), self.options.noise.crop(region))
        volumes = volumes.div_(self.options.strength).nan_to_num_(torch.nan, torch.nan, torch.nan)
        return volumes.view(-1, *get_region_shape(spatial_region))

    def _convert_to_intensities(self, volumes: torch.Tensor, region: Region) -> torch.Tensor:
        """Invert `_read_stabilized`. Overwrites `volumes`."""
        values = volumes.mul_(self.options.strength).reshape(get_region_shape(region))
        return invert_stabilization(values, self.options.noise.crop(region))

    def _crop_to_mask(self, region: Region) -> Region | None:
        """Return the bounding box of the mask's voxels in `region`; None if there are none."""
        if self.mask is None:
            return region
        is_inside = binarize_mask(self._read(self.mask, region))
        bounds = list(region)
        for axis in range(-is_inside.ndim, 0):
            indices = is_inside.movedim(axis, 0).flatten(1).any(1).nonzero() + region[axis].start
            if not len(indices):
                return None
            bounds[axis] = slice(int(indices[0]), int(indices[-1]) + 1)
        return tuple(bounds)

    def _merge_with_input(self, denoised: torch.Tensor, region: Region) -> torch.Tensor:
        """Return `denoised`, with the input where it is not finite, blank or outside the mask."""
        layout = self._layout
        radii = layout.replace_spatial([0] * len(region), [0, _IN_PLANE_RADIUS, _IN_PLANE_RADIUS])
        padded = pad_region(region, radii, layout.shape)
        surroundings, inner = self._read(self.data, padded), get_relative_region(region, padded)

        def dilate(mask: torch.Tensor) -> torch.Tensor:
            return _dilate_in_plane(mask.flatten(layout.spatial_axes[-1])).view(mask.shape)

        if (denoised < 0).any():
            # Signed noise would have made a nearby input voxel negative too.
            is_signed = dilate(dilate(surroundings < 0))[inner]
            denoised = torch.where(is_signed, denoised, denoised.clamp(min=0))
        is_changed = surroundings[inner].isfinite()
        if not surroundings.all():
            # Noise hardly ever produces a 3×3 square of zeros.
            is_changed &= ~dilate(~dilate(surroundings != 0))[inner]
        if self.mask is not None:
            is_changed &= binarize_mask(self._read(self.mask, region))
        return torch.where(is_changed, denoised, surroundings[inner])


def _copy_overlap(
    source: torch.Tensor, source_region: Region, target: torch.Tensor, target_region: Region
) -> None:
    if overlap := intersect_regions(source_region, target_region):
        values = source[get_relative_region(overlap, source_region)]
        target[get_relative_region(overlap, target_region)].copy_(
            move_tensor(values, target.device)
        )


def _dilate_in_plane(mask: torch.Tensor) -> torch.Tensor:
    mask = functional.pad(mask, (1, 1, 1, 1))
    mask = mask[..., :-2] | mask[..., 1:-1] | mask[..., 2:]
    return mask[..., :-2, :] | mask[..., 1:-1, :] | mask[..., 2:, :]
