"""Patch-wise HOSVD of one region, as the chunks of a lazy result compute it."""

import torch

from napari_hosvd.core.backend.regions import get_full_region
from napari_hosvd.core.patches.image import NoisyImage, PatchOptions
from napari_hosvd.progress import ignore_progress


def denoise_region(data, region, noise, device="cpu"):
    """Return `denoise_patches(data).data[region]`, from only the tiles that it needs."""
    full_region = get_full_region(data.shape)
    spans = zip((*region, *full_region[len(region) :]), data.shape, strict=True)
    region = tuple(slice(*span.indices(length)[:2]) for span, length in spans)
    options = PatchOptions.create(data, noise, strength=1, preserve_noise_floor=False)
    image = NoisyImage(data, None, full_region, options, torch.device(device))
    return image.denoise(region, ignore_progress).numpy()
