"""Voxels, positions, axis meanings and timing survive every format that can hold them."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_hosvd as nh

SUFFIXES = [".nii.gz", ".hdr", ".mgz", ".nrrd", ".nhdr", ".mha", ".mhd", ".zarr"]
NIBABEL_DATA = Path(nib.__file__).parent / "tests" / "data"
VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
AFFINE = np.array([[0, 0, 2.0, -9], [-1, 0, 0, 8], [0, 3, 0, -7], [0, 0, 0, 1]])


def create_triples(elements):
    return st.tuples(elements, elements, elements)


@st.composite
def generate_images(draw):
    shape = (*draw(create_triples(st.integers(2, 5))), *draw(st.sampled_from([(), (3,), (3, 2)])))
    dtype = draw(st.sampled_from(["u1", "i2", "u2", "i4", "u4", "f4", "f8"]))
    rotation = nib.eulerangles.euler2mat(*draw(create_triples(st.floats(-0.5, 0.5))))
    axes = np.eye(3)[:, draw(st.permutations(range(3)))]
    steps = draw(create_triples(st.sampled_from([-2.5, -1, 0.4, 3])))
    affine = nib.affines.from_matvec(
        rotation @ axes * steps, draw(create_triples(st.floats(-99, 99)))
    )
    voxels = np.random.default_rng(0).integers(200, size=shape).astype(dtype)
    image = nib.Nifti1Image(voxels, affine)
    unit, time_step = draw(st.sampled_from([("sec", 2.5), ("msec", 2500), ("usec", 2.5e6)]))
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4] = time_step
    return image


@settings(max_examples=80, derandomize=True, database=None, deadline=None)
@given(generate_images(), st.lists(st.sampled_from(SUFFIXES), min_size=1, max_size=2))
def test_save_round_trips_any_scan(image, suffixes):
    with tempfile.TemporaryDirectory() as directory:
        image.to_filename(Path(directory, "source.nii"))
        volume = source = nh.load(Path(directory, "source.nii"))
        for index, suffix in enumerate(suffixes):
            if not (suffix == ".mgz" and image.ndim == 5):
                volume = nh.load(nh.save(Path(directory, f"{index}{suffix}"), volume))
        assert volume.axis_labels == source.axis_labels
        assert volume.axis_labels[:-3] == ("echo", "time")[5 - image.ndim :]
        assert volume.repetition_time == (pytest.approx(2.5) if image.ndim > 3 else None)
        result = nib.load(nh.save(Path(directory, "result.nii"), volume), mmap=False)
        np.testing.assert_array_equal(result.dataobj, image.dataobj)
        np.testing.assert_allclose(result.affine, image.affine, atol=1e-4)
        assert result.get_data_dtype() == image.get_data_dtype() or ".mgz" in suffixes


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(generate_images().filter(lambda image: image.ndim == 3), st.sampled_from(SUFFIXES[3:7]))
def test_load_and_save_agree_with_itk(image, suffix):
    with tempfile.TemporaryDirectory() as directory:
        nifti_path, itk_path = Path(directory, "a.nii"), Path(directory, f"itk{suffix}")
        image.to_filename(nifti_path)
        expected, source = sitk.ReadImage(nifti_path), nh.load(nifti_path)
        sitk.WriteImage(expected, itk_path, useCompression=True)
        volume = nh.load(itk_path)
        np.testing.assert_array_equal(volume.data, source.data, strict=True)
        np.testing.assert_allclose(volume.affine, source.affine, atol=1e-4)
        actual = sitk.ReadImage(nh.save(Path(directory, f"ours{suffix}"), source))
    np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (actual, expected)))
    for getter in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        np.testing.assert_allclose(getter(actual), getter(expected), atol=1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source_kind", ["analyze", "unoriented", "assumed", "array"])
def test_save_keeps_assumed_geometry_unknown(tmp_path, suffix, source_kind):
    image = {
        "analyze": nib.AnalyzeImage(VOXELS, np.diag([-1, 2, 3, 1])),
        "unoriented": nib.Nifti1Pair(VOXELS, None),
    }.get(source_kind, nib.Nifti1Pair(VOXELS, AFFINE))
    image.to_filename(tmp_path / "source.img")
    source = nh.load(tmp_path / "source.img")
    if source_kind == "assumed":
        source = replace(source, geometry=source.geometry.mark_as_assumed())
    data = source.data if source_kind == "array" else source
    volume = nh.load(nh.save(tmp_path / f"copy{suffix}", data))
    np.testing.assert_array_equal(volume.data, source.data)
    assert volume.orientation is None
    assert volume.spacing == ((1, 1, 1) if source_kind == "array" else source.spacing)
    header = nib.load(nh.save(tmp_path / "result.nii", volume)).header
    assert header["sform_code"] == header["qform_code"] == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_save_stores_labels_as_integers(tmp_path, suffix, dtype):
    nib.Nifti1Image(VOXELS, AFFINE).to_filename(tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text("{}")
    scan = nh.load(tmp_path / "scan.nii")
    labels = np.ones(scan.data.shape, dtype)
    volume = nh.load(nh.save(tmp_path / f"a{suffix}", labels, like=scan, kind="labels"))
    assert (volume.kind, volume.geometry.sidecars) == ("labels", {})
    assert volume.data.dtype == (np.uint8 if dtype is bool else np.int32)
    np.testing.assert_array_equal(volume.data, labels)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_save_round_trips_single_slice(tmp_path, suffix):
    nib.Nifti1Image(VOXELS[:, :1], AFFINE).to_filename(tmp_path / "scan.nii")
    source = nh.load(tmp_path / "scan.nii")
    volume = nh.load(nh.save(tmp_path / f"a{suffix}", source))
    np.testing.assert_array_equal(volume.data, source.data)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-5)


def test_save_rejects_fractional_labels(tmp_path):
    with pytest.raises(nh.InputError, match="must be integers"):
        nh.save(tmp_path / "a.nii", VOXELS / 2, kind="labels")


def test_save_keeps_large_integers_in_mgh(tmp_path):
    data = VOXELS.astype(np.uint32) + 2**24 + 1
    np.testing.assert_array_equal(nh.load(nh.save(tmp_path / "a.mgz", data)).data, data)
    with pytest.raises(nh.InputError, match="cannot hold integers"):
        nh.save(tmp_path / "a.mgz", data + 2**31)


def test_load_converts_afni_milliseconds(tmp_path):
    text = (NIBABEL_DATA / "example4d+orig.HEAD").read_text()
    assert nh.load(NIBABEL_DATA / "example4d+orig.HEAD").repetition_time == 3
    text = text.replace("77002", "77001").replace(" 0              3 ", " 0 3000 ")
    (tmp_path / "a.HEAD").write_text(text)
    shutil.copy(NIBABEL_DATA / "example4d+orig.BRIK.gz", tmp_path / "a.BRIK.gz")
    assert nh.load(tmp_path / "a.HEAD").repetition_time == 3
