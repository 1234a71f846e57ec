"""The commands as whole processes, beside the commands and scripts that they replace."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import nibabel as nib
import numpy as np

import napari_hosvd as nh
from benchmarks.common import DATA_DIRECTORY, print_table

COMMAND = shutil.which("napari-hosvd", path=Path(sys.executable).parent)
VOLUME = DATA_DIRECTORY / "scans/IXI012-HH-1211-T1_ds.nii.gz"
LARGE_VOLUME = DATA_DIRECTORY / "scans/uih_t1_slab.nii.gz"
SERIES, REPEAT = (DATA_DIRECTORY / f"repeats/dwi_run-{run}.nii.gz" for run in (1, 2))
MAGNITUDE = DATA_DIRECTORY / "complex/head2_part-mag.nii.gz"
LARGE_VOLUME_RANKS = "100,100,20"
SCAN_COUNT = 8
PARTICIPANT_COUNTS = (10, 100)

PYTTB_SCRIPT = """
import sys
from contextlib import chdir
from pathlib import Path
import nibabel as nib
import pyttb

ranks = [int(rank) for rank in sys.argv[1].split(",")]
*scans, directory = map(Path, sys.argv[2:])
for scan in scans:
    image = nib.as_closest_canonical(nib.load(scan))
    tucker = pyttb.hosvd(pyttb.tensor(image.get_fdata()), tol=0, ranks=ranks[::-1], verbosity=0)
    result = nib.Nifti1Image(tucker.full().data.astype("float32"), image.affine)
    nib.save(result, directory / scan.name)
"""


def time_process(*arguments):
    start = time.perf_counter()
    subprocess.run(arguments, check=True, capture_output=True)
    return time.perf_counter() - start


def time_denoise(scan, *options):
    return time_process(COMMAND, "denoise", scan, "out.nii.gz", "--force", *options)


def measure_startup():
    for name, arguments in {
        "`--help`": (COMMAND, "--help"),
        "`info`, large volume": (COMMAND, "info", LARGE_VOLUME),
        "Python importing torch": (sys.executable, "-c", "import torch"),
    }.items():
        yield name, f"{min(time_process(*arguments) for _ in range(2)):.2f}"


def measure_against_peers():
    def compare(name, ours, peer_name, peer):
        return name, f"{ours:.2f}", peer_name, f"{peer:.2f}", f"{peer / ours:.1f}×"

    if shutil.which("dwidenoise"):
        peer = time_process("dwidenoise", SERIES, "peer.nii.gz", "-force")
        yield compare("`denoise`, diffusion series", time_denoise(SERIES), "dwidenoise", peer)
    if shutil.which("DenoiseImage"):
        peer = time_process("DenoiseImage", "-n", "Rician", "-i", VOLUME, "-o", "peer.nii.gz")
        yield compare("`denoise`, 2 mm T1", time_denoise(VOLUME), "ANTs DenoiseImage", peer)
    Path("study").mkdir()
    scans = [shutil.copyfile(LARGE_VOLUME, f"study/{index}.nii.gz") for index in range(SCAN_COUNT)]
    peer = time_process(sys.executable, "-c", PYTTB_SCRIPT, LARGE_VOLUME_RANKS, *scans, ".")
    ours = time_process(COMMAND, "batch", "study", "results", "--ranks", LARGE_VOLUME_RANKS)
    name = f"`batch --ranks` with reports, {SCAN_COUNT} large volumes"
    yield compare(name, ours, "nibabel and pyttb", peer)


def measure_options():
    ranks = ("--ranks", LARGE_VOLUME_RANKS)
    series_seconds = time_denoise(SERIES)
    for name, without, scan, options in (
        ("`--report`", series_seconds, SERIES, ("--report", "report.html")),
        ("`--repeat`", series_seconds, SERIES, ("--repeat", REPEAT)),
        ("`--repair-slices`", series_seconds, SERIES, ("--repair-slices",)),
        ("Phase", time_denoise(MAGNITUDE, "--no-phase"), MAGNITUDE, ()),
        (
            "`--report` at given ranks",
            time_denoise(LARGE_VOLUME, *ranks),
            LARGE_VOLUME,
            (*ranks, "--report", "report.html"),
        ),
    ):
        yield name, scan.name, f"{without:.2f}", f"{time_denoise(scan, *options):.2f}"


def write_dataset(root, participant_count):
    """Write tiny images, so that the time is that of planning, sidecars and reports."""
    image = nh.load(VOLUME).data[52:68, 52:68, 37:53]
    for index in range(participant_count):
        path = root / f"sub-{index}/anat/sub-{index}_T1w.nii.gz"
        path.parent.mkdir(parents=True)
        nib.save(nib.Nifti1Image(image, np.eye(4)), path)
    (root / "dataset_description.json").write_text(json.dumps({"Name": "Benchmark"}))
    (root / "T1w.json").write_text(json.dumps({"FlipAngle": 8}))


def measure_bids_scaling():
    for count in PARTICIPANT_COUNTS:
        root = Path(f"bids-{count}")
        write_dataset(root, count)
        arguments = (COMMAND, "batch", root, f"{root}-out", "participant", "--ranks", "8,8,8")
        yield count, f"{time_process(*arguments):.2f}", f"{time_process(*arguments):.2f}"


def main():
    # Without cached bytecode, both sides would spend seconds compiling their libraries.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        print_table(["Start-up", "Seconds"], measure_startup())
        headings = ["Command", "Seconds", "Peer", "Seconds", "Speed-up"]
        print_table(headings, measure_against_peers())
        print_table(["`denoise` option", "Scan", "Seconds without", "With"], measure_options())
        headings = ["BIDS participants, 16³ voxels each", "Seconds", "Already done"]
        print_table(headings, measure_bids_scaling())


if __name__ == "__main__":
    main()
