"""`napari-hosvd reproduce`: the paper's Table 2, recomputed."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from napari_hosvd.cli.options import add_device_option
from napari_hosvd.cli.progress import show_progress
from napari_hosvd.settings import SEED

if TYPE_CHECKING:
    from napari_hosvd.analysis.table2 import Cell

_DEFAULT_RUN_COUNT = 50

_SIZE_HEADINGS = {"tensor": ("p", "s"), "matrix": ("m", "n")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runs", type=int, default=_DEFAULT_RUN_COUNT, help="per cell (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=SEED, help="default: %(default)s")
    add_device_option(parser)


def _format_row(cell: Cell) -> list[str]:
    is_impossible = cell.published < cell.floor
    note = f"paper is below the lower bound, {cell.floor:.4f}" if is_impossible else "differs"
    return [
        *map(str, (cell.snr, cell.size, cell.signal_rank, cell.rank)),
        f"{cell.mean:.5f}",
        f"{cell.deviation:.5f}",
        f"{cell.published:.4f}",
        f"{cell.difference:+.1%}",
        "" if cell.agrees else note,
    ]


def run_command(args: argparse.Namespace) -> int:
    """Return 1 if a tensor cell disagrees with the paper. Five matrix cells always do."""
    from napari_hosvd.analysis.table2 import TOLERANCE, reproduce_table
    from napari_hosvd.io.synthetic import generate_synthetic_matrix, generate_synthetic_tensor
    from napari_hosvd.reporting.tables import format_aligned_text

    signals = {"tensor": generate_synthetic_tensor, "matrix": generate_synthetic_matrix}
    with show_progress("Table 2") as progress:
        table = reproduce_table(
            signals, runs=args.runs, seed=args.seed, device=args.device, progress=progress
        )
    for kind, sizes in _SIZE_HEADINGS.items():
        cells = [cell for cell in table if cell.kind == kind]
        headings = ["lambda", *sizes, "r", "ours", "SD", "paper", "difference", ""]
        agreeing_count = sum(cell.agrees for cell in cells)
        print(f"{kind.capitalize()}: mean relative error over {args.runs} runs")
        print(format_aligned_text([headings, *map(_format_row, cells)]))
        print(f"{agreeing_count} of {len(cells)} {kind} cells agree within {TOLERANCE:.0%}.\n")
    print(
        "Five matrix cells of the paper do not follow from its parameters; see docs/validation.md."
    )
    return int(not all(cell.agrees for cell in table if cell.kind == "tensor"))
