import gc
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from oracles import blobs, compute_oracle_error, noisy_blobs

import napari_hosvd as nh

SHAPE, RANKS = (50, 44, 40), (14, 12, 10)
CHUNKINGS = [(16, 16, 16), (1, 44, 40), (50, 44, 3), ((3, 30, 17), (44,), (1, 39)), SHAPE]


@pytest.fixture(autouse=True)
def scratch_directory(monkeypatch, tmp_path):
    """Shrink the blocks, so that these volumes use the out-of-core path."""
    monkeypatch.setattr("napari_hosvd.core.backend.chunked.LARGEST_BLOCK", 40_000)
    directory = tmp_path / "scratch"
    directory.mkdir()
    with dask.config.set({"temporary-directory": str(directory)}):
        yield directory


def compute_relative_error(lazy, expected):
    return np.linalg.norm(lazy.compute() - expected) / np.linalg.norm(expected)


def create_counting_array(data, chunks):
    reads = Counter()

    def count_read(block, block_id=None):
        reads[block_id] += 1
        return block

    return da.from_array(data, chunks).map_blocks(count_read, meta=data[:0, :0, :0]), reads


@pytest.mark.parametrize("chunks", CHUNKINGS)
def test_denoise_reads_each_chunk_once(chunks):
    data = noisy_blobs(SHAPE)
    lazy, reads = create_counting_array(data, chunks)
    result, expected = nh.denoise(lazy, ranks=RANKS), nh.denoise(data, ranks=RANKS)
    assert set(reads.values()) == {1}
    assert isinstance(result.data, da.Array)
    assert compute_relative_error(result.data, expected.data) < 1e-4
    assert compute_relative_error(result.residual, expected.residual) < 1e-3


@pytest.mark.parametrize(
    "transform",
    [
        lambda y: (30000 + 20 * y).astype(">i2"),
        lambda y: y * np.float32(1e20),
        lambda y: y.astype(float) + 1e9,
        lambda y: y * 1j**y,
    ],
)
def test_one_step_hosvd_matches_oracle(transform):
    data = transform(noisy_blobs(SHAPE))
    tucker = nh.one_step_hosvd(da.from_array(data, 16), RANKS)
    assert compute_oracle_error(tucker.to_tensor().compute(), data, RANKS) < 0.02


@pytest.mark.parametrize(
    ("shape", "ranks"), [((300, 90), (7, 7)), ((6, 20, 18, 16), (3, 9, 8, 7)), (SHAPE, (40, 2, 2))]
)
def test_denoise_supports_other_orders(shape, ranks):
    data = noisy_blobs(shape)
    lazy = nh.denoise(da.from_array(data, 11), ranks=ranks).data
    assert compute_relative_error(lazy, nh.denoise(data, ranks=ranks).data) < 1e-4


@pytest.mark.parametrize("options", [{}, {"sigma": 0.1}, {"compression": 8}, {"max_error": 0.09}])
def test_denoise_selects_ranks_of_zarr_array(options):
    data = noisy_blobs(SHAPE)
    result = nh.denoise(zarr.array(data, chunks=(10, 20, 20)), **options)
    expected = nh.denoise(data, **options)
    assert result.ranks == expected.ranks
    assert compute_relative_error(result.data, expected.data) < 1e-3


def test_denoise_rician_is_independent_of_blocks():
    data = nh.add_noise(blobs(SHAPE).astype(np.float32), level=0.3, model="rician", seed=0)
    lazy = nh.denoise(da.from_array(data, 16), ranks=RANKS, noise="rician").data
    assert compute_relative_error(lazy, nh.denoise(data, ranks=RANKS, noise="rician").data) < 1e-3


def test_denoise_keeps_large_core_on_disk(monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.backend.disk_tensor.get_available_bytes", lambda: 0)
    data = noisy_blobs(SHAPE)
    result = nh.denoise(da.from_array(data, 16), ranks=(40, 40, 30))
    assert isinstance(result.tucker.core, da.Array)
    region = np.s_[3:4, :, :]
    assert (
        compute_relative_error(result.data[region], result.tucker.reconstruct_region(region)) < 1e-5
    )
    assert compute_relative_error(result.data, nh.denoise(data, ranks=(40, 40, 30)).data) < 1e-3


@pytest.mark.parametrize(
    "index",
    [
        7,
        -1,
        np.s_[:, 5],
        np.s_[..., 3],
        np.s_[3:40, 2, -9:],
        np.s_[::-2],
        np.s_[[1, 5]],
        np.s_[4:4],
    ],
)
def test_denoise_slices_read_no_source_chunk(index):
    lazy, reads = create_counting_array(noisy_blobs(SHAPE), 16)
    result = nh.denoise(lazy, ranks=RANKS)
    reads.clear()
    part = result.data[index].compute()
    assert not reads
    np.testing.assert_allclose(part, result.data.compute()[index], atol=1e-5)


def test_denoise_residual_slice_reads_only_its_chunks():
    lazy, reads = create_counting_array(noisy_blobs(SHAPE), 16)
    result = nh.denoise(lazy, ranks=RANKS)
    reads.clear()
    result.residual[:, 20].compute()
    assert {block[1] for block in reads} == {1}


def test_denoise_preserves_nan():
    data = noisy_blobs(SHAPE)
    data[np.random.default_rng(0).random(SHAPE) < 0.01] = np.nan
    result = nh.denoise(da.from_array(data, 16), ranks=RANKS).data.compute()
    np.testing.assert_allclose(result, nh.denoise(data, ranks=RANKS).data, atol=0.1)


def test_denoise_deletes_scratch_files(scratch_directory):
    lazy = da.from_array(noisy_blobs(SHAPE), 16)

    def cancel(done, total):
        raise nh.Cancelled

    result = nh.denoise(lazy, ranks=RANKS)
    assert not list(scratch_directory.iterdir())
    with dask.config.set(scheduler="synchronous"), pytest.raises(nh.Cancelled):
        nh.denoise(lazy, ranks=RANKS, progress=cancel)
    gc.collect()
    assert not list(scratch_directory.iterdir())
    assert result.data[0].compute().shape == SHAPE[1:]


@pytest.mark.parametrize("shape", [(150, 24, 20), (5, 230, 14, 14)])
def test_denoise_patches_is_independent_of_blocks(shape):
    data = noisy_blobs(shape)
    mask = np.random.default_rng(0).random(shape[-3:]) < 0.9
    result = nh.denoise_patches(da.from_array(data, 9), sigma=0.1, mask=mask)
    expected = nh.denoise_patches(data, sigma=0.1, mask=mask)
    assert result.data.npartitions > 1
    assert np.abs(result.data.compute() - expected.data).max() < 0.01


def test_denoise_runs_on_cluster():
    distributed = pytest.importorskip("distributed")
    data = noisy_blobs(SHAPE)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        result = nh.denoise(da.from_array(data, 16), ranks=RANKS, progress=lambda *steps: None)
        assert compute_relative_error(result.data, nh.denoise(data, ranks=RANKS).data) < 1e-4
