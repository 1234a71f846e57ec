"""Read errors, each one sentence that names the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_hosvd.errors import HosvdError, InputError, TooLargeError
from napari_hosvd.typing import PathLike

_MAX_DETAIL_LENGTH = 200


class MissingFileError(InputError, FileNotFoundError):
    """The path does not exist."""


class UnsupportedFormatError(InputError):
    """The file has none of the readable formats."""


class SeveralSeriesError(InputError):
    """The path holds several series, and `series` selects none."""


class IncompleteSeriesError(InputError):
    """Images of a DICOM series are missing; `allow_incomplete=True` reads the others."""


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[Path]:
    """Yield `path`, and convert any exception to a `HosvdError` that names it."""
    path = Path(path).expanduser()
    try:
        if not path.exists():
            raise MissingFileError(f"Cannot read {path}: it does not exist.")
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"Cannot read {path}: it is empty.")
        yield path
    except HosvdError as error:
        cause = str(error)
        if str(path) in cause:
            raise
        raise type(error)(f"Cannot read {path}: {cause[0].lower()}{cause[1:]}") from None
    except MemoryError:
        raise TooLargeError(f"Cannot read {path}: its voxels do not fit in memory.") from None
    # Parsers raise arbitrary exception types for corrupt input.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        state = "truncated" if isinstance(error, EOFError) else "damaged or truncated"
        detail = " ".join(str(error).split())[:_MAX_DETAIL_LENGTH].rstrip(".")
        raise InputError(
            f"Cannot read {path}: it is {state} ({detail or type(error).__name__})."
        ) from error
