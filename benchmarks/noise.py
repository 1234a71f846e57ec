"""The noise estimate and what rests on it: `python -m benchmarks.noise [PART] [DIRECTORY]`.

The parts are `time` (the default), `accuracy`, `patches` and `scans`. The last three use the sample
brain and the scans in DIRECTORY. The noise is simulated here, and owes nothing to `add_noise`.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy import fft, ndimage
from skimage.io import imread
from skimage.measure import block_reduce
from skimage.restoration import estimate_sigma

import napari_hosvd as nh
from benchmarks.common import (
    SHAPES,
    format_shape,
    get_benchmark_ranks,
    measure_seconds,
    print_table,
    resample_sample,
)
from napari_hosvd.io.load import find_scans

LEVELS = (0.03, 0.06, 0.12)  # of the peak
KINDS = {
    "Gaussian": {"rician": False},
    "Rician": {},
    "Rician, masked": {"masked": True},
    "Gaussian, zero-filled": {"rician": False, "zero_filled": True},
    "Rician, zero-filled": {"zero_filled": True},
    "Rician, threefold ramp": {"profile": lambda *axes: 1 + axes[1] / 2},
    "Rician, threefold bump": {
        "profile": lambda *axes: 0.5 + np.exp(-3 * sum(axis**2 for axis in axes))
    },
}


def simulate_noise(
    clean, sigma, seed, *, rician=True, masked=False, zero_filled=False, profile=None
):
    """Return the noisy image, and the true σ at each voxel."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((*clean.shape, 2), np.float32).view(np.complex64)[..., 0]
    if zero_filled:
        measured = np.outer(*(np.abs(fft.fftfreq(n) + 1e-9) < 0.25 for n in clean.shape[-2:]))
        noise = fft.ifft2(fft.fft2(noise) * measured) / np.sqrt(measured.mean())
    if profile:
        sigma = sigma * profile(*np.ix_(*(np.linspace(-1, 1, n) for n in clean.shape)))
    noisy = np.abs(clean + sigma * noise) if rician else clean + sigma * noise.real
    if masked:
        noisy *= ndimage.binary_fill_holes(get_foreground(clean))
    return noisy.astype(np.float32), np.broadcast_to(sigma, clean.shape)


def get_foreground(clean):
    return clean > 0.1 * clean.max()


def crop_centre(volume, side):
    return volume[tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in volume.shape)]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def list_clean_volumes(paths):
    """Yield volumes to add noise to. Downsampling removes most of a fine scan's own noise."""
    sample = nh.load_sample("icbm152").data.astype(np.float32)
    yield from (crop_centre(sample, 96), crop_centre(sample, 64), sample[::2, ::2, ::2])
    for path in paths:
        data = nh.load(path).data.astype(np.float32)
        data = block_reduce(data, tuple(1 + n // 200 for n in data.shape), np.mean)
        yield from (data, crop_centre(data, 64))


def list_accuracy_rows(paths):
    volumes, seeds = list(list_clean_volumes(paths)), itertools.count()
    for kind, options in KINDS.items():
        errors, map_errors, peer_errors, models = [], [], [], []
        for clean, level in itertools.product(volumes, LEVELS):
            noisy, sigma = simulate_noise(clean, level * clean.max(), next(seeds), **options)
            estimate, inside = nh.estimate_noise(noisy), get_foreground(clean)
            errors.append(abs(estimate.sigma / compute_rms(sigma[inside]) - 1))
            map_errors.append(np.abs(estimate.map / sigma - 1)[inside].mean())
            peer_errors.append(abs(estimate_sigma(noisy) / compute_rms(sigma[inside]) - 1))
            models.append(
                estimate.model == ("rician" if options.get("rician", True) else "gaussian")
            )
        spreads = (f"{np.median(e):.1%} ({max(e):.0%})" for e in (errors, map_errors, peer_errors))
        target = 0.05 if kind in ("Gaussian", "Rician") else 0.15
        yield [kind, len(errors), sum(error < target for error in errors), sum(models), *spreads]


def print_accuracy(paths):
    print("The median error (and the largest).")
    header = ["Noise", "Cases", "Within target", "Model right", "σ", "Map", "scikit-image's σ"]
    print_table(header, list_accuracy_rows(paths))


def measure_patch_gains(name, clean):
    inside, sigma = get_foreground(clean), 0.06 * clean.max()

    def compute_gain(noisy, **options):
        error = nh.denoise_patches(noisy, **options).data - clean
        return 20 * np.log10(compute_rms((noisy - clean)[inside]) / compute_rms(error[inside]))

    kinds = ("Rician", "Rician, threefold ramp", "Rician, zero-filled")
    gains = [
        f"{compute_gain(simulate_noise(clean, sigma, 0, **KINDS[kind])[0]):.1f} dB"
        for kind in kinds
    ]
    white = simulate_noise(clean, sigma, 0, rician=False)[0]
    change = nh.relative_error(nh.denoise_patches(clean).data, clean)
    return [
        name,
        *gains,
        f"{compute_gain(white) - compute_gain(white, sigma=sigma):+z.2f} dB",
        f"{change:.1%}",
    ]


def measure_bias(name, clean, level):
    """With Gaussian noise, all that is left is the bias of smoothing."""
    sigma = level * clean.max()
    rician, gaussian = (
        simulate_noise(clean, sigma, 0, rician=is_rician)[0] for is_rician in (True, False)
    )
    images = rician, nh.denoise_patches(rician).data, nh.denoise_patches(gaussian).data
    is_dim = (sigma <= clean) & (clean <= 3 * sigma)
    errors = (np.mean((image - clean)[is_dim]) / sigma for image in images)
    return [name, f"{level:.0%}", *(f"{error:+z.2f}σ" for error in errors)]


def print_patch_tables(paths):
    volumes = itertools.chain([nh.load_sample("icbm152")], map(nh.load, paths))
    crops = [(volume.name, crop_centre(volume.data, 96).astype(np.float32)) for volume in volumes]
    header = ["Scan", "Rician", "Ramp", "Zero-filled", "Against told σ", "Change if none is added"]
    print_table(header, itertools.starmap(measure_patch_gains, crops))
    steps = np.tile(np.repeat(np.float32([0, 10, 20, 30, 100]), 16), (32, 48, 1))
    cases = [("Flat steps", steps, 0.1), (*crops[0], 0.12), *((*crop, 0.06) for crop in crops[1:])]
    header = ["Image", "σ", "Mean error at SNR 1 to 3", "After patches", "With Gaussian noise"]
    print_table(header, itertools.starmap(measure_bias, cases))


def measure_scan(name, data):
    noise = nh.estimate_noise(data)
    inside = get_foreground(data)
    row = [name, format_shape(data.shape), noise.summary]
    for result in nh.denoise(data), nh.denoise_patches(data):
        removed = np.std(result.residual[inside]) / noise.sigma
        row += [f"{removed:.2f}σ", f"{nh.residual_structure(result):.2f}"]
    return row


def print_scan_table(paths, tiffs):
    images = itertools.chain(
        ((volume.name, volume.data) for volume in map(nh.load, paths)),
        ((path.stem, imread(path)) for path in tiffs),
    )
    header = ["Scan", "Shape", "Estimate", "One-step removes", "Structure"]
    print_table([*header, "Patches remove", "Structure"], itertools.starmap(measure_scan, images))


def measure_time(shape):
    noisy = nh.add_noise(resample_sample(shape), model="rician", variation=3)
    ours = measure_seconds(lambda: nh.estimate_noise(noisy), 3)
    fit = measure_seconds(lambda: nh.denoise(noisy, ranks=get_benchmark_ranks(shape)), 3)
    peer = measure_seconds(lambda: estimate_sigma(noisy), 1)
    return [
        format_shape(shape),
        f"{1000 * ours:.0f} ms",
        f"{ours / fit:.2f}",
        f"{peer / ours:.1f}×",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["time", "accuracy", "patches", "scans"])
    parser.add_argument("directory", nargs="?", type=Path)
    args = parser.parse_args()
    paths = find_scans(args.directory) if args.directory else []
    if args.part == "accuracy":
        print_accuracy(paths)
    elif args.part == "patches":
        print_patch_tables(paths)
    elif args.part == "scans":
        print_scan_table(paths, sorted(args.directory.glob("*.tif")) if args.directory else [])
    else:
        header = ["Shape", "Noise estimate", "In first fits", "Against scikit-image's"]
        print_table(header, map(measure_time, SHAPES))


if __name__ == "__main__":
    main()
