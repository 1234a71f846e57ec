import json
import subprocess
import sys

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import torch

import napari_hosvd as nh
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.io.save import list_output_paths
from napari_hosvd.provenance import create_provenance

SFORM = np.array([[0, 0, 2.0, -9], [-1, 0, 0, 8], [0, 3, 0, -7], [0, 0, 0, 1]])
QFORM = SFORM + np.outer([1, 2, 3, 0], [0, 0, 0, 1])
SIDECARS = {
    ".bval": b"0 1000 1000\r\n",
    ".bvec": b"0\t1\t0\n0\t0\t1\n0\t0\t0",
    ".json": '\ufeff{"SliceTiming": [0, 1], "Operator": "Zoë"}'.encode(),
}


@pytest.fixture
def source(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 999, (4, 5, 6, 3)).astype(">i2")
    image = nib.Nifti1Image(voxels, None, nib.Nifti1Header(endianness=">"), dtype=np.int16)
    image.set_qform(QFORM, "scanner")
    image.set_sform(SFORM, "mni")
    header = image.header
    header.set_xyzt_units("mm", "sec")
    header.set_dim_info(0, 1, 2)
    header.set_slope_inter(2, 1)
    header["pixdim"][4], header["toffset"], header["slice_code"] = 2.5, 4, 3
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"keep me"))
    image.to_filename(tmp_path / "dwi.nii")
    for suffix, text in SIDECARS.items():
        (tmp_path / f"dwi{suffix}").write_bytes(text)
    return tmp_path / "dwi.nii"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["out.nii", "OUT.NII.GZ", "out.hdr", "out.img.gz", "dwi.nii"])
@pytest.mark.parametrize("via", [None, "stop.zarr", "stop.tucker"])
def test_save_keeps_header_extensions_and_sidecars(source, name, via):
    before = nib.load(source, mmap=False)
    expected, volume = before.get_fdata(), nh.load(source)
    result = nh.denoise(volume.data / np.float32(3), ranks=volume.data.shape)
    if via:
        result = volume = nh.load(nh.save(source.with_name(via), result, like=volume))
    target = source.with_name(name)
    listed_paths, old = list_output_paths(target, volume), set(source.parent.iterdir())
    after = nib.load(nh.save(target, result, like=volume))
    assert set(source.parent.iterdir()) == old | set(listed_paths)
    np.testing.assert_allclose(after.get_fdata(), expected / 3, atol=0.01)
    assert after.get_data_dtype().name == "float32"
    for field in set(before.header) - {"datatype", "bitpix", "magic"}:
        np.testing.assert_array_equal(after.header[field], before.header[field], field)
    assert after.header.extensions[0].content == b"keep me"
    assert len(after.header.extensions) == 2
    for suffix, text in SIDECARS.items():
        assert source.with_name(name[:3] + suffix).read_bytes() == text


@pytest.mark.parametrize("suffix", [".nii.gz", ".hdr", ".mgz", ".mgh", ".zarr", ".tucker"])
def test_save_chains_provenance(source, suffix):
    volume = nh.load(source)
    assert volume.provenance is None
    noise = create_provenance("add_noise", seed=np.int64(7), sigma=np.float32(2))
    noisy = nh.load(nh.save(source.with_name("noisy.nii"), volume, provenance=noise))
    result = nh.denoise(noisy.data, ranks=(2, 2, 3, 3))
    reloaded = nh.load(nh.save(source.with_name(f"out{suffix}"), result, like=noisy))
    expected_input = noise | {"source_checksum": volume.checksum}
    expected = {"seed": 7, "input": expected_input, "source_checksum": noisy.checksum}
    assert reloaded.provenance == result.provenance | expected
    np.testing.assert_allclose(reloaded.data, result.data, atol=0.01)
    np.testing.assert_allclose(reloaded.affine, SFORM, atol=1e-5)
    assert reloaded.header.get_zooms()[3] == 2.5
    other = nh.load(nh.save(source.with_name("other.nii"), result.residual, like=reloaded))
    assert other.provenance["method"] == "unrecorded"


def test_save_keeps_mgh_acquisition_parameters(tmp_path):
    image = nib.MGHImage(np.arange(24, dtype=np.int16).reshape(2, 3, 4), SFORM)
    image.header["tr"], image.header["te"] = 2300, 3
    image.to_filename(tmp_path / "t1.mgz")
    expected, volume = image.get_fdata() / 2, nh.load(tmp_path / "t1.mgz")
    saved = nib.load(nh.save(tmp_path / "t1.mgz", volume.data / 2, like=volume))
    np.testing.assert_array_equal(saved.dataobj, expected)
    np.testing.assert_allclose(saved.affine, SFORM)
    assert (saved.header["tr"], saved.header["te"]) == (2300, 3)


def test_save_drops_gradients_of_single_volume(source):
    volume = nh.load(source)
    saved = nib.load(nh.save(source.with_name("b0.nii"), volume.data[0], like=volume))
    np.testing.assert_array_equal(saved.dataobj, nib.load(source).dataobj[..., 0])
    np.testing.assert_array_equal(saved.affine, SFORM)
    assert sorted(path.suffix for path in source.parent.glob("b0.*")) == [".json", ".nii"]


@pytest.mark.parametrize("dtype", [bool, np.float16, ">f8", np.int64, np.complex128])
def test_save_round_trips_plain_arrays(dtype, tmp_path):
    data = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)[:, ::-1]
    volume = nh.load(nh.save(tmp_path / "new" / "a.nii.gz", data))
    np.testing.assert_array_equal(volume.data, data)
    assert volume.orientation is None


def test_save_accepts_tensors_masks_and_long_axes(tmp_path):
    tensor = torch.rand(2, 40000, requires_grad=True)
    np.testing.assert_array_equal(
        nh.load(nh.save(tmp_path / "a.nii", tensor)).data, tensor.detach()
    )
    masked = np.ma.masked_equal([[1, 2], [3, 4]], 2)
    assert np.isnan(nh.load(nh.save(tmp_path / "a.nii", masked)).data[0, 1])


@pytest.mark.parametrize("chunks", [(1, 2, 3, 4), (3, 5, 4, 6), (2, (1, 4), 4, 6), (1, 5, 1, 6)])
@pytest.mark.parametrize("name", ["out.nii.gz", "out.mgz", "out.zarr"])
def test_save_computes_each_chunk_once(source, chunks, name):
    volume, computed = nh.load(source), []
    lazy = da.from_array(volume.data, chunks).map_blocks(
        lambda block, block_id: computed.append(block_id) or block, meta=volume.data[:0]
    )
    saved = nh.load(nh.save(source.with_name(name), lazy, like=volume))
    np.testing.assert_array_equal(saved.data, volume.data)
    assert len(computed) == lazy.npartitions


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("out.png", lambda data: data, "must end in"),
        ("out.nii", lambda data: data[:, 1:], "wrong position"),
        ("out.nii", lambda data: data.astype(str), "numbers"),
        ("out.mgz", lambda data: data * 1j, "complex"),
        ("out.tucker", lambda data: data, "Tucker form"),
        ("settings.nii", lambda data: data, "would replace settings.json"),
    ],
)
def test_save_changes_nothing_on_error(source, name, change, message):
    source.with_name("settings.json").write_text(json.dumps({"ranks": [1, 2]}))
    volume, before = nh.load(source), read_files(source.parent)
    with pytest.raises(nh.InputError, match=message):
        nh.save(source.with_name(name), change(volume.data), like=volume)
    assert read_files(source.parent) == before


@pytest.mark.parametrize("name", ["dwi.nii", "dwi.zarr"])
@pytest.mark.parametrize("convert", [np.asarray, lambda data: da.from_array(data, 2)])
def test_save_keeps_old_files_on_interrupt(source, name, convert):
    def raise_interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    volume = nh.load(source)
    source.with_suffix(".bval").write_text("edited since")
    before = read_files(source.parent)
    with pytest.raises(KeyboardInterrupt):
        nh.save(source.with_name(name), convert(volume.data), like=volume, progress=raise_interrupt)
    assert read_files(source.parent) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_save_keeps_old_files_on_full_disk(tmp_path):
    names = ["a.nii", "b.nii.gz", "c.mgz", "d.zarr"]
    for name in names:
        nh.save(tmp_path / name, np.ones((2, 2, 2)))
    script = f"""
import resource, dask.array as da, numpy as np, napari_hosvd as nh
data = np.random.default_rng(0).random((64, 64, 64))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
for name in {names}:
    for array in (data, da.from_array(data, 32)):
        try: nh.save(name, array)
        except nh.HosvdError as error: print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines() == [
        f"Cannot write {n}: File too large." for n in names for _ in "12"
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    for name in names:
        np.testing.assert_array_equal(nh.load(tmp_path / name).data, np.ones((2, 2, 2)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and permission bits")
def test_write_atomically_keeps_mode_and_link_target(tmp_path):
    (tmp_path / "original").write_text("old")
    (tmp_path / "original").chmod(0o600)
    (tmp_path / "link").symlink_to("original")
    with write_atomically(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert read_files(tmp_path) == {"original": b"old", "link": b"new"}
    assert (tmp_path / "link").stat().st_mode & 0o777 == 0o600
