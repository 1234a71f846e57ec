"""One-step HOSVD on real scans beside pyttb and TensorLy, reconstruction included."""

import tracemalloc
from functools import partial
from itertools import cycle

import numpy as np
import pyttb
import torch
from threadpoolctl import threadpool_info

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    format_shape,
    load_scan,
    measure_seconds,
    print_table,
    resample_sample,
)
from benchmarks.peers import run_tensorly_sweep

SCANS = [
    "scans/IXI012-HH-1211-T1_ds",
    "scans/ms01_FLAIR",
    "scans/siemens_t1_2d",
    "scans/uih_t1_slab",
    "scans/sct_t2s",
    "series/siemens_dwi",
]
PAPER_RANKS = (65, 65, 65)
RANK_FRACTION = 0.3
ROUND_COUNT = 3


def load_cases():
    """Yield a name, a volume and ranks: the noisy template at the paper's size, then real scans."""
    yield "ICBM152", nh.add_noise(resample_sample(PAPER_SHAPE), level=0.1, seed=0), PAPER_RANKS
    for name in SCANS:
        data = np.ascontiguousarray(load_scan(name).data, np.float32)
        yield name.split("/")[1], data, tuple(round(RANK_FRACTION * p) for p in data.shape)


def measure_peak_memory(work, data):
    """Return the peak allocation in volumes, input included. On the CPU, NumPy allocates it all."""
    tracemalloc.start()
    work()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak_bytes / data.nbytes


def measure_case(name, data, ranks):
    converted = pyttb.tensor(data.astype(np.float64))
    tuner = nh.RankTuner(data, device="cpu")
    # Each call gets other ranks than the two before it, so that no cached factors are timed.
    next_ranks = cycle([(*ranks[:-2], ranks[-2] + step, ranks[-1]) for step in (-1, 0, 1)])
    region = (*(slice(p // 2, p // 2 + 1) for p in data.shape[:-2]), slice(None), slice(None))
    jobs = [
        lambda: pyttb.hosvd(converted, 0, ranks=list(ranks), verbosity=0).full(),
        lambda: nh.one_step_hosvd(data, ranks, device="cpu").to_tensor(),
        lambda: tuner.fit(next(next_ranks)).to_tensor(),
        lambda: tuner.reconstruct_region(next(next_ranks), region),
    ]
    # Interleaved rounds spread any drift of the machine's speed over all jobs.
    rounds = [[measure_seconds(job, 1) for job in jobs] for _ in range(ROUND_COUNT)]
    peer, *times = np.median(rounds, axis=0)
    sweep = measure_seconds(lambda: run_tensorly_sweep(torch.from_numpy(data), ranks), 1)
    return [
        f"{name}, {format_shape(data.shape)}",
        format_shape(ranks),
        f"{peer * 1e3:.0f}",
        *(f"{time * 1e3:.1f} ({peer / time:.1f}×)" for time in times),
        f"{sweep / times[0]:.0f}",
        f"{measure_peak_memory(partial(nh.denoise, data, ranks=ranks, device='cpu'), data):.1f}",
    ]


if __name__ == "__main__":
    kernels = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    print(f"BLAS kernels: {kernels}. Times are in ms, with the speed over pyttb's in parentheses.")
    header = "Volume|Ranks|pyttb|First fit|Rank change|One slice|× TensorLy|Peak memory, volumes"
    print_table(header.split("|"), (measure_case(*case) for case in load_cases()))
