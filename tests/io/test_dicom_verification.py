import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_writer import PIXELS, UPRIGHT, write_series

import napari_hosvd as nh
from napari_hosvd.io.dicom import conversion, list_series
from napari_hosvd.io.errors import IncompleteSeriesError
from napari_hosvd.io.load import deduplicate_paths

PYDICOM_DATA = Path(pydicom.__file__).parent / "data" / "test_files"
NIBABEL_DATA = Path(nib.__file__).parent / "nicom" / "tests" / "data"


def write_volumes(directory, volume_count, **tags):
    return [
        write_series(directory, pixels=PIXELS + index, first_instance=5 * index + 1, **tags)
        for index in range(volume_count)
    ]


def edit_files(paths, edit):
    for path in paths:
        dataset = pydicom.dcmread(path)
        edit(dataset)
        dataset.save_as(path)


@pytest.mark.parametrize("degrees", [20, -15])
@pytest.mark.parametrize("has_tilt_tag", [True, False])
def test_load_positions_tilted_slices(tmp_path, degrees, has_tilt_tag):
    cosine, sine = np.cos(np.radians(degrees)).round(6), np.sin(np.radians(degrees)).round(6)
    tags = {"GantryDetectorTilt": degrees} if has_tilt_tag else {}
    directions = [1, 0, 0, 0, cosine, -sine]
    write_series(tmp_path / "ct", Modality="CT", ImageOrientationPatient=directions, **tags)
    image = nib.load(nh.save(tmp_path / "ct.nii", nh.load(tmp_path / "ct")))
    for index in [(0, 0, 0), (4, 7, 5), (3, 1, 2)]:
        depth, row, column = index
        lps = np.array([-10 + 0.5 * column, -20 + 1.5 * row * cosine, 2 * depth - 1.5 * row * sine])
        voxel = nib.affines.apply_affine(np.linalg.inv(image.affine), lps * (-1, -1, 1))
        np.testing.assert_allclose(voxel, voxel.round(), atol=0.01)
        assert image.dataobj[tuple(voxel.round().astype(int))] == PIXELS[index]


@pytest.mark.parametrize(
    "path",
    [PYDICOM_DATA / "J2K_pixelrep_mismatch.dcm", NIBABEL_DATA / "slicethickness_empty_string.dcm"],
    ids=["signed", "rejected_by_dcm2niix"],
)
def test_load_matches_pydicom_for_jpeg2000(tmp_path, path):
    volume = nh.load(shutil.copy(path, tmp_path))
    expected = pydicom.dcmread(path).pixel_array
    np.testing.assert_array_equal(np.sort(volume.data, None), np.sort(expected, None))


@pytest.mark.parametrize("is_interpolated", [False, True])
def test_load_rejects_mosaic_without_private_tags(tmp_path, is_interpolated):
    dataset = pydicom.dcmread(NIBABEL_DATA / "0.dcm")
    dataset.remove_private_tags()
    if is_interpolated:
        dataset.AcquisitionMatrix = [50, 0, 0, 50]
    dataset.save_as(tmp_path / "mosaic.dcm")
    with pytest.raises(nh.InputError, match="mosaic without the private tags"):
        nh.load(tmp_path)


def test_load_reports_missing_orientation(tmp_path):
    edit_files(write_series(tmp_path / "dcm"), lambda dataset: dataset.pop(0x00200037))
    volume = nh.load(tmp_path / "dcm")
    assert volume.orientation is None
    header = nib.load(nh.save(tmp_path / "a.nii", volume)).header
    assert header["sform_code"] == header["qform_code"] == 0


def test_list_series_splits_matrix_sizes(tmp_path):
    write_series(tmp_path)
    write_series(tmp_path, pixels=PIXELS[:, :4, :4].copy(), first_instance=6)
    shapes = {nh.load(tmp_path, series=series.key).data.shape for series in list_series(tmp_path)}
    assert shapes == {(5, 8, 6), (5, 4, 4)}


@pytest.mark.parametrize(
    ("manufacturer", "tag", "vr", "value", "cause"),
    [
        ("GE MEDICAL SYSTEMS", 0x00201002, "IS", 5, "5 images, but 4"),
        ("Philips", 0x20011018, "SL", 5, "5 slices, but 4"),
        ("SIEMENS", 0x00291020, "OB", b"sSliceArray.lSize\t = \t5\n", "5 slices, but 4"),
    ],
)
def test_load_detects_missing_last_slice(tmp_path, manufacturer, tag, vr, value, cause):
    paths = write_series(tmp_path, Manufacturer=manufacturer)
    edit_files(paths, lambda dataset: dataset.add_new(tag, vr, value))
    np.testing.assert_array_equal(nh.load(tmp_path).data, UPRIGHT)
    paths[-1].unlink()
    with pytest.raises(IncompleteSeriesError, match=cause):
        nh.load(tmp_path)
    np.testing.assert_array_equal(nh.load(tmp_path, allow_incomplete=True).data, UPRIGHT[:4])


@pytest.mark.parametrize(
    ("index", "tags", "cause"),
    [(3, {"NumberOfTemporalPositions": 4}, "4 volumes, but 3"), (1, {}, "volume is missing")],
)
def test_load_detects_missing_volume(tmp_path, index, tags, cause):
    for path in write_volumes(tmp_path, 4, **tags)[index]:
        path.unlink()
    with pytest.raises(IncompleteSeriesError, match=cause):
        nh.load(tmp_path)
    expected = [UPRIGHT + offset for offset in range(4) if offset != index]
    np.testing.assert_array_equal(nh.load(tmp_path, allow_incomplete=True).data, expected)


@pytest.mark.parametrize(
    ("volume_count", "missing"), [(1, [(0, 2)]), (3, [(1, 0), (2, 3)]), (2, [(0, 1), (1, 1)])]
)
def test_load_fills_missing_slices_with_nan(tmp_path, volume_count, missing):
    paths = write_volumes(tmp_path, volume_count)
    expected = np.array([UPRIGHT + offset for offset in range(volume_count)], np.float32)
    for volume_index, slice_index in missing:
        paths[volume_index][slice_index].unlink()
        expected[volume_index, slice_index] = np.nan
    volume = nh.load(tmp_path, allow_incomplete=True)
    np.testing.assert_array_equal(volume.data, expected.squeeze())
    assert volume.spacing[-3:] == pytest.approx((2, 1.5, 0.5))


def test_load_rejects_uneven_spacing_despite_allow_incomplete(tmp_path):
    write_series(tmp_path, depths=(0, 2, 4, 6.5, 9))
    with pytest.raises(nh.InputError, match="uneven"):
        nh.load(tmp_path, allow_incomplete=True)


@pytest.mark.parametrize("name", ["classic_ge", "classic_sag_small"])
def test_load_detects_missing_slices_in_real_series(shared_data, tmp_path, name):
    paths = sorted(
        (shared_data / "dicom" / name / "dcm").iterdir(),
        key=lambda path: pydicom.dcmread(path).InstanceNumber,
    )
    for path in paths[:-1]:
        shutil.copy(path, tmp_path)
    with pytest.raises(IncompleteSeriesError, match=f"but {len(paths) - 1} are present"):
        nh.load(tmp_path)
    (tmp_path / paths[2].name).unlink()
    data = nh.load(tmp_path, allow_incomplete=True).data
    assert np.isnan(data).mean() == pytest.approx(1 / (len(paths) - 1))


@pytest.mark.parametrize(
    ("patient_name", "description", "expected"),
    [
        ("Müller^Zoë", "T1 MPRAGE Mueller Zoe", "Series 3 T1_MPRAGE"),
        ("De La Cruz^Ana", "DeLaCruzAna_dwi_b1000", "Series 3 dwi_b1000"),
        ("Quimby^Jo", "flair 03.02.1961 3Feb61 1961-02-03", "Series 3 flair"),
        ("Bold^Cor", "Cor Bold t2", "Series 3 t2"),
    ],
)
def test_load_names_series_by_safe_terms(tmp_path, patient_name, description, expected):
    tags = {"PatientName": patient_name, "SeriesDescription": description}
    write_series(tmp_path, SpecificCharacterSet="ISO_IR 192", **tags)
    assert nh.load(tmp_path).name == str(list_series(tmp_path)[0]) == expected


def test_load_copies_files_where_links_and_lists_fail(tmp_path, monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    for method in ("symlink_to", "hardlink_to"):
        monkeypatch.setattr(Path, method, raise_permission_error)
    monkeypatch.setattr(conversion, "_MAX_LISTED_FILES", 2)
    write_series(tmp_path / "脑")
    np.testing.assert_array_equal(nh.load(tmp_path / "脑").data, UPRIGHT)


def test_deduplicate_paths(tmp_path):
    first, second = write_series(tmp_path, 3), write_series(tmp_path, 4)
    header_path = nh.save(tmp_path / "a.hdr", PIXELS)
    paths = [*first, header_path, *second, tmp_path / "a.img"]
    assert deduplicate_paths(paths) == [first[0], header_path, second[0]]
