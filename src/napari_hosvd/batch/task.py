"""The work on one group of scans, on a thread or a cluster worker. It is idempotent."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from napari_hosvd.arrays import is_lazy
from napari_hosvd.batch.bids.dataset import GRADIENT_EXTENSIONS
from napari_hosvd.batch.bids.derivatives import create_sidecar_fields, create_uri
from napari_hosvd.batch.errors import describe_error
from napari_hosvd.batch.inputs import load_scan, update_sidecars
from napari_hosvd.batch.manifest import Manifest, compute_checksum, hash_path
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.outputs import OutputPaths, save_outputs
from napari_hosvd.batch.pipeline import DenoisedScan, denoise_scans
from napari_hosvd.batch.resume import create_request, is_up_to_date
from napari_hosvd.batch.rows import Row, Status
from napari_hosvd.batch.scan import THUMBNAIL_SUFFIX, Scan
from napari_hosvd.errors import NotIntensityError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.image_kind import check_intensity
from napari_hosvd.io.sidecars import encode_json_sidecar
from napari_hosvd.io.volume import Volume
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import Settings

_lazy_scheduler_lock = threading.Lock()


@dataclass(frozen=True)
class Task:
    """Scans that are denoised together. `run_id` identifies the invocation of the command."""

    scans: tuple[Scan, ...]
    options: BatchOptions
    base_directory: Path
    run_id: str


def run_task(task: Task, progress: Progress = ignore_progress) -> list[Row]:
    """Denoise the scans of `task` unless their results are up to date, and return their rows."""
    try:
        return _run_task(task, progress)
    except Exception as error:  # an error in one task must not stop the others
        return create_error_rows(task, error)


def create_error_rows(task: Task, error: BaseException) -> list[Row]:
    status = Status.SKIPPED if isinstance(error, NotIntensityError) else Status.FAILED
    message = describe_error(error)
    for scan in task.scans:
        message = scan.anonymize_paths(message, task.base_directory)
    return [Row(input=scan.label, status=status, message=message) for scan in task.scans]


def _run_task(task: Task, progress: Progress) -> list[Row]:
    options = task.options
    manifests = [options.open_manifest(scan.output) for scan in task.scans]
    checksum = compute_checksum(file for scan in task.scans for file in scan.list_input_files())
    pairs = list(zip(task.scans, manifests, strict=True))
    if all(is_up_to_date(scan, manifest, checksum, options) for scan, manifest in pairs):
        return [_read_row(scan, manifest, task.run_id) for scan, manifest in pairs]
    for manifest in manifests:
        manifest.check_replaceable()

    start = time.perf_counter()
    loaded_scans = [load_scan(scan.inputs) for scan in task.scans]
    for loaded_scan in loaded_scans:
        check_intensity(loaded_scan.volume.kind, "It")
    volume = loaded_scans[0].volume
    with _use_local_scheduler(volume):
        settings = _adapt_settings(options.settings, volume)
        results = denoise_scans(loaded_scans, settings, needs_noise=True, progress=progress)
        metadata = {"content": checksum, "request": create_request(options), "run": task.run_id}
        for scan, result, manifest in zip(task.scans, results, manifests, strict=True):
            source = {"source": hash_path(scan.inputs.image)}
            _publish_result(task, scan, result, manifest, metadata | source, start)
    return [_read_row(scan, manifest, task.run_id) for scan, manifest in pairs]


def _adapt_settings(settings: Settings, volume: Volume) -> Settings:
    """Turn slice repair off for a single volume, since a batch mixes volumes and series."""
    if not settings.repair_slices:
        return settings
    from napari_hosvd.core.completion.outliers import MIN_VOLUME_COUNT

    return settings.replace(repair_slices=math.prod(volume.data.shape[:-3]) >= MIN_VOLUME_COUNT)


def _publish_result(
    task: Task,
    scan: Scan,
    denoised: DenoisedScan,
    manifest: Manifest,
    metadata: dict[str, Any],
    start: float,
) -> None:
    """Write the outputs and the quality report of `scan`, and record its row in `manifest`."""
    from napari_hosvd.reporting.quality_report import write_quality_report

    options = task.options
    assessment = denoised.assess()
    report_manifest = options.open_manifest(scan.report)
    report_manifest.check_replaceable()
    with report_manifest.publish() as report_directory, manifest.publish(metadata) as directory:
        output_kinds = ("result", *options.extra_outputs)
        paths = {kind: directory / scan.get_output_name(kind) for kind in output_kinds}
        save_outputs(_add_bids_metadata(task, scan, denoised), OutputPaths(**paths))
        report_path = report_directory / scan.report.name
        write_quality_report(report_path, scan.label, assessment, denoised.provenance)
        assessment.preview.get_thumbnail().save(manifest.get_state_path(THUMBNAIL_SUFFIX))
        ranks = denoised.provenance["ranks"]
        warnings = filter(None, [denoised.phase_warning, *assessment.list_warnings()])
        metadata["row"] = {
            "method": denoised.result.method,
            "sigma": float(f"{denoised.result.sigma or assessment.noise.sigma:.6g}"),
            "noise": denoised.result.noise,
            "ranks": ranks and format_ranks(ranks, "x"),
            "seconds": round(time.perf_counter() - start, 3),
            "message": _describe_inputs(task, scan, denoised),
            "warning": scan.anonymize_paths(" ".join(warnings), task.base_directory),
            "residual_structure": round(assessment.residual_structure, 4),
            "report": scan.report.as_posix(),
        }


def _read_row(scan: Scan, manifest: Manifest, run_id: str) -> Row:
    # A cluster repeats the task of a worker that died after publishing and before returning.
    status = Status.DONE if manifest.metadata["run"] == run_id else Status.ALREADY_DONE
    output = scan.output.as_posix()
    return Row(input=scan.label, output=output, status=status, **manifest.metadata["row"])


def _describe_inputs(task: Task, scan: Scan, denoised: DenoisedScan) -> str:
    repaired_count = denoised.provenance.get("repaired_slice_count")
    sentences = {
        f"Slices repaired: {repaired_count}.": repaired_count,
        f"Denoised as one of {len(task.scans)} echoes.": len(task.scans) > 1,
        "Denoised with its phase.": denoised.volume.is_paired,
        "Noise measured from a noise-only scan.": denoised.result.sigma_source == "noise_scan",
        "No mask was found, so every voxel was denoised.": (
            task.options.mask and not scan.inputs.mask
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _add_bids_metadata(task: Task, scan: Scan, denoised: DenoisedScan) -> DenoisedScan:
    """Return `denoised` with the JSON sidecar of a BIDS derivative, if `scan` is in a dataset."""
    root, masks = scan.dataset_root, task.options.mask_directory
    if root is None:
        return denoised
    sources = [
        create_uri(path, root)
        for echo in task.scans
        for path in (
            echo.inputs.image,
            denoised.volume.is_paired and echo.inputs.phase,
            echo.inputs.noise_scan,
        )
        if isinstance(path, Path)
    ]
    if masks and scan.inputs.mask:
        sources.append(create_uri(scan.inputs.mask, masks, is_mask=True))
    fields = create_sidecar_fields(
        scan.inputs.sidecars.read_metadata(),
        PurePosixPath(scan.inputs.image.relative_to(root).as_posix()),
        sources,
        task.options.settings,
        denoised.provenance,
    )
    # The gradient tables are shared by several outputs, so the plan copies them.
    sidecars = {**dict.fromkeys(GRADIENT_EXTENSIONS), ".json": encode_json_sidecar(fields)}
    return replace(denoised, volume=update_sidecars(denoised.volume, sidecars))


@contextmanager
def _use_local_scheduler(volume: Volume) -> Iterator[None]:
    """Compute lazy chunks on threads: on a cluster, every worker may be waiting for its own."""
    if not is_lazy(volume.data):
        yield
        return
    import dask

    with _lazy_scheduler_lock, dask.config.set(scheduler="threads"):
        yield
