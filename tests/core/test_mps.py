"""The public API on an emulated MPS device gives the results of the CPU."""

from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import torch
from emulated_mps import emulate_mps
from oracles import blobs, noisy_blobs

import napari_hosvd as nh

SHAPE, RANKS = (20, 18, 16), (6, 5, 4)
REFERENCE = blobs(SHAPE)  # float64
MASK = (REFERENCE > 0.1).astype(np.float64)
RICIAN = {"sigma": 0.1, "noise": "rician"}

CALLS = {
    "denoise": lambda x: nh.denoise(x, ranks=RANKS).residual,
    "denoise automatic": lambda x: nh.denoise(x).data,
    "denoise rician": lambda x: nh.denoise(x, **RICIAN).data,
    "denoise compression": lambda x: nh.denoise(x, compression=8).data,
    "denoise_patches": lambda x: nh.denoise_patches(x, mask=MASK, **RICIAN).residual,
    "RankTuner": lambda x: nh.RankTuner(x).fit(RANKS).to_tensor(),
    "reconstruct_region": lambda x: nh.RankTuner(x).reconstruct_region(RANKS, np.s_[2:3, :, :]),
    "plain_hosvd": lambda x: nh.plain_hosvd(x, RANKS).to_tensor(),
    "hooi": lambda x: nh.hooi(x, RANKS).to_tensor(),
    "wavelet_smooth": lambda x: nh.wavelet_smooth(x, wavelet="db2"),
    "add_noise": lambda x: nh.add_noise(x, sigma=0.1, seed=0),
    "estimate_noise": lambda x: nh.estimate_noise(x).sigma,
    "relative_error": lambda x: nh.relative_error(x, REFERENCE, mask=MASK),
    "psnr": lambda x: nh.psnr(x, REFERENCE.astype(np.float32), mask=MASK),
    "ssim": lambda x: nh.ssim(x, REFERENCE.astype(np.float32), mask=MASK),
    "split_error": lambda x: nh.split_error(nh.denoise(x, ranks=RANKS), REFERENCE),
    "trade_off measured": lambda x: nh.trade_off(x, reference=REFERENCE).errors(RANKS),
    "trade_off estimated": lambda x: nh.trade_off(x, sigma=0.1).errors(RANKS),
    "residual_structure": lambda x: nh.residual_structure(nh.denoise(x, ranks=RANKS)),
    "sweep": lambda x: nh.sweep(x, levels=[0.1], ranks=[4], wavelets=["db2"]).cells[0].denoised,
    "complete_tensor": lambda x: nh.complete_tensor(x, REFERENCE > 4, ranks=RANKS).data,
    "compute_roi_statistics": lambda x: nh.compute_roi_statistics(x, MASK)[1].mean,
}
LAZY_CALLS = ["denoise", "denoise rician", "denoise_patches", "add_noise", "psnr"]


def assert_close(actual, expected):
    if isinstance(actual, torch.Tensor):
        actual = actual.cpu()
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert np.linalg.norm(actual - expected) <= 0.02 * np.linalg.norm(expected)


def check_call(name, data, convert=lambda x: x):
    expected = np.asarray(CALLS[name](data))
    with emulate_mps() as unlocked_calls:
        assert_close(CALLS[name](convert(data)), expected)
    assert unlocked_calls == set()


def test_emulation_has_the_restrictions_of_mps():
    with emulate_mps():
        tensor = torch.ones(2, device="mps")
        assert nh.denoise(noisy_blobs(SHAPE), ranks=RANKS).device == "mps"
        with pytest.raises(TypeError, match="float64"):
            tensor.double()
        with pytest.raises(TypeError, match="numpy"):
            tensor.numpy()
        with pytest.raises(RuntimeError, match="same device"):
            tensor + torch.ones(2)


@pytest.mark.parametrize("name", CALLS)
def test_mps_numpy_input(name):
    check_call(name, noisy_blobs(SHAPE))


@pytest.mark.parametrize("name", CALLS)
def test_mps_tensor_input(name):
    check_call(name, noisy_blobs(SHAPE), lambda x: torch.from_numpy(x).to("mps"))


@pytest.mark.parametrize("name", LAZY_CALLS)
def test_mps_lazy_input(name, monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.backend.chunked.LARGEST_BLOCK", 8000)
    check_call(name, noisy_blobs(SHAPE), lambda x: da.from_array(x, 10))


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "transform",
    [lambda x: x.astype(">f8"), lambda x: x * np.float32(1e20), lambda x: x + np.float32(3e4)],
)
def test_mps_data_that_needs_float64(transform, is_lazy, monkeypatch):
    monkeypatch.setattr("napari_hosvd.core.backend.chunked.LARGEST_BLOCK", 8000)
    data = transform(noisy_blobs(SHAPE))
    expected = nh.denoise(data, ranks=RANKS).residual.astype(float)
    with emulate_mps():
        assert_close(
            nh.denoise(da.from_array(data, 10) if is_lazy else data, ranks=RANKS).residual, expected
        )


def test_mps_rejects_float64_when_named():
    with emulate_mps(), pytest.raises(nh.InputError, match="no float64"):
        nh.denoise(REFERENCE.astype(">f8"), ranks=RANKS, device="mps")


def test_mps_concurrent_calls():
    data = noisy_blobs(SHAPE)
    expected = CALLS["denoise"](data)
    with emulate_mps() as unlocked_calls, ThreadPoolExecutor(3) as pool:
        for residual in pool.map(CALLS["denoise"], [data] * 6):
            assert_close(residual, expected)
    assert unlocked_calls == set()
