import re
from pathlib import Path

import pytest

import napari_hosvd as nh

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("commands.md", "bids.md"))


def read_code_blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_documented_examples_run(run_cli, write_scan, write_complex_scan):
    for name in ("t1.nii.gz", "study/sub-01/t1.nii.gz", "study/sub-02/t1.nii.gz"):
        write_scan(name)
    write_scan("repeat.nii.gz", noise_seed=1)
    write_complex_scan("magnitude.nii.gz", "phase.nii.gz")
    for subject in ("sub-01", "sub-02"):
        write_scan(f"bids/{subject}/anat/{subject}_T1w.nii.gz")
    Path("bids/dataset_description.json").write_text("{}")
    Path("settings.json").write_text(read_code_blocks("json"))
    for line in read_code_blocks("sh").splitlines():
        process = run_cli(line.removeprefix("napari-hosvd "))
        assert process.status == 0, line
    assert nh.load("second.zarr").provenance["ranks"] == [8, 8, 8]
    assert Path("compact/sub-02/t1.nii.gz").exists()


@pytest.mark.parametrize("name", ["denoise", "batch", "demo", "info"])
def test_documentation_describes_every_option(name, run_cli):
    options = set(re.findall(r"^  (--[\w-]+)", run_cli(f"{name} --help").out, re.MULTILINE))
    assert len(options) >= 2
    assert {option for option in options if option not in PAGE} == set()
