"""The options of `denoise` that name a second image."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh


def read_voxels(name):
    return nib.load(name).get_fdata()


def compute_rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def test_denoise_applies_mask_in_any_storage_order(run_cli, write_scan):
    mask = np.full(write_scan("t1.nii").shape, np.nan)
    mask[2:12, 3:9, 4:] = 1
    write_scan("mask.nii", data=mask)
    nib.save(nib.as_closest_canonical(nib.load("mask.nii")), "canonical.nii")
    assert run_cli("denoise t1.nii out.nii --mask canonical.nii").status == 0
    np.testing.assert_array_equal(read_voxels("out.nii") != read_voxels("t1.nii"), mask == 1)


def test_denoise_applies_mask_by_world_position(run_cli, write_scan):
    mask = np.zeros(write_scan("t1.nii").shape)
    mask[2:12, 3:9, 4:] = 1
    shift = nib.affines.from_matvec(np.eye(3), [5, 0, 0])
    write_scan("mask.nii", data=mask, affine=nib.load("t1.nii").affine @ shift)
    assert run_cli("denoise t1.nii out.nii --mask mask.nii").status == 0
    is_changed = read_voxels("out.nii") != read_voxels("t1.nii")
    np.testing.assert_array_equal(is_changed, np.roll(mask, 5, axis=0))


def test_denoise_resamples_coarse_noise_map(run_cli, write_scan):
    write_scan("t1.nii")
    coarse_affine = nib.load("t1.nii").affine @ np.diag([2, 2, 2, 1])
    write_scan("sigma.nii", data=np.full((13, 12, 11), 40.0), affine=coarse_affine)
    assert "sigma 40" in run_cli("denoise t1.nii out.nii --noise-map sigma.nii").out
    assert nh.load("out.nii").provenance["sigma_source"] == "given"


def test_denoise_prints_true_gain_from_repeat(run_cli, write_scan):
    shape = (40, 36, 32)
    clean = write_scan("first.nii", shape=shape, noise_seed=1)
    write_scan("second.nii", shape=shape, noise_seed=2)
    process = run_cli("denoise first.nii out.nii --repeat second.nii --strength 0.6")
    gain = float(re.search(r"Repeat gain: (\S+) dB\n", process.out)[1])
    expected = 20 * np.log10(5 / compute_rms(read_voxels("out.nii") - clean))
    assert gain == pytest.approx(expected, abs=0.7)
    assert nh.load("out.nii").provenance["sigma"] == pytest.approx(5, rel=0.05)
    assert nh.load("out.nii").provenance["sigma_source"] == "repeat"


def test_denoise_warns_of_negative_repeat_gain(run_cli, write_scan):
    write_scan("first.nii", noise_seed=1)
    write_scan("second.nii", noise_seed=2)
    process = run_cli("denoise first.nii out.nii --repeat second.nii --ranks 1,1,1")
    assert "Repeat gain: -" in process.out
    assert "further from the repeat" in process.err


def test_denoise_qualifies_repeat_gain_without_noise_floor(run_cli, write_scan):
    write_scan("first.nii", noise_seed=1)
    write_scan("second.nii", noise_seed=2)
    line = "denoise first.nii out.nii --force --repeat second.nii --noise rician"
    assert "understated" in run_cli(line).out
    assert "understated" not in run_cli(f"{line} --preserve-noise-floor").out


def test_denoise_measures_noise_scan(run_cli, write_scan):
    shape = write_scan("t1.nii").shape
    channels = np.random.default_rng(0).normal(0, 12, (2, *shape))
    write_scan("noise.nii", data=np.hypot(*channels))
    assert run_cli("denoise t1.nii out.nii --noise-scan noise.nii").status == 0
    assert nh.load("out.nii").provenance["sigma"] == pytest.approx(12, rel=0.1)


def test_denoise_prints_scores_against_reference(run_cli, write_scan):
    write_scan("clean.nii", data=write_scan("t1.nii"))
    process = run_cli("denoise t1.nii out.nii --reference clean.nii")
    before, after = map(float, re.search(r"PSNR: (\S+) dB -> (\S+) dB", process.out).groups())
    errors = [
        compute_rms(read_voxels(name) - read_voxels("clean.nii")) for name in ("t1.nii", "out.nii")
    ]
    assert after - before == pytest.approx(20 * np.log10(errors[0] / errors[1]), abs=0.02)


@pytest.mark.parametrize("is_reliable", [True, False])
def test_denoise_warns_of_unreliable_noise_estimate(is_reliable, run_cli, write_scan, monkeypatch):
    write_scan("t1.nii")
    monkeypatch.setattr(nh.NoiseEstimate, "is_reliable", property(lambda self: is_reliable))
    process = run_cli("denoise t1.nii out.nii")
    assert process.status == 0
    assert ("unreliable" in process.err) is not is_reliable


def test_denoise_with_phase_saves_magnitude_and_phase(run_cli, write_complex_scan):
    clean = write_complex_scan("a.nii", "b.nii")
    extras = "--save-phase angle.nii --save-residual residual.nii"
    assert run_cli(f"denoise a.nii out.nii --phase b.nii {extras}").status == 0
    assert nib.load("out.nii").get_data_dtype() == np.float32
    result = read_voxels("out.nii") * np.exp(1j * read_voxels("angle.nii"))
    assert compute_rms(result - clean) < 0.3 * 10 * np.sqrt(2)
    restored = read_voxels("out.nii") + read_voxels("residual.nii")
    np.testing.assert_allclose(restored, read_voxels("a.nii"), atol=1e-4)


def test_denoise_pairs_bids_phase_and_inherits_sidecars(run_cli, write_complex_scan):
    magnitude = "sub-01_part-mag_dwi.nii"
    write_complex_scan(magnitude, "sub-01_part-phase_dwi.nii", shape=(16, 14, 12, 3))
    Path("sub-01_dwi.bval").write_text("0 1000 1000\n")
    assert "with phase" in run_cli(f"denoise {magnitude} paired.nii").out
    for options in (
        "--no-phase",
        "--ranks 2,3,3,3",
        "--noise rician",
        "--sigma 10",
        "--preserve-noise-floor",
    ):
        process = run_cli(f"denoise {magnitude} alone.nii --force {options}")
        assert (process.status, "with phase" in process.out) == (0, False)
    assert Path("paired.bval").read_text() == "0 1000 1000\n"


def test_denoise_noise_map_is_per_channel_with_phase(run_cli, write_complex_scan, write_scan):
    shape = write_complex_scan("a.nii", "b.nii").shape
    write_scan("given.nii", data=np.full(shape, 10.0))
    run_cli("denoise a.nii out.nii --phase b.nii --noise-map given.nii --save-noise-map saved.nii")
    assert nh.load("out.nii").provenance["sigma"] == pytest.approx(10 * np.sqrt(2))
    np.testing.assert_allclose(read_voxels("saved.nii"), 10, rtol=1e-5)


def test_denoise_keeps_complex_file_complex(run_cli, write_scan):
    write_scan("t1.nii")
    volume = nh.load("t1.nii")
    nh.save("complex.nii", volume.data * np.complex64(1j), like=volume)
    assert run_cli("denoise complex.nii out.nii --sigma 5").status == 0
    assert nh.load("out.nii").data.dtype == np.complex64


def test_denoise_repairs_dropout_slice(run_cli, write_scan):
    clean = write_scan("bold.nii", shape=(20, 10, 20, 16))
    data = read_voxels("bold.nii")
    data[:, 4, :, 7] *= 0.3
    write_scan("dropout.nii", data=data)
    assert "slices repaired: 1" in run_cli("denoise dropout.nii out.nii --repair-slices").out
    assert compute_rms((read_voxels("out.nii") - clean)[:, 4, :, 7]) < 5
    assert nh.load("out.nii").provenance["repaired_slice_count"] == 1
