"""The paper's Figure 1 for any scan: noise levels × ranks × wavelets."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from napari_hosvd.analysis import sweep_plan
from napari_hosvd.analysis.sweep_plan import UNSMOOTHED, RankChoice
from napari_hosvd.analysis.tradeoff.measured import split_error
from napari_hosvd.core.backend.devices import resolve_device
from napari_hosvd.core.backend.tensors import check_image, check_in_memory, to_numpy
from napari_hosvd.core.denoiser import Denoiser
from napari_hosvd.core.metrics.reference import psnr, relative_error, ssim
from napari_hosvd.core.noise.model import MODELS
from napari_hosvd.core.noise.simulation import add_noise, convert_level_to_sigma
from napari_hosvd.core.wavelets import smoothing
from napari_hosvd.errors import InputError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.memory import check_available_memory
from napari_hosvd.methods import ONE_STEP
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.provenance import Provenance, create_provenance
from napari_hosvd.settings import DEVICE, SEED, Settings
from napari_hosvd.typing import Array, Device, Ranks
from napari_hosvd.validation import check_choice, check_integer, check_number
from napari_hosvd.version import __version__

_MAX_SLICE_LENGTH = 512  # larger slices are subsampled, which bounds the memory of a 2D sweep
_MIN_REUSED_FITS = 4  # with fewer ranks, rotating the data costs more than it saves
_DATA_COPIES = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepCell:
    """One fit: its settings, its metrics against the reference, and a slice of each volume."""

    wavelet: str
    level: float
    ranks: Ranks
    automatic: bool
    sigma: float
    metrics: dict[str, float]
    reference: np.ndarray = field(repr=False)
    noisy: np.ndarray = field(repr=False)
    denoised: np.ndarray = field(repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sweep:
    """The result of `sweep`. `save_sweep` writes it as a PNG figure or a CSV table.

    Attributes
    ----------
    grid
        The cells, as ``grid[wavelet][level][rank]`` in the order in which those were given.
    cut, plane
        The index of the slice that the cells hold, and its plane; a 2D image has none.
    """

    grid: list[list[list[SweepCell]]] = field(repr=False)
    cut: tuple[int | slice, ...]
    plane: str | None
    model: str
    seed: int

    @property
    def cells(self) -> list[SweepCell]:
        return [cell for block in self.grid for row in block for cell in row]

    @property
    def table(self) -> list[dict[str, Any]]:
        """One row per cell, in a form that `pandas.DataFrame` accepts."""
        return [
            {
                "wavelet": cell.wavelet,
                "level": cell.level,
                "ranks": format_ranks(cell.ranks, "x"),
                **cell.metrics,
                "sigma": cell.sigma,
                "noise": self.model,
                "seed": self.seed,
                "method": ONE_STEP.name,
                "automatic": cell.automatic,
                "version": __version__,
            }
            for cell in self.cells
        ]

    @property
    def provenance(self) -> Provenance:
        return create_provenance(
            "sweep",
            wavelets=[block[0][0].wavelet for block in self.grid],
            levels=[row[0].level for row in self.grid[0]],
            ranks=[sweep_plan.AUTO if c.automatic else list(c.ranks) for c in self.grid[0][0]],
            sigma=[[row[0].sigma for row in block] for block in self.grid],
            noise=self.model,
            seed=self.seed,
        )


def sweep(
    data: Array,
    *,
    levels: Iterable[float] = sweep_plan.LEVELS,
    ranks: Iterable[RankChoice] | None = None,
    wavelets: Iterable[str | None] = sweep_plan.WAVELETS,
    model: str = MODELS[0],
    seed: int = SEED,
    plane: str | None = None,
    index: int | None = None,
    device: Device = DEVICE,
    progress: Progress = ignore_progress,
) -> Sweep:
    """Smooth `data` into a reference, add noise and denoise it, for every combination.

    Each cell is ``denoise(add_noise(wavelet_smooth(data)), ranks=…)``. Only its metrics and one
    slice are kept, so the memory in use is that of a single fit.

    Parameters
    ----------
    data : array
        NumPy or torch, with at least 2 axes.
    levels
        Noise levels λ, as in `add_noise`.
    ranks
        One entry per column: a rank per axis, "auto", or one integer for all axes, capped by
        each length. By default 50, 65 and 80, or less for a scan under 100 voxels long.
    wavelets
        Names as in `wavelet_smooth`; None or "none" takes `data` itself as the reference.
    model, seed
        As in `add_noise`. Every level scales the same draw.
    plane : {"sagittal", "coronal", "axial"}, optional
        The slice to keep, for data in the order of `Volume.data`. By default sagittal, or the
        plane of a thin stack's own slices. A series shows its first volume.
    index
        The index of that slice; by default the middle one.
    device, progress
        As in `denoise`.

    Returns
    -------
    Sweep
        With `.table`, `.cells` and `.provenance`.

    Examples
    --------
    >>> data = np.random.default_rng(0).random((20, 30, 40))
    >>> result = nh.sweep(data, levels=[0.1], ranks=[5, 25], wavelets=["db2"])
    >>> [row["ranks"] for row in result.table]
    ['5x5x5', '20x25x25']
    """
    data = check_image(data)
    check_in_memory(data, "A sweep")
    shape = tuple(data.shape)
    level_list = sweep_plan.convert_to_list("noise level", levels)
    choices = (
        sweep_plan.get_default_ranks(shape)
        if ranks is None
        else sweep_plan.convert_to_list("rank", ranks)
    )
    rank_list = list(dict.fromkeys(sweep_plan.resolve_rank(choice, shape) for choice in choices))
    names = [name or UNSMOOTHED for name in sweep_plan.convert_to_list("wavelet", wavelets)]
    total = len(names) * len(level_list) * len(rank_list)
    _check_parameters(level_list, names, model, seed, total)
    cut, plane = sweep_plan.select_display_slice(shape, plane, index)
    resolve_device(device, data)
    check_available_memory(
        _DATA_COPIES * math.prod(shape) * max(4, data.itemsize), "The sweep", "crop the scan"
    )
    cell_indices = count()

    def compute_cells(
        reference: Any, wavelet: str, level: float, reference_slice: np.ndarray
    ) -> Iterator[SweepCell]:
        noisy = add_noise(reference, level=level, model=model, seed=seed, device=device)
        common_fields: dict[str, Any] = {
            "wavelet": wavelet,
            "level": float(level),
            "sigma": convert_level_to_sigma(reference, level),
            "reference": reference_slice,
            "noisy": _subsample_slice(noisy[cut]),
        }
        input_metrics = {
            "noisy_error": relative_error(noisy, reference, device=device),
            "noisy_psnr": psnr(noisy, reference, device=device),
            "noisy_ssim": ssim(noisy, reference, device=device),
        }
        denoiser = Denoiser(noisy, device=device, once=len(rank_list) < _MIN_REUSED_FITS)
        for requested_ranks in rank_list:
            progress(next(cell_indices), total)
            result = denoiser.run(Settings(ranks=requested_ranks))
            errors = split_error(result, reference, device=device)
            metrics = {
                "error": float(errors.total),
                "bias": errors.bias,
                "variance": errors.variance,
                "psnr": psnr(result.data, reference, device=device),
                "ssim": ssim(result.data, reference, device=device),
                "compression": result.compression,
            }
            fitted_ranks, denoised = result.ranks or (), _subsample_slice(result.data[cut])
            del result  # free it before the next fit
            yield SweepCell(
                ranks=fitted_ranks,
                automatic=requested_ranks is None,
                metrics=metrics | input_metrics,
                denoised=denoised,
                **common_fields,
            )

    def compute_wavelet_block(name: str) -> list[list[SweepCell]]:
        is_unsmoothed = name == UNSMOOTHED
        reference = (
            data if is_unsmoothed else smoothing.wavelet_smooth(data, wavelet=name, device=device)
        )
        reference_slice = _subsample_slice(reference[cut])
        return [
            list(compute_cells(reference, name, level, reference_slice)) for level in level_list
        ]

    grid = [compute_wavelet_block(name) for name in names]
    progress(total, total)
    return Sweep(grid=grid, cut=cut, plane=plane, model=model, seed=int(seed))


def _check_parameters(
    levels: list[Any], wavelets: list[Any], model: str, seed: int, cell_count: int
) -> None:
    for level in levels:
        check_number("noise level", level)
        if level == 0:  # also the result of splitting "0,1" at its decimal comma
            raise InputError("The noise levels must be above 0, and written like 0.05.")
    for name in wavelets:
        if name != UNSMOOTHED:
            smoothing.check_wavelet(name)
    check_choice("noise model", model, MODELS)
    check_integer("seed", seed)
    if cell_count > sweep_plan.MAX_CELLS:
        raise InputError(f"A sweep has at most {sweep_plan.MAX_CELLS} cells, not {cell_count}.")


def _subsample_slice(image: Any) -> np.ndarray:
    """Return a subsampled copy, which unlike a view does not keep its volume in memory."""
    step = math.ceil(max(image.shape) / _MAX_SLICE_LENGTH)
    return to_numpy(image[::step, ::step]).copy()
