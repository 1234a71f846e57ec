"""Patch-wise HOSVD beside BM4D, ANTs' DenoiseImage, dwidenoise, DIPY's NLM and wavelets.

    python -m benchmarks.patches [speed] [threads] [scale] [lesions] [quality]

Without arguments it prints the three timing tables. BM4D makes `quality` take a quarter of an hour.
"""

import sys
import time

import bm4d
import numpy as np
import psutil
import torch
from dipy.denoise.nlmeans import nlmeans
from skimage.metrics import structural_similarity
from skimage.restoration import denoise_wavelet

import napari_hosvd as nh
from benchmarks.common import PAPER_SHAPE, format_shape, load_scan, print_table
from benchmarks.crops import (
    FOREGROUND_THRESHOLD,
    HELD_OUT_VOLUMES,
    LESION_TYPES,
    NOISE_SIGMAS,
    TRAINING_VOLUMES,
    add_white_noise,
    load_crop,
    measure_lesion_contrast,
)
from benchmarks.repeats import PEERS, time_call

METHODS = {
    "Patches": lambda noisy, sigma: denoise(noisy, sigma=sigma),
    "BM4D": bm4d.bm4d,
    "NLM": lambda noisy, sigma: nlmeans(noisy, sigma, rician=False),
    "Wavelets": lambda noisy, sigma: denoise_wavelet(noisy.astype(float), sigma, "db2"),
}
LESION_CASES = [("icbm152", 0.03), ("IXI013", 0.09), ("IXI013, edge", 0.03)]
SCALE_SHAPES = [(64, 64, 64), (12, 512, 512), PAPER_SHAPE, (552, 552, 323)]


def denoise(data, **options):
    return nh.denoise_patches(data, device="cpu", **options).data


def score_method(method, clean, sigma):
    result = method(add_white_noise(clean, sigma), sigma).astype(np.float32)
    psnr = -10 * np.log10(np.mean((result - clean)[clean > FOREGROUND_THRESHOLD] ** 2))
    return psnr, structural_similarity(clean, result, data_range=1)


def measure_quality():
    yield ["Volume", *METHODS, "Lead over BM4D at 1, 3, 9, 15%", "Least SSIM lead"]
    for name in HELD_OUT_VOLUMES + TRAINING_VOLUMES:
        clean = load_crop(name)
        scores = [
            [score_method(method, clean, sigma) for sigma in NOISE_SIGMAS]
            for method in METHODS.values()
        ]
        psnr, ssim = np.moveaxis(scores, 2, 0)
        yield [
            name,
            *(f"{value:.2f}" for value in psnr.mean(1)),
            " ".join(f"{value:+.2f}" for value in psnr[0] - psnr[1]),
            f"{(ssim[0] - ssim[1]).min():+.4f}",
        ]


def measure_lesions():
    yield ["Volume, noise", "Method", *(f"{edge}³, {height}σ" for edge, height in LESION_TYPES)]
    for name, sigma in LESION_CASES:
        for method in ("Patches", "BM4D"):
            fractions = measure_lesion_contrast(METHODS[method], load_crop(name), sigma)
            yield [f"{name}, {sigma:.0%}", method, *(f"{fraction:.0%}" for fraction in fractions)]


def measure_speed():
    """Compare CPU seconds on scans that were not tuned on. Only BM4D is given σ."""
    yield ["Scan", "Shape", "Patches, CPU s", "Peer", "Peer, CPU s", "Ratio"]
    head = load_scan("scans/IXI013-HH-1212-T1_ds").data
    slab = load_scan("scans/uih_t1_slab").data[:256, :256]
    crop = add_white_noise(load_crop("IXI013"), 0.03)
    peers = PEERS | {"BM4D": lambda data: bm4d.bm4d(data, 0.03)}
    cases = [
        ("IXI013 T1", head, "DenoiseImage"),
        ("UIH T1", slab, "DenoiseImage"),
        ("IXI013 T1, crop", crop, "BM4D"),
        ("Diffusion", load_scan("repeats/dwi_run-1").data, "dwidenoise"),
        ("Water phantom", load_scan("repeats/water_dwi").data, "dwidenoise"),
    ]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, data, peer in cases:
        seconds, peer_seconds = time_call(denoise, data)[1], time_call(peers[peer], data)[1]
        times = f"{seconds:.2f}", peer, f"{peer_seconds:.1f}", f"{peer_seconds / seconds:.1f}"
        yield [name, format_shape(data.shape), *times]
    torch.set_num_threads(thread_count)


def measure_threads():
    yield ["Threads", "Seconds", "Speed-up"]
    data, max_count, times = load_scan("scans/uih_t1_slab").data, torch.get_num_threads(), []
    for thread_count in sorted({min(2**power, max_count) for power in range(7)}):
        torch.set_num_threads(thread_count)
        start = time.perf_counter()
        denoise(data)
        times.append(time.perf_counter() - start)
        yield [thread_count, f"{times[-1]:.1f}", f"{times[0] / times[-1]:.2f}"]
    torch.set_num_threads(max_count)


def measure_scale():
    """Repeat a real scan to each shape, so that the proportion of tissue stays similar."""
    yield ["Shape", "Seconds", "µs per voxel", "Memory beside input and output, MB"]
    process, scan = psutil.Process(), load_scan("scans/IXI013-HH-1212-T1_ds").data
    for shape in SCALE_SHAPES:
        padding = [(0, max(new - old, 0)) for new, old in zip(shape, scan.shape, strict=True)]
        data = np.pad(np.fft.fftshift(scan), padding, "wrap")[tuple(map(slice, shape))].copy()
        sizes, start = [process.memory_info().rss], time.perf_counter()
        denoise(data, progress=lambda *_, sizes=sizes: sizes.append(process.memory_info().rss))
        seconds = time.perf_counter() - start
        megabytes = (max(sizes[:-1]) - sizes[0] - data.nbytes) / 1e6
        times = f"{seconds:.1f}", f"{seconds / data.size * 1e6:.2f}"
        yield [format_shape(shape), *times, f"{megabytes:.0f}"]


TABLES = {
    "speed": measure_speed,
    "threads": measure_threads,
    "scale": measure_scale,
    "lesions": measure_lesions,
    "quality": measure_quality,
}

if __name__ == "__main__":
    denoise(load_crop("IXI013", 30))  # imports torch, and compiles its kernels
    for table in sys.argv[1:] or ["speed", "threads", "scale"]:
        rows = TABLES[table]()
        print_table(next(rows), rows)
