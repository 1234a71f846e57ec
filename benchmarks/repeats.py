"""Repeat gains on real scans beside three peers: `python -m benchmarks.repeats DATA_DIRECTORY`.

The peers are MRtrix3's `dwidenoise`, DIPY's `mppca` and ANTs' `DenoiseImage`. Their outputs and CPU
times are cached, so delete the cache to time them again.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from dipy.denoise.localpca import mppca

import napari_hosvd as nh
from benchmarks.common import print_table
from benchmarks.repeat_cases import load_cases

LOW_SNR_VOLUMES = {"Diffusion": [0], "Water phantom": [8, 14, 30], "Spinal fMRI": [0]}


def run_command(data, *arguments):
    """Run a peer in one thread, with {input} and {output} in `arguments` replaced by paths."""
    with tempfile.TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.nii") for name in ("input", "output")}
        nibabel.save(nibabel.Nifti1Image(data.T, np.eye(4)), paths["input"])
        environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}
        subprocess.run([part.format(**paths) for part in arguments], check=True, env=environment)
        return nibabel.load(paths["output"], mmap=False).get_fdata(dtype=np.float32).T


PEERS = {
    "dwidenoise": lambda data: run_command(
        data, "dwidenoise", "-quiet", "-nthreads", "0", "{input}", "{output}"
    ),
    "mppca": lambda data: mppca(data.T, patch_radius=2, suppress_warning=True).T,
    "DenoiseImage": lambda data: run_command(
        data, "DenoiseImage", "-d", "3", "-i", "{input}", "-o", "{output}"
    ),
}


def time_call(function, *arguments, **options):
    """Return the result, and the CPU seconds of this process and its children."""
    start = sum(os.times()[:4])
    result = function(*arguments, **options)
    return result, sum(os.times()[:4]) - start


def run_peer(peer, case, cache):
    """Return the peer's gain and CPU seconds."""
    path = cache / f"{peer} {case.name}.npz"
    if not path.exists():
        result, seconds = time_call(PEERS[peer], case.data)
        np.savez(path, result=result, seconds=seconds)
    with np.load(path) as stored:
        return case.compute_gain(stored["result"]), float(stored["seconds"])


def compute_our_gains(case, **options):
    """Return the gains of patches and of one-step HOSVD."""
    estimate = nh.estimate_noise(case.data)
    methods = nh.denoise_patches, nh.denoise
    return [case.compute_gain(method(case.data, sigma=estimate, **options)) for method in methods]


def format_gains(*gains):
    return [f"{gain:z.2f}" for gain in gains]


def measure_series(case, cache):
    (peer_gain, peer_seconds), (dipy_gain, _) = (
        run_peer(peer, case, cache) for peer in ("dwidenoise", "mppca")
    )
    result, seconds = time_call(nh.denoise_patches, case.data)
    gains = *compute_our_gains(case, preserve_noise_floor=True), peer_gain, dipy_gain
    time_ratio = f"{seconds / peer_seconds:.2f}"
    return [case.name, *format_gains(case.compute_gain(result), *gains), time_ratio]


def measure_estimate(case):
    estimate = nh.estimate_noise(case.data, noise="gaussian")  # the noise as the repeats show it
    rms, robust, lags = case.measure_noise()
    sigma = np.sqrt(np.mean(estimate.map[..., case.mask] ** 2))
    estimated_lags = [lags[1:2].sum() for lags in estimate.correlation[-3:]]
    correlations = (" ".join(format_gains(*values)) for values in (estimated_lags, lags))
    return [case.name, *(f"{value:.3g}" for value in (sigma, rms, robust)), *correlations]


def measure_volume(case, cache):
    snr = case.data[case.mask].mean() / case.measure_noise()[0]
    gains = compute_our_gains(case, preserve_noise_floor=True)
    peer_gain = run_peer("DenoiseImage", case, cache)[0]
    reliability = "yes" if nh.estimate_noise(case.data).is_reliable else "no"
    return [case.name, f"{snr:.0f}", reliability, *format_gains(*gains, peer_gain)]


def measure_worst_gains(case, **options):
    volumes = [case.select_volume(index) for index in sorted({0, len(case.data) - 1})]
    slices = [part for volume in volumes for part in volume.select_slices()]
    worst = (
        np.min([compute_our_gains(part, **options) for part in parts], 0)
        for parts in (volumes, slices)
    )
    return [case.name, len(slices), *format_gains(*np.concatenate(list(worst)))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument(
        "--part", choices=["series", "estimate", "volumes", "harm"], default="series"
    )
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "hosvd-peers"))
    parser.add_argument("--remove-floor", action="store_true", help="in the part 'harm'")
    arguments = parser.parse_args()
    cache, cases = arguments.cache, load_cases(arguments.data_directory)
    cache.mkdir(parents=True, exist_ok=True)
    series = [case for case in cases if len(case.data) > 2]
    methods = ["Patches", "One-step"]
    if arguments.part == "series":
        header = ["Series", "Patches, defaults", *methods, "dwidenoise", "mppca"]
        print_table([*header, "CPU time / dwidenoise"], (measure_series(c, cache) for c in series))
    elif arguments.part == "estimate":
        header = ["Series", "σ", "Repeats: RMS", "Repeats: robust", "Lag 1", "Repeats: lag 1"]
        print_table(header, map(measure_estimate, series))
    elif arguments.part == "volumes":
        volumes = (c.select_volume(i) for c in cases for i in LOW_SNR_VOLUMES.get(c.name, [0]))
        header = ["Volume", "SNR", "Reliable", *methods, "DenoiseImage"]
        print_table(header, (measure_volume(volume, cache) for volume in volumes))
    else:
        columns = [f"{method}: worst {part}" for part in ("volume", "slice") for method in methods]
        options = {"preserve_noise_floor": not arguments.remove_floor}
        print_table(
            ["Scan", "Slices", *columns], (measure_worst_gains(c, **options) for c in cases)
        )


if __name__ == "__main__":
    main()
