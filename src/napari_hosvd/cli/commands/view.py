"""`napari-hosvd view`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from napari_hosvd.cli.options import FILE_ARGUMENT
from napari_hosvd.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", **FILE_ARGUMENT, help="scans or DICOM directories")


def run_command(args: argparse.Namespace) -> int:
    for path in args.files:
        if not path.exists():
            raise InputError(f"'{path}' does not exist.")
    if not has_display():
        raise InputError("There is no display to open the viewer on; 'denoise' needs none.")
    open_viewer(args.files)
    return 0


def has_display() -> bool:
    """Return whether a window can be opened. Without a display, Qt aborts the process."""
    if sys.platform in ("win32", "darwin"):
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def open_viewer(paths: Sequence[Path] = (), *, demo: bool = False) -> None:
    try:
        import qtpy  # noqa: F401
    except ImportError:
        raise InputError("The viewer needs Qt; install it with 'pip install pyqt6'.") from None
    from napari_hosvd.plugin.launch import view

    view(paths, demo=demo)
