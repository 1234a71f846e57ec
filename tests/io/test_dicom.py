import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_writer import PIXELS, UPRIGHT, write_series

import napari_hosvd as nh
from napari_hosvd.io.dicom.series import list_series
from napari_hosvd.io.load import find_scans, is_scan


def test_load_reads_directory_or_file_among_other_files(tmp_path):
    files = write_series(tmp_path / "Quimby é" / "study" / "mr")
    directory = files[0].parent
    (directory / "README.txt").write_text("hello")
    (directory / "empty.dcm").touch()
    (directory / "junk.dcm").write_bytes(bytes(range(256)) * 9)
    shutil.copy(files[2], directory / "copy of it.DCM")
    for path in (directory, files[3], tmp_path):
        assert is_scan(path)
        volume = nh.load(path)
        np.testing.assert_array_equal(volume.data, UPRIGHT)
        assert volume.spacing == pytest.approx((2, 1.5, 0.5))
        assert volume.geometry.origin == pytest.approx((0, 20 - 7 * 1.5, 10 - 5 * 0.5))
    assert find_scans(tmp_path) == [directory]


def test_save_omits_patient_identifiers(tmp_path):
    write_series(tmp_path / "Quimby")
    volume = nh.load(tmp_path / "Quimby")
    assert volume.name == "Series 3 t1_mprage"
    nh.save(tmp_path / "out" / "a.nii", volume)
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir()).lower()
    for identifier in (b"quimby", b"zx90210", b"1961", b"weight"):
        assert identifier not in written
    assert json.loads((tmp_path / "out" / "a.json").read_text())["EchoTime"] == 0.01


def test_load_requires_series_selection(tmp_path):
    write_series(tmp_path, 3)
    files = write_series(tmp_path, 12, pixels=PIXELS + 1)
    same_number = write_series(tmp_path, 12, pixels=PIXELS + 2, SeriesInstanceUID="9.9")
    with pytest.raises(nh.InputError, match=r"choose one: 3 \(t1_mprage\); 12 .*; 12-2 "):
        nh.load(tmp_path)
    for offset, series in enumerate(list_series(tmp_path)):
        np.testing.assert_array_equal(nh.load(tmp_path, series=series).data, UPRIGHT + offset)
    np.testing.assert_array_equal(nh.load(tmp_path, series=12).data, UPRIGHT + 1)
    np.testing.assert_array_equal(nh.load(files[1]).data, UPRIGHT + 1)
    np.testing.assert_array_equal(nh.load(same_number[1]).data, UPRIGHT + 2)
    with pytest.raises(nh.InputError, match="no series 4"):
        nh.load(tmp_path, series=4)


def test_load_rejects_changed_series(tmp_path):
    files = write_series(tmp_path)
    (series,) = list_series(tmp_path)
    files[-1].unlink()
    with pytest.raises(nh.InputError, match="changed since"):
        nh.load(tmp_path, series=series)


def test_list_series_splits_echoes_and_planes(tmp_path):
    write_series(tmp_path / "echoes", EchoNumbers=1)
    write_series(
        tmp_path / "echoes", pixels=PIXELS + 1, first_instance=6, EchoNumbers=2, EchoTime=20
    )
    assert [series.key for series in list_series(tmp_path / "echoes")] == ["3_e1", "3_e2"]
    np.testing.assert_array_equal(nh.load(tmp_path / "echoes", series="3_e2").data, UPRIGHT + 1)
    write_series(tmp_path / "planes")
    write_series(
        tmp_path / "planes",
        depths=[0],
        first_instance=6,
        ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
    )
    shapes = {
        nh.load(tmp_path / "planes", series=s).data.shape for s in list_series(tmp_path / "planes")
    }
    assert shapes == {(5, 8, 6), (8, 6)}


def test_load_rejects_stacked_planes():
    localizers = Path(pydicom.__file__).parent / "data/test_files/dicomdirtests/98892001/CT2N"
    with pytest.raises(nh.InputError, match="several planes"):
        nh.load(localizers)


@pytest.mark.parametrize("depths", [(0, 2, 6, 8), (0, 2, 4, 6.5, 9)])
def test_load_reports_slice_gap(tmp_path, depths):
    write_series(tmp_path, depths=depths)
    with pytest.raises(nh.InputError, match=r"missing or the spacing is uneven: slices \d and \d"):
        nh.load(tmp_path)


def test_load_reports_slice_missing_from_volume(tmp_path):
    write_series(tmp_path)
    write_series(tmp_path, first_instance=6)[4].unlink()
    with pytest.raises(nh.InputError, match="position 5 of 5"):
        nh.load(tmp_path)


@pytest.mark.parametrize("missing_byte_count", [20, 108, 200])
def test_load_rejects_truncated_last_slice(tmp_path, missing_byte_count):
    last = write_series(tmp_path)[-1]
    last.write_bytes(last.read_bytes()[:-missing_byte_count])
    with pytest.raises(nh.InputError, match="truncated"):
        nh.load(tmp_path)


def test_load_reads_deflated_and_rejects_color(tmp_path):
    for path in write_series(tmp_path):
        image = pydicom.dcmread(path)
        image.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
        image.save_as(path)
    np.testing.assert_array_equal(nh.load(tmp_path).data, UPRIGHT)
    write_series(tmp_path, 4, SamplesPerPixel=3)
    with pytest.raises(nh.InputError, match="colours"):
        nh.load(tmp_path, series=4)


def test_load_handles_corrupt_bytes(tmp_path):
    files, rng, shapes = write_series(tmp_path), np.random.default_rng(0), set()
    original = np.fromfile(files[2], np.uint8)
    for _ in range(40):
        content = original.copy()
        content[rng.integers(128, original.size, 3)] = rng.integers(256, size=3)
        content.tofile(files[2])
        try:
            shapes.add(nh.load(tmp_path).data.shape)
        except nh.HosvdError as error:
            shapes.add(str(tmp_path) in str(error))
    assert shapes == {True, UPRIGHT.shape}


def test_is_scan_rejects_other_directories(tmp_path):
    assert not is_scan(tmp_path)
    (tmp_path / "photo.png").write_bytes(b"\x89PNG" * 99)
    with pytest.raises(nh.InputError, match="DICOM"):
        nh.load(tmp_path)
    write_series(tmp_path / "deeper")
    assert not is_scan(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("classic_ge", "classic_hitachi", "classic_j2k", "classic_sag_small"),
        *("enh_siemens_4d", "mosaic_ax", "transfer_syntax"),
    ],
)
def test_load_matches_reference_conversions(shared_data, name):
    directory = shared_data / "dicom" / name
    reference = nib.as_closest_canonical(nib.load(next(directory.glob("ref.*"))))
    choices = list_series(directory / "dcm")
    assert len(choices) == (9 if name == "transfer_syntax" else 1)
    for series in choices:
        volume = nh.load(directory / "dcm", series=series)
        np.testing.assert_array_equal(volume.data, reference.get_fdata().T)
        affine = volume.geometry.upright_affine[:, [2, 1, 0, 3]]
        np.testing.assert_allclose(affine, reference.affine, atol=0.01)


def test_load_reports_gaps_in_real_series(shared_data, tmp_path):
    with pytest.raises(nh.InputError, match="10 mm apart, and others 5 mm"):
        nh.load(shared_data / "dicom" / "irregular_sliceincrement")
    enhanced = shared_data / "dicom" / "enh_siemens_4d" / "dcm"
    for name in ("6_1.dcm", "6_2.dcm", "6_4.dcm"):
        shutil.copy(enhanced / name, tmp_path)
    with pytest.raises(nh.InputError, match="volume is missing"):
        nh.load(tmp_path)
    image = pydicom.dcmread(enhanced / "6_1.dcm")
    image.PixelData = np.delete(image.pixel_array, 2, axis=0).tobytes()
    del image.PerFrameFunctionalGroupsSequence[2]
    image.NumberOfFrames -= 1
    (tmp_path / "frames").mkdir()
    image.save_as(tmp_path / "frames" / "1.dcm")
    with pytest.raises(nh.InputError, match="slice is missing"):
        nh.load(tmp_path / "frames")
