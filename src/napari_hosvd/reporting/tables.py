"""Tables as CSV files and as aligned text."""

import csv
import os
from collections.abc import Mapping, Sequence

from napari_hosvd.io.atomic import write_atomically
from napari_hosvd.typing import PathLike

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return "'" + value
    return value


def write_csv(path: PathLike, rows: Sequence[Mapping[str, object]]) -> None:
    """Write one line per row, atomically, in UTF-8.

    The columns are the keys of `rows` in order of first appearance. A missing key or None gives
    an empty field.
    """
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)


def format_aligned_text(rows: Sequence[Sequence[str]]) -> str:
    """Join `rows` into right-aligned columns, for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)
