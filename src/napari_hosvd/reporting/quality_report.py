"""The quality report of one result, as a self-contained HTML page."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_hosvd.provenance import Provenance, describe_methods, list_steps
from napari_hosvd.reporting.descriptions import describe_geometry, describe_result, describe_step
from napari_hosvd.reporting.figures import Tile
from napari_hosvd.reporting.html import write_page
from napari_hosvd.reporting.quality import Assessment

_HISTOGRAM_RANGE = 4  # in units of σ
_HISTOGRAM_BIN_COUNT = 41
_CHART_MARGIN = 1.05


@dataclass(frozen=True, kw_only=True, eq=False)
class Chart:
    """A curve and a dashed reference over evenly spaced points, on an axis that starts at 0."""

    title: str
    caption: str
    values: np.ndarray
    reference: np.ndarray
    tick_labels: list[str]

    def format_points(self, curve: np.ndarray) -> str:
        """Return `curve` as the points of an SVG polyline in the unit square."""
        maximum = _CHART_MARGIN * max(self.values.max(), self.reference.max()) or 1
        points = zip(np.linspace(0, 1, len(curve)), 1 - curve / maximum, strict=True)
        return " ".join(f"{x:.4f},{y:.4f}" for x, y in points)


def write_quality_report(
    path: Path, title: str, assessment: Assessment, provenance: Provenance
) -> None:
    """Write the measurements, slices, geometry and provenance of a result to `path`."""
    preview = assessment.preview
    columns, slices = _create_slices(assessment)
    notes = []
    if preview.volume_index:
        notes.append(f"Volume {', '.join(map(str, preview.get_whole_volume_index()))} is shown.")
    if preview.volume.orientation:
        notes.append("The patient's right, or anterior, is on the left of each slice.")
    if preview.before.shape != preview.volume.data.shape:
        notes.append("The slices and the measurements are those of a central block.")
    write_page(
        path,
        "quality_report.html",
        title=title,
        subtitle=describe_result(assessment.result),
        warnings=assessment.list_warnings(),
        measurements=assessment.measurements,
        columns=columns,
        slices=slices,
        slice_notes=notes,
        charts=_create_charts(assessment) if assessment.noise.sigma else [],
        geometry=describe_geometry(preview.volume),
        steps=[describe_step(step) for step in list_steps(provenance)],
        methods=describe_methods(provenance),
    )


def _create_slices(assessment: Assessment) -> tuple[list[str], dict[str, list[Tile]]]:
    """Return the column headings, and a row of tiles for each caption under common limits."""
    preview, noise = assessment.preview, assessment.noise
    indices = preview.list_slices()
    rows = {
        caption: preview.get_slice_pair(index).create_tiles(assessment.residual_sigma)
        for caption, index in indices.items()
    }
    columns = ["Input", "Result", "Residual"]
    region = [slice(index, index + 1) for index in preview.get_whole_volume_index()]
    region += preview.region[-3:]
    leading_axes = [slice(None)] * (len(noise.shape) - len(region))
    sigma_map = noise.crop(leading_axes + region).map.reshape(preview.before.shape[-3:])
    if np.ptp(sigma_map) > 0:
        columns.append("Noise level σ")
        limits = (0.0, float(sigma_map.max()))
        for caption, index in indices.items():
            image = sigma_map[index[-3:]]
            rows[caption].append(replace(rows[caption][0], image=image, limits=limits))
    first_row = next(iter(rows.values()))
    return columns, {
        caption: [
            replace(tile, limits=first.limits) for tile, first in zip(row, first_row, strict=True)
        ]
        for caption, row in rows.items()
    }


def _create_charts(assessment: Assessment) -> list[Chart]:
    preview, sigma = assessment.preview, assessment.residual_sigma
    before, after = preview.sample_foreground()
    if not before.size:
        return []
    residual = (before - after) / sigma
    edges = np.linspace(-_HISTOGRAM_RANGE, _HISTOGRAM_RANGE, _HISTOGRAM_BIN_COUNT + 1)
    centers = (edges[1:] + edges[:-1]) / 2
    charts = [
        Chart(
            title="Distribution of the residual",
            caption="Over the foreground. Dashed: Gaussian noise of this σ, all of it removed.",
            values=np.histogram(residual, edges)[0] / (residual.size * np.diff(edges)),
            reference=np.exp(-(centers**2) / 2) / np.sqrt(2 * np.pi),
            tick_labels=[f"−{_HISTOGRAM_RANGE}σ", "0", f"+{_HISTOGRAM_RANGE}σ"],
        )
    ]
    if len(residual) > 1:
        charts.append(
            Chart(
                title="Residual per volume",
                caption="Root mean square over the foreground, from 0. Dashed: σ.",
                values=np.sqrt(np.square(residual).mean(axis=1)),
                reference=np.ones(2),
                tick_labels=["First volume", "Last volume"],
            )
        )
    return charts
