"""Full-reference metrics: relative error, PSNR and SSIM.

Every metric works one tile at a time, so lazy arrays are never loaded whole. Voxels that are NaN
or infinite in either array are excluded.
"""

import math
from collections.abc import Iterator

import torch

from napari_hosvd.core.backend.tensors import to_tensor
from napari_hosvd.core.metrics.similarity import LocalSimilarity
from napari_hosvd.core.metrics.tiled_pair import TiledPair, run_on_pair
from napari_hosvd.errors import InputError
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import DEVICE
from napari_hosvd.typing import Array, Device
from napari_hosvd.validation import check_number

_MIN_ENERGY = 1e-20  # below this, float32 squares may have underflowed


def relative_error(
    estimate: Array,
    reference: Array,
    *,
    mask: Array | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> float:
    """Compute ‖estimate − reference‖ / ‖reference‖ in the Frobenius norm.

    Parameters
    ----------
    estimate, reference : array
        NumPy, torch, Dask or Zarr arrays of one shape.
    mask : array, optional
        Voxels where it is 0 or NaN are excluded. For a series, it may have the shape of one volume.
    device, progress
        As in `denoise`.

    Returns
    -------
    float
        0 for equal arrays, and infinity for any other estimate of a zero reference.

    Examples
    --------
    >>> nh.relative_error(np.full((4, 4), 3.0), np.full((4, 4), 2.0))
    0.5
    """

    def compute_ratio(pair: TiledPair) -> float:
        error, norm = 0.0, 0.0
        for tile_error, tile, _ in _compute_tile_errors(pair, progress):
            error, norm = math.hypot(error, tile_error), math.hypot(norm, _compute_norm(tile))
        return error / norm if norm else (math.inf if error else 0.0)

    return run_on_pair(compute_ratio, estimate, reference, mask, device)


def psnr(
    estimate: Array,
    reference: Array,
    *,
    data_range: float | None = None,
    mask: Array | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> float:
    """Compute the peak signal-to-noise ratio.

    Parameters
    ----------
    estimate, reference, mask, device, progress
        As in `relative_error`.
    data_range : float, optional
        The peak. By default the whole reference's maximum minus its minimum.

    Returns
    -------
    float
        Decibels; infinity for equal arrays.
    """
    _check_data_range(data_range)

    def compute_decibels(pair: TiledPair) -> float:
        peak = float(data_range or _compute_midpoint_and_range(pair)[1])
        error, count = 0.0, 0
        for tile_error, _, voxel_count in _compute_tile_errors(pair, progress):
            error, count = math.hypot(error, tile_error), count + voxel_count
        return 20 * math.log10(peak / error * math.sqrt(count)) if error else math.inf

    return run_on_pair(compute_decibels, estimate, reference, mask, device)


def ssim(
    estimate: Array,
    reference: Array,
    *,
    data_range: float | None = None,
    mask: Array | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> float:
    """Compute the mean structural similarity, as scikit-image's `structural_similarity` does.

    The window is uniform and 7 voxels wide, or narrower along a shorter axis. Complex data is
    compared by magnitude.

    Parameters
    ----------
    estimate, reference, device, progress
        As in `relative_error`.
    data_range : float, optional
        As in `psnr`.
    mask : array, optional
        Windows centered where it is 0 or NaN are excluded.

    Returns
    -------
    float
        At most 1, the value for equal arrays.

    References
    ----------
    Wang, Bovik, Sheikh and Simoncelli (2004), "Image quality assessment: from error visibility to
    structural similarity", IEEE Transactions on Image Processing 13(4).
    """
    _check_data_range(data_range)

    def compute_mean_score(pair: TiledPair) -> float:
        midpoint, value_range = _compute_midpoint_and_range(pair)
        peak = float(data_range or value_range)
        similarity = LocalSimilarity(pair.reference.shape, midpoint, peak)
        window = similarity.window
        total, count = 0.0, 0
        for x, y, tile_mask in pair.read_tiles([width - 1 for width in window], progress):
            x, y = _convert_to_real(x), _convert_to_real(y)
            is_finite = _find_finite_voxels(x, y)
            scores = similarity.compute_scores(x, y, is_finite)
            if (is_included := _intersect_masks(is_finite, tile_mask)) is None:
                count += scores.numel()
            else:
                pairs = zip(window, x.shape, strict=True)
                is_included = is_included[tuple(slice(w // 2, n - w // 2) for w, n in pairs)]
                scores = scores.where(is_included, 0)
                count += int(is_included.count_nonzero())
            total += float(scores.sum())
        _check_any_voxel(count > 0)
        return total / count

    return run_on_pair(compute_mean_score, estimate, reference, mask, device)


def _convert_to_real(tile: torch.Tensor) -> torch.Tensor:
    return tile.abs() if tile.is_complex() else tile


def _find_finite_voxels(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor | None:
    """Return where both tiles are finite, or None for everywhere, which a sum detects cheaply."""
    return None if (x.sum() + y.sum()).isfinite() else x.isfinite() & y.isfinite()


def _intersect_masks(a: torch.Tensor | None, b: torch.Tensor | None) -> torch.Tensor | None:
    return b if a is None else a if b is None else a & b


def _check_any_voxel(has_voxel: bool) -> None:
    if not has_voxel:
        raise InputError("There is nothing to compare: every voxel is NaN or outside the mask.")


def _check_data_range(data_range: float | None) -> None:
    if data_range is not None:
        check_number("data range", data_range)
        if data_range == 0:
            raise InputError("The data range must be above 0.")


def _compute_midpoint_and_range(pair: TiledPair) -> tuple[float, float]:
    """Return the midpoint and the nonzero range of the reference's finite values."""
    minimum, maximum = math.inf, -math.inf
    for region in pair.list_regions([0] * pair.reference.ndim):
        tile = _convert_to_real(to_tensor(pair.reference[region], pair.device))
        low, high = map(float, tile.aminmax())
        if not math.isfinite(high - low):
            low = float(tile.nan_to_num(math.inf, math.inf, math.inf).min())
            high = float(tile.nan_to_num(-math.inf, -math.inf, -math.inf).max())
        minimum, maximum = min(minimum, low), max(maximum, high)
    _check_any_voxel(minimum <= maximum)
    return (minimum + maximum) / 2, maximum - minimum or abs(maximum) or 1.0


def _compute_tile_errors(
    pair: TiledPair, progress: Progress
) -> Iterator[tuple[float, torch.Tensor, int]]:
    """Yield ‖estimate − reference‖, the reference and the count of each tile's included voxels."""
    total_count = 0
    for x, y, mask in pair.read_tiles([0] * pair.reference.ndim, progress):
        count = x.numel()
        error = _compute_norm(x - y) if mask is None else math.nan
        if not math.isfinite(error):
            is_included = _intersect_masks(_find_finite_voxels(x, y), mask)
            if is_included is not None:
                x, y = x.where(is_included, 0), y.where(is_included, 0)
                error, count = _compute_norm(x - y), int(is_included.count_nonzero())
        total_count += count
        yield error, y, count
    _check_any_voxel(total_count > 0)


def _compute_norm(tile: torch.Tensor) -> float:
    """Return the Frobenius norm, rescaling values whose squares overflow or underflow."""
    values = (torch.view_as_real(tile) if tile.is_complex() else tile).view(-1)
    energy = float(values @ values)
    if _MIN_ENERGY < energy < math.inf or math.isnan(energy):
        return math.sqrt(energy)
    peak = float(values.abs().max())
    return peak and peak * math.sqrt((values / peak).square().sum())
