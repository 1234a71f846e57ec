"""The files that describe a whole batch: the table, the index page and the thumbnail sheets."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from napari_hosvd.batch.errors import check_output_path
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.rows import Row, Status, summarize_rows
from napari_hosvd.batch.scan import THUMBNAIL_SUFFIX
from napari_hosvd.reporting.figures import Tile, render_slice_grid, save_png
from napari_hosvd.reporting.html import write_page
from napari_hosvd.reporting.preview import THUMBNAIL_SIZE, SlicePair
from napari_hosvd.reporting.tables import write_csv

TABLE = Path("report.csv")
INDEX = Path("index.html")
SHEET = Path("thumbnails.png")

_SCANS_PER_ROW = 3
_SCANS_PER_SHEET = 120
_CAPTION_WIDTH = 22  # characters


def check_report_files(options: BatchOptions) -> None:
    """Raise `InputError` if `write_report_files` would not be able or allowed to write."""
    for name in (TABLE, INDEX, SHEET):
        check_output_path(options.output_directory / name, force=True)
        options.open_manifest(name).check_replaceable()


def write_report_files(rows: Sequence[Row], options: BatchOptions) -> None:
    with options.open_manifest(TABLE).publish() as directory:
        write_csv(directory / TABLE, [asdict(row) for row in rows])
    with options.open_manifest(INDEX).publish() as directory:
        _write_index(directory / INDEX, rows, options)
    with options.open_manifest(SHEET).publish() as directory:
        _write_sheets(directory, [row for row in rows if row.status != Status.SKIPPED], options)


def _write_index(path: Path, rows: Sequence[Row], options: BatchOptions) -> None:
    result_rows = sorted((row for row in rows if row.has_result), key=lambda row: not row.warning)
    write_page(
        path,
        "batch_index.html",
        title="Batch report",
        summary=summarize_rows(rows),
        table_name=TABLE.name,
        has_results=bool(result_rows),
        results=((row, _load_tiles(row, options)) for row in result_rows),
        incomplete_rows=[row for row in rows if row.status in (Status.FAILED, Status.NOT_RUN)],
        skipped_rows=[row for row in rows if row.status == Status.SKIPPED],
    )


def _write_sheets(directory: Path, rows: Sequence[Row], options: BatchOptions) -> None:
    def create_tiles(row: Row) -> Sequence[Tile | None]:
        placeholder = Tile(np.zeros((1, 1)), f"{_wrap_label(row.input)}\n{row.status}")
        return _load_tiles(row, options) or [placeholder, None, None]

    for number, sheet_rows in enumerate(batched(rows, _SCANS_PER_SHEET), start=1):
        grid = [
            [tile for row in adjacent_rows for tile in create_tiles(row)]
            for adjacent_rows in batched(sheet_rows, _SCANS_PER_ROW)
        ]
        labels = ["Input", "Result", "Residual"] * min(len(sheet_rows), _SCANS_PER_ROW)
        sheet = render_slice_grid(grid, column_labels=labels, tile_size=THUMBNAIL_SIZE)
        name = SHEET if number == 1 else SHEET.with_stem(f"{SHEET.stem}-{number}")
        save_png(directory / name, sheet)


def _load_tiles(row: Row, options: BatchOptions) -> list[Tile]:
    """Return the stored thumbnails of `row`; none if it has no result or they are unreadable."""
    if row.output is None or row.sigma is None:
        return []
    path = options.open_manifest(Path(row.output)).get_state_path(THUMBNAIL_SUFFIX)
    try:
        pair = SlicePair.load(path)
    except (OSError, EOFError, BadZipFile):
        return []
    details = f"σ {row.sigma:.4g}\n{row.ranks or row.method}"
    return pair.create_tiles(row.sigma, (_wrap_label(row.input), details))


def _wrap_label(label: str) -> str:
    directory, _, name = label.rpartition("/")
    return f"{directory}\n{textwrap.fill(name, _CAPTION_WIDTH)}".strip()
