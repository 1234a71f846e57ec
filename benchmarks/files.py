"""Reading and writing, beside nibabel and beside raw file I/O of the same voxels."""

import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    SHAPES,
    format_shape,
    measure_seconds,
    print_table,
    resample_sample,
)

AFFINES = {
    "axial": np.diag([-1.0, 1, 1, 1]),
    "sagittal": np.array([[0, 0, 1.0, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]),
}
CASES = [
    *((shape, "float32", "axial") for shape in SHAPES),
    (PAPER_SHAPE, "int16", "axial"),
    (PAPER_SHAPE, "int16", "sagittal"),
]
SUFFIXES = (".nii", ".nii.gz", ".mgz", ".nrrd", ".mha", ".zarr", ".tucker")


def create_noisy_image(shape, dtype, plane):
    noisy = np.abs(
        resample_sample(shape) + 9 * np.random.default_rng(0).standard_normal(shape, np.float32)
    )
    return nib.Nifti1Image(noisy.astype(dtype).T, AFFINES[plane])


def compare_times(own_function, peer_function, raw_function, repeat_count):
    functions = (own_function, peer_function, raw_function)
    own, peer, raw = (measure_seconds(function, repeat_count) for function in functions)
    return [f"{own * 1e3:.0f}", f"{peer * 1e3:.0f}", f"{peer / own:.1f}×", f"{own / raw:.1f}×"]


def measure_nifti(directory, shape, dtype, plane):
    """Return a table row for reading and one for writing."""
    image = create_noisy_image(shape, dtype, plane)
    peer_path, own_path, raw_path = (directory / n for n in ("peer.nii.gz", "own.nii.gz", "raw"))
    nib.save(image, peer_path)
    volume = nh.load(peer_path)
    repeat_count = 1 if volume.data.nbytes > 10**8 else 3
    write_cells = compare_times(
        lambda: nh.save(own_path, volume),
        lambda: nib.save(image, peer_path),
        lambda: volume.data.tofile(raw_path),
        repeat_count,
    )
    read_cells = compare_times(
        lambda: nh.load(peer_path),
        lambda: nib.load(peer_path).get_fdata(),
        lambda: np.fromfile(raw_path, np.uint8),
        repeat_count,
    )
    label = f"{format_shape(shape)}, {dtype}, {plane}"
    size_ratio = own_path.stat().st_size / peer_path.stat().st_size
    return [label, *read_cells], [label, *write_cells, f"{size_ratio:.2f}"]


def read_voxels(path):
    return np.asarray(nh.load(path).data)


def measure_formats(directory):
    create_noisy_image(PAPER_SHAPE, "float32", "axial").to_filename(directory / "scan.nii")
    volume = nh.load(directory / "scan.nii")
    result = nh.denoise(volume.data, ranks=(65, 65, 65))
    for suffix in SUFFIXES:
        path = directory / f"result{suffix}"
        write_time = measure_seconds(partial(nh.save, path, result, like=volume), 3)
        read_time = measure_seconds(partial(read_voxels, path), 3)
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        yield [suffix, f"{write_time * 1e3:.0f}", f"{read_time * 1e3:.0f}", f"{size / 1e6:.1f}"]


def main():
    with tempfile.TemporaryDirectory() as directory:
        rows = (measure_nifti(Path(directory), *case) for case in CASES)
        read_rows, write_rows = zip(*rows, strict=True)
        ratios = ["Speed-up", "Time over raw I/O"]
        print_table(["Read .nii.gz", "ms", "nibabel `get_fdata`, ms", *ratios], read_rows)
        header = ["Write .nii.gz", "ms", "`nibabel.save`, ms", *ratios, "Size ratio"]
        print_table(header, write_rows)
        header = [f"{format_shape(PAPER_SHAPE)} at ranks 65", "Write, ms", "Read, ms", "MB"]
        print_table(header, measure_formats(Path(directory)))


if __name__ == "__main__":
    main()
