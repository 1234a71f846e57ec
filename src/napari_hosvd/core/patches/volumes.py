"""The factors of the non-spatial axes: the few combinations of volumes that hold a tile's signal.

Tiles are (tiles, volumes, z, y, x), with the non-spatial axes flattened.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from napari_hosvd.core.backend.devices import CPU
from napari_hosvd.core.backend.tensors import copy_to_host, move_tensor
from napari_hosvd.core.patches.tiling import group_indices_by_key

type WeightedSum = tuple[torch.Tensor, torch.Tensor]

# Signal variances, in units of the noise variance, above which a component is kept.
_MIN_ENERGY = 0.03
_MIN_PILOT_ENERGY = 0.005
# The same for the sum over all dropped components in any one voxel.
_MIN_PEAK = 20
_MIN_PILOT_PEAK = 3
_PEAK_Z_SCORE = 8  # of that sum; errors in the noise map make lower scores common
_DOMINANT_ENERGY_RATIO = 400  # of the first two components: higher in fMRI, lower in relaxometry
_SMOOTH_GRAM_WEIGHT = 2 / 3
_MAX_EXTRA_FRACTION = 0.3  # of the components within the noise
_MIN_WEIGHT = 1e-12


def filter_series(
    images: torch.Tensor,
    has_pilot: bool,
    series_shape: tuple[int, ...],
    filter_components: Callable[[torch.Tensor], WeightedSum],
) -> WeightedSum:
    """Apply `filter_components` to each tile's signal components, and drop the other components.

    `images[0]` is the guide: a pilot without noise if `has_pilot`, else the noisy image. Any other
    image is projected on the guide's components.
    """
    guide = images[0]
    factors = compute_series_factors(guide, series_shape, 0 if has_pilot else 1)
    components = (factors.mT @ images.flatten(3)).view_as(images)
    squares = components[0].flatten(2).square()
    energies = copy_to_host(squares.mean(2))
    ranks = _select_ranks(squares, energies, has_pilot)
    is_dominant = (ranks > 1) & (energies[:, 0] > _DOMINANT_ENERGY_RATIO * energies[:, 1])
    weighted_sum, weight = torch.empty_like(guide), torch.empty_like(guide[:, :1])
    for (rank, is_split), indices in group_indices_by_key(np.column_stack([ranks, is_dominant])):
        retained = components[:, indices, :rank]
        filtered, weight[indices] = (
            _filter_separately(retained, filter_components)
            if is_split
            else filter_components(retained)
        )
        volumes = factors[indices, :, :rank] @ filtered.flatten(2)
        weighted_sum[indices] = volumes.unflatten(2, guide.shape[2:])
    return weighted_sum, weight


def _filter_separately(
    components: torch.Tensor, filter_components: Callable[[torch.Tensor], WeightedSum]
) -> WeightedSum:
    """Filter the first component apart from the others, and give all of them its weight.

    In shared groups, the detail of a dominant component lets noise through in the weak ones.
    """
    first, weight = filter_components(components[:, :, :1].contiguous())
    others, other_weight = filter_components(components[:, :, 1:].contiguous())
    others *= weight / other_weight.clamp(min=_MIN_WEIGHT)
    return torch.cat([first, others], 1), weight


def compute_series_factors(
    tiles: torch.Tensor, series_shape: tuple[int, ...], noise_variance: float
) -> torch.Tensor:
    """Return per tile an orthogonal matrix whose columns are its components, strongest first.

    With several non-spatial axes, each gets its own factor, as in HOSVD. Only the coefficients of
    the truncated core are then combined further, since a core is usually not diagonal.
    """
    rows = tiles.flatten(2)
    grams = rows @ rows.mT / rows.shape[2]
    if noise_variance:
        # Weak components are mostly smooth, and stand out of the noise in local sums.
        sums = _sum_adjacent_voxels(tiles).flatten(2)
        grams = grams.lerp_(sums @ sums.mT / sums.shape[2], _SMOOTH_GRAM_WEIGHT)
    # On the CPU, because MPS has no eigensolver and CUDA's is slow for batches.
    grams = move_tensor(grams, CPU).double()
    if sum(length > 1 for length in series_shape) < 2:
        factors = torch.linalg.eigh(grams).eigenvectors
    else:
        basis, is_core = _compute_kronecker_basis(
            grams, series_shape, noise_variance, rows.shape[2]
        )
        is_coupled = (
            is_core[:, :, None] & is_core[:, None] | torch.eye(rows.shape[1], device=CPU).bool()
        )
        factors = basis @ torch.linalg.eigh(basis.mT @ grams @ basis * is_coupled).eigenvectors
    return move_tensor(factors.flip(2).to(tiles.dtype), tiles.device)


def _sum_adjacent_voxels(tiles: torch.Tensor) -> torch.Tensor:
    """Return the sums over 2×2×2 voxels, scaled so that white noise keeps its variance."""
    for axis in (2, 3, 4):
        if length := tiles.shape[axis] - 1:
            tiles = (tiles.narrow(axis, 0, length) + tiles.narrow(axis, 1, length)).mul_(0.5**0.5)
    return tiles


def _compute_kronecker_basis(
    grams: torch.Tensor, series_shape: tuple[int, ...], noise_variance: float, voxel_count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the Kronecker product of the axes' factors, and its columns in the truncated core."""
    tile_count, volume_count, _ = grams.shape
    basis = grams.new_ones(tile_count, 1, 1)
    is_core = grams.new_ones(tile_count, 1, dtype=torch.bool)
    for axis, length in enumerate(series_shape):
        split = math.prod(series_shape[:axis]), length, math.prod(series_shape[axis + 1 :])
        other_count = volume_count // length
        axis_grams = torch.einsum("taibajb->tij", grams.view(tile_count, *split, *split))
        energies, factor = torch.linalg.eigh(axis_grams / other_count)
        noise_energy = noise_variance * _compute_noise_edge(length, other_count * voxel_count)
        has_signal = energies > noise_energy + _MIN_PILOT_ENERGY / other_count
        basis = torch.einsum("tab,tij->taibj", basis, factor).flatten(3).flatten(1, 2)
        is_core = (is_core[:, :, None] & has_signal[:, None]).flatten(1)
    return basis, is_core


def _select_ranks(squares: torch.Tensor, energies: np.ndarray, has_pilot: bool) -> np.ndarray:
    """Return how many components hold signal, given their squares: (tiles, components, voxels)."""
    _, component_count, voxel_count = squares.shape
    # A structure that is too small to raise a tile's mean energy stands out in its own voxels.
    peaks = copy_to_host(squares.flip(1).cumsum_(1).amax(2).flip(1))
    if has_pilot:
        has_signal = (energies > _MIN_PILOT_ENERGY) | (peaks > _MIN_PILOT_PEAK)
    else:
        counts = np.arange(component_count, 0, -1)
        noise_peaks = counts + _PEAK_Z_SCORE * np.sqrt(2 * counts)
        noise_energy = _compute_noise_edge(component_count, voxel_count)
        has_signal = (energies > noise_energy + _MIN_ENERGY) | (peaks > noise_peaks + _MIN_PEAK)
    ranks = (has_signal * np.arange(component_count)).max(1) + 1
    if has_pilot:
        return ranks
    # The more components stand out of the noise, the slower the spectrum decays, and the more lie
    # just within it. Without them, anisotropy is underestimated.
    max_extra_counts = (_MAX_EXTRA_FRACTION * (component_count - ranks)).astype(int)
    return ranks + np.minimum((ranks - 1) ** 2 // 4, max_extra_counts)


def _compute_noise_edge(row_count: int, column_count: int) -> float:
    """Return the largest eigenvalue of the sample covariance of white noise of variance 1."""
    return (1 + math.sqrt(row_count / column_count)) ** 2
