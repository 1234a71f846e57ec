"""Both denoisers on the fastest device, beside TensorLy on that device, and CPU thread scaling."""

from itertools import cycle
from timeit import timeit

import numpy as np
import torch

import napari_hosvd as nh
from benchmarks.common import (
    DATA_DIRECTORY,
    PAPER_SHAPE,
    format_shape,
    get_benchmark_ranks,
    load_scan,
    measure_seconds,
    print_table,
    resample_sample,
)
from benchmarks.peers import run_tensorly_sweep
from napari_hosvd.core.backend.devices import resolve_device

SCANS = ["IXI012-HH-1211-T1_ds", "siemens_t1_2d", "uih_t1_slab"]
SCALING_SCAN = "siemens_t1_2d"


def load_volumes():
    """Return the noisy template at the paper's size and any available real scans, by name."""
    volumes = {"ICBM152": nh.add_noise(resample_sample(PAPER_SHAPE), level=0.1, seed=0)}
    for name in SCANS if DATA_DIRECTORY.is_dir() else []:
        volumes[name] = np.ascontiguousarray(load_scan(f"scans/{name}").data, np.float32)
    return volumes


def time_on_device(work, repeats):
    def run_to_completion():
        work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()

    return measure_seconds(run_to_completion, repeats)


def time_fits(data, ranks, device, repeats=9):
    """Return the seconds of a first fit and of a rank change, each with its reconstruction."""
    tuner = nh.RankTuner(data, device=device)
    next_ranks = cycle([(*ranks[:-1], ranks[-1] + step) for step in range(3)])
    return (
        time_on_device(lambda: nh.one_step_hosvd(data, ranks, device=device).to_tensor(), repeats),
        time_on_device(lambda: tuner.fit(next(next_ranks)).to_tensor(), repeats),
    )


def measure_device(name, array, device):
    tensor, ranks = torch.from_numpy(array).to(device), get_benchmark_ranks(array.shape)
    peer = time_on_device(lambda: run_tensorly_sweep(tensor, ranks), 3)
    first_fit, rank_change = time_fits(tensor, ranks, device)
    numpy_fit, numpy_change = time_fits(array, ranks, device)
    noise = nh.estimate_noise(tensor)
    return (
        f"{name}, {format_shape(array.shape)}",
        f"{peer * 1e3:.0f}",
        f"{first_fit * 1e3:.1f} ({numpy_fit * 1e3:.1f})",
        f"{peer / first_fit:.1f}",
        f"{rank_change * 1e3:.1f} ({numpy_change * 1e3:.1f})",
        f"{timeit(lambda: nh.estimate_noise(tensor), number=1):.2f}",
        f"{time_on_device(lambda: nh.denoise_patches(tensor, sigma=noise), 1):.2f}",
    )


def measure_scaling(volumes):
    """Yield a row for each power of two up to torch's thread count, starting with one thread."""
    max_count, baseline = torch.get_num_threads(), None
    template = volumes["ICBM152"]
    scan = volumes.get(SCALING_SCAN, template[:, :, 60:95])
    noise = nh.estimate_noise(scan, device="cpu")
    nh.denoise_patches(scan[:32, :32], sigma=noise.sigma, device="cpu")  # loads the kernels
    for thread_count in (2**power for power in range(max_count.bit_length())):
        torch.set_num_threads(thread_count)
        patches = timeit(lambda: nh.denoise_patches(scan, sigma=noise, device="cpu"), number=1)
        times = np.array(
            [*time_fits(template, get_benchmark_ranks(PAPER_SHAPE), "cpu", 3), patches]
        )
        baseline = times if baseline is None else baseline
        pairs = zip(times, baseline / times, strict=True)
        yield thread_count, *(f"{time * 1e3:.0f} ({speedup:.1f}×)" for time, speedup in pairs)
    torch.set_num_threads(max_count)


def main():
    device, volumes = resolve_device("auto"), load_volumes()
    if device.type != "cpu":
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device
        print(f"{card}, torch {torch.__version__}. In parentheses: NumPy input and output.")
        header = "Volume|TensorLy, ms|First fit, ms|× TensorLy|Rank change, ms|Noise, s|Patches, s"
        print_table(header.split("|"), (measure_device(*item, device) for item in volumes.items()))
    header = "CPU threads|First fit, ms|Rank change, ms|Patches at 256×256×35, ms"
    print_table(header.split("|"), measure_scaling(volumes))


if __name__ == "__main__":
    main()
