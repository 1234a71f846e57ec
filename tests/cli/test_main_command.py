import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from napari_hosvd.cli.commands import demo, view
from napari_hosvd.cli.main import COMMANDS

IMPORT_CHECK_SCRIPT = """
import sys
from napari_hosvd.cli.main import main
for arguments in sys.argv[1:]:
    try:
        main(arguments.split())
    except SystemExit:
        pass
print("imported:", sorted({"torch", "napari", "qtpy"} & sys.modules.keys()))
"""


def test_main_defers_torch_and_napari_imports(tmp_path, run_cli, write_scan):
    write_scan("t1.nii")
    run_cli("batch t1.nii out --ranks 3,3,3")
    lines = [
        "--help",
        *(f"{name} --help" for name in COMMANDS),
        "denoise t1.nii o.nii --ranks 3",
        "info t1.nii",
        "batch t1.nii out --ranks 3,3,3",
    ]
    script = [sys.executable, "-c", IMPORT_CHECK_SCRIPT, *lines]
    process = subprocess.run(
        script, capture_output=True, encoding="utf-8", errors="replace", check=True, cwd=tmp_path
    )
    assert process.stdout.count("usage:") == len(COMMANDS) + 1
    assert "needs 3 ranks" in process.stderr
    assert "Voxel size" in process.stdout
    assert "1 already done" in process.stdout
    assert process.stdout.endswith("imported: []\n")


def test_main_lists_commands_without_arguments(run_cli):
    listing = run_cli("").out
    assert all(name in listing for name in COMMANDS)


def test_view_names_missing_file_and_display(run_cli, monkeypatch):
    assert "'missing.nii' does not exist" in run_cli("view missing.nii").err
    monkeypatch.setattr(view, "has_display", lambda: False)
    assert "no display" in run_cli("view").err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("view", ([], False)),
        ("view t1.nii t2.nii", (["t1.nii", "t2.nii"], False)),
        ("demo", ([], True)),
    ],
)
def test_view_passes_files_to_viewer(line, expected, run_cli, write_scan, monkeypatch):
    write_scan("t1.nii")
    write_scan("t2.nii")
    opened = []
    for module in (view, demo):
        monkeypatch.setattr(module, "has_display", lambda: True)
    monkeypatch.setattr(
        "napari_hosvd.plugin.launch.view",
        lambda paths, demo: opened.append((list(map(str, paths)), demo)),
    )
    assert run_cli(line).status == 0
    assert opened == [expected]


def test_demo_writes_files_without_display(run_cli, monkeypatch):
    from napari_hosvd import load_sample

    monkeypatch.setattr(demo, "has_display", lambda: False)
    assert run_cli("demo").status == 0
    clean = nib.load(load_sample().path).get_fdata()
    noisy, denoised = (
        np.linalg.norm(nib.load(f"demo-output/{name}.nii.gz").get_fdata() - clean)
        for name in ("noisy", "denoised")
    )
    assert denoised < 0.6 * noisy
    assert np.std(Image.open("demo-output/comparison.png")) > 30
    Path("demo-output/comparison.png").write_text("user data")
    assert "--force" in run_cli("demo").err
