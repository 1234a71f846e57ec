import csv
import json

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import napari_hosvd as nh
from napari_hosvd.analysis.table2 import reproduce_table
from napari_hosvd.cli.main import main
from napari_hosvd.io.synthetic import generate_synthetic_matrix, generate_synthetic_tensor

GRID = ["--levels", "0.1,0.2", "--ranks", "4,3x5x6,auto", "--wavelets", "DB2,none", "--seed", "5"]


@pytest.fixture
def scan_file(tmp_path):
    data = np.random.default_rng(0).random((16, 18, 20), np.float32).cumsum(0)
    nib.save(nib.Nifti1Image(data, np.eye(4)), tmp_path / "t1.nii")
    return tmp_path / "t1.nii"


@pytest.mark.parametrize(("output", "stem"), [("new/f.1.png", "new/f.1"), ("out", "out/sweep")])
def test_sweep_writes_figure_and_table(scan_file, tmp_path, capsys, output, stem):
    assert main(["sweep", str(scan_file), str(tmp_path / output), *GRID]) == 0
    grid = {"levels": [0.1, 0.2], "ranks": [4, (3, 5, 6), "auto"], "wavelets": ["db2", None]}
    expected = nh.sweep(nh.load(scan_file).data, **grid, seed=5)
    with (tmp_path / f"{stem}.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows == [{key: str(value) for key, value in row.items()} for row in expected.table]
    with Image.open(tmp_path / f"{stem}.png") as figure:
        assert json.loads(figure.text["provenance"]) == expected.provenance
        assert (figure.width // 256, figure.height // 256) == (10, 2)
    assert f"{expected.table[0]['error']:.2%}" in capsys.readouterr().out


def test_sweep_needs_force_to_replace_files(scan_file, tmp_path, capsys):
    (tmp_path / "f.csv").write_text("user data")
    command = ["sweep", str(scan_file), str(tmp_path / "f.png"), *GRID]
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    assert (tmp_path / "f.csv").read_text() == "user data"
    assert main([*command, "--force"]) == 0
    assert (tmp_path / "f.csv").read_text().startswith("wavelet,level,ranks")


def test_sweep_rejects_ranks_without_writing(scan_file, tmp_path, capsys):
    assert main(["sweep", str(scan_file), str(tmp_path / "out"), "--ranks", "65"]) == 1
    assert "longest axis, 20" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_reproduce_prints_every_cell(capsys):
    assert main(["reproduce", "--runs", "5"]) == 0
    output = capsys.readouterr().out
    assert "16 of 16 tensor cells agree within 2%" in output
    assert "11 of 16 matrix cells" in output
    assert "below the lower bound, 0.1015" in output
    assert "below the lower bound, 0.0591" in output


def test_reproduce_table_depends_on_signals():
    def double_snr(generate):
        return lambda size, rank, snr, rng: generate(size, rank, 2 * snr, rng)

    signals = {
        "tensor": double_snr(generate_synthetic_tensor),
        "matrix": double_snr(generate_synthetic_matrix),
    }
    noise_limited = [cell for cell in reproduce_table(signals, runs=2) if cell.rank == 40]
    assert [cell.difference for cell in noise_limited] == pytest.approx([-0.5] * 4, abs=0.02)
