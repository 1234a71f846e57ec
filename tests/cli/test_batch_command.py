import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image

import napari_hosvd as nh
from napari_hosvd.batch import report
from napari_hosvd.batch.manifest import lock_output_directory

DICOM_FILE = Path(pydicom.__file__).parent / "data/test_files/MR_small.dcm"
RANKS = "--ranks 3,3,3"


def test_batch_mirrors_tree_despite_damaged_file(run_cli, write_scan, read_rows, list_results):
    names = ["a/t1.nii.gz", "b/deep/t1.nii", "=SUM(1,2) é.nii"]
    clean = [write_scan(f"study/{name}", seed) for seed, name in enumerate(names)]
    Path("study/a/broken.nii").write_text("not a scan")
    process = run_cli("batch study out")
    assert process.status == 1
    assert "failed: a/broken.nii" in process.out
    assert list_results() == set(names)
    for name, expected in zip(names, clean, strict=True):
        assert np.std(nib.load(f"out/{name}").get_fdata() - expected) < 2.5
    rows = read_rows()
    assert rows.keys() == {"'" + names[2], *names[:2], "a/broken.nii"}
    assert "broken.nii" in rows["a/broken.nii"]["message"]
    assert str(Path.cwd()) not in rows["a/broken.nii"]["message"]
    row = rows[names[0]]
    assert row["method"] == nh.load(f"out/{names[0]}").provenance["method"] == "patch"
    assert float(row["sigma"]) == pytest.approx(5, rel=0.15)
    assert float(row["seconds"]) > 0
    assert np.std(Image.open("out/thumbnails.png")) > 30


@pytest.mark.parametrize("options", ["", RANKS, "--sigma 5"])
def test_batch_reports_every_skipped_file(options, run_cli, write_scan, read_rows, list_results):
    regions = np.indices(write_scan("in/t1.nii").shape).sum(axis=0) // 12
    write_scan("in/a.nii", data=regions)
    write_scan("in/b.nii", data=regions > 2)
    write_scan("in/c.nii", data=np.random.default_rng(0).uniform(-np.pi, np.pi, regions.shape))
    for name in ("t1.json", "stack.tif", "orphan.json"):
        Path("in", name).write_text("{}")
    assert run_cli(f"batch in out {options}").status == 0
    assert list_results() == {"t1.nii", "t1.json"}
    reasons = {"a.nii": "label", "b.nii": "mask", "c.nii": "phase"}
    reasons |= dict.fromkeys(("stack.tif", "orphan.json"), "supported format")
    rows = read_rows()
    assert rows.keys() == {"t1.nii", *reasons}
    for name, reason in reasons.items():
        assert rows[name]["status"] == "skipped"
        assert reason in rows[name]["message"]


def test_batch_copies_tables_outside_bids(run_cli, write_scan, read_statuses, list_results):
    write_scan("in/subject/data.nii", shape=(12, 12, 12, 3))
    tables = {"subject/bvals", "subject/bvecs", "subject/run_events.tsv", "subject/aslcontext.tsv"}
    for name in {*tables, "subject/patients.tsv"}:
        Path("in", name).write_text(name)
    assert run_cli("batch in out --max-error 0.1").status == 0
    assert list_results() == {"subject/data.nii", *tables}
    assert all(Path("out", name).read_text() == name for name in tables)
    assert read_statuses() == ["done", "skipped"]


def test_batch_pairs_phase_and_saves_extra_outputs(
    run_cli, write_complex_scan, read_rows, list_results
):
    clean = write_complex_scan("in/gre.nii", "in/gre_ph.nii")
    assert run_cli("batch in out --save-phase --save-residual --save-noise-map").status == 0
    assert list_results() == {
        f"gre{kind}.nii" for kind in ("", "_phase", "_residual", "_noise_map")
    }
    assert read_rows()["gre_ph.nii"]["message"] == "It is the phase of gre.nii."
    magnitude, phase = (nib.load(f"out/{name}.nii").get_fdata() for name in ("gre", "gre_phase"))
    assert np.abs(magnitude * np.exp(1j * phase) - clean).mean() < 4
    assert run_cli("batch in out --no-phase").status == 0
    assert list_results() == {"gre.nii"}


def test_batch_repairs_slices_of_series_only(run_cli, write_scan, read_rows):
    write_scan("in/t1.nii")
    data = write_scan("in/bold.nii", shape=(20, 10, 20, 16))
    data += np.random.default_rng(0).normal(0, 5, data.shape)
    data[:, 4, :, 7] *= 0.3
    write_scan("in/bold.nii", data=data)
    assert run_cli("batch in out --repair-slices").status == 0
    assert [row["message"] for row in read_rows().values()] == ["Slices repaired: 1.", ""]


def test_batch_reads_incomplete_series_on_request(run_cli, read_statuses):
    Path("in").mkdir()
    image = pydicom.dcmread(DICOM_FILE)
    for index in (0, 1, 2, 4, 5):
        image.InstanceNumber, image.SOPInstanceUID = index + 1, f"1.2.3.{index}"
        image.ImagePositionPatient = [0, 0, 2 * index]
        image.save_as(f"in/{index}.dcm")
    assert "--allow-incomplete" in run_cli("batch in out").out
    assert "--allow-incomplete" in run_cli("denoise in out.nii").err
    assert run_cli("batch in out --allow-incomplete").status == 0
    assert run_cli("denoise in out.nii --allow-incomplete").status == 0
    assert np.isnan(nh.load("out.nii").data).all(axis=(1, 2)).tolist().count(True) == 1


def test_batch_finds_masks_by_relative_path(run_cli, write_scan, read_rows):
    mask = np.zeros(write_scan("in/a/t1.nii").shape)
    write_scan("in/b/t1.nii")
    mask[2:12] = 1
    write_scan("masks/a/t1.nii", data=mask)
    assert run_cli("batch in out --mask masks").status == 0
    before, after = (nib.load(f"{name}/a/t1.nii").get_fdata() for name in ("in", "out"))
    np.testing.assert_array_equal(before != after, mask)
    assert "No mask" in read_rows()["b/t1.nii"]["message"]


@pytest.mark.parametrize("inputs", ["in", "in/a.hdr in/a.img in/a.json in/a.mgz in/a.nii.gz"])
def test_batch_separates_equal_stems(inputs, run_cli, write_scan, read_rows):
    outputs = {"a.nii.gz": "a.nii.gz", "a.hdr": "a_hdr.nii.gz", "a.mgz": "a_mgz.nii.gz"}
    clean = {name: write_scan(f"in/{name}", seed) for seed, name in enumerate(outputs)}
    Path("in/a.json").write_text("{}")
    assert run_cli(f"batch {inputs} out {RANKS}").status == 0
    assert {name: row["output"] for name, row in read_rows().items()} == outputs
    for name, output in outputs.items():
        assert np.std(nib.load(f"out/{output}").get_fdata() - clean[name]) < 2.5


def test_batch_ignores_results_inside_input(run_cli, write_scan, read_rows, list_results):
    write_scan("in/t1.nii")
    for output in ("in/one", "in/one", "in/two"):
        assert run_cli(f"batch in {output} {RANKS}").status == 0
    assert (
        list_results("in/one") == list_results("in/two") == read_rows("in/two").keys() == {"t1.nii"}
    )
    assert run_cli(f"batch in/one again {RANKS}").status == 0


def test_batch_mirrors_symlinks_by_their_own_names(run_cli, write_scan, list_results):
    write_scan("store/1f3a.nii")
    Path("cohort").mkdir()
    Path("cohort/t1.nii").symlink_to("../store/1f3a.nii")
    Path("cohort/visit").symlink_to("../store")
    run_cli(f"batch cohort/t1.nii cohort/visit out {RANKS}")
    assert list_results() == {"t1.nii", "visit/1f3a.nii"}
    Path("cohort/1f3a.nii").symlink_to("../store/1f3a.nii")
    assert "would replace" in run_cli("batch cohort store --force").err


def test_batch_processes_each_dicom_series(run_cli, shared_data, read_statuses):
    for name in ("classic_ge", "classic_sag_small"):
        source = shared_data / "dicom" / name / "dcm"
        shutil.copytree(source, f"in/{name}", copy_function=shutil.copyfile)
        Path("in", name).chmod(0o755)
    Path("in/mixed").mkdir()
    for index, file in enumerate(sorted(Path("in").glob("classic*/*"))):
        shutil.copyfile(file, f"in/mixed/{index}")
    assert run_cli("batch in out --max-error 0").status == 0
    assert read_statuses() == ["done"] * 4
    (result,) = Path("out/classic_ge").glob("series-*.nii.gz")
    expected = nh.load(shared_data / "dicom/classic_ge/ref.nii.gz").data
    np.testing.assert_allclose(nh.load(result).data, expected, atol=1e-3 * expected.max())
    run_cli("batch in out --max-error 0")
    assert read_statuses() == ["already done"] * 4


@pytest.mark.parametrize("argument", ["Quimby", "Quimby/QUIMBY.1.IMA"])
@pytest.mark.parametrize("truncated_length", [None, -500])
def test_batch_writes_no_patient_name(argument, truncated_length, run_cli, read_statuses):
    image = pydicom.dcmread(DICOM_FILE)
    image.PatientName = image.SeriesDescription = image.ImageComments = "Quimby"
    file = Path("Quimby/QUIMBY.1.IMA")
    file.parent.mkdir()
    image.save_as(file)
    file.write_bytes(file.read_bytes()[:truncated_length])
    Path("Quimby/Quimby.pdf").write_text("a letter")
    run_cli(f"batch {argument} out")
    assert read_statuses()[0] == ("failed" if truncated_length else "done")
    for path in filter(Path.is_file, Path("out").rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"quimby" not in (bytes(path) + content).lower()


@pytest.mark.parametrize("extensions", [("PAR", "REC"), ("PAR",)])
def test_batch_omits_names_of_par_files(extensions, run_cli, read_statuses):
    Path("in").mkdir()
    for extension in extensions:
        source = Path(nib.__file__).parent / f"tests/data/phantom_EPI_asc_CLEAR_2_1.{extension}"
        shutil.copyfile(source, f"in/Quimby_2_1.{extension}")
    run_cli("batch in out --max-error 0.1")
    assert read_statuses() == ["done" if "REC" in extensions else "failed"]
    for path in filter(Path.is_file, Path("out").rglob("*")):
        assert b"Quimby" not in bytes(path) + path.read_bytes()


def test_batch_handles_2d_thin_and_lazy_images(run_cli, write_scan, monkeypatch):
    monkeypatch.setattr(report, "_SCANS_PER_SHEET", 2)
    write_scan("in/flat.nii", shape=(30, 20))
    write_scan("in/thin.nii", shape=(30, 20, 2))
    nh.save("in/lazy.zarr", nh.load("in/thin.nii"))
    for options in ("--sigma 4 --save-residual", "--sigma 5"):
        assert run_cli(f"batch in out {options}").status == 0
    np.testing.assert_allclose(nh.load("out/lazy.zarr").data, nh.load("out/thin.nii").data, 1e-3)
    assert Path("out/thumbnails-2.png").exists()
    assert list(Path("out").glob("*_residual*")) == []


def test_batch_refuses_locked_directory(run_cli, write_scan, list_results):
    write_scan("in/t1.nii")
    with lock_output_directory(Path("out").resolve()):
        process = run_cli(f"batch in out {RANKS} --force")
    assert process.status == 1
    assert "Another batch is writing" in process.err
    assert [path.name for path in Path("out").iterdir()] == [".napari-hosvd"]
    assert run_cli(f"batch in out {RANKS}").status == 0


def test_batch_lock_ends_with_killed_process(run_cli, write_scan):
    write_scan("in/t1.nii")
    script = (
        "import pathlib, sys; from napari_hosvd.batch.manifest import lock_output_directory\n"
        "with lock_output_directory(pathlib.Path('out')): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        holder.stdout.readline()
        assert "Another batch" in run_cli(f"batch in out {RANKS}").err
        holder.kill()
    assert run_cli(f"batch in out {RANKS}").status == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in in --force", "also the input directory"),
        ("in/a.nii in/a_residual.nii", "must be a directory"),
        ("empty in", "contains scans that no batch wrote"),
        ("in missing out", "'missing' does not exist"),
        ("in out --mask missing", "missing' does not exist"),
        ("empty out", "no scan"),
        ("in out --jobs 0", "at least 1"),
        ("in out --device cuda:99", "not available"),
        ("in out --save-residual", "would replace"),
        ("in out participant", "not a BIDS dataset"),
        ("in out --participant-label 01", "dataset_description.json"),
    ],
)
def test_batch_rejects_without_writing(arguments, cause, run_cli, write_scan):
    write_scan("in/a.nii")
    write_scan("in/a_residual.nii")
    Path("empty").mkdir()
    before = sorted(Path().rglob("*"))
    process = run_cli(f"batch {arguments}")
    assert process.status == 1
    assert cause in process.err
    assert process.err.count("\n") == 1
    assert sorted(Path().rglob("*")) == before
