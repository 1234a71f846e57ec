"""`napari-hosvd sweep`: the paper's Figure 1 for one scan."""

import argparse
from pathlib import Path

from napari_hosvd.analysis import sweep_plan as plan
from napari_hosvd.batch.errors import check_output_path
from napari_hosvd.cli.options import (
    add_device_option,
    add_force_option,
    add_series_option,
    create_list_parser,
    parse_path,
)
from napari_hosvd.cli.progress import show_progress
from napari_hosvd.planes import PLANES
from napari_hosvd.settings import NOISE_MODELS, SEED


def _join_values(values: tuple[object, ...]) -> str:
    return ",".join(map(str, values))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", type=parse_path, help="a scan or a DICOM directory")
    parser.add_argument(
        "output",
        metavar="OUT",
        type=parse_path,
        help="the figure's name, such as sweep.png, which also gives sweep.csv; or a directory",
    )
    parser.add_argument(
        "--levels",
        type=create_list_parser(float, "numbers"),
        default=plan.LEVELS,
        metavar="L,L",
        help=f"noise levels, as fractions of the RMS (default: {_join_values(plan.LEVELS)})",
    )
    parser.add_argument(
        "--ranks",
        type=create_list_parser(plan.parse_rank, "ranks such as 65, 40x50x60 or auto"),
        metavar="R,R",
        help=f"one per column: 65, 40x50x60 or auto (default: {_join_values(plan.RANKS)})",
    )
    parser.add_argument(
        "--wavelets",
        type=create_list_parser(str.lower, "names"),
        default=plan.WAVELETS,
        metavar="W,W",
        help=f"smoothing of the reference, or none (default: {_join_values(plan.WAVELETS)})",
    )
    parser.add_argument(
        "--noise",
        type=str.lower,
        choices=NOISE_MODELS[1:],
        default=NOISE_MODELS[1],
        help="the noise to add (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=SEED, help="default: %(default)s")
    parser.add_argument(
        "--plane",
        type=str.lower,
        choices=PLANES,
        help="default: sagittal, or the plane of a thin stack's slices",
    )
    parser.add_argument("--index", type=int, help="the slice to show (default: the middle one)")
    add_series_option(parser)
    add_device_option(parser)
    add_force_option(parser)


def _list_outputs(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return a path per suffix: with the stem of `path` if it has one of them, else inside it."""
    if path.suffix.lower() not in suffixes:
        return [path / f"sweep{suffix}" for suffix in suffixes]
    return [
        path if path.suffix.lower() == suffix else path.with_suffix(suffix) for suffix in suffixes
    ]


def run_command(args: argparse.Namespace) -> int:
    import numpy as np

    from napari_hosvd.io.load import load
    from napari_hosvd.memory import check_available_memory
    from napari_hosvd.reporting.sweep import SUFFIXES, format_summary_lines, save_sweep
    from napari_hosvd.reporting.tables import format_aligned_text

    outputs = _list_outputs(args.output, SUFFIXES)
    for path in outputs:
        check_output_path(path, force=args.force)
    volume = load(args.input, series=args.series)
    if not isinstance(volume.data, np.ndarray):
        check_available_memory(volume.data.nbytes, f"Loading '{args.input}' for a sweep")

    from napari_hosvd.analysis.sweep import sweep

    with show_progress("Sweep") as progress:
        result = sweep(
            np.asarray(volume.data),
            levels=args.levels,
            ranks=args.ranks,
            wavelets=args.wavelets,
            model=args.noise,
            seed=args.seed,
            plane=args.plane,
            index=args.index,
            device=args.device,
            progress=progress,
        )
    for path in outputs:
        save_sweep(path, result, like=volume)
    print(format_aligned_text(format_summary_lines(result)))
    print(f"Wrote {outputs[0]} and {outputs[1]}.")
    return 0
