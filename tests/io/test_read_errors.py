import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import napari_hosvd as nh

NIBABEL_DATA = Path(nib.__file__).parent / "tests" / "data"
VOXELS = np.random.default_rng(0).random((6, 7, 8), np.float32)


def get_load_error(path):
    with pytest.raises(nh.HosvdError) as caught:
        nh.load(path)
    message = str(caught.value)
    assert path.name in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.img", "a.mgz", "a.mgh"])
@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.9])
def test_load_rejects_truncated_file(tmp_path, name, fraction):
    path = nh.save(tmp_path / name, VOXELS)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    assert "truncated" in get_load_error(path)


def test_load_verifies_gzip_checksum(tmp_path):
    content = bytearray(gzip.compress(nib.Nifti1Image(VOXELS, np.eye(4)).to_bytes(), 0))
    content[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert "damaged" in get_load_error(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nifti1.hdr", "nifti1.img, is missing"),
        ("DTI.PAR", "DTI.REC, is missing"),
        ("bad_datatype+orig.HEAD", "orig.BRIK, is missing"),
        ("phantom_truncated.PAR", "truncated"),
        ("row_major.dconn.nii", "CIFTI"),
        ("simple.trk", "not a NIfTI"),
        ("absent.nii", "does not exist"),
    ],
)
def test_load_rejects_non_volumes(name, cause):
    assert cause in get_load_error(NIBABEL_DATA / name)


def test_load_rejects_empty_text_and_color_files(tmp_path):
    path = tmp_path / "a.nii.gz"
    path.touch()
    assert "empty" in get_load_error(path)
    path.write_text("<html>Not found</html>" * 99)
    assert "header" in get_load_error(path)
    nib.Nifti1Image(np.zeros((2, 2, 2), [(c, "u1") for c in "RGB"]), np.eye(4)).to_filename(path)
    assert "colours" in get_load_error(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_load_handles_corrupt_files_under_memory_limit(tmp_path):
    """A corrupt file either loads and can be saved, or raises an error that names it."""
    for length, name in ((30000, "huge.nii.gz"), (1200, "over_the_cap.nii")):
        header = nib.Nifti1Header()
        header.set_data_shape((length,) * 3)
        (tmp_path / name).write_bytes(header.binaryblock + bytes(100))
    for name in ("seed.nii", "seed.mgh"):
        nh.save(tmp_path / name, VOXELS)
    shutil.copy(Path(__file__).with_name("version1.tucker"), tmp_path / "seed.tucker")
    script = """
import resource, pathlib, numpy as np, psutil, napari_hosvd as nh
from napari_hosvd.plugin.layers.conversion import create_layer_data
limit = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in ("huge.nii.gz", "over_the_cap.nii"):
    try: nh.load(name)
    except MemoryError as error: print(error)
rng, loaded = np.random.default_rng(0), 0
for seed in sorted(pathlib.Path().glob("seed.*")):
    for _ in range(300):
        content = np.fromfile(seed, np.uint8)
        offsets = rng.integers(0, content.size if seed.suffix == ".tucker" else 500, 3)
        content[offsets] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)], 3)
        content.tofile(corrupt := seed.with_stem("corrupt"))
        try: volume = nh.load(corrupt)
        except nh.HosvdError as error: assert corrupt.name in str(error)
        else:
            create_layer_data(volume)
            np.testing.assert_array_equal(nh.load(nh.save("o.nii", volume)).data, volume.data)
            loaded += 1
print(loaded)
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr[-2000:]
    huge, over, loaded = run.stdout.splitlines()
    assert "huge.nii.gz, whose header claims 30000×30000×30000 voxels, needs" in huge
    assert "over_the_cap.nii" in over
    assert 100 < int(loaded) < 800
