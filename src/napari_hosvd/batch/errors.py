"""Error messages, and the check of an output path, that the commands and a batch share."""

import os
from pathlib import Path

from napari_hosvd.errors import HosvdError, InputError


def describe_error(error: BaseException) -> str:
    """Return one line that names the cause of `error`."""
    if isinstance(error, HosvdError):
        return str(error).replace("allow_incomplete=True", "--allow-incomplete")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: '{error.filename}'." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "The process ran out of memory."
    return " ".join(f"{type(error).__name__}: {error}".split())


def check_output_path(path: Path, *, force: bool) -> None:
    """Raise `InputError` if `path` is not writable, or exists and `force` is false."""
    if path.exists() and not force:
        raise InputError(f"'{path}' exists; add --force to replace it.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir():
        raise InputError(f"'{path}' cannot be written: '{directory}' is not a directory.")
    if not os.access(directory, os.W_OK):
        raise InputError(f"'{path}' cannot be written: the directory '{directory}' is read-only.")
