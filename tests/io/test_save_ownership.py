"""A save changes only the files of the scan that it replaces."""

import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import zarr

import napari_hosvd as nh
from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.io.load import find_unsupported_files
from napari_hosvd.provenance import create_provenance

DATA = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def scans(tmp_path):
    """Return a diffusion scan with three sidecars, and a scan with none."""
    directory = tmp_path / "raw"
    directory.mkdir()
    nib.Nifti1Image(np.stack([DATA, DATA], -1), np.eye(4)).to_filename(directory / "dwi.nii")
    nib.Nifti1Image(DATA, np.eye(4)).to_filename(directory / "t1.nii")
    for suffix, text in {".bval": "0 1000", ".bvec": "0 1\n0 0\n0 0", ".json": "{}"}.items():
        (directory / f"dwi{suffix}").write_text(text)
    return nh.load(directory / "dwi.nii"), nh.load(directory / "t1.nii")


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mgz", "a.nrrd", "a.mha"])
def test_save_removes_sidecars_of_replaced_scan(tmp_path, scans, name):
    for scan in scans:
        nh.save(tmp_path / "out" / name, scan)
    assert list_names(tmp_path / "out") == [name]


def test_save_keeps_file_that_it_did_not_write(tmp_path, scans):
    _, t1 = scans
    nh.save(tmp_path / "a.nii", t1.data + 1, like=t1)
    (tmp_path / "a.json").write_text('{"sigma": 2}')
    nh.save(tmp_path / "a.nii", t1.data + 2, like=t1)
    assert (tmp_path / "a.json").read_text() == '{"sigma": 2}'


def test_save_rejects_orphaning_sidecars_of_foreign_scan(scans):
    dwi, t1 = scans
    with pytest.raises(nh.InputError, match=r"would leave dwi\.bval"):
        nh.save(dwi.path, t1)
    assert nh.load(dwi.path).b_values.tolist() == [0, 1000]


@pytest.mark.parametrize("step", [1, -1])
def test_save_rejects_sharing_sidecars_with_other_scan(tmp_path, scans, step):
    first, second = scans[::step]
    nh.save(tmp_path / "out" / "a.nii.gz", first)
    nh.save(tmp_path / "out" / "a.mgz", first)
    with pytest.raises(nh.InputError, match=r"a\.mgz would share a\.bval with a\.nii\.gz"):
        nh.save(tmp_path / "out" / "a.mgz", second)
    assert nh.load(tmp_path / "out" / "a.nii.gz").geometry.sidecars == first.geometry.sidecars


def test_save_rejects_replacing_unrelated_voxel_file(tmp_path):
    (tmp_path / "a.raw").write_text("k-space")
    with pytest.raises(nh.InputError, match=r"would replace a\.raw"):
        nh.save(tmp_path / "a.mhd", DATA)


def test_save_strips_intent_and_gradients_from_noise_map(tmp_path, scans):
    dwi, _ = scans
    dwi.header.set_intent("z score")
    provenance = create_provenance("estimate_noise")
    for data in (dwi.data[0], dwi.data):
        saved = nh.load(nh.save(tmp_path / "noise.nii", data, like=dwi, provenance=provenance))
        assert (saved.data.shape, saved.header["intent_code"]) == (data.shape, 0)
        assert list(saved.geometry.sidecars) == [".json"]
    result = nh.denoise(dwi.data, ranks=(1, 2, 2, 2))
    denoised = nh.load(nh.save(tmp_path / "a.nii", result, like=dwi))
    assert denoised.header.get_intent()[0] == "z score"


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_save_keeps_other_zarr_members(tmp_path, zarr_format):
    path = tmp_path / "a.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("s0/image", data=DATA)
    group.create_array("labels/cells/0", data=DATA.astype(int))
    ome = {"multiscales": [{"datasets": [{"path": "s0/image"}]}], "omero": {"name": "x"}}
    group.attrs.update({"lab": 1} | (ome if zarr_format == 2 else {"ome": ome}))
    zarr.consolidate_metadata(path)
    for offset in (1, 2):
        volume = nh.load(path)
        nh.save(path, volume.data + 1, like=volume)
        np.testing.assert_array_equal(nh.load(path).data, DATA + offset)
    group = zarr.open_group(path, mode="r")
    np.testing.assert_array_equal(group["labels/cells/0"], DATA)
    assert "s0/image" not in group
    assert (group.attrs["lab"], group.attrs.get("ome", group.attrs)["omero"]) == (1, ome["omero"])


def test_save_rejects_replacing_unread_zarr_member(tmp_path):
    zarr.open_group(tmp_path / "plate.zarr", mode="w").create_array("0/0", data=DATA)
    with pytest.raises(nh.InputError, match="member '0'"):
        nh.save(tmp_path / "plate.zarr", DATA + 1)
    np.testing.assert_array_equal(zarr.open(tmp_path / "plate.zarr")["0/0"], DATA)


def test_save_removes_leftovers_of_terminated_save(tmp_path):
    script = (
        "import os, signal, numpy, napari_hosvd as nh\n"
        "nh.save('a.nii', numpy.ones((9, 9, 9)), "
        "progress=lambda *_: os.kill(os.getpid(), signal.SIGTERM))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode
    assert any(name.startswith(".partial-") for name in list_names(tmp_path))
    nh.save(tmp_path / "b.nii", DATA)
    assert list_names(tmp_path) == ["b.nii"]


def test_save_keeps_staging_of_running_save(tmp_path):
    with write_atomically(tmp_path / "a.txt") as staged_path:
        staged_path.write_text("running")
        nh.save(tmp_path / "b.nii", DATA)
    assert (tmp_path / "a.txt").read_text() == "running"


def test_save_restores_store_after_failed_rename(tmp_path, monkeypatch):
    nh.save(tmp_path / "a.zarr", DATA)
    replace = os.replace

    def fail_on_store(source, target):
        if str(target).endswith("a.zarr"):
            raise PermissionError(13, "Permission denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_on_store)
    with pytest.raises(nh.HosvdError, match="Permission denied"):
        nh.save(tmp_path / "a.zarr", DATA + 1)
    np.testing.assert_array_equal(nh.load(tmp_path / "a.zarr").data, DATA)


def test_find_unsupported_files(tmp_path, scans):
    for name in ("a.hdr", "b.mhd", "c.zarr"):
        nh.save(tmp_path / name, DATA)
    (tmp_path / "raw" / "scan.tif").write_text("unsupported")
    assert find_unsupported_files(tmp_path) == [tmp_path / "raw" / "scan.tif"]
