import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom

from napari_hosvd.methods import PATCH


def test_info_prints_geometry(run_cli, write_scan):
    write_scan("dwi.nii", shape=(6, 7, 8, 4))
    Path("dwi.bval").write_text("5 995 1005 2000")
    output = run_cli("info dwi.nii").out
    for expected in ("4 × 7 × 6 × 8", "1.5 × 2 × 2.5 mm", "PSR", "0 (×1), 1000 (×2), 2000 (×1)"):
        assert expected in output
    assert "None is recorded" in output
    assert "Methods" not in output


def test_info_prints_steps_and_methods(run_cli, write_scan):
    write_scan("t1.nii")
    run_cli("denoise t1.nii first.nii --ranks 9,8,7")
    run_cli("denoise first.nii second.nii --sigma 2.5")
    output = run_cli("info second.nii").out
    assert output.index("step 1 of 2") < output.index("[9, 8, 7]") < output.index("step 2 of 2")
    assert "σ = 2.5 was supplied" in output
    assert PATCH.reference in output


def test_info_prints_json(run_cli, write_scan):
    write_scan("t1.nii")
    run_cli("denoise t1.nii out.nii --ranks 9,8,7")
    fields = json.loads(run_cli("info out.nii --json").out)
    np.testing.assert_allclose(fields["affine"], nib.load("t1.nii").affine)
    assert fields["provenance"]["ranks"] == [9, 8, 7]
    assert fields["kind"] == "intensity"


def test_info_prints_no_patient_name(run_cli):
    image = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/MR_small.dcm")
    image.PatientName = image.SeriesDescription = "Quimby"
    image.save_as("image.dcm")
    process = run_cli("info image.dcm")
    assert "64 × 64" in process.out
    assert "quimby" not in process.out.lower()
