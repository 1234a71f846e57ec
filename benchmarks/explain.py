"""Times of the trade-off, its plots, the baselines and the sweep. The plots need a display."""

import itertools
import time
from timeit import timeit

import napari
import numpy as np
import pyttb
from qtpy.QtWidgets import QApplication
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from skimage.restoration import denoise_wavelet
from tensorly.decomposition import tucker

import napari_hosvd as nh
from benchmarks.common import (
    PAPER_SHAPE,
    format_shape,
    get_benchmark_ranks,
    measure_seconds,
    print_table,
    resample_sample,
)
from napari_hosvd.plugin.launch import open_dock

LEVEL = 0.1
TRADE_OFF_SHAPES = [(64, 64, 64), PAPER_SHAPE, (12, 512, 512), (30, 48, 96, 96)]


def time_once(work):
    return timeit(work, number=1)


def format_duration(duration):
    return f"{1000 * duration:.3g} ms" if duration < 1 else f"{duration:.2f} s"


def measure_trade_off(shape):
    clean = resample_sample(shape)
    noisy, ranks = nh.add_noise(clean, level=LEVEL), get_benchmark_ranks(shape)
    fit = measure_seconds(lambda: nh.denoise(noisy, ranks=ranks), 1)
    start = time.perf_counter()
    measured = nh.trade_off(noisy, reference=clean)
    tables = (
        time.perf_counter() - start,
        time_once(lambda: nh.trade_off(noisy, sigma=measured.sigma)),
    )
    curve = measure_seconds(lambda: measured.curve(ranks))
    return [
        format_shape(shape),
        *(f"{format_duration(t)} = {t / fit:.1f} fits" for t in tables),
        format_duration(curve),
    ]


def run_pyttb_hosvd(noisy, ranks):
    return pyttb.hosvd(pyttb.tensor(noisy), 0, verbosity=0, ranks=list(ranks)).full().data


def run_peer_sweep(data, ranks):
    clean = denoise_wavelet(data / data.max(), wavelet="db6")
    noisy = clean + np.random.default_rng(0).normal(0, LEVEL * clean.std(), clean.shape)
    for fit in itertools.chain([noisy], (run_pyttb_hosvd(noisy, (r,) * 3) for r in ranks)):
        peak_signal_noise_ratio(clean, fit, data_range=1)
        structural_similarity(clean, fit, data_range=1)


def compare_with_peers():
    clean, ranks, sweep_ranks = (
        resample_sample(PAPER_SHAPE),
        get_benchmark_ranks(PAPER_SHAPE),
        (50, 65, 80),
    )
    noisy = nh.add_noise(clean, level=LEVEL)
    jobs = {
        ("Plain HOSVD", "pyttb"): (
            lambda: nh.plain_hosvd(noisy, ranks).to_tensor(),
            lambda: run_pyttb_hosvd(noisy, ranks),
        ),
        ("HOOI", "TensorLy from its own start"): (
            lambda: nh.hooi(noisy, ranks).to_tensor(),
            lambda: tucker(noisy, ranks).to_tensor(),
        ),
        ("Sweep of 3 cells", "scikit-image and pyttb"): (
            lambda: nh.sweep(clean, levels=[LEVEL], ranks=sweep_ranks, wavelets=["db6"]),
            lambda: run_peer_sweep(clean, sweep_ranks),
        ),
    }
    for (job, peer), (run_ours, run_peer) in jobs.items():
        our_time, peer_time = measure_seconds(run_ours, 1), time_once(run_peer)
        yield [
            job,
            format_duration(our_time),
            peer,
            format_duration(peer_time),
            f"{peer_time / our_time:.1f}×",
        ]


def wait_until(is_done):
    while not is_done():
        QApplication.processEvents()
        time.sleep(0.001)


def measure_dock():
    clean = resample_sample(PAPER_SHAPE)
    viewer = napari.Viewer()
    state = nh.session(viewer)
    state.source = viewer.add_image(nh.add_noise(clean, level=LEVEL))
    state.reference = viewer.add_image(clean, visible=False)

    def redraw_plots():
        dock.curve = None
        dock._draw_ranks()
        dock.repaint()

    state.ranks = get_benchmark_ranks(PAPER_SHAPE)
    dock = open_dock(viewer, "Trade-off")
    wait_until(lambda: dock.result.exact is not None)
    yield [
        "New curves, and all three plots painted",
        format_duration(measure_seconds(redraw_plots, 20)),
    ]
    state.wait()
    viewer.close()


if __name__ == "__main__":
    print_table(
        ["Shape", "Measured table", "Estimated table", "Curve"],
        map(measure_trade_off, TRADE_OFF_SHAPES),
    )
    print_table(
        [format_shape(PAPER_SHAPE), "Ours", "Peer", "Its time", "Ratio"], compare_with_peers()
    )
    print_table([format_shape(PAPER_SHAPE), "Time"], measure_dock())
