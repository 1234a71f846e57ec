"""What default denoising does to the quantities that users measure next.

Run as `python -m benchmarks.measurements`. No method is given σ.
"""

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from scipy import ndimage

import napari_hosvd as nh
from benchmarks import series_phantoms as phantoms
from benchmarks.common import DATA_DIRECTORY, load_scan, print_table
from benchmarks.repeats import PEERS

METHODS = {
    "Input": lambda data: data,
    "One-step": lambda data: nh.denoise(data).data,
    "Patches": lambda data: nh.denoise_patches(data).data,
    "dwidenoise": PEERS["dwidenoise"],
}
EFFECT_AMPLITUDES = 0.3, 1  # in temporal standard deviations
MIN_CSF_DIFFUSIVITY = 2.2e-3  # mm²/s


def load_series(name):
    return np.asarray(load_scan(name).data, np.float32)


def fit_tensors(voxels, name):
    """Fit diffusion tensors to (volumes, …) with the gradients of the scan `name`."""
    b_values, vectors = (np.loadtxt(DATA_DIRECTORY / f"{name}.{key}") for key in ("bval", "bvec"))
    return TensorModel(gradient_table(b_values, bvecs=vectors.T)).fit(np.moveaxis(voxels, 0, -1))


def measure_planted_effects(name):
    series = load_series(name)
    head = phantoms.find_head(series)

    def measure(denoise):
        denoised = denoise(series)
        retentions = [
            phantoms.measure_effect_retention(denoise, series, denoised, amplitude)
            for amplitude in EFFECT_AMPLITUDES
        ]
        return [
            *(f"{r:.0%}" for r in retentions),
            f"{phantoms.compute_median_tsnr(denoised, head):.1f}",
        ]

    return [*(f"{a}σ effect kept" for a in EFFECT_AMPLITUDES), "median tSNR"], measure


def measure_activation():
    clean, ball, design = phantoms.simulate_fmri()
    noisy = nh.add_noise(clean, sigma=0.015, model="rician")
    is_inactive = phantoms.find_head(clean) & ~ndimage.binary_dilation(ball, iterations=2)

    def measure(denoise):
        denoised = denoise(noisy)
        kept, planted = (
            phantoms.compute_contrast(x, design)[ball].mean() for x in (denoised, noisy)
        )
        rate = phantoms.compute_false_positive_rate(denoised, design, is_inactive)
        return f"{kept / planted:.0%}", f"{rate:.2%}"

    return ["2% activation kept", "false positives at p < 0.001"], measure


def measure_perfusion():
    clean, masks, is_control = phantoms.simulate_asl()
    noisy = nh.add_noise(clean, sigma=0.01, model="rician")
    lesion, gray = phantoms.compute_perfusion_ratios(clean, masks, is_control)

    def measure(denoise):
        return [
            f"{r:.2f}" for r in phantoms.compute_perfusion_ratios(denoise(noisy), masks, is_control)
        ]

    return [f"lesion / gray matter (true {lesion:.2f})", f"gray / white (true {gray:.2f})"], measure


def measure_real_perfusion():
    series = load_series("repeats/asl_grase")
    head, is_even = phantoms.find_head(series), np.arange(len(series)) % 2 == 0
    expected = phantoms.compute_contrast(series, is_even)[head]

    def measure(denoise):
        actual = phantoms.compute_contrast(denoise(series), is_even)[head]
        return (
            f"{actual.mean() / expected.mean():.1%}",
            f"{np.corrcoef(actual, expected)[0, 1]:.3f}",
        )

    return ["mean difference kept", "correlation with the input's"], measure


def measure_false_anisotropy(name="series/siemens_dwi"):
    series = load_series(name)
    is_csf = series[0] > np.percentile(series[0], 70)
    is_csf[is_csf] = fit_tensors(series[:, is_csf], name).md > MIN_CSF_DIFFUSIVITY

    def measure(denoise):
        return [np.count_nonzero(fit_tensors(denoise(series)[:, is_csf], name).fa > 0.4)]

    return [f"CSF voxels with FA > 0.4, of {is_csf.sum()}"], measure


def measure_water_decay(name="repeats/water_dwi"):
    series, b_values = load_series(name), np.loadtxt(DATA_DIRECTORY / f"{name}.bval")

    def measure(denoise):
        return [f"{phantoms.compute_decay_error(denoise(series), series, b_values):+.0%}"]

    return ["error at b = 2000"], measure


def measure_multi_coil_floor(coil_count=32):
    amplitude, noisy = phantoms.simulate_multi_coil_volume(coil_count)
    is_tissue = amplitude > 6

    def measure(denoise):
        return [f"{denoise(noisy)[is_tissue].mean() / amplitude[is_tissue].mean() - 1:+.1%}"]

    return ["bias in tissue"], measure


def measure_map(kind):
    clean, noisy, is_tissue = phantoms.simulate_map(kind)

    def measure(denoise):
        denoised = denoise(noisy)[is_tissue]
        errors = [np.linalg.norm(x - clean[is_tissue]) for x in (denoised, noisy[is_tissue])]
        return (
            f"{denoised.mean() / noisy[is_tissue].mean() - 1:+z.1%}",
            f"{errors[0] / errors[1]:.2f}",
        )

    return ["change in the tissue mean", "error / the input's"], measure


def list_rows(title, experiment, is_series=True):
    labels, measure = experiment
    columns = [
        measure(denoise) if is_series or name != "dwidenoise" else [""] * len(labels)
        for name, denoise in METHODS.items()
    ]
    return [[title, label, *values] for label, *values in zip(labels, *columns, strict=True)]


def generate_rows():
    yield from list_rows("Spinal fMRI", measure_planted_effects("series/sct_fmri"))
    yield from list_rows("Philips fMRI", measure_planted_effects("repeats/philips_fmri"))
    yield from list_rows("Simulated fMRI", measure_activation())
    yield from list_rows("Simulated ASL", measure_perfusion())
    yield from list_rows("GRASE ASL", measure_real_perfusion())
    yield from list_rows("Siemens diffusion", measure_false_anisotropy())
    yield from list_rows("Water phantom", measure_water_decay())
    yield from list_rows("Simulated 32 coils", measure_multi_coil_floor(), is_series=False)
    for kind in phantoms.MAP_KINDS:
        yield from list_rows(f"Simulated {kind} map", measure_map(kind), is_series=False)


if __name__ == "__main__":
    print_table(["Data", "Measure", *METHODS], generate_rows())
