"""Initial and shared contrast limits."""

import math
from types import EllipsisType

import numpy as np
from napari.experimental import link_layers, unlink_layers
from napari.layers import Image

SAMPLE_COUNT = 50_000
MIN_SAMPLES_PER_VOLUME = 2_000
UPPER_PERCENTILE = 99.8


def estimate_contrast_limits(data: np.ndarray) -> tuple[float, float] | None:
    """Return limits that exclude the few bright voxels which would make a scan look black.

    The upper limit of a series is that of its brightest volume, such as the b = 0 image.
    Returns None if the sampled voxels are constant.
    """
    volume_count = math.prod(data.shape[:-3])
    sample_count = max(SAMPLE_COUNT // volume_count, MIN_SAMPLES_PER_VOLUME)
    generator = np.random.default_rng(0)
    voxel_indices = tuple(generator.integers(size, size=sample_count) for size in data.shape[-3:])
    index: tuple[EllipsisType | np.ndarray, ...] = (..., *voxel_indices)
    samples = data[index].reshape(-1, sample_count).astype(float)
    is_finite = np.isfinite(samples)
    minimum = samples.min(where=is_finite, initial=np.inf)
    upper_limits = [
        np.percentile(values[is_foreground], UPPER_PERCENTILE)
        for values, is_foreground in zip(samples, is_finite & (samples > minimum), strict=True)
        if is_foreground.any()
    ]
    return (float(minimum), float(max(upper_limits))) if upper_limits else None


class ContrastLink:
    """Gives a group of layers one pair of contrast limits, initially that of the first."""

    def __init__(self) -> None:
        self.layers: list[Image] = []

    def set_layers(self, layers: list[Image]) -> None:
        if layers == self.layers:
            return
        if len(self.layers) > 1:
            unlink_layers(self.layers, ["contrast_limits"])
        self.layers = layers
        if len(layers) > 1:
            for layer in layers[1:]:
                layer.contrast_limits = layers[0].contrast_limits
            link_layers(layers, ["contrast_limits"])
