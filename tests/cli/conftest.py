import csv
import shlex
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest

from napari_hosvd.cli.main import main

# Stored as posterior, superior, right, like the IXI scans.
AFFINE = np.array([[0, 0, 2.5, -20], [-2, 0, 0, 30], [0, 1.5, 0, -10], [0, 0, 0, 1]])
BATCH_FILES = {".napari-hosvd", "report.csv", "thumbnails.png", "index.html", "reports"}


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty directory, and return its status, out and err."""
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as system_exit:
            status = system_exit.code
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run_line


@pytest.fixture
def write_scan(tmp_path):
    """Write a low-rank image with noise of σ = 5, and return the clean one in stored order."""

    def write_file(name, seed=0, shape=(24, 22, 20), data=None, affine=AFFINE, noise_seed=None):
        rng = np.random.default_rng(seed)
        waves = [np.sin(np.arange(length) / 4 + rng.random()) for length in shape]
        clean = 200 + 80 * np.prod(np.broadcast_arrays(*np.ix_(*waves)), axis=0)
        noise_rng = rng if noise_seed is None else np.random.default_rng(noise_seed)
        voxels = clean + 5 * noise_rng.standard_normal(shape) if data is None else data
        path = Path(tmp_path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        image = nib.Nifti1Image(voxels.astype(np.float32), affine)
        image.header.set_xyzt_units("mm", "sec")
        nib.save(image, path)
        return clean

    return write_file


@pytest.fixture
def write_complex_scan(write_scan):
    """Write a magnitude and a phase at an SNR near 2, and return the clean complex image."""

    def write_files(magnitude_name, phase_name, shape=(24, 22, 20)):
        rng = np.random.default_rng(0)
        x, y = np.indices(shape)[:2]
        clean = (20 + 6 * np.sin(x / 4)) * np.exp(1j * (x / 6 + y / 9))
        noisy = clean + 10 * (rng.standard_normal(shape) + 1j * rng.standard_normal(shape))
        write_scan(magnitude_name, data=np.abs(noisy))
        write_scan(phase_name, data=np.angle(noisy))
        return clean

    return write_files


@pytest.fixture
def read_rows():
    """Read the report.csv of a batch, by input."""

    def read_table(directory="out"):
        with Path(directory, "report.csv").open(encoding="utf-8", newline="") as file:
            return {row["input"]: row for row in csv.DictReader(file)}

    return read_table


@pytest.fixture
def read_statuses(read_rows):
    return lambda directory="out": [row["status"] for row in read_rows(directory).values()]


@pytest.fixture
def list_results():
    """List the files in an output directory, other than the reports and the state."""

    def list_files(directory="out"):
        paths = (path for path in Path(directory).rglob("*") if path.is_file())
        relative_paths = (path.relative_to(directory) for path in paths)
        return {path.as_posix() for path in relative_paths if path.parts[0] not in BATCH_FILES}

    return list_files
