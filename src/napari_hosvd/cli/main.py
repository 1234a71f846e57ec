"""The entry point: it dispatches to a command, and prints its errors as one line."""

import argparse
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from napari_hosvd.batch.errors import describe_error
from napari_hosvd.errors import HosvdError
from napari_hosvd.version import __version__

PROGRAM = "napari-hosvd"

# Each is a module of `cli.commands` with `add_arguments(parser)` and `run_command(args)`.
COMMANDS = {
    "view": "open napari with the denoising widgets",
    "denoise": "denoise one scan",
    "batch": "denoise files, directories or a BIDS dataset",
    "info": "print the geometry and the provenance of a file",
    "demo": "add noise to the sample brain, and denoise it",
    "sweep": "compare noise levels, ranks and wavelets on one scan",
    "reproduce": "recompute Table 2 of the paper",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: {message.rstrip('.')} (see '{self.prog} --help').\n")


def build_parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser for `argv`, importing only the command that it names."""
    description = "Denoise MRI volumes by HOSVD, on a GPU or CPU."
    parser = _ArgumentParser(prog=PROGRAM, description=description)
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = import_module(f"{__package__}.commands.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that the terminal cannot encode must not abort a batch.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser(argv).parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            return args.run_command(args)
    except (HosvdError, OSError, MemoryError) as error:
        print(f"{PROGRAM}: {describe_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{PROGRAM}: Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    print(f"{PROGRAM}: warning: {message}", file=sys.stderr)
