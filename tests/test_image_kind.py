import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_hosvd as nh
from napari_hosvd.image_kind import classify_image


@pytest.fixture(scope="module")
def brain():
    return np.asarray(nh.load_sample("icbm152").data[::2, ::2, ::2], np.float32)


def create_atlas(brain, label_count=400):
    rng = np.random.default_rng(0)
    seeds = np.zeros(brain.shape, np.int16)
    seeds.flat[rng.choice(np.flatnonzero(brain), label_count)] = np.arange(1, label_count + 1)
    nearest = ndimage.distance_transform_edt(
        seeds == 0, return_distances=False, return_indices=True
    )
    return seeds[tuple(nearest)] * (brain > 0)


def create_complex_noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


def create_phase(brain):
    _, y, x = np.indices(brain.shape)
    signal = brain * np.exp(1j * (0.1 * x + 0.002 * y**2))
    return np.angle(signal + 5 * create_complex_noise(brain.shape))


def create_mp2rage(brain):
    first, second = (5 * create_complex_noise(brain.shape, seed) for seed in (1, 2))
    first, second = first + (brain - 150) * (brain > 0), second + 200 * (brain > 0)
    ratio = (first.conj() * second).real / (abs(first) ** 2 + abs(second) ** 2)
    return np.round((ratio + 0.5) * 4095)


def create_lesion_mask(brain):
    mask = np.zeros(brain.shape, np.uint8)
    mask[1:3, 1:3, 1:3] = 1
    return mask


IMAGES = {
    "template": ("intensity", lambda brain: brain),
    "enlarged": ("intensity", lambda brain: brain[30:50].repeat(4, 1).repeat(4, 2)),
    "counts": ("intensity", lambda brain: np.random.default_rng(0).poisson(brain / 300)),
    "saturated": ("intensity", lambda brain: (brain * 22).clip(0, 4095)),
    "mp2rage": ("intensity", create_mp2rage),
    "quantised": ("intensity", lambda brain: np.indices((9, 300, 300)).sum(0) // 4),
    "constant": ("intensity", np.ones_like),
    "atlas": ("labels", create_atlas),
    "tissues": ("labels", lambda brain: np.digitize(brain, [1, 120, 190]).astype(np.float32)),
    "mask": ("mask", lambda brain: brain > 0),
    "nan_mask": ("mask", lambda brain: np.where(brain > 0, 1, np.nan)),
    "lesion": ("mask", create_lesion_mask),
    "radians": ("phase", create_phase),
    "signed_phase": ("phase", lambda brain: np.round(create_phase(brain) / np.pi * 4096)),
    "raw_phase": ("phase", lambda brain: np.floor((create_phase(brain) / np.pi + 1) * 2048)),
}


@pytest.mark.parametrize("name", IMAGES)
def test_classify_image(name, brain):
    expected, create_image = IMAGES[name]
    assert classify_image(create_image(brain)) == expected


@pytest.mark.parametrize(
    "convert", [torch.from_numpy, da.from_array, lambda x: x[None], lambda x: x[40]]
)
def test_classify_image_accepts_every_array_kind(convert, brain):
    assert classify_image(convert(create_atlas(brain))) == "labels"


def test_classify_image_on_real_scans(shared_data):
    paths = [
        path
        for name in ("scans", "series", "repeats", "complex")
        for path in (shared_data / name).glob("*.nii.gz")
    ]
    kinds = {path.name: classify_image(nh.load(path).data) for path in paths}
    assert kinds == {name: "phase" if "part-phase" in name else "intensity" for name in kinds}


@pytest.mark.parametrize("denoise", [nh.denoise, nh.denoise_patches])
@pytest.mark.parametrize(
    ("name", "message"), [("tissues", "label"), ("mask", "mask"), ("radians", "phase")]
)
def test_denoise_refuses_other_kinds(denoise, name, message, brain):
    with pytest.raises(nh.NotIntensityError, match=message):
        denoise(IMAGES[name][1](brain))


def test_denoise_accepts_labels_at_explicit_ranks(brain):
    assert nh.denoise(brain > 0, ranks=(2, 2, 2)).ranks == (2, 2, 2)
