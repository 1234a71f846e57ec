import json

import nibabel as nib
import numpy as np
import pytest
from dicom_writer import PIXELS, UPRIGHT, write_series

import napari_hosvd as nh
from napari_hosvd.io.echoes import stack_echoes
from napari_hosvd.io.pairing import find_phase_partner
from napari_hosvd.io.phase import combine_arrays, convert_to_radians

CYCLES = np.random.default_rng(1).permutation(np.linspace(0, 0.9999, PIXELS.size)).reshape(5, 8, 6)
RADIANS = (2 * CYCLES - 1) * np.pi
PHASE_PIXELS = (4096 * CYCLES).astype(np.uint16)
PHASE_TAGS = {
    "ImageType": ["ORIGINAL", "PRIMARY", "P"],
    "RescaleSlope": 2,
    "RescaleIntercept": -4096,
}


def write_nifti(path, upright, affine=None):
    nib.Nifti1Image(upright.T, np.eye(4) if affine is None else affine).to_filename(path)
    return path


@pytest.mark.parametrize(
    ("low", "high"),
    [(-4096, 4096), (0, 4096), (-2048, 2048), (-3142, 3142), (-32768, 32768), (-180, 180)],
)
def test_convert_to_radians_scales_known_ranges(low, high):
    stored = np.floor(low + CYCLES * (high - low)).astype(np.int16)
    np.testing.assert_allclose(convert_to_radians(stored), RADIANS, atol=7 / (high - low))


@pytest.mark.parametrize("radians", [RADIANS, RADIANS + np.pi, RADIANS / 10])
def test_convert_to_radians_keeps_radians(radians):
    np.testing.assert_array_equal(convert_to_radians(radians), radians)


def test_convert_to_radians_rejects_unknown_range():
    with pytest.raises(nh.InputError, match=r"ranges from 0 to 999\.9"):
        convert_to_radians(1000 * CYCLES)


@pytest.mark.parametrize(
    ("stem", "partner_stem"),
    [
        ("sub-01_part-mag_T2starw", "sub-01_part-phase_T2starw"),
        ("sub-01_task-rest_bold", "sub-01_task-rest_phase"),
        ("gre_e1", "gre_e1_ph"),
    ],
)
def test_load_pairs_files_by_name(tmp_path, stem, partner_stem):
    path = write_nifti(tmp_path / f"{stem}.nii", PIXELS)
    assert not nh.load(path, phase="auto").is_paired
    phase_path = write_nifti(tmp_path / f"{partner_stem}.nii.gz", PHASE_PIXELS)
    assert find_phase_partner(path).path == phase_path
    np.testing.assert_array_equal(nh.load(path).data, PIXELS)
    for phase in ("auto", phase_path, nh.load(phase_path)):
        volume = nh.load(path, phase=phase)
        assert (volume.data.dtype, volume.is_paired) == (np.complex64, True)
        np.testing.assert_allclose(volume.data, PIXELS * np.exp(1j * RADIANS), rtol=2e-3)


def test_load_pairs_real_and_imaginary_files(tmp_path):
    path = write_nifti(tmp_path / "sub-01_part-real_dwi.nii", CYCLES)
    write_nifti(tmp_path / "sub-01_part-imag_dwi.nii", -CYCLES)
    np.testing.assert_array_equal(nh.load(path, phase="auto").data, CYCLES * (1 - 1j))


@pytest.mark.parametrize(
    ("directory_name", "number"), [("mag", 3), ("mag", 4), ("phase", 4)], ids=str
)
def test_load_pairs_dicom_series(tmp_path, directory_name, number):
    paths = write_series(tmp_path / "mag")
    phase_paths = write_series(
        tmp_path / directory_name, number, pixels=PHASE_PIXELS, first_instance=6, **PHASE_TAGS
    )
    expected = UPRIGHT * np.exp(1j * RADIANS[:, ::-1, ::-1])
    for path in (tmp_path, tmp_path / "mag", paths[0]):
        np.testing.assert_allclose(nh.load(path, phase="auto").data, expected, rtol=2e-3)
    phase = nh.load(phase_paths[0], series="3_ph" if number == 3 else None)
    assert phase.kind == nh.load(nh.save(tmp_path / "a.nii", phase)).kind == "phase"


def test_load_pairs_each_dicom_echo(tmp_path):
    for echo in (1, 2):
        tags = {"EchoNumbers": echo, "EchoTime": 5 * echo}
        write_series(tmp_path, 3, pixels=PIXELS + echo, **tags)
        write_series(tmp_path, 4, pixels=np.roll(PHASE_PIXELS, echo, 0), **tags, **PHASE_TAGS)
    expected = (PIXELS + 2) * np.exp(1j * np.roll(RADIANS, 2, 0))
    volume = nh.load(tmp_path, series="3_e2", phase="auto")
    np.testing.assert_allclose(volume.data, expected[:, ::-1, ::-1], rtol=2e-3)


def test_load_does_not_pair_other_acquisitions(tmp_path):
    write_series(tmp_path, 3, AcquisitionTime="101500")
    write_series(tmp_path, 4, pixels=PHASE_PIXELS, AcquisitionTime="102000", **PHASE_TAGS)
    np.testing.assert_array_equal(nh.load(tmp_path, series=3, phase="auto").data, UPRIGHT)
    assert nh.load(tmp_path, series=3, phase=4).is_paired


def test_load_rejects_mismatched_phase(tmp_path):
    path = write_nifti(tmp_path / "mag.nii", PIXELS)
    phase_path = write_nifti(tmp_path / "phase.nii", RADIANS)
    shifted = nib.affines.from_matvec(np.eye(3), (0, 0, 20))
    for first, second, cause in [
        (path, write_nifti(tmp_path / "crop.nii", RADIANS[1:]), "shapes"),
        (path, write_nifti(tmp_path / "shifted.nii", RADIANS, shifted), "different grids"),
        (phase_path, path, "in this order"),
        (path, path, "its own phase"),
    ]:
        with pytest.raises(nh.InputError, match=cause):
            nh.load(first, phase=second)


@pytest.mark.parametrize("stem", ["gre3", "head2"])
def test_load_pairs_real_scans(shared_data, stem):
    paths = [shared_data / f"complex/{stem}_part-{part}.nii.gz" for part in ("mag", "phase")]
    magnitude, phase = map(nh.load, paths)
    assert (magnitude.kind, phase.kind) == ("intensity", "phase")
    expected = magnitude.data * np.exp(1j * phase.data)
    np.testing.assert_allclose(nh.load(paths[0], phase="auto").data, expected, rtol=1e-5)
    np.testing.assert_allclose(combine_arrays(magnitude.data, phase.data), expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 8, 6), (3, 5, 8, 6)])
def test_stack_echoes(tmp_path, shape):
    data = np.random.default_rng(0).random((2, *shape))
    for index, echo in enumerate(data):
        image = nib.Nifti1Image(echo.T, np.eye(4))
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = 2
        image.to_filename(tmp_path / f"{index}.nii")
        (tmp_path / f"{index}.json").write_text(json.dumps({"EchoTime": index + 1}))
    echoes = [nh.load(tmp_path / f"{index}.nii") for index in range(2)]
    volume = nh.load(nh.save(tmp_path / "stack.nii", stack_echoes(echoes)))
    np.testing.assert_array_equal(volume.data, data)
    assert volume.axis_labels[:-3] == ("echo", "time")[: len(shape) - 2]
    assert volume.repetition_time == echoes[0].repetition_time
    assert json.loads(volume.geometry.sidecars[".json"]) == {"EchoTime": [1, 2]}
    with pytest.raises(nh.InputError, match="differ in shape"):
        stack_echoes([echoes[0], volume])
