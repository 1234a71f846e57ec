"""Simulated scanner noise that is the same for any chunking of the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import parallel_map
from napari_hosvd.core.backend.regions import Region

SEGMENT_LENGTH = 2**17
"""The number of consecutive voxels that share one random generator and one thread."""


def compute_coil_profile(
    shape: Sequence[int], variation: float, region: Region | None = None
) -> np.ndarray:
    """Return the relative σ in `region`: a Gaussian over the last three axes, with an RMS of 1."""
    factors = [np.exp(-(np.linspace(-1, 1, length) ** 2)) for length in shape[-3:]]
    minimum = math.prod(factor.min() for factor in factors)
    maximum = math.prod(factor.max() for factor in factors)
    mean = math.prod(factor.mean() for factor in factors)
    slope = (variation - 1) / (maximum - minimum or 1)
    variance = math.prod(np.mean(factor**2) for factor in factors) - mean**2
    rms = math.sqrt((1 + slope * (mean - minimum)) ** 2 + slope**2 * variance)
    if region is not None:
        factors = [factor[span] for factor, span in zip(factors, region[-3:], strict=True)]
    gaussian = np.asarray(math.prod(np.ix_(*(factor.astype(np.float32) for factor in factors))))
    return np.float32(slope / rms) * gaussian + np.float32((1 - slope * minimum) / rms)


@dataclass(frozen=True, kw_only=True)
class NoiseGenerator:
    """The noise of one image. Any range of whole slices can be generated independently."""

    shape: tuple[int, ...]
    model: str
    coil_count: int
    seed_sequence: np.random.SeedSequence
    sigma: float
    variation: float
    zero_fill: float
    background_threshold: float | None

    def add_noise(self, clean: torch.Tensor, region: Region) -> torch.Tensor:
        """Return `clean`, which is this `region` of the image, with its noise."""
        noise = self._generate_channel(0, clean, region)
        if self.model == "rician":
            noisy = noise.add_(clean.abs() if clean.is_complex() else clean)
            for channel in range(1, 2 * self.coil_count):
                noisy.hypot_(self._generate_channel(channel, clean, region))
        elif clean.is_complex():
            imaginary = self._generate_channel(1, clean, region)
            noisy = torch.complex(noise, imaginary).div_(2**0.5).add_(clean)
        else:
            noisy = noise.add_(clean)
        if self.background_threshold is not None:
            noisy.masked_fill_(_find_background(clean, self.background_threshold), 0)
        return noisy

    def _generate_channel(self, channel: int, like: torch.Tensor, region: Region) -> torch.Tensor:
        offset = int(np.ravel_multi_index([span.start for span in region], self.shape))
        values = self._draw_normal_values(channel, offset, like.numel())
        noise = torch.from_numpy(values).view(like.shape).to(like.device, like.dtype.to_real())
        if self.zero_fill > 1:
            noise = _truncate_k_space(noise, self.zero_fill)
        if self.variation > 1:
            profile = compute_coil_profile(self.shape, self.variation, region)
            noise *= torch.from_numpy(profile).to(noise)
        return noise.mul_(self.sigma)

    def _draw_normal_values(self, channel: int, offset: int, count: int) -> np.ndarray:
        """Return `count` values from `offset` in the channel's standard normal sequence."""
        segments = range(offset // SEGMENT_LENGTH, (offset + count - 1) // SEGMENT_LENGTH + 1)
        skipped_count = offset % SEGMENT_LENGTH
        values = np.empty(skipped_count + count, np.float32)

        def fill_segment(segment: int) -> None:
            seed = np.random.SeedSequence(self.seed_sequence.entropy, spawn_key=(channel, segment))
            output = values[(segment - segments[0]) * SEGMENT_LENGTH :][:SEGMENT_LENGTH]
            np.random.Generator(np.random.SFC64(seed)).standard_normal(dtype=np.float32, out=output)

        parallel_map(fill_segment, segments)
        return values[skipped_count:]


def _truncate_k_space(noise: torch.Tensor, factor: float) -> torch.Tensor:
    """Keep the central 1 / `factor` of the last two axes' frequencies, at the same variance."""
    rows, columns = (
        torch.fft.fftfreq(length, device=noise.device).abs() <= 0.5 / factor
        for length in noise.shape[-2:]
    )
    is_measured = rows[:, None] & columns
    window = is_measured / is_measured.float().mean().sqrt()
    spectrum = torch.fft.rfft2(noise)
    return torch.fft.irfft2(spectrum.mul_(window[:, : spectrum.shape[-1]]), noise.shape[-2:])


def _find_background(clean: torch.Tensor, threshold: float) -> torch.Tensor:
    """Return the finite voxels that the object does not enclose on four sides in their slice."""
    is_bright = clean.abs() > threshold
    is_outside = torch.zeros_like(is_bright)
    for axis in (-2, -1):
        bright_counts = is_bright.cumsum(axis, dtype=torch.int32)
        is_outside |= (bright_counts == 0) | (bright_counts == bright_counts.narrow(axis, -1, 1))
    return is_outside & ~is_bright & ~clean.isnan()
