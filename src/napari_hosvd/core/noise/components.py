"""Combinations of a series' volumes in which the anatomy cancels."""

from dataclasses import dataclass

import numpy as np

from napari_hosvd.core.noise.block_sample import BlockSample, compute_power
from napari_hosvd.core.noise.sampling import select_evenly

MAX_COMPONENT_COUNT = 8
MAX_COVARIANCE_BLOCKS = 600
ROUNDING_EIGENVALUE = 1e-9
"""Relative to the largest: a smaller eigenvalue belongs to a duplicated or blank volume."""
MIN_EIGENVALUE = 0.25
"""Relative to the median: a smaller eigenvalue belongs to a derived volume, such as a trace."""
MIN_REPEAT_CORRELATION = 0.8
"""Volumes whose detail is this similar repeat one contrast, as in fMRI and ASL."""
MAX_REPEAT_EIGENVALUE = 3
"""Relative to the median: the components of repeats up to this are noise, physiological or not."""
MAX_CONTRAST_EIGENVALUE = 1.5
"""Relative to the smallest: where contrasts differ, stronger components can hold weak signal."""
PLATEAU_RANGE = 4
"""Noise is isotropic across volumes, so its eigenvalues lie within this factor of each other."""
MIN_REPEAT_PLATEAU_LENGTH, MIN_CONTRAST_PLATEAU_LENGTH = 3, 6
"""Such a plateau is pure noise. Diffusion anisotropy also forms one, but of only 5 components."""


@dataclass(frozen=True, eq=False)
class NoiseComponents:
    """Orthonormal rows that combine volumes, and whether the combinations are pure noise."""

    basis: np.ndarray
    is_pure_noise: bool

    def compute_mean_power(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the components' mean power, as (frequency, block)."""
        basis = self.basis.astype(coefficients.dtype)
        return compute_power(np.tensordot(basis, coefficients, 1)).mean(0)

    @property
    def volume_weights(self) -> np.ndarray:
        """The contribution of each volume's noise variance to the mean power."""
        return compute_power(self.basis).mean(0)


def compute_covariance(coefficients: np.ndarray) -> np.ndarray:
    """Return the covariance across volumes, with equal weight for every block."""
    energy = compute_power(coefficients).sum((0, 1), dtype=np.float64)
    rows = (coefficients / np.sqrt(energy + 1e-30)).reshape(len(coefficients), -1)
    return rows @ rows.conj().T


def find_independent_volumes(covariance: np.ndarray) -> np.ndarray:
    """Return the volumes that are neither blank nor derived from others, as a trace is."""
    indices = np.arange(len(covariance))
    while len(indices) > 1:
        eigenvalues, eigenvectors = np.linalg.eigh(covariance[np.ix_(indices, indices)])
        is_nonzero = eigenvalues >= ROUNDING_EIGENVALUE * eigenvalues[-1]
        if eigenvalues[0] >= MIN_EIGENVALUE * _get_lower_median(eigenvalues[is_nonzero]):
            break
        loadings = compute_power(eigenvectors[:, 0])
        # Among volumes that are about equally involved, the last is most likely to be derived.
        indices = np.delete(indices, np.flatnonzero(loadings > loadings.max() / 2)[-1])
    return indices


def select_noise_components(sample: BlockSample, volume_stds: np.ndarray) -> NoiseComponents:
    """Return the weak principal components of the volumes, each divided by its `volume_stds`."""
    if len(volume_stds) == 1:
        return NoiseComponents(np.ones((1, 1)), is_pure_noise=False)
    blocks = np.flatnonzero(sample.is_foreground)
    blocks = blocks[:: len(blocks) // MAX_COVARIANCE_BLOCKS + 1]
    covariance = compute_covariance(
        sample.coefficients.take(blocks, 2) / volume_stds[:, None, None]
    )
    volumes = find_independent_volumes(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance[np.ix_(volumes, volumes)])
    stds = np.sqrt(covariance.diagonal().real) + 1e-15
    if np.median(np.abs(covariance) / np.outer(stds, stds)) > MIN_REPEAT_CORRELATION:
        limit = MAX_REPEAT_EIGENVALUE * _get_lower_median(eigenvalues)
        min_length = MIN_REPEAT_PLATEAU_LENGTH
    else:
        limit, min_length = MAX_CONTRAST_EIGENVALUE * eigenvalues[0], MIN_CONTRAST_PLATEAU_LENGTH
    plateau = eigenvalues[eigenvalues <= PLATEAU_RANGE * eigenvalues[0]]
    (indices,) = select_evenly([np.sum(plateau <= limit)], MAX_COMPONENT_COUNT)
    basis = eigenvectors[:, indices].conj().T @ np.diag(1 / volume_stds)[volumes]
    return NoiseComponents(basis, is_pure_noise=len(plateau) >= min_length)


def _get_lower_median(ascending: np.ndarray) -> float:
    return ascending[(len(ascending) - 1) // 2]
