"""`napari-hosvd info`. It does not import torch."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from napari_hosvd.cli import options
from napari_hosvd.provenance import describe_methods, list_steps

if TYPE_CHECKING:
    from napari_hosvd.io.volume import Volume


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", **options.FILE_ARGUMENT, help="a scan or a DICOM directory")
    options.add_series_option(parser)
    options.add_allow_incomplete_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")


def run_command(args: argparse.Namespace) -> int:
    from napari_hosvd.batch.bids.dataset import BidsIndex
    from napari_hosvd.batch.inputs import InputPaths, load_image

    paths = InputPaths(
        image=args.file,
        series=args.series,
        allow_incomplete=args.allow_incomplete,
        sidecars=BidsIndex().find_sidecars(args.file.absolute()),
    )
    volume = load_image(paths)
    print(_format_json(volume) if args.json else "\n\n".join(_format_sections(volume)))
    return 0


def _format_sections(volume: Volume) -> Iterator[str]:
    from napari_hosvd.reporting.descriptions import describe_geometry, describe_step
    from napari_hosvd.reporting.tables import format_aligned_text

    yield _format_fields("Geometry", describe_geometry(volume) | {"Contents": volume.kind})
    if volume.orientation:
        rows = [["", *(f"{value:z.4f}" for value in row)] for row in volume.affine[:3]]
        yield f"Affine, from stored indices to RAS mm\n{format_aligned_text(rows)}"
    steps = list_steps(volume.provenance)
    for number, step in enumerate(steps, start=1):
        yield _format_fields(f"Provenance, step {number} of {len(steps)}", describe_step(step))
    if not steps:
        yield "Provenance\n  None is recorded."
    if methods := describe_methods(volume.provenance):
        yield f"Methods\n{methods}"


def _format_fields(heading: str, fields: Mapping[str, str]) -> str:
    width = max(map(len, fields), default=0)
    return "\n".join([heading, *(f"  {name:{width}}  {value}" for name, value in fields.items())])


def _format_json(volume: Volume) -> str:
    fields = {
        "shape": volume.data.shape,
        "axis_labels": volume.axis_labels,
        "spacing": volume.spacing,
        "orientation": volume.orientation,
        "affine": volume.affine.tolist(),
        "kind": volume.kind,
        "repetition_time": volume.repetition_time,
        "b_values": None if volume.b_values is None else volume.b_values.tolist(),
        "provenance": volume.provenance,
        "methods": describe_methods(volume.provenance),
    }
    return json.dumps(fields, indent=2)
