"""Crops of real scans that serve as ground truth for the patch denoiser, and planted lesions."""

import itertools

import numpy as np

import napari_hosvd as nh
from benchmarks.common import DATA_DIRECTORY

TRAINING_VOLUMES = [
    "icbm152",
    "avg152T1_LR",
    "IXI012",
    "siemens_t1_2d",
    "ms01_FLAIR",
    "sct_t2s",
    "ge.mgz",
]
HELD_OUT_VOLUMES = ["IXI013", "IXI013, edge", "uih_t1_slab", "uih_t1_slab, edge"]
NOISE_SIGMAS = [0.01, 0.03, 0.09, 0.15]
FOREGROUND_THRESHOLD = 0.04
LESION_TYPES = list(itertools.product([2, 3], [2, 4]))
"""Pairs of an edge length in voxels and a contrast in σ."""

_TEMPLATE_OFFSET = (15, 10, -28)  # the template is symmetric about its centre
_TISSUE_THRESHOLD = 0.2
_LESION_STARTS = range(6, 56, 11)


def load_crop(name, edge=64):
    """Load about `edge`³ voxels with a maximum of 1; the suffix ", edge" includes background."""
    name, _, is_at_edge = name.partition(", ")
    is_sample = name == "icbm152"
    scan = nh.load_sample(name) if is_sample else nh.load(next(DATA_DIRECTORY.rglob(name + "*")))
    data = scan.data.astype(np.float32)
    edge = max(edge, int((edge**3 / min(data.shape)) ** 0.5))
    centre = [np.average(indices, weights=data) for indices in np.indices(data.shape)]
    corner = np.round(centre).astype(int) + np.multiply(is_sample, _TEMPLATE_OFFSET) - edge // 2
    if is_at_edge:
        corner[1] = np.argmax((data > _TISSUE_THRESHOLD * data.max()).any((0, 2))) - edge // 3
    corner = np.maximum(np.minimum(corner, np.subtract(data.shape, edge)), 0)
    data = data[tuple(slice(start, start + edge) for start in corner)]
    return data / data.max()


def add_white_noise(clean, sigma, seed=0):
    return clean + np.random.default_rng(seed).normal(0, sigma, clean.shape).astype(np.float32)


def measure_lesion_contrast(denoise, clean, sigma, seed=0):
    """Plant cubes in a 64³ crop, and return the retained contrast for each of `LESION_TYPES`."""
    labels = np.zeros(clean.shape, int)
    for index, corner in enumerate(itertools.product(_LESION_STARTS, repeat=3)):
        type_index = index % len(LESION_TYPES)
        cube = tuple(slice(start, start + LESION_TYPES[type_index][0]) for start in corner)
        labels[cube] = (type_index + 1) * (clean[cube].min() > _TISSUE_THRESHOLD)
    contrasts = np.float32(sigma) * np.float32([0, *(contrast for _, contrast in LESION_TYPES)])
    retained = denoise(add_white_noise(clean + contrasts[labels], sigma, seed), sigma) - clean
    return np.array(
        [retained[labels == label].mean() / contrasts[label] for label in range(1, len(contrasts))]
    )
