"""A sweep as a figure or a table."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from napari_hosvd.errors import InputError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.provenance import chain_provenance
from napari_hosvd.reporting.figures import (
    Tile,
    compute_contrast_limits,
    render_slice_grid,
    save_png,
)
from napari_hosvd.reporting.tables import write_csv
from napari_hosvd.typing import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

    from napari_hosvd.analysis.sweep import Sweep, SweepCell
    from napari_hosvd.io.volume import Volume

SUFFIXES = (".png", ".csv")

# The heading and the format of each column in the summary table.
SUMMARY = {
    "wavelet": ("wavelet", ""),
    "level": ("level", "g"),
    "ranks": ("ranks", ""),
    "error": ("error", ".2%"),
    "bias": ("bias", ".2%"),
    "variance": ("variance", ".2%"),
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "compression": ("compression", ".1f"),
}

_WAVELETS_PER_ROW = 2  # as in the paper


def save_sweep(path: PathLike, sweep: Sweep, *, like: Volume | None = None) -> None:
    """Write a sweep's figure or table.

    Parameters
    ----------
    path
        Ends in ``.png`` for the labelled slice grid, or ``.csv`` for the metrics.
    sweep
        From `sweep`.
    like
        The input scan, which sets the orientation and aspect ratio of slices.

    Examples
    --------
    >>> import tempfile
    >>> result = nh.sweep(np.random.default_rng(0).random((16, 16, 16)), levels=[0.1], ranks=[4])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     nh.save_sweep(f"{directory}/sweep.csv", result)
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"A sweep is saved as .png or .csv, not as '{Path(path).name}'.")
    if suffix == ".csv":
        write_csv(path, sweep.table)
        return
    provenance = chain_provenance(sweep.provenance, like.provenance if like else None)
    save_png(path, render_sweep_figure(sweep, like=like), provenance=provenance)


def format_summary_lines(sweep: Sweep) -> list[list[str]]:
    """Return the headings, then the formatted metrics of each fit."""
    headings = [heading for heading, _ in SUMMARY.values()]
    lines = [
        [format(row[key], format_spec) for key, (_, format_spec) in SUMMARY.items()]
        for row in sweep.table
    ]
    return [headings, *lines]


def render_sweep_figure(sweep: Sweep, *, like: Volume | None = None) -> Image:
    """Draw a block per wavelet, with a row per noise level and a column per choice of ranks."""
    axes = [axis for axis, part in enumerate(sweep.cut) if isinstance(part, slice)]
    spacing = [like.spacing[axis] for axis in axes] if like else (1.0, 1.0)
    upright = bool(like and like.orientation)
    limits = compute_contrast_limits(sweep.cells[0].reference)

    def create_tiles(row: list[SweepCell]) -> list[Tile]:
        first = row[0]
        captioned = [
            (first.reference, f"reference, {first.wavelet}"),
            (first.noisy, f"noisy, σ {first.sigma:.4g}\n{_describe_scores(first, 'noisy_')}"),
            *(
                (cell.denoised, f"{_describe_ranks(cell)}\n{_describe_scores(cell)}")
                for cell in row
            ),
        ]
        return [Tile(*pair, limits=limits, spacing=spacing, upright=upright) for pair in captioned]

    rows, labels = [], []
    for start in range(0, len(sweep.grid), _WAVELETS_PER_ROW):
        for wavelet_rows in zip(*sweep.grid[start : start + _WAVELETS_PER_ROW], strict=True):
            rows.append([tile for row in wavelet_rows for tile in create_tiles(row)])
            labels.append(f"λ = {wavelet_rows[0][0].level:g}")
    return render_slice_grid(rows, title=_create_title(sweep, like), row_labels=labels)


def _describe_ranks(cell: SweepCell) -> str:
    return ("automatic " if cell.automatic else "ranks ") + format_ranks(cell.ranks)


def _describe_scores(cell: SweepCell, prefix: str = "") -> str:
    error, psnr, ssim = (cell.metrics[prefix + name] for name in ("error", "psnr", "ssim"))
    return f"error {error:.2%}, {psnr:.1f} dB, SSIM {ssim:.3f}"


def _create_title(sweep: Sweep, like: Volume | None) -> str:
    parts = [like.name] if like and like.name else []
    if sweep.plane:
        index = next(part for part in reversed(sweep.cut) if isinstance(part, int))
        is_anatomical = like is None or like.orientation
        parts.append(f"{sweep.plane} slice {index}" if is_anatomical else f"slice {index}")
    noise = f"{sweep.model.capitalize()} noise, seed {sweep.seed}"
    return f"{', '.join(parts)}\nOne-step HOSVD, {noise}".lstrip()
