"""The files that release 0.1.0 stored must open completely."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.io.settings_file import read_settings

STORED = Path(__file__).parents[1] / "data" / "stored-0.1.0"


def load_expected(name):
    return np.load(STORED / "expected" / f"{name}.npy")


@pytest.mark.parametrize("name", ["t1.tucker", "t1.ome.zarr"])
def test_load_reads_stored_result(name, tmp_path):
    volume = nh.load(STORED / name)
    np.testing.assert_allclose(volume.data, load_expected("t1_denoised"), atol=1e-3)
    np.testing.assert_allclose(volume.affine, load_expected("affine"))
    assert volume.provenance["ranks"] == [6, 7, 8]
    assert (volume.provenance["noise"], volume.provenance["version"]) == ("rician", "0.1.0")
    saved_path = nh.save(tmp_path / "t1.nii", volume)
    assert nh.load(saved_path).provenance == volume.provenance
    assert (tmp_path / "t1.json").read_bytes() == (STORED / "study" / "t1.json").read_bytes()


def test_load_tucker_reads_stored_core():
    core, factors = nh.load_tucker(STORED / "t1.tucker")
    np.testing.assert_array_equal(core, load_expected("t1_core"))
    assert [factor.shape for factor in factors] == [(18, 6), (20, 7), (14, 8)]


@pytest.mark.parametrize(("stem", "ranks"), [("t1", [8, 7, 5]), ("dwi", [2, 8, 9, 6])])
def test_load_reads_stored_batch_output(stem, ranks, tmp_path):
    volume = nh.load(STORED / "batch_output" / f"{stem}.nii.gz")
    assert volume.provenance["ranks"] == ranks
    assert volume.geometry.sidecars == nh.load(STORED / f"study/{stem}.nii.gz").geometry.sidecars
    saved = nib.load(nh.save(tmp_path / "copy.nii", volume))
    np.testing.assert_array_equal(saved.dataobj, load_expected(f"batch_{stem}"))


def test_read_settings_reads_stored_settings():
    settings = nh.Settings.from_dict(read_settings(STORED / "settings.json"))
    assert settings == nh.Settings(max_error=0.1, noise="gaussian")


def test_save_removes_sidecars_of_stored_result(tmp_path):
    for path in (STORED / "batch_output").glob("dwi.*"):
        shutil.copy(path, tmp_path)
    nh.save(tmp_path / "dwi.nii.gz", nh.load(STORED / "study" / "t1.nii.gz"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dwi.json", "dwi.nii.gz"]
