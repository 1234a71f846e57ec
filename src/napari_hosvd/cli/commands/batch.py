"""`napari-hosvd batch`."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from napari_hosvd.cli import options
from napari_hosvd.cli.options import parse_path
from napari_hosvd.cli.progress import show_progress
from napari_hosvd.cli.settings_options import (
    add_settings_options,
    format_flag,
    is_phase_used,
    resolve_settings,
)
from napari_hosvd.errors import InputError

_DEFAULT_JOB_COUNT = 2
_ANALYSIS_LEVELS = ("participant", "group")
# The help text of each --save option, by field of `OutputPaths`.
_EXTRA_OUTPUTS = {
    "residual": "also write each input minus its result",
    "noise_map": "also write sigma at every voxel",
    "phase": "also write the denoised phase of each scan that has one",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s IN [IN ...] OUT [options]\n"
        "       %(prog)s BIDS_DIR OUTPUT_DIR participant [options]"
    )
    parser.add_argument(
        "inputs", nargs="+", metavar="IN", help="scans, directories of scans, or a BIDS dataset"
    )
    parser.add_argument("output", metavar="OUT", help="the directory for results and reports")
    parser.add_argument(
        "--mask",
        type=parse_path,
        metavar="PATH",
        help="one mask for all scans, or a directory of masks such as a BIDS derivative",
    )
    options.add_no_phase_option(parser)
    options.add_allow_incomplete_option(parser)
    options.add_force_option(parser)
    add_settings_options(parser)

    group = parser.add_argument_group("BIDS filters")
    for name, example in (("participant", "01 02"), ("session", "pre post")):
        group.add_argument(
            f"--{name}-label",
            f"--{name}_label",
            nargs="+",
            action="extend",
            metavar="LABEL",
            help=f"only these {name}s, such as {example}",
        )
    group.add_argument(
        "--suffix", nargs="+", action="extend", help="only these suffixes, such as dwi T1w"
    )
    group = parser.add_argument_group("other outputs")
    for name, help_text in _EXTRA_OUTPUTS.items():
        group.add_argument(format_flag(f"save_{name}"), action="store_true", help=help_text)
    group = parser.add_argument_group("execution").add_mutually_exclusive_group()
    group.add_argument(
        "--jobs",
        type=int,
        default=_DEFAULT_JOB_COUNT,
        metavar="N",
        help="the number of scans processed at a time (default: %(default)s)",
    )
    group.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="run on a dask.distributed cluster whose workers see the same files",
    )


def run_command(args: argparse.Namespace) -> int:
    settings = resolve_settings(args)
    if args.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {args.jobs}.")

    from tqdm import tqdm

    from napari_hosvd.batch.bids.selection import BidsFilter
    from napari_hosvd.batch.options import BatchOptions
    from napari_hosvd.batch.planning import plan_batch
    from napari_hosvd.batch.report import INDEX, TABLE
    from napari_hosvd.batch.rows import Row, Status, summarize_rows
    from napari_hosvd.batch.runner import run_batch

    start = time.perf_counter()
    *inputs, output_directory = _parse_positionals([*args.inputs, args.output])
    batch_options = BatchOptions(
        output_directory=output_directory.resolve(),
        settings=settings,
        bids_filter=BidsFilter(
            participants=_split_labels(args.participant_label),
            sessions=_split_labels(args.session_label),
            suffixes=_split_labels(args.suffix),
        ),
        mask=args.mask and args.mask.absolute(),
        extra_outputs=tuple(name for name in _EXTRA_OUTPUTS if getattr(args, f"save_{name}")),
        use_phase=is_phase_used(args, settings),
        allow_incomplete=args.allow_incomplete,
        force=args.force,
    )
    plan = plan_batch(inputs, batch_options)
    scan_count, finished_count = len(plan.scans), 0
    with show_progress(f"{scan_count} scans") as progress:

        def print_row(row: Row) -> None:
            nonlocal finished_count
            finished_count += 1
            details = f"{row.message} {row.warning}".strip()
            line = f"[{finished_count}/{scan_count}] {row.status}: {row.input}"
            tqdm.write(f"{line}: {details}" if details else line)
            progress(finished_count, scan_count)

        rows = run_batch(
            plan,
            batch_options,
            worker_count=args.jobs,
            scheduler_address=args.scheduler,
            on_row=print_row,
        )
    print(
        f"{summarize_rows(rows)} in {time.perf_counter() - start:.1f} s; "
        f"see {output_directory / INDEX} or {output_directory / TABLE}"
    )
    return int(any(row.status == Status.FAILED for row in rows))


def _parse_positionals(texts: Sequence[str]) -> list[Path]:
    """Return the inputs and then the output directory, from either form of the command."""
    from napari_hosvd.batch.bids.dataset import DESCRIPTION_NAME, is_dataset_root

    paths, level = list(map(parse_path, texts)), texts[-1]
    if len(texts) != 3 or level not in _ANALYSIS_LEVELS:
        return paths
    if not is_dataset_root(paths[0]):
        raise InputError(
            f"'{paths[0]}' has no {DESCRIPTION_NAME}, so it is not a BIDS dataset; "
            f"if '{level}' is the output directory, write './{level}'."
        )
    if level != _ANALYSIS_LEVELS[0]:
        raise InputError(f"The analysis level must be '{_ANALYSIS_LEVELS[0]}', not '{level}'.")
    return paths[:2]


def _split_labels(texts: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(" ".join(texts or ()).replace(",", " ").split())
