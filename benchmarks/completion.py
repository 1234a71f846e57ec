"""Outlier detection and tensor completion, on real series and the paper's synthetic tensor."""

import time

import numpy as np

import napari_hosvd as nh
from benchmarks.common import load_scan, print_table
from napari_hosvd.io.synthetic import generate_synthetic_tensor

SERIES = (
    "repeats/dwi_run-1",
    "repeats/dwi_run-2",
    "repeats/water_dwi",
    "repeats/philips_fmri",
    "repeats/asl_grase",
    "repeats/asl_pcasl",
    "series/siemens_dwi",
    "series/sct_fmri",
)
DRAW_COUNT = 3
DELETED_SLICE_COUNT = 4


def score_detection(name, rng):
    series = load_scan(name).data.astype(np.float32)
    false_alarms = nh.detect_outlier_slices(series)
    planted = rng.random(false_alarms.shape) < 0.04
    found = nh.detect_outlier_slices(np.where(planted, series / 2, series))
    detected = f"{(found & planted).sum()} of {planted.sum()}"
    return name.split("/")[1], detected, f"{false_alarms.sum()} of {false_alarms.size}"


def score_repair(series, repeat, rng):
    """Return the repeat gain of the filled slices, and the seconds that filling took."""
    head = series[0] > series[0].mean()
    missing = np.zeros((*series.shape[:2], 1, 1), bool)
    volumes = rng.choice(np.arange(1, len(series)), DELETED_SLICE_COUNT, replace=False)
    missing[volumes, rng.choice(series.shape[1], DELETED_SLICE_COUNT)] = True
    start = time.perf_counter()
    filled = nh.complete_tensor(series, missing).data
    seconds = time.perf_counter() - start
    scored = missing & head
    variance = np.mean((series - repeat)[scored] ** 2) / 2
    return 10 * np.log10(variance / (np.mean((filled - repeat)[scored] ** 2) - variance)), seconds


def list_repair_rows(rng):
    runs = [load_scan(name).data.astype(np.float32) for name in SERIES[:2]]
    for name, (series, repeat) in zip(SERIES, (runs, runs[::-1]), strict=False):
        gains, seconds = np.transpose(
            [score_repair(series, repeat, rng) for _ in range(DRAW_COUNT)]
        )
        spread = f"{gains.min():.1f} to {gains.max():.1f}"
        yield name.split("/")[1], f"{gains.mean():.1f}", spread, f"{seconds.mean():.1f}"


def list_synthetic_rows(rng):
    signal = generate_synthetic_tensor(50, 25, 10, rng).astype(np.float32)
    noisy = signal + rng.standard_normal(signal.shape, np.float32)
    for fraction in (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95):
        missing = rng.random(signal.shape) < fraction
        result = nh.complete_tensor(noisy, missing)
        error = nh.relative_error(result.data, signal, mask=missing)
        yield f"{fraction:.0%}", "×".join(map(str, result.ranks)), f"{error:.3f}"


def main():
    rng = np.random.default_rng(1)
    header = ["Series", "Planted dropouts found", "False alarms"]
    print_table(header, (score_detection(name, rng) for name in SERIES))
    print_table(["Series", "Mean gain, dB", "Range", "Seconds"], list_repair_rows(rng))
    print_table(["Missing", "Ranks", "Relative error"], list_synthetic_rows(rng))


if __name__ == "__main__":
    main()
