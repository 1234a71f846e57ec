"""How far the error at automatic ranks is above that at the best ranks.

Run as `python -m benchmarks.auto_ranks`. Noise is added to central crops of real scans.
"""

import itertools
from functools import cache

import numpy as np

import napari_hosvd as nh
from benchmarks.common import load_scan, print_table

SCAN_NAMES = "IXI012-HH-1211-T1_ds", "IXI013-HH-1212-T1_ds", "ms01_FLAIR", "siemens_t1_2d"
MAX_LENGTH = 96
NOISE_OPTIONS = {
    "Gaussian, λ = 0.1": {"level": 0.1},
    "0.2": {"level": 0.2},
    "0.5": {"level": 0.5},
    "Rician, 0.2": {"level": 0.2, "model": "rician"},
    "Zero-filled 2×": {"level": 0.2, "model": "rician", "zero_fill": 2},
    "Varying threefold": {"level": 0.2, "model": "rician", "variation": 3},
}


def find_min_error(solver, clean, initial_ranks):
    """Return the least true error that a compass search over fits finds."""

    @cache
    def compute_error(ranks):
        return nh.relative_error(solver.fit(ranks).to_tensor(), clean)

    best_ranks = initial_ranks
    for step in (8, 3, 1):
        previous_ranks = None
        while best_ranks != previous_ranks:
            previous_ranks = best_ranks
            for axis, sign in itertools.product(range(clean.ndim), (-1, 1)):
                ranks = list(best_ranks)
                ranks[axis] = int(np.clip(ranks[axis] + sign * step, 1, clean.shape[axis]))
                best_ranks = min(best_ranks, tuple(ranks), key=compute_error)
    return compute_error(best_ranks)


def compute_excess_error(clean, noise_options):
    """Return the relative excess over the best fit, both after floor removal and unclamped."""
    denoiser = nh.Denoiser(nh.add_noise(clean, **noise_options))
    result = denoiser.run(nh.Settings())
    solver = denoiser.get_solver(result.noise_estimate)
    error = nh.relative_error(solver.fit(result.ranks).to_tensor(), clean)
    return error / find_min_error(solver, clean, result.ranks) - 1


def create_row(volume):
    region = (slice(max(n - MAX_LENGTH, 0) // 2, (n + MAX_LENGTH) // 2) for n in volume.data.shape)
    clean = np.asarray(volume.data[tuple(region)], np.float32)
    errors = (compute_excess_error(clean, options) for options in NOISE_OPTIONS.values())
    return [volume.name, *(f"{error:z.1%}" for error in errors)]


if __name__ == "__main__":
    volumes = [nh.load_sample("icbm152"), *(load_scan(f"scans/{name}") for name in SCAN_NAMES)]
    print_table(["Scan", *NOISE_OPTIONS], map(create_row, volumes))
