"""Simulated series beside MRtrix3's dwidenoise and DIPY's mppca. No method is given σ.

Run as `python -m benchmarks.series`. Higher-order series are flattened for the peers.
"""

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel

import napari_hosvd as nh
from benchmarks import series_phantoms as phantoms
from benchmarks.common import print_table
from benchmarks.repeats import PEERS


def denoise_all(noisy):
    """Return the results of patches, dwidenoise and mppca."""
    flattened = noisy.reshape(-1, *phantoms.SHAPE)
    peer_results = (PEERS[name](flattened).reshape(noisy.shape) for name in ("dwidenoise", "mppca"))
    return nh.denoise_patches(noisy).data, *peer_results


def compare_methods(title, clean, sigma, measures):
    """Yield a row for the PSNR in tissue, and one for each of `measures`."""
    results = denoise_all(nh.add_noise(clean, sigma=sigma, model="rician"))
    is_tissue = clean.reshape(-1, *phantoms.SHAPE)[0] > 0.1

    def format_psnr(result):
        return f"{-10 * np.log10(np.mean((result - clean)[..., is_tissue] ** 2)):.1f}"

    for label, measure in {"PSNR, dB": format_psnr, **measures}.items():
        yield [f"{title}, Rician {sigma:.0%}", label, *map(measure, results)]


def compare_diffusion():
    clean, b_values, vectors = phantoms.simulate_diffusion()
    model = TensorModel(gradient_table(b_values, bvecs=vectors))
    is_white = phantoms.load_tissue_fractions(2)[2] > 0.7
    expected = model.fit(clean[:, is_white].T)

    def format_bias(result):
        fit = model.fit(result[:, is_white].T)
        return (
            f"{np.mean(fit.fa - expected.fa):+.4f}, {fit.md.mean() / expected.md.mean() - 1:+.1%}"
        )

    return compare_methods("Diffusion, 33 volumes", clean, 0.04, {"FA and MD bias": format_bias})


def compare_multi_echo(voxel_size, sigma):
    clean = phantoms.simulate_multi_echo(6, voxel_size)
    is_tissue = sum(phantoms.load_tissue_fractions(voxel_size)[1:]) > 0.9
    expected = phantoms.fit_t2_star(clean, is_tissue)

    def format_bias(result):
        return f"{phantoms.fit_t2_star(result, is_tissue) / expected - 1:+.1%}"

    title = f"6 time points × 5 echoes at {voxel_size} mm"
    return compare_methods(title, clean, sigma, {"T2* bias": format_bias})


def generate_rows():
    yield from compare_diffusion()
    for voxel_size, sigma in (1, 0.03), (2, 0.02), (2, 0.05):
        yield from compare_multi_echo(voxel_size, sigma)
    yield from compare_methods("fMRI, 60 volumes", phantoms.simulate_fmri()[0], 0.02, {})


if __name__ == "__main__":
    print_table(["Series", "Measure", "Patches", "dwidenoise", "mppca"], generate_rows())
