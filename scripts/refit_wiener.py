"""Refit the weights of the patch denoiser's second pass, and rewrite `wiener_weights.py`.

    python -m scripts.refit_wiener

Run it after changing either pass. It needs the public scans, and takes about two minutes.
The second pass is linear in its weights, so the fit is weighted least squares.
"""

import itertools
from pathlib import Path

import numpy as np
import torch

from benchmarks.crops import FOREGROUND_THRESHOLD, NOISE_SIGMAS, TRAINING_VOLUMES, load_crop
from napari_hosvd.core.backend.devices import CPU
from napari_hosvd.core.patches import wiener_weights
from napari_hosvd.core.patches.filtering import TileFilter
from napari_hosvd.core.patches.parameters import PASSES
from napari_hosvd.core.patches.passes import PassRunner
from napari_hosvd.core.patches.shrinkage import WienerTerms
from napari_hosvd.core.patches.tiling import TileGrid

CROP_EDGE = 40
BIAS_PENALTIES = {"DEFAULT": 0.2, "LOW_BIAS": 0.6}  # weight of the squared bias, added to the MSE
NEIGHBOUR_WEIGHT = 1 / 3  # gives a lag-1 correlation of 0.3, which is typical of real scans
REWEIGHTING_COUNT = 4
WEIGHT_SHAPE = (len(WienerTerms._fields), 2)
HEADER = '''"""Weights of the second pass. `python -m scripts.refit_wiener` writes this file.

Each term has an intercept, and a slope in the group's effective rank. Both tables minimise the
error on the training volumes, and `LOW_BIAS` penalises bias more.
"""

from napari_hosvd.core.patches.shrinkage import WienerTerms
'''


def create_noise(shape, neighbour_weight, generator):
    """Return unit noise that is correlated along the last two axes, and its autocorrelation."""
    noise, variance = generator.normal(size=shape), 1 + neighbour_weight**2
    for axis in (1, 2):
        noise = (noise + neighbour_weight * np.roll(noise, 1, axis)) / np.sqrt(variance)
    lags = np.array([1, neighbour_weight / variance])
    return noise.astype(np.float32), (np.ones(1), lags, lags)


def run_pass(parameters, noisy, pilot, correlation, weights):
    grid = TileGrid.from_shape(noisy.shape[1:], parameters)
    tile_filter = TileFilter(parameters, correlation, weights)
    runner = PassRunner(tile_filter, grid, axis=0, device=CPU, mapper=map, on_batch=lambda _: None)
    slabs = runner.run(lambda region: noisy[:, *region], lambda region: pilot[:, *region])
    return torch.cat([values for _, values in slabs], 1)


def compute_design_matrix(clean, noise, correlation):
    """Return the change that each weight causes, followed by the error of the pilot."""
    noisy = torch.from_numpy(clean + noise)[None]
    unit_weights = torch.eye(np.prod(WEIGHT_SHAPE)).view(-1, *WEIGHT_SHAPE)
    pilot = run_pass(PASSES[0], noisy, noisy, correlation, unit_weights[0])
    changes = [
        run_pass(PASSES[1], noisy, pilot, correlation, unit) - pilot for unit in unit_weights
    ]
    return torch.cat([*changes, pilot - torch.from_numpy(clean)]).double().numpy()


def compute_error_grams():
    """Return per training case two quadratic forms in the weights: MSE and squared bias."""
    generator, grams = np.random.default_rng(0), []
    crops = [load_crop(name, CROP_EDGE) for name in TRAINING_VOLUMES]
    for (crop_index, crop), (sigma_index, sigma) in itertools.product(
        enumerate(crops), enumerate(NOISE_SIGMAS)
    ):
        is_correlated = (crop_index + sigma_index) % 3 == 0
        noise, correlation = create_noise(crop.shape, NEIGHBOUR_WEIGHT * is_correlated, generator)
        # Opposite noise cancels to first order, so the mean of the two errors estimates the bias.
        first, second = (
            compute_design_matrix(crop / sigma, sign * noise, correlation)[
                :, crop > FOREGROUND_THRESHOLD
            ]
            for sign in (1, -1)
        )
        bias = (first + second) / 2
        grams.append([(first @ first.T + second @ second.T) / 2, bias @ bias.T])
    return np.array(grams)


def fit_weights(grams):
    """Minimise the mean logarithm of the quadratic forms, by iterative reweighting."""
    weights = np.eye(grams.shape[-1])[-1]
    for _ in range(REWEIGHTING_COUNT):
        gram = np.tensordot(1 / (grams @ weights @ weights), grams, 1)
        weights[:-1] = np.linalg.solve(gram[:-1, :-1], -gram[:-1, -1])
    return weights[:-1].reshape(WEIGHT_SHAPE)


def format_weights(name, weights):
    rows = zip(WienerTerms._fields, weights, strict=True)
    lines = [f"    {term}=({intercept:.2f}, {slope:.2f}),\n" for term, (intercept, slope) in rows]
    return f"\n{name} = WienerTerms(\n{''.join(lines)})\n"


def main():
    error, bias = compute_error_grams().swapaxes(0, 1)
    tables = [
        format_weights(name, fit_weights(error + penalty * bias))
        for name, penalty in BIAS_PENALTIES.items()
    ]
    Path(wiener_weights.__file__).write_text(HEADER + "".join(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
