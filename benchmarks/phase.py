"""The error of patch denoising with the phase, beside that from the magnitude alone."""

import numpy as np
from scipy import ndimage

import napari_hosvd as nh
from benchmarks.common import load_scan, print_table

VOLUME_COUNT = 16
# The correlation length in voxels and the standard deviation in radians of each random phase.
PHASES = {"Smooth phase": (12, 1.2), "Rough phase": (2, 1.0)}


def simulate_diffusion(rng):
    """Return a noise-free series of the sample brain with a tissue mean of 1, and its tissue."""
    brain = np.asarray(nh.load_sample("icbm152").data[80:104:3, ::3, ::3], float) / 255
    gradients = rng.normal(size=(VOLUME_COUNT, 3))
    fibres = ndimage.gaussian_filter(rng.normal(size=(3, *brain.shape)), (0, 3, 3, 3))
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
    alignment = np.tensordot(gradients, fibres / np.linalg.norm(fibres, axis=0), 1)
    series, tissue = brain * np.exp(-((brain * alignment) ** 2)), brain > 0.25
    return series / series[:, tissue].mean(), tissue


def simulate_phase(shape, width, amplitude, rng):
    """Return a random phase that differs in every slice of every volume."""
    field = ndimage.gaussian_filter(rng.normal(size=shape), (0, 0, width, width), mode="wrap")
    return amplitude * field / field.std() + rng.uniform(0, 2 * np.pi, (*shape[:2], 1, 1))


def simulate_noise(shape, sigma, rng):
    return sigma * rng.normal(size=(*shape, 2)) @ [1, 1j]


def format_gains(truth, tissue, noisy, phases):
    """Format the gains in dB for the known phase and each of `phases`.

    They are over the magnitude by default and, in parentheses, with its noise model given.
    """

    def compute_error(data, **options):
        dtype = np.complex64 if np.iscomplexobj(data) else np.float32
        denoised = nh.denoise_patches(data.astype(dtype), **options)
        return np.mean((np.abs(denoised.data) - truth)[..., tissue] ** 2)

    errors = [compute_error(noisy.real), *(compute_error(noisy * np.exp(1j * p)) for p in phases)]
    baselines = compute_error(np.abs(noisy)), compute_error(np.abs(noisy), coil_count=1)
    gains = 10 * np.log10(np.outer(1 / np.array(errors), baselines))
    return [f"{default:+.1f} ({rician:+.1f})" for default, rician in gains]


def list_simulated_rows(rng):
    truth, tissue = simulate_diffusion(rng)
    phases = [simulate_phase(truth.shape, *parameters, rng) for parameters in PHASES.values()]
    for snr in (1, 2, 3, 10, 40):
        noisy = truth + simulate_noise(truth.shape, 1 / snr, rng)
        yield snr, *format_gains(truth, tissue, noisy, phases)


def list_real_rows(rng):
    for name in ("gre3", "head2"):
        truth, phase = (load_scan(f"complex/{name}_part-{part}").data for part in ("mag", "phase"))
        phase = 2 * np.pi * (phase - phase.min()) / np.ptp(phase)
        tissue = truth[0] > truth[0].mean() / 2
        gains = []
        for snr in (1, 2, 3, 10):
            noisy = truth + simulate_noise(truth.shape, truth[:, tissue].mean() / snr, rng)
            gains.append(format_gains(truth, tissue, noisy, [phase])[1])
        yield name, *gains


def main():
    rng = np.random.default_rng(1)
    print_table(["SNR", "Known phase", *PHASES], list_simulated_rows(rng))
    print_table(["Scan", "SNR 1", "2", "3", "10"], list_real_rows(rng))


if __name__ == "__main__":
    main()
