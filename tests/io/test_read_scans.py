import gzip
import itertools
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.io.load import find_scans, is_scan
from napari_hosvd.io.names import get_scan_stem
from napari_hosvd.io.synthetic import generate_synthetic_matrix, generate_synthetic_tensor

NIBABEL_DATA = Path(nib.__file__).parent / "tests" / "data"
VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
AFFINE = nib.affines.from_matvec(np.diag([1.0, 2, 3]), (-7, 8, 9))


def reorient_to_upright(image):
    ornt = nib.io_orientation(image.affine)
    return nib.apply_orientation(np.asarray(image.dataobj), ornt).T


def test_load_is_invariant_to_storage_order(tmp_path):
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1, -0.3))
    image = nib.Nifti1Image(VOXELS, tilt @ AFFINE)
    origins = []
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            stored = image.as_reoriented(np.c_[order, signs])
            stored.to_filename(tmp_path / "in.nii")
            volume = nh.load(tmp_path / "in.nii")
            np.testing.assert_array_equal(volume.data, VOXELS.T)
            assert volume.data.flags.c_contiguous
            assert volume.spacing == pytest.approx((3, 2, 1))
            assert volume.orientation == "".join(nib.aff2axcodes(stored.affine))
            origins.append(volume.geometry.origin)
            saved = nib.load(nh.save(tmp_path / "out.nii", volume.data + 1, like=volume))
            np.testing.assert_array_equal(saved.dataobj, np.asarray(stored.dataobj) + 1)
            np.testing.assert_allclose(saved.affine, stored.affine, atol=1e-5)
    assert np.ptp(origins, axis=0).max() < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        "anatomical.nii",
        "functional.nii",
        "example4d.nii.gz",
        "example_nifti2.nii.gz",
        "resampled_anat_moved.nii",
        "test.mgz",
        "tiny.mnc",
        "minc1_4d.mnc",
        "small.mnc",
        "example4d+orig.HEAD",
        "example4d+orig.BRIK.gz",
        "scaled+tlrc.HEAD",
    ],
)
def test_load_matches_nibabel(name, tmp_path):
    image, volume = nib.load(NIBABEL_DATA / name), nh.load(NIBABEL_DATA / name)
    saved = nib.load(nh.save(tmp_path / "out.nii.gz", volume))
    if name == "minc1_4d.mnc":  # time is its first axis
        expected = np.moveaxis(np.asarray(image.dataobj), 0, -1)
        image = nib.Nifti1Image(expected, image.affine)
    np.testing.assert_allclose(volume.data, reorient_to_upright(image).squeeze(), rtol=1e-6)
    assert volume.data.dtype.isnative
    np.testing.assert_allclose(saved.dataobj, image.dataobj, rtol=1e-6)
    np.testing.assert_allclose(saved.affine, image.affine, atol=1e-4)


@pytest.mark.parametrize(
    ("stored", "shape", "labels"),
    [
        ((4, 5), (5, 4), ("P→A", "L→R")),
        ((4, 5, 1), (5, 4), ("P→A", "L→R")),
        ((1, 5, 6), (6, 5), ("I→S", "P→A")),
        ((4, 5, 6, 1), (6, 5, 4), ("I→S", "P→A", "L→R")),
        ((4, 5, 1, 3), (3, 1, 5, 4), ("volume", "I→S", "P→A", "L→R")),
        ((4, 5, 6, 1, 3), (3, 6, 5, 4), ("volume", "I→S", "P→A", "L→R")),
    ],
)
def test_load_drops_singleton_axes(stored, shape, labels, tmp_path):
    voxels = np.random.default_rng(0).random(stored)
    nib.Nifti1Image(voxels, AFFINE @ np.diag([-1, 1, 1, 1])).to_filename(tmp_path / "in.nii")
    volume = nh.load(tmp_path / "in.nii")
    assert (volume.data.shape, volume.axis_labels) == (shape, labels)
    np.testing.assert_array_equal(nib.load(nh.save(tmp_path / "o.nii", volume)).dataobj, voxels)


@pytest.mark.parametrize("name", ["SCAN.NII.GZ", "Scan.Nii.Gz", "s.1.5 T.nii", "têtê 脑.nii.gz"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_load_ignores_suffix_case_and_compression(name, is_compressed, tmp_path):
    content = nib.Nifti1Image(VOXELS, AFFINE).to_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if is_compressed else content)
    volume = nh.load(tmp_path / name)
    np.testing.assert_array_equal(volume.data, VOXELS.T)
    assert volume.name == name[: name.lower().index(".nii")]


@pytest.mark.parametrize("image_class", [nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage])
def test_load_accepts_either_file_of_pair(image_class, tmp_path):
    image_class(VOXELS, AFFINE).to_filename(tmp_path / "a.b.img")
    (tmp_path / "a.b.img").rename(tmp_path / "a.b.IMG")
    for half in ("a.b.hdr", "a.b.IMG"):
        volume = nh.load(tmp_path / half)
        np.testing.assert_array_equal(volume.data, VOXELS.T)
        np.testing.assert_allclose(volume.affine, AFFINE)


@pytest.mark.parametrize(("unit", "mm"), [("meter", 1000), ("micron", 0.001), ("unknown", 1)])
@pytest.mark.parametrize("form", ["qform", "sform"])
def test_load_applies_units_and_scaling(unit, mm, form, tmp_path):
    image = nib.Nifti1Image(VOXELS, None)
    getattr(image, f"set_{form}")(AFFINE, 1)
    image.header.set_xyzt_units(unit)
    image.header.set_slope_inter(0.5, -3)
    image.to_filename(tmp_path / "in.nii")
    volume = nh.load(tmp_path / "in.nii")
    np.testing.assert_array_equal(volume.data, VOXELS.T * 0.5 - 3)
    assert volume.spacing == pytest.approx((3 * mm, 2 * mm, mm))
    saved = nib.load(nh.save(tmp_path / "out.nii", volume))
    np.testing.assert_array_equal(saved.dataobj, VOXELS * 0.5 - 3)
    np.testing.assert_array_equal(saved.affine, AFFINE)
    assert saved.header.get_xyzt_units()[0] == unit


def test_load_reports_unknown_orientation(tmp_path):
    nib.Nifti1Image(VOXELS, None).to_filename(tmp_path / "in.nii")
    volume = nh.load(tmp_path / "in.nii")
    assert (volume.orientation, volume.axis_labels) == (None, ("z", "y", "x"))
    np.testing.assert_array_equal(volume.data, reorient_to_upright(nib.load(tmp_path / "in.nii")))


def test_load_falls_back_to_qform(tmp_path):
    header = nib.Nifti1Image(VOXELS, None).header
    header.set_qform(AFFINE, 1)
    header["sform_code"] = 1
    nib.Nifti1Image(VOXELS, None, header).to_filename(tmp_path / "in.nii")
    np.testing.assert_allclose(nh.load(tmp_path / "in.nii").affine, AFFINE)


@pytest.mark.parametrize("image_class", [nib.Nifti1Image, nib.Nifti2Image])
def test_load_handles_zero_offset(image_class, tmp_path):
    content = image_class(VOXELS, AFFINE).to_bytes()
    header = image_class.header_class(content[: image_class.header_class.sizeof_hdr])
    header["vox_offset"] = 0
    (tmp_path / "in.nii").write_bytes(header.binaryblock + content[header.sizeof_hdr :])
    np.testing.assert_array_equal(nh.load(tmp_path / "in.nii").data, VOXELS.T)


def test_load_keeps_complex_voxels(tmp_path):
    voxels = (VOXELS * (1 + 2j)).astype(np.complex64)
    nib.Nifti1Image(voxels, AFFINE).to_filename(tmp_path / "in.nii.gz")
    volume = nh.load(tmp_path / "in.nii.gz")
    np.testing.assert_array_equal(volume.data, voxels.T, strict=True)
    result = nh.denoise(volume.data, ranks=(2, 2, 2))
    saved = nib.load(nh.save(tmp_path / "out.nii", result, like=volume))
    np.testing.assert_allclose(saved.dataobj, voxels, atol=0.01)


def test_load_agrees_across_formats(shared_data):
    names = ["formats/ge.mgz", "formats/ge+orig.HEAD", "formats/ge_analyze.img", "dicom/classic_ge"]
    first, *others = (nh.load(shared_data / name) for name in names)
    for other in others:
        np.testing.assert_array_equal(other.data, first.data)
        assert other.spacing == pytest.approx(first.spacing, abs=1e-3)


def test_load_passes_left_right_test(shared_data):
    left, right = (
        nh.load(shared_data / f"formats/avg152T1_{s}_nifti.nii.gz") for s in ("LR", "RL")
    )
    assert (left.orientation, right.orientation) == ("LAS", "RAS")
    np.testing.assert_array_equal(left.data, right.data)


def test_find_scans_counts_each_scan_once(tmp_path):
    for name in ["a.nii.gz", "b/c.hdr", "b/d.ome.zarr", ".hidden/e.nii", "b/._f.nii"]:
        nh.save(tmp_path / name, VOXELS)
    (tmp_path / "lone.REC").write_text("half")
    (tmp_path / "notes.txt").write_text("no scan")
    found = [path.relative_to(tmp_path).as_posix() for path in find_scans(tmp_path)]
    assert found == ["a.nii.gz", "b/c.hdr", "b/d.ome.zarr", "lone.REC"]
    assert [get_scan_stem(name) for name in found] == ["a", "c", "d", "lone"]
    assert not is_scan(tmp_path)
    assert not is_scan(tmp_path / "notes.txt")


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_find_scans_stops_at_link_cycles(tmp_path):
    nh.save(tmp_path / "archive" / "t1.nii", VOXELS)
    (tmp_path / "cohort").mkdir()
    (tmp_path / "cohort" / "sub-01").symlink_to(tmp_path / "archive")
    (tmp_path / "archive" / "back").symlink_to(tmp_path / "cohort")
    assert find_scans(tmp_path / "cohort") == [tmp_path / "cohort" / "sub-01" / "t1.nii"]


def test_load_imports_neither_torch_nor_napari(tmp_path):
    paths = [nh.save(tmp_path / name, VOXELS) for name in ("a.nii.gz", "a.zarr")]
    paths.append(Path(__file__).with_name("version1.tucker"))
    script = (
        "import sys, napari_hosvd as nh\n"
        "for path in sys.argv[1:]: nh.load(path).kind\n"
        "print({'torch', 'tensorly', 'napari'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert output.strip() == "set()"


def test_load_sample():
    brain = nh.load_sample("icbm152")
    assert (brain.data.shape, brain.spacing) == ((189, 233, 197), (1, 1, 1))
    np.testing.assert_array_equal(*(nh.load_sample("synthetic").data for _ in range(2)))
    with pytest.raises(nh.InputError, match="icbm152, synthetic"):
        nh.load_sample("knee")


def test_generate_synthetic_signals():
    rng = np.random.default_rng(0)
    for signal in (
        generate_synthetic_tensor(12, 7, 10, rng),
        generate_synthetic_matrix(30, 7, 10, rng),
    ):
        assert np.sqrt(np.mean(signal**2)) == pytest.approx(10)
        for axis in range(signal.ndim):
            values = np.linalg.svdvals(np.moveaxis(signal, axis, 0).reshape(signal.shape[axis], -1))
            np.testing.assert_allclose(values[1:7] / values[:6], 0.8)
            assert values[7:].sum() < 1e-9
