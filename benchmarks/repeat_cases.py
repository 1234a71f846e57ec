"""Pairs of real acquisitions of one object. The second scores a result made from the first."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import napari_hosvd as nh

MASK_FRACTION = 0.35  # of the 98th percentile of the smoothed mean image
SLICE_COUNT = 3


@dataclass(frozen=True)
class Case:
    name: str
    data: np.ndarray
    repeat: np.ndarray
    mask: np.ndarray

    def select_volume(self, index):
        return Case(f"{self.name}, volume {index}", self.data[index], self.repeat[index], self.mask)

    def select_slices(self):
        """Yield evenly spaced slices of a volume, in all three planes if it is thick enough."""
        for axis in range(3 if min(self.mask.shape) >= 16 else 1):
            occupied = np.flatnonzero(np.moveaxis(self.mask, axis, 0).any((1, 2)))
            for index in np.linspace(occupied[0], occupied[-1], SLICE_COUNT + 2)[1:-1].astype(int):
                arrays = (array.take(index, axis) for array in (self.data, self.repeat, self.mask))
                yield Case(f"{self.name}, slice {index} of axis {axis}", *arrays)

    def compute_gain(self, result):
        return nh.compute_repeat_gain(result, self.repeat, noisy=self.data, mask=self.mask)

    def measure_noise(self):
        """Return the RMS σ, the robust σ and the lag-1 correlations of the repeats' difference."""
        difference = (self.data - self.repeat) / np.sqrt(2)
        inside = difference[..., self.mask]
        lags = []
        for axis in (-3, -2, -1):
            is_pair = self.mask & np.roll(self.mask, 1, axis)
            pair = (difference[..., is_pair], np.roll(difference, 1, axis)[..., is_pair])
            lags.append(np.corrcoef(*map(np.ravel, pair))[0, 1])
        return np.sqrt(np.mean(inside**2)), 1.4826 * np.median(np.abs(inside)), lags


def create_case(name, data, repeat):
    mean = ndimage.gaussian_filter((data + repeat).mean(0), 1)
    mask = (mean > MASK_FRACTION * np.quantile(mean, 0.98)) & data.all(0)
    return Case(name, data, repeat, mask)


def load_cases(directory):
    """Return the series. Those without a second run are split into interleaved halves."""

    def load_scan(name):
        return np.asarray(nh.load(directory / f"{name}.nii.gz").data, np.float32)

    def split_series(name, series):
        return create_case(name, series[0::2], series[1::2])

    water = load_scan("repeats/water_dwi")
    b_values = np.loadtxt(directory / "repeats/water_dwi.bval")
    # Every shell has an even number of directions, so sorting pairs equal b-values.
    water = water[np.argsort(b_values, kind="stable")]
    grase = load_scan("repeats/asl_grase")
    pairs = grase.reshape(-1, 2, 2, *grase.shape[1:])  # (pair of pairs, half, label or control)
    echoes = load_scan("complex/bold_3t_2e")
    return [
        create_case("Diffusion", *(load_scan(f"repeats/dwi_run-{run}")[1:] for run in (1, 2))),
        split_series("Water phantom", water),
        split_series("Philips fMRI", load_scan("repeats/philips_fmri")),
        split_series("Spinal fMRI", load_scan("series/sct_fmri")),
        create_case("GRASE ASL", np.concatenate(pairs[:, 0]), np.concatenate(pairs[:, 1])),
        split_series("pCASL", load_scan("repeats/asl_pcasl")),
        create_case("Two-echo EPI", echoes[:, 0], echoes[:, 1]),
        split_series("Siemens EPI", load_scan("repeats/motion_interleaved")[:2]),
    ]
