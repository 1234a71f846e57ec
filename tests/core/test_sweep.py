import tracemalloc

import dask.array as da
import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_hosvd as nh

MINIMAL_OPTIONS = {"levels": [0.1], "ranks": [4], "wavelets": ["db2"]}


def create_scan(shape=(24, 28, 20)):
    values = ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 1.5)
    return (1000 * (values - values.min())).astype(np.float32)


def test_sweep_matches_manual_pipeline(device):
    data = create_scan()
    grid = {"levels": [0.05, 0.3], "ranks": [22, (3, 4, 5), "auto"], "wavelets": ["sym4", None]}
    result = nh.sweep(data, **grid, model="rician", seed=3, device=device)
    assert len(result.table) == 12
    assert [row["ranks"] for row in result.table[:2]] == ["22x22x20", "3x4x5"]
    for cell, row in zip(result.cells, result.table, strict=True):
        clean = data if cell.wavelet == "none" else nh.wavelet_smooth(data, wavelet=cell.wavelet)
        noisy = nh.add_noise(clean, level=cell.level, model="rician", seed=3)
        denoised = nh.denoise(noisy, ranks=None if cell.automatic else cell.ranks).data
        np.testing.assert_allclose(cell.denoised, denoised[:, :, 10], atol=0.05)
        error = np.linalg.norm(denoised - clean) / np.linalg.norm(clean)
        assert row["error"] == pytest.approx(error, rel=1e-3)
        assert np.hypot(row["bias"], row["variance"]) == pytest.approx(error, rel=1e-3)
        assert row["psnr"] == pytest.approx(nh.psnr(denoised, clean), abs=0.01)
        assert row["ssim"] == pytest.approx(nh.ssim(denoised, clean), abs=1e-3)
        assert row["sigma"] == pytest.approx(cell.level * np.sqrt(np.mean(clean**2)), rel=1e-4)


def test_sweep_is_reproducible_from_provenance():
    first = nh.sweep(create_scan(), levels=0.2, ranks=[5, "auto"], wavelets="db2", seed=7)
    record = first.provenance
    options = {name: record[name] for name in ("levels", "ranks", "wavelets", "seed")}
    assert nh.sweep(create_scan(), **options, model=record["noise"]).table == first.table
    assert record["version"] == nh.__version__


@pytest.mark.parametrize(
    ("shape", "options", "index"),
    [
        ((24, 28, 20), {}, np.s_[:, :, 10]),
        ((24, 28, 20), {"plane": "coronal", "index": 3}, np.s_[:, 3]),
        ((4, 28, 20), {}, np.s_[2]),
        ((3, 12, 14, 10), {"plane": "axial"}, np.s_[0, 6]),
        ((30, 20), {}, np.s_[:]),
        ((1100, 20), {}, np.s_[::3, ::3]),
    ],
)
def test_sweep_selects_display_slice(shape, options, index):
    data = create_scan(shape)
    result = nh.sweep(torch.from_numpy(data), levels=[0.1], wavelets=[None], **options)
    np.testing.assert_array_equal(result.cells[0].reference, data[index])
    assert len(result.cells) == 3


def test_sweep_memory_is_independent_of_cell_count():
    data = create_scan((80, 80, 80))

    def measure_peak_bytes(levels):
        tracemalloc.start()
        nh.sweep(data, levels=levels, ranks=[10, 20], wavelets=["db2"], device="cpu")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    baseline_bytes = measure_peak_bytes([0.1])
    assert baseline_bytes > 2 * data.nbytes
    assert measure_peak_bytes(np.linspace(0.1, 0.5, 6)) < baseline_bytes + data.nbytes / 2


def test_sweep_reports_progress_and_cancels():
    reports = []
    nh.sweep(
        create_scan(),
        **MINIMAL_OPTIONS | {"ranks": [2, 3, 4]},
        progress=lambda *r: reports.append(r),
    )
    assert reports == [(0, 3), (1, 3), (2, 3), (3, 3)]

    def cancel(done, total):
        raise nh.Cancelled

    with pytest.raises(nh.Cancelled):
        nh.sweep(create_scan(), **MINIMAL_OPTIONS, progress=cancel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": []}, "at least one noise level"),
        ({"levels": [0.1, -1]}, "noise level must be"),
        ({"levels": [0, 1]}, "above 0"),
        ({"levels": np.linspace(0.1, 1, 401)}, "at most 400 cells"),
        ({"ranks": [4, 29]}, "longest axis, 28"),
        ({"ranks": [(4, 4)]}, "needs 3 ranks"),
        ({"ranks": [2.5]}, "must be integers"),
        ({"wavelets": ["db2", "bd6"]}, "wavelet must be"),
        ({"model": "auto"}, "noise model"),
        ({"plane": "oblique"}, "plane must be"),
        ({"index": 20}, "between 0 and 19"),
    ],
)
def test_sweep_validates_before_fitting(options, message):
    with pytest.raises(nh.InputError, match=message):
        nh.sweep(
            create_scan(),
            **MINIMAL_OPTIONS | options,
            progress=lambda *_: pytest.fail("a fit started"),
        )


def test_sweep_rejects_lazy_input():
    lazy = da.ones((5000,) * 3)
    with pytest.raises(nh.InputError, match="read in chunks"):
        nh.sweep(lazy)
