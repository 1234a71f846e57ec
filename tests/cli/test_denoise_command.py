from dataclasses import fields
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.cli.settings_options import format_flag
from napari_hosvd.io.settings_file import write_settings
from napari_hosvd.settings import Settings


def read_voxels(name):
    return nib.load(name).get_fdata()


def read_directory():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("", "patch"),
        ("--sigma 5 --noise gaussian", "patch"),
        ("--method one-step", "one-step"),
        ("--ranks 3,3,3", "one-step"),
        ("--compression 20", "one-step"),
        ("--max-error 0.03", "one-step"),
        ("--save-tucker t.tucker", "one-step"),
    ],
)
def test_denoise_selects_method_and_keeps_geometry(options, method, run_cli, write_scan):
    clean = write_scan("t1.nii.gz")
    assert run_cli(f"denoise t1.nii.gz new/out.nii.gz {options}").status == 0
    assert nh.load("new/out.nii.gz").provenance["method"] == method
    assert np.std(read_voxels("new/out.nii.gz") - clean) < 2.5
    np.testing.assert_array_equal(nib.load("new/out.nii.gz").affine, nib.load("t1.nii.gz").affine)


def test_denoise_uses_one_step_for_tucker_output(run_cli, write_scan):
    write_scan("t1.nii")
    assert run_cli("denoise t1.nii out.tucker").status == 0
    assert nh.load("out.tucker").provenance["method"] == "one-step"


@pytest.mark.parametrize("command", ["denoise", "batch"])
def test_commands_have_option_for_every_setting(command, run_cli):
    help_text = run_cli(f"{command} --help").out
    assert [
        field.name for field in fields(Settings) if format_flag(field.name) not in help_text
    ] == []


@pytest.mark.parametrize("ranks", ["3,4,5", "'3, 4, 5'", "'(3, 4, 5)'", "'3 4 5'", "3x4x5"])
def test_denoise_ranks_match_api(ranks, run_cli, write_scan):
    write_scan("t1.nii")
    assert "ranks 3,4,5" in run_cli(f"denoise t1.nii out.nii --ranks {ranks}").out
    expected = nh.denoise(nh.load("t1.nii").data, ranks=(3, 4, 5)).data
    np.testing.assert_allclose(nh.load("out.nii").data, expected, rtol=1e-5)


def test_denoise_noise_options_match_api(run_cli, write_scan):
    write_scan("t1.nii")
    data = nh.load("t1.nii").data
    for flag, is_preserved in (("--preserve-noise-floor", True), ("", False)):
        assert (
            run_cli(f"denoise t1.nii out.nii --force --sigma 9 --coil-count 8 {flag}").status == 0
        )
        expected = nh.denoise_patches(
            data, sigma=9, coil_count=8, preserve_noise_floor=is_preserved
        )
        result = nh.load("out.nii")
        np.testing.assert_allclose(result.data, expected.data, rtol=1e-5)
        assert result.provenance["coil_count"] == 8
        assert result.provenance["preserve_noise_floor"] is is_preserved


def test_denoise_saves_consistent_extra_outputs(run_cli, write_scan):
    write_scan("t1.nii")
    extras = "--save-residual r.nii --save-noise-map s.nii --save-tucker t.tucker"
    assert run_cli(f"denoise t1.nii out.nii {extras}").status == 0
    restored = read_voxels("out.nii") + read_voxels("r.nii")
    np.testing.assert_allclose(restored, read_voxels("t1.nii"), rtol=1e-6)
    assert nh.load("r.nii").provenance == nh.load("out.nii").provenance | {"part": "residual"}
    assert read_voxels("s.nii").mean() == pytest.approx(5, rel=0.15)
    np.testing.assert_allclose(nh.load("t.tucker").data, nh.load("out.nii").data, rtol=1e-5)


def test_denoise_saves_3d_noise_map_of_series(run_cli, write_scan):
    write_scan("dwi.nii", shape=(16, 14, 12, 8))
    Path("dwi.bval").write_text("0" + " 1000" * 7)
    assert run_cli("denoise dwi.nii out.nii --save-noise-map sigma.nii").status == 0
    assert read_voxels("sigma.nii").shape == (16, 14, 12)
    assert read_voxels("sigma.nii").mean() == pytest.approx(5, rel=0.15)
    assert (Path("out.bval").exists(), Path("sigma.bval").exists()) == (True, False)
    assert run_cli("denoise dwi.nii again.nii --noise-map sigma.nii").status == 0


def test_denoise_options_override_settings_file(run_cli, write_scan):
    write_scan("t1.nii")
    write_settings("widget.json", Settings(ranks=(2, 3, 4), sigma=7.0).to_dict())
    assert "ranks 2,3,4" in run_cli("denoise t1.nii a.nii --settings widget.json").out
    assert run_cli("denoise t1.nii b.nii --settings widget.json --compression 2").status == 0
    assert nh.load("b.nii").provenance["ranks"] != [2, 3, 4]
    assert run_cli("denoise t1.nii c.nii --settings widget.json --method patch").status == 0
    assert nh.load("c.nii").provenance["sigma"] == 7


@pytest.mark.parametrize(
    ("content", "method"), [('{"sigma": 5}', "patch"), ('{"max_error": 0.1}', "one-step")]
)
def test_denoise_selects_method_from_settings_file(content, method, run_cli, write_scan):
    write_scan("t1.nii")
    Path("settings.json").write_text(content)
    assert run_cli("denoise t1.nii out.nii --settings settings.json").out.startswith(method)


@pytest.mark.parametrize("method", ["one-step --ranks 3,3,3", "patch --sigma 5"])
def test_denoise_streams_zarr_in_place(method, run_cli, write_scan):
    write_scan("t1.nii")
    volume = nh.load("t1.nii")
    nh.save("t1.zarr", volume)
    run_cli(f"denoise t1.nii out.nii --method {method}")
    extras = "--save-residual r.zarr --save-noise-map s.zarr --report r.html --force"
    assert run_cli(f"denoise t1.zarr t1.zarr --method {method} {extras}").status == 0
    result = nh.load("t1.zarr")
    assert result.spacing == volume.spacing
    np.testing.assert_allclose(result.data, nh.load("out.nii").data, rtol=1e-3)
    np.testing.assert_allclose(result.data + nh.load("r.zarr").data, volume.data, rtol=1e-5)
    assert float(nh.load("s.zarr").data.mean()) == pytest.approx(5, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.nii out.nii", "missing.nii"),
        ("broken.nii out.nii", "broken.nii"),
        ("binary.nii out.nii", "binary mask"),
        ("regions.nii out.nii --method one-step", "label image"),
        ("angles.nii out.nii", "phase image"),
        ("t1.nii out.png", "must end in"),
        ("t1.nii t1.nii", "--force"),
        ("t1.nii existing.hdr", "'existing.img' exists"),
        ("t1.nii other.nii", "other.json"),
        ("t1.nii t1.nii/out.nii", "not a directory"),
        ("t1.nii out.nii --ranks 3,3", "needs 3 ranks"),
        ("t1.nii out.nii --ranks 3,3,99", "between 1 and"),
        ("t1.nii out.nii --ranks 3,x,3", "expected integers"),
        ("t1.nii out.nii --ranks 3,3,3 --compression 4", "not allowed with"),
        ("t1.nii out.nii --ranks 3,3,3 --method patch", "--ranks does not apply"),
        ("t1.nii out.nii --ranks 3,3,3 --strength 2", "--strength does not apply"),
        ("t1.nii out.nii --sigma nan", "sigma"),
        ("t1.nii out.nii --coil-count 0", "coil_count"),
        ("t1.nii out.nii --device cuda:99", "not available"),
        ("t1.nii out.nii --settings t1.json", "'EchoTime'"),
        ("t1.nii out.nii --method one-step --mask t1.nii", "--mask does not apply"),
        ("t1.nii out.nii --mask distant.nii", "'distant.nii' as the mask"),
        ("t1.nii out.nii --repeat small.nii", "has shape"),
        ("t1.nii out.nii --repeat distant.nii", "not on the voxel grid"),
        ("t1.nii out.nii --phase small.nii", "shape"),
        ("t1.nii out.nii --save-phase p.nii", "--phase"),
        ("t1.nii out.tucker --method patch", "no Tucker decomposition"),
        ("t1.nii out.nii --save-tucker t.nii", ".tucker"),
        ("t1.nii out.nii --save-residual ./out.nii", "named twice"),
        ("t1.nii out.nii --save-residual t1.nii --force", "named twice"),
        ("t1.nii out.nii --report t1.nii --force", ".html"),
        ("t1.nii out.nii --report existing.html", "'existing.html' exists"),
        ("t1.nii out.nii --sigma 3 --noise-map t1.nii", "only one"),
        ("t1.nii out.nii --noise-scan t1.nii --noise-map t1.nii", "only one"),
        ("t1.nii", "OUT"),
    ],
)
def test_denoise_rejects_before_any_work(arguments, cause, run_cli, write_scan, monkeypatch):
    shape = write_scan("t1.nii").shape
    write_scan("small.nii", shape=(5, 6, 7))
    write_scan("distant.nii", affine=nib.load("t1.nii").affine + 500 * np.eye(4, k=3))
    regions = np.indices(shape).sum(axis=0) // 12
    write_scan("regions.nii", data=regions)
    write_scan("binary.nii", data=regions > 2)
    write_scan("angles.nii", data=np.random.default_rng(0).uniform(-np.pi, np.pi, shape))
    for name in ("broken.nii", "existing.img", "existing.html", "other.json"):
        Path(name).write_text("user data")
    Path("t1.json").write_text('{"EchoTime": 0.003}')
    monkeypatch.delattr("napari_hosvd.core.denoiser.Denoiser.run")
    before = read_directory()
    process = run_cli(f"denoise {arguments}")
    assert process.status in (1, 2)
    assert cause in process.err
    assert process.err.count("\n") == 1
    assert read_directory() == before


def test_denoise_keeps_old_file_on_interrupt(run_cli, write_scan, monkeypatch):
    def write_partially(path, *arguments):
        path.write_text("partial")
        raise KeyboardInterrupt

    write_scan("t1.nii")
    before = read_directory()
    monkeypatch.setattr("napari_hosvd.io.backends.nifti.write_nifti", write_partially)
    process = run_cli("denoise t1.nii t1.nii --force")
    assert (process.status, process.err) == (130, "napari-hosvd: Interrupted.\n")
    assert read_directory() == before


def test_denoise_keeps_gradients_of_real_series(run_cli, shared_data):
    (scan,) = shared_data.glob("series/siemens_dwi.nii*")
    assert run_cli(f"denoise {scan} dwi.nii --ranks 10,30,40,40").status == 0
    assert nib.load("dwi.nii").shape == nib.load(scan).shape
    assert Path("dwi.bvec").read_bytes() == scan.with_name("siemens_dwi.bvec").read_bytes()
