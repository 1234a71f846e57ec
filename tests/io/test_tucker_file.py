import json
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import tensorly

import napari_hosvd as nh
from napari_hosvd.io import chunks, tucker_file

VERSION1 = Path(__file__).with_name("version1.tucker")


def write_modified_file(directory, description=(), **changes):
    with np.load(VERSION1) as archive:
        arrays = {**archive, **changes}
    text = json.dumps(json.loads(arrays["description"].tobytes()) | dict(description))
    arrays["description"] = np.frombuffer(text.encode(), np.uint8)
    with (directory / "changed.tucker").open("wb") as stream:
        np.savez(stream, **arrays)
    return directory / "changed.tucker"


def test_load_reads_version_1():
    volume = nh.load(VERSION1)
    expected = np.arange(120.0).reshape(6, 5, 4)
    expected[1, 2, 3] = np.nan
    np.testing.assert_allclose(volume.data, expected, atol=1e-3)
    assert (volume.spacing, volume.orientation) == ((3, 2, 1), "LAS")
    assert volume.provenance["ranks"] == [2, 2, 2]
    assert volume.geometry.sidecars == {".json": b'{"EchoTime": 0.003}'}


@pytest.mark.parametrize("shape", [(20, 30), (9, 20, 11), (3, 8, 9, 10)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_save_tucker_keeps_nan_voxels(tmp_path, shape, dtype, monkeypatch):
    data = np.random.default_rng(0).random(shape).astype(dtype) + 5
    data[..., 1, 2:5] = np.nan
    result = nh.denoise(data, ranks=(2,) * len(shape))
    path = nh.save_tucker(tmp_path / "a.tucker", result)
    np.testing.assert_allclose(nh.load(path).data, result.data, rtol=1e-4, strict=True)
    rebuilt, known = tensorly.tucker_to_tensor(tuple(nh.load_tucker(path))), ~np.isnan(data)
    np.testing.assert_allclose(rebuilt[known], result.data[known], rtol=1e-4)
    monkeypatch.setattr(tucker_file, "get_available_bytes", lambda: 0)
    with dask.config.set({"array.chunk-size": "2kB"}):
        lazy = nh.load(path).data
    assert lazy.npartitions > 1
    np.testing.assert_allclose(lazy, result.data, rtol=1e-4)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("noise", ["auto", "rician"])
def test_save_tucker_keeps_rician_correction(tmp_path, noise, lazy, monkeypatch):
    monkeypatch.setattr(chunks, "BUFFER_BYTES", 1000)
    clean = np.zeros((19, 21, 23), np.float32)
    clean[4:15, 5:16, 6:17] = 40
    data = nh.add_noise(clean, level=0.5, model="rician")
    data[:3, 2:9], data[18, 20, 22] = np.nan, np.inf
    source = da.from_array(data, 7) if lazy else data
    result = nh.denoise(source, ranks=(3, 3, 3), sigma=8, noise=noise)
    reloaded = nh.load(nh.save(tmp_path / "a.tucker", result))
    np.testing.assert_array_equal(np.isnan(reloaded.data), ~np.isfinite(data))
    np.testing.assert_allclose(reloaded.data, result.data, atol=1e-3)
    assert reloaded.provenance == result.provenance
    assert [path.name for path in tmp_path.iterdir()] == ["a.tucker"]


def test_save_tucker_keeps_lower_bound(tmp_path):
    data = np.abs(np.random.default_rng(0).standard_normal((9, 10, 11))) ** 4
    tucker = nh.one_step_hosvd(data, (4, 4, 4))
    unclamped = tensorly.tucker_to_tensor((tucker.core, tucker.factors))
    tucker.lower_bound = 0.0
    assert unclamped.min() < 0
    reloaded = nh.load(nh.save_tucker(tmp_path / "a.tucker", tucker))
    np.testing.assert_allclose(reloaded.data, unclamped.clip(0), atol=1e-9)


def test_save_tucker_size_matches_compression(tmp_path):
    volume = nh.load_sample("synthetic")
    tucker = nh.one_step_hosvd(volume.data, (10, 11, 12))
    path = nh.save_tucker(tmp_path / "a.tucker", tucker, like=volume)
    assert path.stat().st_size < 4 * (10 * 11 * 12 + 100 * 33) + 2000
    assert nh.load_tucker(path).provenance["ranks"] == [10, 11, 12]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"description": {"version": 3}}, "version 3 .* upgrade"),
        ({"description": {"format": "other"}}, "not a Tucker file"),
        ({"description": {"header": "AAAA"}}, "damaged"),
        ({"core": np.zeros((2, 2, 3))}, "do not match"),
        ({"core": np.array([{"pickled": True}])}, "damaged"),
        ({"factor_0": np.zeros((7, 2))}, "damaged"),
        ({"missing": np.zeros(15)}, "damaged"),
    ],
)
def test_load_rejects_newer_or_inconsistent_file(tmp_path, changes, cause):
    with pytest.raises(nh.InputError, match=rf"changed\.tucker.*{cause}"):
        nh.load(write_modified_file(tmp_path, **changes))


def test_load_tucker_rejects_truncated_file(tmp_path):
    (tmp_path / "cut.tucker").write_bytes(VERSION1.read_bytes()[:-30])
    with pytest.raises(nh.InputError, match=r"cut\.tucker: it is damaged or truncated"):
        nh.load_tucker(tmp_path / "cut.tucker")
