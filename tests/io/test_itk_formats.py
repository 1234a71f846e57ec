"""NRRD and MetaImage files as other programs write them."""

import dask.array as da
import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk

import napari_hosvd as nh

VOXELS = np.random.default_rng(0).random((4, 5, 6), np.float32)
DIRECTIONS = [[-1, 0, 0], [0, -2, 0], [0, 0, 3]]


def write_diffusion_nrrd(path):
    """Write the layout of Slicer's DWIConvert, with a frame that exchanges x and y."""
    fields = {
        "space": "left-posterior-superior",
        "space directions": [[np.nan] * 3, *DIRECTIONS],
        "kinds": ["list", "domain", "domain", "domain"],
        "measurement frame": [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
        "DWMRI_b-value": "1000",
        "DWMRI_gradient_0000": "0 0 0",
        "DWMRI_gradient_0001": "0.6 0 0.8",
        "DWMRI_gradient_0002": "0 0.5 0",
    }
    nrrd.write(str(path), np.stack([VOXELS, 2 * VOXELS, 3 * VOXELS]), fields)


def test_load_converts_nrrd_gradients(tmp_path):
    write_diffusion_nrrd(tmp_path / "dwi.nrrd")
    volume = nh.load(tmp_path / "dwi.nrrd")
    np.testing.assert_array_equal(volume.data[1], 2 * VOXELS.T)
    np.testing.assert_array_equal(volume.b_values, [0, 1000, 250])
    nh.save(tmp_path / "dwi.nii", volume)
    # The stored axes are RAS, so FSL's x is negated.
    expected = [[0, 0, 0], [0, -0.6, 0.8], [-1, 0, 0]]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "dwi.bvec").T, expected, atol=1e-6)


def test_save_embeds_gradients_in_nrrd(tmp_path):
    write_diffusion_nrrd(tmp_path / "dwi.nrrd")
    source = nh.load(tmp_path / "dwi.nrrd")
    path = nh.save(tmp_path / "copy.nrrd", source)
    for sidecar_path in tmp_path.glob("copy.bv*"):
        sidecar_path.unlink()
    assert nh.load(path).geometry.sidecars == source.geometry.sidecars
    assert sitk.ReadImage(path).GetNumberOfComponentsPerPixel() == 3


def test_load_applies_nrrd_space_and_units(tmp_path):
    fields = {"space": "RAS", "space directions": DIRECTIONS, "space units": ["cm"] * 3}
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.astype(">f4"), fields)
    volume = nh.load(tmp_path / "a.nrrd")
    assert (volume.orientation, volume.spacing) == ("LPS", (30, 20, 10))
    np.testing.assert_array_equal(volume.data, VOXELS.T[:, ::-1, ::-1], strict=True)


def test_load_reports_unknown_orientation(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS, {"spacings": [1, 2, 3]})
    fields = "NDims = 3\nDimSize = 4 5 6\nElementSpacing = 1 2 3\nElementType = MET_FLOAT\n"
    (tmp_path / "b.mhd").write_text(fields + "ElementDataFile = b.raw\n")
    VOXELS.T.tofile(tmp_path / "b.raw")
    first, second = (nh.load(tmp_path / name) for name in ("a.nrrd", "b.mhd"))
    assert (first.orientation, second.orientation) == (None, None)
    assert first.spacing == second.spacing == (3, 2, 1)
    np.testing.assert_array_equal(first.data, second.data)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_load_reads_vector_and_2d_images(tmp_path, suffix):
    channels = np.stack([VOXELS, 2 * VOXELS], -1)
    sitk.WriteImage(sitk.GetImageFromArray(channels, isVector=True), tmp_path / f"a{suffix}")
    volume = nh.load(tmp_path / f"a{suffix}")
    assert volume.axis_labels[0] == "channel"
    np.testing.assert_array_equal(volume.data[1], 2 * VOXELS[:, ::-1, ::-1])
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS[0]), tmp_path / f"b{suffix}")
    np.testing.assert_array_equal(nh.load(tmp_path / f"b{suffix}").data, VOXELS[0, ::-1, ::-1])


def test_load_recognises_slicer_segmentation(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), np.ones((4, 5, 6), np.uint8), {"Segment0_ID": "a"})
    assert nh.load(tmp_path / "a.nrrd").kind == "labels"


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("fraction", [0.02, 0.6, 0.95])
def test_load_rejects_truncated_file(tmp_path, suffix, is_compressed, fraction):
    path = tmp_path / f"a{suffix}"
    image = sitk.GetImageFromArray(np.random.default_rng(0).random((9, 9, 9)))
    sitk.WriteImage(image, path, is_compressed)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(nh.InputError, match="truncated"):
        nh.load(path)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_load_rejects_corrupt_compressed_voxels(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(sitk.GetImageFromArray(np.random.default_rng(0).random((9, 9, 9))), path, True)
    content = bytearray(path.read_bytes())
    content[-1000] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(nh.InputError, match="damaged"):
        nh.load(path)


@pytest.mark.parametrize(
    "name", ["脑 1.nrrd", "脑 1.nhdr", "脑 1.mha", "脑 1.mhd", "A.MHA", "A.MHD"]
)
def test_save_writes_lazy_array_under_any_name(tmp_path, name):
    nib.Nifti1Image(VOXELS, np.eye(4)).to_filename(tmp_path / "scan.nii")
    scan = nh.load(tmp_path / "scan.nii")
    path = nh.save(tmp_path / name, da.from_array(scan.data, 2), like=scan)
    np.testing.assert_array_equal(nh.load(path).data, scan.data)
