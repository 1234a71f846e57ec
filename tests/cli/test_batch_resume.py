import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh
from napari_hosvd.batch import resume, runner
from napari_hosvd.batch.manifest import Manifest
from napari_hosvd.io.settings_file import write_settings
from napari_hosvd.reporting.preview import SlicePair
from napari_hosvd.settings import Settings

STORED = Path(__file__).parents[1] / "data" / "stored-0.1.0"
RANKS = "--ranks 3,3,3"


def test_batch_recomputes_only_changes(run_cli, write_scan, read_rows, read_statuses):
    for seed, name in enumerate("abcd"):
        write_scan(f"in/{name}.nii", seed)
    run_cli(f"batch in out {RANKS}")
    modification_time, input_stat = Path("out/a.nii").stat().st_mtime_ns, Path("in/b.nii").stat()
    sheet = Path("out/thumbnails.png").read_bytes()
    Path("in").rename("moved")
    write_settings("same.json", {"ranks": [3, 3, 3], "strength": 1, "device": "cpu"})
    assert run_cli("batch moved out --settings same.json").status == 0
    assert read_statuses() == ["already done"] * 4
    assert Path("out/thumbnails.png").read_bytes() == sheet

    write_scan("moved/b.nii", seed=9)
    os.utime("moved/b.nii", ns=(input_stat.st_atime_ns, input_stat.st_mtime_ns))
    Path("out/c.nii").unlink()
    Path("moved/d.json").write_text("{}")
    run_cli(f"batch moved out {RANKS}")
    assert read_statuses() == ["already done", "done", "done", "done"]
    assert Path("out/a.nii").stat().st_mtime_ns == modification_time
    assert read_rows()["a.nii"]["ranks"] == "3x3x3"

    Path("moved/d.json").unlink()
    write_settings("widget.json", Settings(method="patch").to_dict())
    assert run_cli("batch moved out --settings widget.json").status == 0
    assert read_statuses() == ["done"] * 4
    assert nh.load("out/a.nii").provenance["method"] == "patch"
    assert not Path("out/d.json").exists()


def test_batch_resumes_output_of_first_release(run_cli, read_rows, read_statuses):
    shutil.copytree(STORED / "study", "study")
    shutil.copytree(STORED / "batch_output", "out")
    shutil.copy(STORED / "settings.json", "settings.json")
    process = run_cli("batch study out --settings settings.json")
    assert (process.status, process.err) == (0, "")
    assert read_statuses() == ["already done"] * 2
    assert read_rows()["t1.nii.gz"]["ranks"] == "8x7x5"
    assert Path("out/index.html").read_text(encoding="utf-8").count("<img") == 6
    expected = np.load(STORED / "expected" / "batch_t1.npy")
    np.testing.assert_array_equal(nib.load("out/t1.nii.gz").get_fdata(), expected)

    assert run_cli("batch study out").status == 0
    assert read_statuses() == ["done"] * 2


@pytest.mark.parametrize(("options", "status"), [("", "done"), (RANKS, "already done")])
def test_batch_recomputes_noise_estimates_after_upgrade(
    options, status, run_cli, write_scan, read_statuses, monkeypatch
):
    write_scan("in/t1.nii")
    run_cli(f"batch in out {options}")
    monkeypatch.setattr(resume, "__version__", "99")
    run_cli(f"batch in out {options}")
    assert read_statuses() == [status]


@pytest.mark.parametrize(
    "name",
    ["t1.nii", "t1.json", "report.csv", "thumbnails.png", "index.html", "reports/t1.nii.html"],
)
@pytest.mark.parametrize("has_previous_run", [False, True])
def test_batch_needs_force_for_foreign_files(name, has_previous_run, run_cli, write_scan):
    write_scan("in/t1.nii")
    Path("in/t1.json").write_text("{}")
    if has_previous_run:
        run_cli("batch in out --ranks 2,2,2")
    path = Path("out", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user data")
    process = run_cli(f"batch in out {RANKS}")
    assert process.status == 1
    assert "--force" in process.out + process.err
    assert path.read_text() == "user data"
    assert run_cli(f"batch in out {RANKS} --force").status == 0
    assert path.read_bytes() != b"user data"


def test_batch_keeps_results_of_other_study(run_cli, write_scan, list_results):
    write_scan("first/t1.nii", 1)
    write_scan("second/t1.nii", 2)
    run_cli(f"batch first out {RANKS}")
    expected = Path("out/t1.nii").read_bytes()
    assert "another scan" in run_cli(f"batch second out {RANKS}").out
    assert Path("out/t1.nii").read_bytes() == expected
    run_cli(f"batch first/t1.nii second both {RANKS}")
    assert list_results("both") == {"first/t1.nii", "second/t1.nii"}


def test_batch_resumes_after_interrupt(run_cli, write_scan, read_statuses, monkeypatch):
    for name in "abcdefgh":
        write_scan(f"in/{name}.nii")

    def interrupt_output(line):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.write", interrupt_output)
        assert run_cli(f"batch in out {RANKS} --jobs 1").status == 130
    assert read_statuses() == ["done"] + ["not run"] * 7
    assert run_cli(f"batch in out {RANKS}").status == 0
    assert (read_statuses()[0], read_statuses()[-1]) == ("already done", "done")


@pytest.mark.parametrize("failing_step", [(SlicePair, "save"), (Manifest, "_move_file")])
def test_batch_resumes_after_failed_publish(failing_step, run_cli, write_scan, monkeypatch):
    write_scan("in/t1.nii")
    run_cli("batch in out --ranks 2,2,2")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "write_report_files", lambda *arguments: None)
        patch.setattr(*failing_step, lambda *arguments: 1 / 0)
        assert run_cli(f"batch in out {RANKS}").status == 1
    assert nh.load("out/t1.nii").provenance["ranks"] == [2, 2, 2]
    assert run_cli(f"batch in out {RANKS}").status == 0
    assert nh.load("out/t1.nii").provenance["ranks"] == [3, 3, 3]


def test_publish_rejects_superseded_writer(tmp_path, list_results):
    def write_store(directory, member):
        (directory / "t1.zarr").mkdir(parents=True)
        (directory / "t1.zarr" / member).touch()

    first, second = (Manifest(tmp_path, Path("t1.zarr"), force=True).publish() for _ in range(2))
    first_directory = first.__enter__()
    with second as second_directory:
        write_store(second_directory, "complete")
    write_store(first_directory, "partial")
    with pytest.raises(nh.InputError, match="superseded"):
        first.__exit__(None, None, None)
    assert list_results(tmp_path) == {"t1.zarr/complete"}
