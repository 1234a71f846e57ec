"""Timing, test volumes and tables for the benchmarks."""

import statistics
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_hosvd import load, load_sample

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
PAPER_SHAPE = (256, 256, 150)
SHAPES = [(64, 64, 64), PAPER_SHAPE, (274, 384, 384), (12, 512, 512), (30, 48, 96, 96)]


def load_scan(name):
    """Load a public scan, such as "repeats/dwi_run-1". docs/validation.md lists their sources."""
    return load(DATA_DIRECTORY / f"{name}.nii.gz")


def measure_seconds(work, repeats=5):
    """Return the median time of `work()`, after one warm-up."""
    time.sleep(0.2)  # lets the previous library's threads stop spinning
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def resample_sample(shape):
    """Resample the sample brain to `shape`; a leading fourth axis varies its contrast."""
    sample = load_sample("icbm152").data.astype(np.float32)
    volume = ndimage.zoom(sample, np.divide(shape[-3:], sample.shape), order=1)
    if len(shape) == 3:
        return volume
    powers = np.linspace(1, 2, shape[0], dtype=np.float32)
    return np.stack([volume.max() * (volume / volume.max()) ** power for power in powers])


def get_benchmark_ranks(shape):
    """Return the paper's ranks at its size, and a quarter of each axis otherwise."""
    return (65, 65, 65) if shape == PAPER_SHAPE else tuple(max(4, p // 4) for p in shape)


def format_shape(shape):
    return "×".join(map(str, shape))


def print_table(header, rows):
    """Print Markdown, a row at a time."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
