import re
import shutil
import subprocess
from pathlib import Path

import dcm2niix
import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.io.load import get_safe_stem, list_series

NIBABEL_DATA = Path(nib.__file__).parent / "tests" / "data"


def write_parrec(directory, stem, edit=str):
    """Copy one of nibabel's headers, and give it random 12-bit voxels."""
    path = directory / f"{stem}.PAR"
    path.write_text(edit((NIBABEL_DATA / path.name).read_text()))
    with path.open() as stream:
        shape = nib.parrec.PARRECHeader.from_fileobj(stream).get_rec_shape()
    np.random.default_rng(0).integers(4096, size=shape, dtype="u2").tofile(path.with_suffix(".REC"))
    return path


def convert_with_dcm2niix(path):
    command = [dcm2niix.bin, "-g", "i", "-f", "reference", "-o", path.parent, path]
    subprocess.run(command, check=True, capture_output=True)


def read_world_gradients(path):
    affine, vectors = nib.load(path).affine[:3, :3], np.loadtxt(path.with_suffix(".bvec"))
    vectors[0] *= -np.sign(np.linalg.det(affine))
    return (affine / np.linalg.norm(affine, axis=0) @ vectors).T


def test_load_matches_dcm2niix_for_angulated_diffusion(tmp_path):
    def angulate(text):
        text = re.sub(r"(Angulation midslice.*:).*", r"\1 20.0 10.0 -15.0", text)
        return text.replace("-1.98   0.55   0.02", "20.00 10.00 -15.00")

    path = write_parrec(tmp_path, "DTI", angulate)
    convert_with_dcm2niix(path)
    volume, reference = nh.load(path), nh.load(tmp_path / "reference.nii")
    order = [6, *range(6)]  # dcm2niix puts b = 0 first, and drops the trace image
    np.testing.assert_allclose(volume.data[order], reference.data, rtol=1e-5)
    np.testing.assert_array_equal(volume.b_values[order], reference.b_values)
    actual = read_world_gradients(nh.save(tmp_path / "DTI.nii", volume))[order]
    np.testing.assert_allclose(actual, read_world_gradients(reference.path), atol=2e-3)


@pytest.mark.parametrize("name", ["phantom_EPI_asc_CLEAR_2_1.PAR", "phantom_varscale.REC"])
def test_load_uses_precise_scaling(name):
    image = nib.as_closest_canonical(nib.parrec.load(NIBABEL_DATA / name, scaling="fp"))
    volume = nh.load(NIBABEL_DATA / name)
    np.testing.assert_allclose(volume.data, image.get_fdata().T, rtol=1e-6)
    assert volume.repetition_time == 2


def test_load_separates_components(tmp_path):
    path = write_parrec(tmp_path, "T1_3echo_mag_real_imag_phase")
    convert_with_dcm2niix(path)
    volumes = {series.key: nh.load(path, series=series) for series in list_series(path)}
    assert list(volumes) == ["15", "15_real", "15_imaginary", "15_ph"]
    for key, volume in volumes.items():
        reference = nh.load(tmp_path / f"reference_e2{key.removeprefix('15')}.nii").data
        np.testing.assert_allclose(volume.data[1], reference, atol=1e-3 * reference.max())
        assert volume.axis_labels[0] == "echo"
    assert volumes["15_ph"].kind == "phase"
    magnitude, real, imaginary, phase = (volume.data for volume in volumes.values())
    np.testing.assert_array_equal(nh.load(path).data, magnitude)
    paired = nh.load(path, phase="auto").data
    np.testing.assert_allclose(paired, magnitude * np.exp(1j * phase), rtol=1e-5)
    cartesian = nh.load(path, series="15_real", phase="auto").data
    np.testing.assert_array_equal(cartesian, real + 1j * imaginary)


def test_load_gives_echoes_their_own_axis(tmp_path):
    path = write_parrec(tmp_path, "ASL_3D_Multiecho")
    volume, image = nh.load(path), nib.parrec.load(path, scaling="fp")
    assert volume.axis_labels[:2] == ("echo", "time")
    is_second_echo = image.header.get_volume_labels()["echo number"] == 2
    expected = nib.as_closest_canonical(image).get_fdata().T[is_second_echo]
    np.testing.assert_allclose(volume.data[1], expected, rtol=1e-6)


def test_load_omits_patient_name(tmp_path):
    source = NIBABEL_DATA / "phantom_EPI_asc_CLEAR_2_1.PAR"
    path = tmp_path / "MUELLERJO_EPI_2_1.PAR"
    path.write_text(source.read_text().replace(":   phantom", ":   Muller^Jo"))
    shutil.copy(source.with_suffix(".REC"), path.with_suffix(".REC"))
    volume = nh.load(path)
    assert (volume.name, get_safe_stem(path)) == ("Series 2 EPI", "series-2_EPI")
    assert b"ller" not in nh.save(tmp_path / "out.nii", volume).read_bytes().lower()


@pytest.mark.filterwarnings("ignore:Header inconsistency", "ignore:Found one or more partial")
def test_load_reads_truncated_scan_on_request():
    volume = nh.load(NIBABEL_DATA / "phantom_truncated.PAR", allow_incomplete=True)
    assert volume.data.shape == (3, 9, 64, 64)
