"""Argument types and options that several commands share."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari_hosvd.settings import DEVICE

type ArgumentContainer = argparse.ArgumentParser | argparse._ArgumentGroup


def parse_path(text: str) -> Path:
    """Expand a tilde, which Windows shells and `--option=~/file` leave in place."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on "~1.nii")


FILE_ARGUMENT: dict[str, Any] = {"type": parse_path, "metavar": "FILE"}


def create_list_parser[T](
    parse_item: Callable[[str], T], item_description: str
) -> Callable[[str], tuple[T, ...]]:
    """Return an argument type for "1,2,3", which also accepts a printed Python sequence."""

    def parse_list(text: str) -> tuple[T, ...]:
        try:
            return tuple(map(parse_item, re.split(r"\s*,\s*|\s+", text.strip("()[], "))))
        except ValueError:
            message = f"expected {item_description} separated by commas, not {text!r}"
            raise argparse.ArgumentTypeError(message) from None

    return parse_list


def add_device_option(parser: ArgumentContainer, default: str | None = DEVICE) -> None:
    parser.add_argument(
        "--device",
        default=default,
        type=str.lower,
        help=f"auto, cpu, cuda, cuda:N or mps (default: {DEVICE})",
    )


def add_series_option(parser: ArgumentContainer) -> None:
    parser.add_argument("--series", metavar="KEY", help="the DICOM or PAR series to read")


def add_allow_incomplete_option(parser: ArgumentContainer) -> None:
    parser.add_argument(
        "--allow-incomplete",
        action="store_true",
        help="read a series that has fewer slices or volumes than its headers state",
    )


def add_no_phase_option(parser: ArgumentContainer) -> None:
    parser.add_argument(
        "--no-phase",
        action="store_true",
        help="denoise the magnitude alone, even if a matching phase image exists",
    )


def add_force_option(parser: ArgumentContainer) -> None:
    parser.add_argument("--force", action="store_true", help="replace existing files")
