"""Time and peak memory for Zarr volumes of 1, 10 and 100 times the paper's size. Linux only.

Each run is a fresh process, whose memory may grow by a quarter of the largest volume at most.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import torch
import zarr

import napari_hosvd as nh
from benchmarks.common import PAPER_SHAPE, format_shape, print_table, resample_sample

SCALES = [1, 10, 100]
MEMORY_LIMIT = max(SCALES) * np.prod(PAPER_SHAPE)  # bytes: a quarter of the float32 volume
CHUNKS = {"cubes": lambda shape: (128, 128, 128), "slices": lambda shape: (1, *shape[1:])}


def write_volume(path, shape, chunks):
    template = torch.from_numpy(resample_sample(PAPER_SHAPE))
    rows = np.linspace(0, len(template) - 1, shape[0]).round().astype(int)
    store = zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4", compressors=None)
    for start in range(0, shape[0], 128):
        planes = template[None, rows[start : start + 128]]
        slab = torch.nn.functional.interpolate(planes, shape[1:], mode="bilinear")[0]
        store[start : start + 128] = (slab + 10 * torch.randn_like(slab)).numpy()


def denoise_under_limit(directory, is_automatic):
    nh.denoise(da.ones((8, 8, 8)), ranks=(1, 1, 1)).data.compute()  # loads the libraries
    baseline = psutil.Process().memory_info()
    resource.setrlimit(
        resource.RLIMIT_DATA, (baseline.data + MEMORY_LIMIT, baseline.data + MEMORY_LIMIT)
    )
    start = time.perf_counter()
    result = nh.denoise(
        zarr.open(directory / "in.zarr"), ranks=None if is_automatic else (65, 65, 65)
    )
    fit_end = time.perf_counter()
    result.data[:, :, 70].compute()
    slice_end = time.perf_counter()
    nh.save(directory / "out.zarr", result.data)
    times = [fit_end - start, slice_end - fit_end, time.perf_counter() - slice_end]
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    print(format_shape(result.ranks), *(f"{t:.2f}" for t in times), (peak - baseline.rss) // 10**6)


def measure_scales():
    for scale, layout in [*((scale, "cubes") for scale in SCALES), (SCALES[-1], "slices")]:
        shape = tuple(round(length * scale ** (1 / 3)) for length in PAPER_SHAPE)
        with tempfile.TemporaryDirectory() as directory:
            write_volume(Path(directory, "in.zarr"), shape, CHUNKS[layout](shape))
            ranks = "automatic" if layout == "cubes" else "fixed"
            command = [sys.executable, "-m", "benchmarks.large", directory, ranks]
            measurements = subprocess.check_output(command, text=True).split()
        yield [f"{format_shape(shape)} in {layout}", np.prod(shape) * 4 // 10**6, *measurements]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        denoise_under_limit(Path(sys.argv[1]), sys.argv[2] == "automatic")
    else:
        header = "Volume | MB | Ranks | Fit, s | One slice, s | Write, s | Peak memory, MB"
        print_table(header.split(" | "), measure_scales())
