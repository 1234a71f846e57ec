import threading
from functools import partial

import dask.array as da
import numpy as np
import pytest
import tensorly as tl
import torch
from oracles import blobs, compute_oracle_error, compute_reference_estimate, noisy_blobs
from tensorly.decomposition import tucker as hooi
from tensorly.tucker_tensor import TuckerTensor

import napari_hosvd as nh
from napari_hosvd.core.tucker.solver import OneStepSolver

SHAPE, RANKS = (40, 36, 30), (12, 10, 8)


def fit_once(data, ranks, device):
    return nh.one_step_hosvd(data, ranks, device=device).to_tensor()


def fit_with_tuner(data, ranks, device):
    tuner = nh.RankTuner(data, device=device)
    tuner.fit([1] * data.ndim)
    return tuner.fit(ranks).to_tensor()


def fit_with_denoise(data, ranks, device):
    return nh.denoise(data, ranks=ranks, device=device).data


@pytest.fixture(params=[fit_once, fit_with_tuner, fit_with_denoise])
def fit(request, device):
    def run_fit(data, ranks):
        has_no_double = device == "mps" and data.dtype in (np.float64, np.complex128)
        return request.param(data, ranks, "auto" if has_no_double else device)

    return run_fit


def make_read_only(array):
    array.flags.writeable = False
    return array


INPUT_TRANSFORMS = {
    "noisy": lambda y: y,
    "float64": lambda y: y.astype(np.float64),
    "offset 1e3": lambda y: y + np.float32(1e3),
    "offset 3e4": lambda y: y + np.float32(3e4),
    "float64 offset 1e9": lambda y: y.astype(np.float64) + 1e9,
    "near 1e20": lambda y: y * np.float32(1e20),
    "near 1e36": lambda y: y * np.float32(1e36),
    "near 1e-25": lambda y: y * np.float32(1e-25),
    "int16 near 30000": lambda y: (30000 + 20 * y).astype(np.int16),
    "uint16": lambda y: (40000 + 1000 * y).astype(np.uint16),
    "bool": lambda y: y > 0.5,
    "float16": lambda y: y.astype(np.float16),
    "big-endian": lambda y: y.astype(">f4"),
    "flipped": lambda y: y[::-1, :, ::-1],
    "Fortran": np.asfortranarray,
    "read-only": make_read_only,
    "zero margins": lambda y: np.pad(y[5:-5, 5:-5, 5:-5], 5),
    "complex": lambda y: y * np.exp(1j * 3 * y[::-1]),
    "clean": lambda y: blobs(SHAPE).astype(np.float32),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", INPUT_TRANSFORMS)
def test_fit_matches_oracle(fit, kind):
    data = INPUT_TRANSFORMS[kind](noisy_blobs(SHAPE))
    before = data.copy()
    estimate = fit(data, RANKS)
    assert compute_oracle_error(estimate, data, RANKS) < 0.02
    assert estimate.dtype == (data.dtype if kind[:7] in ("float64", "complex") else np.float32)
    np.testing.assert_array_equal(data, before)


@pytest.mark.parametrize("kind", [kind for kind in INPUT_TRANSFORMS if kind != "clean"])
def test_fit_matches_oracle_with_long_axes(device, kind):
    data, ranks = INPUT_TRANSFORMS[kind](noisy_blobs((140, 130, 14))), (40, 30, 4)
    estimate = fit_once(data, ranks, "auto" if device == "mps" else device)
    assert compute_oracle_error(estimate, data, ranks) < 0.02


@pytest.mark.parametrize("level", [0, 1e-120, 3, 1e120])
def test_fit_preserves_constant_with_long_axes(fit, level):
    data = np.full((140, 130, 3), float(level))
    np.testing.assert_allclose(fit(data, (9, 9, 2)), data, rtol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "rank"), [("f4", 8), ("f4", 10), ("f4", 11), ("f8", 12), ("f8", 16), ("f8", 19)]
)
def test_fit_resolves_small_singular_values(fit, dtype, rank):
    data = blobs(SHAPE, width=0.6).astype(dtype)
    assert compute_oracle_error(fit(data, [rank] * 3), data, [rank] * 3) < 0.02


@pytest.mark.parametrize("seed", range(25))
def test_fit_matches_oracle_on_random_shapes(fit, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 12, rng.integers(2, 6))
    ranks = rng.integers(1, shape + 1)
    data = rng.normal(size=shape)
    np.testing.assert_allclose(fit(data, ranks), compute_reference_estimate(data, ranks), atol=1e-8)


def test_fit_matches_oracle_with_threads(fit):
    data, threads = noisy_blobs((130, 90, 101)), threading.active_count()
    assert compute_oracle_error(fit(data, (20, 15, 17)), data, (20, 15, 17)) < 0.02
    assert threading.active_count() == threads


@pytest.mark.parametrize("offset", [5, 10, 15, 20])
def test_fit_matches_oracle_under_small_offset(fit, offset):
    data = (offset + np.random.default_rng(offset).normal(size=(90, 50, 40))).astype(np.float32)
    assert compute_oracle_error(fit(data, (60, 40, 30)), data, (60, 40, 30)) < 0.02


def test_one_step_hosvd_differs_from_hooi_sweep():
    data = np.random.default_rng(0).normal(size=(9, 8, 7))
    estimate = nh.one_step_hosvd(data, (3, 3, 3)).to_tensor()
    sweep = hooi(data, rank=[3, 3, 3], n_iter_max=1).to_tensor()
    assert np.linalg.norm(estimate - sweep) > 0.05 * np.linalg.norm(estimate)


@pytest.mark.parametrize("shape", [(30, 20), (200_000, 6)])
def test_fit_of_matrix_is_truncated_svd(fit, shape):
    data = np.random.default_rng(0).normal(size=shape)
    u, s, vt = np.linalg.svd(data, full_matrices=False)
    np.testing.assert_allclose(fit(data, (4, 4)), u[:, :4] * s[:4] @ vt[:4], atol=1e-8)


@pytest.mark.parametrize("ranks", [RANKS, (30, 2, 2), SHAPE])
def test_one_step_hosvd_returns_tucker_tensor(ranks, device):
    tucker = nh.one_step_hosvd(noisy_blobs(SHAPE), ranks, device=device)
    core, factors = tucker
    assert isinstance(tucker, TuckerTensor)
    assert (core.shape, tucker.rank, tucker.shape) == (ranks, ranks, SHAPE)
    for factor in factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-5)
    np.testing.assert_allclose(tl.tucker_to_tensor(tucker), tucker.to_tensor(), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 7])
def test_fit_preserves_constant(fit, value):
    data = np.full(SHAPE, value, np.float32)
    np.testing.assert_allclose(fit(data, RANKS), data, atol=1e-4)


def test_fit_of_rank_deficient_data_is_deterministic(fit):
    data = blobs(SHAPE, count=3).astype(np.float32)
    np.testing.assert_allclose(fit(data, RANKS), data, atol=1e-4)
    np.testing.assert_array_equal(fit(data, (30, 2, 2)), fit(data, (30, 2, 2)))


def compute_masked_error_ratio(clean, noisy, missing, ranks, device="auto"):
    masked = nh.denoise(np.where(missing, np.nan, noisy), ranks=ranks, device=device)
    np.testing.assert_array_equal(np.isnan(masked.data), missing)
    np.testing.assert_array_equal(np.isnan(masked.residual), missing)
    unmasked = nh.denoise(noisy, ranks=ranks, device=device)
    masked_error, unmasked_error = (
        np.linalg.norm((r.data - clean)[~missing]) for r in (masked, unmasked)
    )
    return masked_error / unmasked_error


def test_denoise_preserves_scattered_nan(device):
    missing = np.random.default_rng(0).random(SHAPE) < 0.01
    clean, noisy = 100 + blobs(SHAPE), 100 + noisy_blobs(SHAPE)
    assert compute_masked_error_ratio(clean, noisy, missing, (20, 20, 20), device) < 1.1


def test_denoise_handles_nan_background():
    clean = 1000 + nh.load_sample("icbm152").data[::2, ::2, ::2].astype(np.float32)
    noisy = clean + np.random.default_rng(0).normal(0, 10, clean.shape).astype(np.float32)
    assert compute_masked_error_ratio(clean, noisy, clean == 1000, (40, 40, 40)) < 1.05


def test_denoise_residual_and_compression(device):
    data = noisy_blobs(SHAPE)
    result = nh.denoise(data, ranks=RANKS, device=device)
    np.testing.assert_array_equal(result.residual, data - result.data)
    assert result.ranks == RANKS
    assert result.compression == data.size / (12 * 10 * 8 + 40 * 12 + 36 * 10 + 30 * 8)


@pytest.mark.parametrize(
    ("data", "ranks", "message"),
    [
        (np.ones((4, 5, 6)), (2, 2), "needs 3 ranks"),
        (np.ones((4, 5, 6)), (2, 10**9, 2), "axis 1 must be between 1 and its length, 5"),
        (np.ones((4, 5, 6)), (0, 2, 2), "axis 0"),
        (np.ones((4, 5, 6)), (2.5, 2, 2), "must be integers"),
        (np.ones((4, 5, 6)), 2, "one per axis"),
        (np.ones((4, 0, 6)), (1, 1, 1), "empty"),
        (np.ones(4), (1,), "at least 2 axes"),
        (np.full((3, 3), "a"), (1, 1), "numbers"),
        ([[1, 2], [3]], (1, 1), "rectangular"),
        (np.full((3, 3), np.nan), (1, 1), "no finite voxel"),
        (np.full((3, 3), 1e200), (1, 1), "rescale"),
    ],
)
def test_denoise_rejects_invalid_input(data, ranks, message):
    with pytest.raises(nh.InputError, match=message):
        nh.denoise(data, ranks=ranks)


def test_denoise_rejects_oversized_input():
    oversized = np.broadcast_to(np.float32(1), (8000, 8000, 8000))
    for options in ({"ranks": (5, 5, 5)}, {}):
        with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB.*Dask"):
            nh.denoise(oversized, **options)


def test_one_step_hosvd_preserves_global_settings():
    data = noisy_blobs(SHAPE)
    before = tl.get_backend(), torch.get_num_threads(), torch.get_default_dtype()
    expected = nh.one_step_hosvd(data, RANKS).to_tensor()
    assert (tl.get_backend(), torch.get_num_threads(), torch.get_default_dtype()) == before
    with tl.backend_context("pytorch"):
        np.testing.assert_array_equal(nh.one_step_hosvd(data, RANKS).to_tensor(), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("shape", "ranks"), [((60, 50, 4), (12, 9, 2)), ((90, 7, 6), (20, 5, 5))])
def test_fit_matches_oracle_with_tall_unfoldings(fit, shape, ranks, dtype):
    data = noisy_blobs(shape, sigma=1e-3).astype(dtype) + 50
    assert compute_oracle_error(fit(data, ranks), data, ranks) < 0.02


@pytest.mark.parametrize("solver_type", [nh.RankTuner, OneStepSolver])
@pytest.mark.parametrize("kind", ["noisy", "complex", "near 1e20"])
@pytest.mark.parametrize(
    "region", [np.s_[7:8, :, :], np.s_[:, -1:, :], np.s_[:, :, 3:4], np.s_[2:30:2, 5:9, 1:]]
)
def test_reconstruct_region_matches_oracle(solver_type, kind, region, device):
    data = INPUT_TRANSFORMS[kind](noisy_blobs(SHAPE))
    solver = solver_type(data, device="auto" if device == "mps" else device)
    for ranks in (RANKS, (30, 2, 2), RANKS):
        expected = compute_reference_estimate(data, ranks)[region]
        tucker = solver.fit(ranks)
        for actual in (solver.reconstruct_region(ranks, region), tucker.reconstruct_region(region)):
            assert (actual.shape, actual.dtype) == (expected.shape, tucker.dtype)
            assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(
                data[region] - expected
            )


@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[1, :, :], np.s_[50:, :, :], 3])
def test_reconstruct_region_rejects_invalid_region(region):
    with pytest.raises(nh.InputError, match="one non-empty slice per axis"):
        nh.RankTuner(noisy_blobs(SHAPE)).reconstruct_region(RANKS, region)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, da.from_array])
def test_tucker_applies_lower_bound(convert):
    tucker = nh.one_step_hosvd(convert(noisy_blobs(SHAPE)), RANKS)
    unclamped = np.asarray(tucker.to_tensor())
    assert unclamped.min() < 0
    tucker.lower_bound = 0.25
    np.testing.assert_array_equal(tucker.to_tensor(), unclamped.clip(0.25))
    assert tucker.reconstruct_region(np.s_[:2, :, :]).min() == 0.25


@pytest.mark.parametrize(
    "call",
    [
        partial(nh.one_step_hosvd, ranks=RANKS),
        partial(nh.plain_hosvd, ranks=RANKS),
        nh.RankTuner,
        nh.wavelet_smooth,
        *(partial(f, reference=blobs(SHAPE)) for f in (nh.relative_error, nh.psnr, nh.ssim)),
    ],
)
def test_progress_can_cancel(call):
    def cancel(done, total):
        raise nh.Cancelled

    with pytest.raises(nh.Cancelled):
        call(noisy_blobs(SHAPE), progress=cancel)
