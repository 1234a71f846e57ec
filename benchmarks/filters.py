"""Wavelet smoothing and the metrics, beside scikit-image and the time to copy the volume."""

import warnings
from functools import partial

import numpy as np
from skimage import metrics, restoration

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    format_shape,
    load_scan,
    measure_seconds,
    print_table,
    resample_sample,
)

SCANS = ["scans/IXI012-HH-1211-T1_ds", "scans/uih_t1_slab", "series/siemens_dwi"]


def list_jobs(noisy, clean):
    """Return our call and the peer's, by name."""
    peak = float(np.ptp(clean))
    return {
        "Wavelet smoothing, db6": (
            partial(nh.wavelet_smooth, noisy, wavelet="db6"),
            partial(restoration.denoise_wavelet, noisy, wavelet="db6"),
        ),
        "SSIM": (
            partial(nh.ssim, noisy, clean, data_range=peak),
            partial(metrics.structural_similarity, clean, noisy, data_range=peak),
        ),
        "PSNR": (
            partial(nh.psnr, noisy, clean, data_range=peak),
            partial(metrics.peak_signal_noise_ratio, clean, noisy, data_range=peak),
        ),
        "Relative error": (
            partial(nh.relative_error, noisy, clean),
            partial(metrics.normalized_root_mse, clean, noisy),
        ),
    }


def measure_jobs():
    scans = (np.ascontiguousarray(load_scan(name).data, np.float32) for name in SCANS)
    for clean in (resample_sample(PAPER_SHAPE), *scans):
        shape = clean.shape
        noisy = nh.add_noise(clean)
        copy = measure_seconds(noisy.copy)
        for name, (ours, peer) in list_jobs(noisy, clean).items():
            time, peer_time = (
                measure_seconds(ours, 3),
                measure_seconds(peer, 1 if clean.size > 1e6 else 5),
            )
            times = (f"{1e3 * time:.1f}", f"{1e3 * peer_time:.1f}")
            yield (
                name,
                format_shape(shape),
                *times,
                f"{peer_time / time:.1f}×",
                f"{time / copy:.1f}",
            )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Level value")
    header = ["Step", "Shape", "Ours, ms", "scikit-image, ms", "Speed-up", "Copies of the volume"]
    print_table(header, measure_jobs())
