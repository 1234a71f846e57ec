"""The steps of the patch filter against NumPy oracles, and the quality of the whole filter."""

import itertools

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import napari_hosvd as nh
from napari_hosvd.core.backend.devices import CPU
from napari_hosvd.core.patches import filtering, postprocessing, shrinkage, wiener_weights
from napari_hosvd.core.patches.background import fit_background
from napari_hosvd.core.patches.factors import compute_sum_variance
from napari_hosvd.core.patches.indexing import reduce_windows
from napari_hosvd.core.patches.layout import get_patch_geometry
from napari_hosvd.core.patches.matching import choose_branching, sort_into_groups
from napari_hosvd.core.patches.parameters import PASSES

WHITE = (np.ones(1),) * 3
# Contrast that bm4d 4.2 retains in `test_denoise_patches_retains_lesions`, by (edge, contrast).
BM4D_RETENTION = {(2, 2): 0.49, (2, 4): 0.53, (3, 2): 0.64, (3, 4): 0.81}


def create_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def denoise_with_white_noise(noisy, sigma):
    return nh.denoise_patches(noisy, sigma=nh.NoiseEstimate.white(sigma, noisy.shape)).data


def measure_psnr(clean, sigma):
    error = denoise_with_white_noise(clean + sigma * create_noise(*clean.shape), sigma) - clean
    return -10 * np.log10(np.mean(error**2))


def compute_plain_wiener_change(pilot, residual, weights):
    centred = pilot - pilot.mean(1, keepdim=True)
    noise = torch.linalg.inv(torch.eye(pilot.shape[2]) + centred.mT @ centred / pilot.shape[1])
    return residual - (centred + residual - residual.mean(1, keepdim=True)) @ noise


@pytest.fixture(scope="module")
def brain():
    crop = nh.load_sample("icbm152").data[66:130, 91:155, 38:102].astype(np.float32)
    return crop / crop.max()


@pytest.mark.parametrize(("sigma", "min_psnr"), [(0.03, 40.85), (0.09, 34.75)])
def test_denoise_patches_psnr_exceeds_plain_wiener(brain, sigma, min_psnr, monkeypatch):
    clean = brain[:44, :44, :44]
    psnr = measure_psnr(clean, sigma)
    monkeypatch.setattr(shrinkage, "compute_wiener_change", compute_plain_wiener_change)
    assert psnr > min_psnr > measure_psnr(clean, sigma)


def test_denoise_patches_retains_lesions(brain):
    lesion_types = itertools.cycle(BM4D_RETENTION)
    masks = {lesion_type: np.zeros(brain.shape, bool) for lesion_type in BM4D_RETENTION}
    for corner, (edge, contrast) in zip(
        itertools.product(range(6, 56, 11), repeat=3), lesion_types, strict=False
    ):
        cube = tuple(slice(start, start + edge) for start in corner)
        masks[edge, contrast][cube] = brain[cube].min() > 0.2
    sigma, lesions = 0.03, sum(contrast * mask for (_, contrast), mask in masks.items())
    noisy = (brain + sigma * (lesions + create_noise(*brain.shape))).astype(np.float32)
    retained = (denoise_with_white_noise(noisy, sigma) - brain) / sigma
    for (edge, contrast), mask in masks.items():
        assert retained[mask].mean() / contrast > BM4D_RETENTION[edge, contrast]


def test_low_bias_weights_reduce_bias(brain, monkeypatch):
    clean = brain[:30, :30, :30]

    def measure_bias():
        noise = 0.03 * create_noise(*clean.shape)
        results = [denoise_with_white_noise(clean + sign * noise, 0.03) for sign in (1, -1)]
        return np.mean((np.mean(results, 0) - clean) ** 2)

    default_bias = measure_bias()
    monkeypatch.setattr(wiener_weights, "DEFAULT", wiener_weights.LOW_BIAS)
    assert measure_bias() < 0.95 * default_bias


def test_compute_truncation_change_matches_svd():
    generator = np.random.default_rng(0)
    group = 3 * generator.normal(size=(128, 3)) @ generator.normal(size=(3, 32))
    group += generator.normal(size=group.shape)
    left, singular_values, right = np.linalg.svd(group - group.mean(0), full_matrices=False)
    dropped = left[:, 3:] * singular_values[3:] @ right[3:]
    change = shrinkage.compute_truncation_change(torch.tensor(group[None]).float())[0].numpy()
    assert np.linalg.norm(change + dropped) < 0.15 * np.linalg.norm(dropped)


def test_compute_wiener_change_matches_formula():
    pilot, residual = create_noise(2, 40, 12).astype(float) + 0.3
    h, e, m = pilot - pilot.mean(0), residual - residual.mean(0), residual.mean(0)
    s = np.linalg.inv(np.eye(12) + h.T @ h / (0.4 * 40))
    k, d = np.eye(12) - s, 1 / (1 + h.var(0))
    terms = [
        h @ s,
        h @ s @ h.T @ e @ k / 40,
        h * d,
        h / (1 + h**2),
        e,
        e * d,
        e * np.diag(s),
        m @ k,
    ]
    weights = np.array(wiener_weights.DEFAULT)
    expected = sum(map(np.multiply, weights @ [1, np.trace(k) / 32], terms))
    actual = shrinkage.compute_wiener_change(
        *map(torch.tensor, (pilot[None], residual[None], weights))
    )
    np.testing.assert_allclose(actual[0], expected, atol=1e-10)


def test_sort_into_groups_separates_clusters():
    labels = np.random.default_rng(0).permutation(np.arange(600) % 12)
    coefficients = torch.tensor(create_noise(600, 5) + np.outer(labels, [20, -9, 0, 4, 0])).float()
    order = sort_into_groups(coefficients[None], torch.zeros(1, 600, 3), choose_branching(12))
    assert sorted(order.tolist()) == list(range(600))
    assert not np.ptp(labels[order.view(12, 50)], axis=1).any()


@pytest.mark.parametrize("parameters", PASSES, ids=["first", "second"])
@pytest.mark.parametrize("component_count", [1, 3, 20, 200])
@pytest.mark.parametrize(
    "tile_shape", [(12, 14, 19), (1, 40, 45), (2, 30, 3), (1, 1, 70), (1, 1, 1)]
)
def test_patch_geometry_covers_every_voxel(tile_shape, component_count, parameters):
    geometry = get_patch_geometry(tile_shape, component_count, parameters)
    layouts = geometry.get_layouts(np.arange(len(geometry.shapes)), CPU)
    assert layouts.coverage.shape[1] == np.prod(tile_shape)
    assert layouts.coverage.min() > 0


@pytest.mark.parametrize("widths", [(1, 2, 3), (8, 5, 7), (6, 9, 1)])
@pytest.mark.parametrize(("reduce", "oracle"), [(torch.add, np.sum), (torch.maximum, np.max)])
def test_reduce_windows_matches_numpy(widths, reduce, oracle):
    values = create_noise(2, 10, 9, 11)
    expected = oracle(sliding_window_view(values, widths, (1, 2, 3)), (4, 5, 6))
    np.testing.assert_allclose(
        reduce_windows(torch.tensor(values), widths, reduce), expected, atol=1e-4
    )


def test_compute_sum_variance_matches_simulation():
    noise = create_noise(200_000, 5)
    correlated = (noise[:, 1:] + noise[:, :-1]) / 2**0.5
    variance = compute_sum_variance([np.array([1, 0.5])], [4])
    assert variance == pytest.approx(correlated.sum(1).var(), rel=0.01)


def test_fit_background_selects_only_dark_noise():
    tiles = torch.tensor(create_noise(6, 1, 20, 20, 20))
    ramp = torch.linspace(0, 2, 20)
    tiles[1] += ramp
    tiles[2] += 10
    tiles[3, :, 8:11, 8:11, 8:11] += 3
    tiles[4, :, 5:15, 5:15] += 0.5
    tiles[5, 0, 0, 0, 0] = torch.nan
    is_background, fit = fit_background(tiles, 0, WHITE)
    assert is_background.tolist() == [True, True, False, False, False, False]
    assert (fit[1] - ramp).std() < 0.06


def test_denoise_patches_skips_background(monkeypatch):
    monkeypatch.delattr(filtering.TileFilter, "_filter_components")
    assert denoise_with_white_noise(create_noise(50, 50, 50), 1).std() < 0.03


def test_smooth_flat_regions_preserves_faint_structures():
    tissue = torch.full((1, 24, 24, 24), 5.0)
    tissue[:, 16:] += 1
    tissue[:, 6:8, 6:8, 6:8] += 1
    assert (postprocessing.smooth_flat_regions(tissue, 0) - tissue).abs().max() < 0.02


def test_compute_structure_correction_restores_only_coherent_residual():
    estimate = torch.full((1, 30, 30, 30), 10.0)
    noisy = estimate + torch.tensor(create_noise(1, 30, 30, 30))
    noisy[0, 4:7, 4:7, 4:7] += 2
    correction = postprocessing.compute_structure_correction(estimate, noisy, 0, WHITE)[0]
    assert 1 < correction[4:7, 4:7, 4:7].mean() < 2
    assert correction[12:].std() < 0.03
    assert not postprocessing.compute_structure_correction(estimate, noisy, 10, WHITE).any()
