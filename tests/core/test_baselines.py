from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import tensorly
import torch
from tensorly.decomposition import tucker

import napari_hosvd as nh

BASELINES = [nh.plain_hosvd, nh.hooi]


def create_noisy_tensor(shape=(12, 10, 9), seed=0):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(length, 3)) for length in shape]
    return tensorly.cp_to_tensor((None, parts)) + 2 * rng.normal(size=shape)


def compute_distance(a, b):
    return np.linalg.norm(np.asarray(a, complex) - b) / np.linalg.norm(np.asarray(b, complex))


@pytest.mark.parametrize("shape", [(12, 10, 9), (5, 6, 7, 8), (40, 4, 5)])
def test_plain_hosvd_matches_svd(shape, device):
    data = create_noisy_tensor(shape).astype(np.float32)
    ranks = (3, 2, 4, 3)[: len(shape)]
    expected = data
    for axis, rank in enumerate(ranks):
        vectors = np.linalg.svd(tensorly.unfold(data, axis))[0][:, :rank]
        expected = tensorly.tenalg.mode_dot(expected, vectors @ vectors.T, axis)
    assert compute_distance(nh.plain_hosvd(data, ranks, device=device).to_tensor(), expected) < 1e-4


def test_hooi_matches_tensorly(device):
    data, ranks = create_noisy_tensor().astype(np.float32), (2, 3, 3)
    plain, one_step, iterated = (
        compute_distance(fit(data, ranks, device=device).to_tensor(), data)
        for fit in (nh.plain_hosvd, nh.one_step_hosvd, nh.hooi)
    )
    assert iterated < one_step < plain
    assert iterated == pytest.approx(
        compute_distance(tucker(data, ranks).to_tensor(), data), abs=2e-4
    )


def test_hooi_preserves_backend_in_all_threads():
    def get_backend_in_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(tensorly.get_backend).result()

    backends = []
    nh.hooi(
        create_noisy_tensor(),
        (2, 3, 3),
        progress=lambda *_: backends.append(get_backend_in_new_thread()),
    )
    assert {*backends, get_backend_in_new_thread(), tensorly.get_backend()} == {"numpy"}
    assert len(backends) > 1


def test_hooi_can_be_cancelled():
    def cancel(done, total):
        raise nh.Cancelled

    with pytest.raises(nh.Cancelled):
        nh.hooi(create_noisy_tensor(), (2, 3, 3), progress=cancel)


@pytest.mark.parametrize("fit", [*BASELINES, nh.one_step_hosvd])
@pytest.mark.parametrize("ranks", [(4, 4), (4, 7)])
def test_fit_of_matrix_is_truncated_svd(fit, ranks):
    data = create_noisy_tensor((30, 12))
    left, values, right = np.linalg.svd(data, full_matrices=False)
    assert (
        compute_distance(fit(data, ranks).to_tensor(), left[:, :4] * values[:4] @ right[:4]) < 1e-9
    )


@pytest.mark.parametrize("fit", BASELINES)
def test_baselines_keep_tensor_on_its_device(fit, device):
    data = torch.tensor(create_noisy_tensor(), dtype=torch.float32, device=device)
    result = fit(data, (2, 3, 3))
    assert {part.device for part in (result.core, *result.factors)} == {data.device}


@pytest.mark.parametrize("fit", BASELINES)
@pytest.mark.parametrize("factor", [1e20, 1e-20, 1j])
def test_baselines_are_scale_invariant(fit, factor):
    data = create_noisy_tensor().astype(np.float32)
    scaled = fit(data * factor, (2, 3, 3)).to_tensor()
    assert compute_distance(scaled / factor, fit(data, (2, 3, 3)).to_tensor()) < 1e-3


@pytest.mark.parametrize("fit", BASELINES)
@pytest.mark.parametrize("ranks", [(2, 3, 3), (12, 2, 1), (12, 10, 9)])
def test_baselines_handle_degenerate_input(fit, ranks):
    incomplete = create_noisy_tensor()
    incomplete[2:4] = np.nan
    for data in (np.zeros(incomplete.shape), np.full(incomplete.shape, 7, ">i2"), incomplete):
        result = fit(data, ranks)
        assert result.core.shape == ranks
        assert np.isfinite(result.to_tensor()).all()
        np.testing.assert_array_equal(result.to_tensor(), fit(data, ranks).to_tensor())


@pytest.mark.parametrize("fit", BASELINES)
def test_baselines_reject_invalid_ranks(fit):
    with pytest.raises(nh.InputError, match="between 1 and its length"):
        fit(create_noisy_tensor(), (2, 3, 99))


def test_baselines_with_lazy_input():
    data = create_noisy_tensor()
    lazy = da.from_array(data, chunks=5)
    result = nh.plain_hosvd(lazy, (2, 3, 3)).to_tensor().compute()
    assert compute_distance(result, nh.plain_hosvd(data, (2, 3, 3)).to_tensor()) < 1e-6
    with pytest.raises(nh.InputError, match="in memory"):
        nh.hooi(lazy, (2, 3, 3))
