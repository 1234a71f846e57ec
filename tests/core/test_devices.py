import numpy as np
import pytest
import torch
from oracles import blobs, compute_oracle_error, noisy_blobs

import napari_hosvd as nh
from napari_hosvd.core.backend import devices, gram, kernels, linalg, purification
from napari_hosvd.core.tucker import initial
from napari_hosvd.core.tucker.solver import OneStepSolver

SHAPE, RANKS = (24, 20, 18), (8, 7, 6)


@pytest.fixture
def torch_kernels(monkeypatch):
    """Run the products of a GPU on the CPU."""
    for module in (gram, kernels, linalg):
        monkeypatch.setattr(module, "get_array_module", lambda x: torch)


@pytest.fixture
def purification_results(monkeypatch, request, device):
    """Enable purification on every device, and record whether each attempt converged."""
    if device == "mps":
        pytest.skip("purification needs float64")
    request.getfixturevalue("torch_kernels")
    results, compute = [], purification.compute_leading_eigenspaces

    def record_result(grams, ranks):
        bases = compute(grams, ranks)
        results.append(bases is not None)
        return bases

    monkeypatch.setattr(purification, "supports_purification", lambda device: True)
    monkeypatch.setattr(purification, "compute_leading_eigenspaces", record_result)
    return results


def test_denoise_keeps_tensor_on_its_device(device):
    data = torch.from_numpy(noisy_blobs(SHAPE)).to(device).requires_grad_()
    result = nh.denoise(data, ranks=RANKS)
    tuner = nh.RankTuner(data)
    for tensor in (result.data, result.residual, result.tucker.core, *result.tucker.factors):
        assert (tensor.device, tensor.dtype) == (data.device, torch.float32)
    assert tuner.full_core.device == tuner.fit(RANKS).to_tensor().device == data.device


def test_denoise_ignores_default_device():
    values = noisy_blobs(SHAPE)
    values[0, 0, 0] = np.nan
    data = torch.from_numpy(values)
    expected = nh.denoise(data, ranks=RANKS).data
    with torch.device("meta"):
        torch.testing.assert_close(nh.denoise(data, ranks=RANKS).data, expected, equal_nan=True)


def test_linalg_keeps_results_on_device():
    factors = [np.eye(p, r) for p, r in zip(SHAPE, RANKS, strict=True)]
    data = torch.empty(SHAPE, device="meta")
    core = linalg.project_tensor(data, factors)
    residual = linalg.subtract_tensors(data, linalg.expand_core(core, factors))
    assert (core.device.type, core.shape) == ("meta", RANKS)
    assert (residual.device.type, residual.shape) == ("meta", SHAPE)


@pytest.mark.parametrize("transform", [lambda y: y, lambda y: y + 1e3, lambda y: y * 1j**y])
def test_fit_with_torch_kernels_matches_oracle(torch_kernels, transform):
    data = transform(noisy_blobs(SHAPE))
    for fitted in (nh.one_step_hosvd(data, RANKS), nh.RankTuner(data).fit(RANKS)):
        assert compute_oracle_error(fitted.to_tensor(), data, RANKS) < 0.02


@pytest.mark.parametrize(
    ("available", "dtype", "expected"),
    [
        (["cuda:0", "mps", "cpu"], "f4", "cuda:0"),
        (["mps", "cpu"], "f4", "mps"),
        (["mps", "cpu"], "f8", "cpu"),
        (["mps", "cpu"], ">f8", "cpu"),
        (["mps", "cpu"], "c16", "cpu"),
        (["cpu"], "f4", "cpu"),
    ],
)
def test_resolve_device_selects_fastest(monkeypatch, available, dtype, expected):
    monkeypatch.setattr(devices, "list_available_devices", lambda: available)
    monkeypatch.setattr(devices, "probe_device", lambda name: None)
    assert str(devices.resolve_device("auto", np.ones(1, dtype))) == expected


@pytest.mark.parametrize("name", ["cuda:99", "tpu", ""])
def test_resolve_device_rejects_unknown_name(name):
    with pytest.raises(nh.InputError, match=f"'{name}' is not available"):
        nh.one_step_hosvd(np.ones((3, 3)), (1, 1), device=name)


@pytest.fixture
def exhausted_gpu(monkeypatch):
    original_to_tensor = initial.to_tensor

    def to_tensor(data, device):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return original_to_tensor(data, device)

    monkeypatch.setattr(devices, "list_available_devices", lambda: ["cuda:0", "cpu"])
    monkeypatch.setattr(devices, "probe_device", lambda name: None)
    monkeypatch.setattr(initial, "to_tensor", to_tensor)


@pytest.mark.usefixtures("exhausted_gpu")
def test_denoise_falls_back_to_cpu_on_mocked_oom():
    data = noisy_blobs(SHAPE)
    with pytest.warns(UserWarning, match="finishing on the CPU"):
        result = nh.denoise(data, ranks=RANKS)
    assert result.device == "cpu"
    assert compute_oracle_error(result.data, data, RANKS) < 0.02
    with pytest.raises(MemoryError, match="'cuda' ran out of memory"):
        nh.denoise(data, ranks=RANKS, device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("denoise", [nh.denoise, nh.denoise_patches])
def test_denoise_falls_back_to_cpu_on_cuda_oom(denoise):
    data = noisy_blobs((200, 160, 120))
    gpu_result = denoise(data, sigma=0.1).data
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + data.nbytes
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        with pytest.warns(UserWarning, match="finishing on the CPU"):
            result = denoise(data, sigma=0.1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert result.device == "cpu"
    assert np.std(result.data - gpu_result) < 0.02 * np.std(result.residual)


def test_resolve_device_skips_card_without_kernels(monkeypatch):
    create_ones = torch.ones

    def fail_on_cuda(*shape, device="cpu"):
        if device != "cpu":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return create_ones(*shape)

    monkeypatch.setattr(devices, "list_available_devices", lambda: ["cuda:0", "cpu"])
    monkeypatch.setattr(devices, "probe_device", devices.probe_device.__wrapped__)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    assert devices.resolve_device("auto") == devices.CPU
    with pytest.raises(nh.InputError, match=r"'cuda' cannot be used .*no kernel image"):
        devices.resolve_device("cuda")


@pytest.mark.usefixtures("exhausted_gpu")
def test_run_on_device_falls_back_on_missing_operator():
    def run_on_cpu_only(device):
        if device != devices.CPU:
            raise NotImplementedError
        return device

    with pytest.warns(UserWarning, match="lacks an operator"):
        assert devices.run_on_device(run_on_cpu_only, "auto") == devices.CPU
    with pytest.raises(nh.InputError, match="lacks an operator"):
        devices.run_on_device(run_on_cpu_only, "cuda")


@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("ranks", [RANKS, (17, 1, 17), (20, 19, 18)])
def test_purification_matches_oracle(purification_results, device, ranks, offset):
    data = noisy_blobs(SHAPE).astype(np.float64) + offset
    tucker = nh.one_step_hosvd(data, ranks, device=device)
    assert purification_results == [True, True]
    assert compute_oracle_error(tucker.to_tensor(), data, ranks) < 1e-5
    for factor in tucker.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)


@pytest.mark.parametrize(
    "data",
    [np.zeros(SHAPE), np.full(SHAPE, 3.0), blobs(SHAPE, count=3), np.pad(blobs((6, 5, 4)), 8)],
)
def test_purification_falls_back_without_gap(purification_results, device, data):
    estimate = nh.one_step_hosvd(data, RANKS, device=device).to_tensor()
    assert purification_results
    np.testing.assert_allclose(estimate, data, atol=1e-9)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e5), ("f8", 1e9), ("f4", 3e4)])
def test_purification_under_large_offset(purification_results, device, dtype, offset):
    data = (noisy_blobs(SHAPE).astype(np.float64) + offset).astype(dtype)
    estimate = nh.one_step_hosvd(data, RANKS, device=device).to_tensor()
    assert compute_oracle_error(estimate, data, RANKS) < 0.02


def test_solver_replaces_partial_spectra(purification_results, device):
    data = noisy_blobs(SHAPE)
    solver = OneStepSolver(data, device=device)
    solver.fit(RANKS)
    expected = np.linalg.svdvals(data.reshape(len(data), -1))
    np.testing.assert_allclose(solver.singular_values[0], expected, rtol=1e-3)
    solver = OneStepSolver(data, device=device)
    for ranks in (RANKS, (4, 5, 3)):
        assert compute_oracle_error(solver.fit(ranks).to_tensor(), data, ranks) < 0.02
