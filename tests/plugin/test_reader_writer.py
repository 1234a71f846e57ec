import shutil
from pathlib import Path

import dask.array as da
import nibabel as nib
import numpy as np
import pydicom.data
import pytest
from napari.components import ViewerModel
from napari.layers import Image, Labels
from npe2 import PluginManager
from pydicom.uid import generate_uid
from qtpy.QtWidgets import QApplication, QInputDialog

import napari_hosvd as nh
from napari_hosvd.io.formats import READABLE_SUFFIXES
from napari_hosvd.plugin.layers import conversion
from napari_hosvd.plugin.reader import get_reader
from napari_hosvd.provenance import create_provenance

PLUGIN = "napari-hosvd"
PYDICOM_FILES = Path(pydicom.data.__file__).with_name("test_files")
VOXELS = np.arange(8 * 9 * 3, dtype=np.float32).reshape(8, 9, 3)
TILT = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1, -0.3))
AFFINE = TILT @ np.array([[0, 0, 2.0, -9], [-1, 0, 0, 8], [0, 3, 0, -7], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def plugin_manager():
    manager = PluginManager.instance()
    if PLUGIN not in manager:
        manager.discover()
    return manager


def open_layer(path):
    return ViewerModel().open(path, plugin=PLUGIN)[0]


@pytest.fixture
def scan(tmp_path):
    image = nib.Nifti1Image(VOXELS, AFFINE)
    image.set_qform(AFFINE, "scanner")
    image.to_filename(tmp_path / "Scan 1.5T.NII.GZ")
    (tmp_path / "Scan 1.5T.json").write_text('{"SliceTiming": [0, 1, 2], "EchoTime": 0.03}')
    return open_layer(tmp_path / "Scan 1.5T.NII.GZ")


def save_layer(layer, path):
    assert layer.save(str(path)) == [str(path)]
    return nib.load(path)


def test_read_layers_sets_scale_in_millimetres(scan):
    assert (scan.name, scan.data.shape, scan.rgb) == ("Scan 1.5T", (9, 8, 3), False)
    assert scan.scale == pytest.approx((3, 1, 2))
    assert {str(unit) for unit in scan.units} == {"millimeter"}
    assert conversion.get_axis_names(scan) == ("I→S", "P→A", "L→R")


def test_read_layers_gives_one_slider_step_per_slice(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(15):
        affine = TILT @ nib.affines.from_matvec(
            np.diag(rng.uniform(0.3, 8, 3)), rng.normal(0, 99, 3)
        )
        nib.Nifti1Image(np.ones(rng.integers(2, 30, 3), np.uint8), affine).to_filename(
            tmp_path / "a.nii"
        )
        viewer = ViewerModel()
        (layer,) = viewer.open(tmp_path / "a.nii", plugin=PLUGIN)
        assert viewer.dims.nsteps == layer.data.shape


def test_read_layers_excludes_outliers_from_contrast(tmp_path):
    voxels = np.random.default_rng(0).random((20, 20, 20))
    voxels[0, 0, :2] = 1000, np.nan
    nib.Nifti1Image(voxels, AFFINE).to_filename(tmp_path / "a.nii")
    assert open_layer(tmp_path / "a.nii").contrast_limits == pytest.approx([0, 1], abs=0.01)


def test_write_image_uses_source_geometry(scan, tmp_path):
    provenance = create_provenance("halve")
    layer = Image(scan.data / 2, **conversion.get_derived_kwargs(scan, provenance))
    image = save_layer(layer, tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(image.dataobj, VOXELS / 2)
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-6)
    assert open_layer(tmp_path / "out.nii.gz").metadata["provenance"].items() >= provenance.items()


@pytest.mark.parametrize("step", [1, 2])
def test_write_image_positions_translated_crop(scan, tmp_path, step):
    crop = Image(
        scan.data[2:7:step, 1:6, 1:],
        **conversion.get_derived_kwargs(scan, create_provenance("crop")),
    )
    crop.translate = scan.data_to_world((2, 1, 1))
    crop.scale = scan.scale * (step, 1, 1)
    image = save_layer(crop, tmp_path / "crop.nii")
    indices = np.indices(image.shape).reshape(3, -1).T
    for affine in (image.get_qform(), image.get_sform()):
        source = nib.affines.apply_affine(np.linalg.inv(AFFINE) @ affine, indices)
        np.testing.assert_allclose(source, source.round(), atol=1e-4)
        expected = VOXELS[tuple(source.round().astype(int).T)]
        np.testing.assert_array_equal(image.get_fdata().ravel(), expected)
    assert "SliceTiming" not in (tmp_path / "crop.json").read_text()


def test_write_image_marks_untranslated_crop_as_assumed(scan, tmp_path):
    scan.data = scan.data[2:7, 1:6]
    with pytest.warns(UserWarning, match="position in the scanner is unknown"):
        image = save_layer(scan, tmp_path / "crop.nii")
    assert image.header["qform_code"] == image.header["sform_code"] == 0
    np.testing.assert_array_equal(image.dataobj, VOXELS[2:7, 2:7])


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6), (3, 4, 5, 6)])
@pytest.mark.parametrize("suffix", [".nii", ".zarr"])
def test_write_image_uses_scale_of_foreign_layer(tmp_path, shape, suffix):
    data, ndim = np.random.default_rng(0).random(shape), len(shape)
    scale, translate = np.array([1, 400, 300, 200])[-ndim:], np.array([0, 10, 20, 30])[-ndim:]
    layer = Image(data, scale=scale, translate=translate, units=["um"] * ndim)
    assert conversion.get_axis_names(layer)[0] == "axis 0"
    layer.save(str(tmp_path / f"a{suffix}"))
    reopened = open_layer(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(reopened.data, data)
    np.testing.assert_allclose(reopened.scale[-3:], scale[-3:] / 1000, rtol=1e-6)
    np.testing.assert_allclose(reopened.translate[-3:], translate[-3:] / 1000, rtol=1e-5)


def test_write_image_round_trips_lazy_multiscale(tmp_path):
    data = da.from_array(VOXELS.T, 2)
    layer = Image([data, data[:, ::2, ::2]], multiscale=True, scale=(3, 2, 1))
    image = save_layer(layer, tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(image.dataobj, VOXELS)
    assert image.header.get_zooms() == (1, 2, 3)
    layer.save(str(tmp_path / "a.ome.zarr"))
    reopened = open_layer(tmp_path / "a.ome.zarr")
    assert reopened.level_shapes.tolist() == layer.level_shapes.tolist()
    assert isinstance(conversion.get_layer_voxels(reopened), da.Array)


@pytest.mark.parametrize("suffix", [".nii", ".zarr"])
def test_read_layers_shows_magnitude_and_keeps_phase(tmp_path, suffix):
    data = VOXELS * np.complex64(3 + 4j)
    layer = open_layer(nh.save(tmp_path / f"a{suffix}", data))
    np.testing.assert_allclose(layer.data, 5 * VOXELS)
    np.testing.assert_array_equal(save_layer(layer, tmp_path / "b.nii").dataobj, data.T)
    layer.data = layer.data + 1
    assert conversion.get_layer_voxels(layer) is layer.data


def test_write_image_requires_tucker_form(scan, tmp_path):
    path = str(tmp_path / "a.tucker")
    with pytest.raises(nh.HosvdError, match="Tucker form"):
        scan.save(path)
    result = nh.denoise(scan.data, ranks=(2, 2, 2))
    layer = Image(result.data, **conversion.get_derived_kwargs(scan, result.provenance))
    layer.metadata["tucker"] = result.tucker
    layer.save(path)
    reopened = open_layer(path)
    np.testing.assert_allclose(reopened.data, result.data, atol=1e-3)
    np.testing.assert_allclose(reopened.translate, scan.translate)
    assert reopened.metadata["provenance"].items() >= result.provenance.items()


def test_get_reader_is_offered_only_for_scans(plugin_manager, tmp_path):
    def is_offered(name):
        return PLUGIN in {
            reader.plugin_name for reader in plugin_manager.iter_compatible_readers(name)
        }

    assert all(is_offered(f"a{suffix}") for suffix in READABLE_SUFFIXES)
    assert all(
        map(is_offered, ["a.PAR", "IM0001", "7", "MR.1.2.840.5", "a8f3c0d9e1b", "x+orig.HEAD"])
    )
    assert not any(map(is_offered, ["a.tif", "movie.mp4", "a.h5", "a.csv", "shapes.geojson"]))
    assert get_reader(str(tmp_path)) is None


@pytest.mark.parametrize("key", ["icbm152", "synthetic"])
def test_open_sample_matches_load_sample(key):
    (layer,) = ViewerModel().open_sample(PLUGIN, key)
    np.testing.assert_array_equal(layer.data, nh.load_sample(key).data)


@pytest.mark.parametrize(("row", "shape"), [(None, (128, 128)), (1, (64, 64))])
def test_read_layers_opens_series_dialog(make_napari_viewer, tmp_path, row, shape):
    for name in ("MR_small.dcm", "CT_small.dcm"):
        shutil.copy(PYDICOM_FILES / name, tmp_path)
    viewer = make_napari_viewer()
    assert get_reader(str(tmp_path))(str(tmp_path)) == [(None,)]
    (dialog,) = (
        w for w in QApplication.topLevelWidgets() if isinstance(w, QInputDialog) and w.isVisible()
    )
    if row:
        dialog.setTextValue(dialog.comboBoxItems()[row])
    dialog.accept()
    assert [layer.data.shape for layer in viewer.layers] == [shape]


def test_read_layers_contrast_covers_brightest_volume(tmp_path):
    voxels = np.random.default_rng(0).random((12, 12, 12, 200)).astype(np.float32)
    voxels[..., 0] *= 10
    nib.Nifti1Image(voxels, AFFINE).to_filename(tmp_path / "dwi.nii")
    assert open_layer(tmp_path / "dwi.nii").contrast_limits == pytest.approx([0, 10], abs=0.1)


def test_read_layers_keeps_name_of_time_axis(tmp_path):
    image = nib.Nifti1Image(np.random.default_rng(0).random((6, 6, 6, 4)), AFFINE)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2
    image.to_filename(tmp_path / "bold.nii")
    assert open_layer(tmp_path / "bold.nii").axis_labels[0] == "time"


@pytest.mark.parametrize(
    ("background", "values", "dtype"),
    [(0, (3, 1002), np.int16), (0, (3, 1002), np.float32), (np.nan, (1, 1), np.float32)],
)
def test_read_layers_opens_atlas_as_labels(tmp_path, background, values, dtype):
    voxels = np.full((24, 24, 24), background, dtype)
    voxels[2:12, 2:20, 2:20], voxels[12:22, 2:20, 2:20] = values
    nib.Nifti1Image(voxels, np.diag([2, 2, 2, 1])).to_filename(tmp_path / "a.nii")
    layer = open_layer(tmp_path / "a.nii")
    assert isinstance(layer, Labels)
    np.testing.assert_array_equal(layer.data, np.nan_to_num(voxels.T))


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".ome.zarr", ".nrrd", ".mha"])
def test_write_labels_uses_scan_geometry(scan, tmp_path, suffix):
    values = (scan.data % 3 * 1000).astype(np.int64)
    labels = Labels(values, scale=scan.scale, translate=scan.translate)
    path = tmp_path / f"mask{suffix}"
    assert labels.save(str(path)) == [str(path)]
    volume = nh.load(path)
    assert volume.data.dtype.kind in "iu"
    np.testing.assert_array_equal(volume.data, values)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-4)
    assert isinstance(open_layer(path), Labels)
    assert not (tmp_path / "mask.json").exists()


def write_dicom_series(directory, series_number, slice_count):
    dataset = pydicom.dcmread(PYDICOM_FILES / "MR_small.dcm")
    dataset.SeriesNumber, dataset.SeriesInstanceUID = series_number, generate_uid()
    paths = [directory / f"{series_number}_{index}.dcm" for index in range(slice_count)]
    for index, path in enumerate(paths):
        dataset.InstanceNumber, dataset.SOPInstanceUID = index + 1, generate_uid()
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.save_as(path)
    return paths


@pytest.mark.parametrize("stack", [False, True])
def test_read_layers_gives_one_layer_per_dicom_series(tmp_path, stack):
    paths = [*write_dicom_series(tmp_path, 1, 4), *write_dicom_series(tmp_path, 2, 3)]
    viewer = ViewerModel()
    viewer.open(paths, stack=stack, plugin=PLUGIN)
    assert [len(layer.data) for layer in viewer.layers] == [4, 3]
    # A later call is a new request, whichever file it names.
    assert len(viewer.open(paths[2], plugin=PLUGIN)) == 1
