"""Running a planned batch."""

import filecmp
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from napari_hosvd.batch.bids.derivatives import create_dataset_files
from napari_hosvd.batch.errors import describe_error
from napari_hosvd.batch.executors import connect_to_cluster, run_locally, run_on_cluster
from napari_hosvd.batch.manifest import lock_output_directory
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.planning import Plan
from napari_hosvd.batch.report import check_report_files, write_report_files
from napari_hosvd.batch.rows import Row, Status
from napari_hosvd.batch.task import Task
from napari_hosvd.errors import InputError
from napari_hosvd.settings import DEVICE


def run_batch(
    plan: Plan,
    options: BatchOptions,
    *,
    worker_count: int,
    scheduler_address: str | None,
    on_row: Callable[[Row], None],
) -> list[Row]:
    """Run `plan` on local threads or a cluster, and write the report even if it is interrupted.

    `on_row` is called with the row of each scan when it finishes. All rows are returned.
    """
    run_id = uuid.uuid4().hex
    tasks = [Task(group, options, plan.base_directory, run_id) for group in plan.groups]
    rows = {scan: Row(input=scan.label, status=Status.NOT_RUN) for scan in plan.scans}
    with ExitStack() as stack:
        if scheduler_address:
            client = stack.enter_context(connect_to_cluster(scheduler_address))
            finished_rows = run_on_cluster(tasks, client)
        else:
            _check_device(options.settings.device)
            finished_rows = run_locally(tasks, worker_count)
        stack.enter_context(lock_output_directory(options.output_directory))
        check_report_files(options)
        _publish_shared_files(plan, options)
        try:
            with closing(finished_rows):
                for scan, row in finished_rows:
                    rows[scan] = row
                    on_row(row)
        finally:
            all_rows = [*rows.values(), *plan.skipped_rows]
            write_report_files(all_rows, options)
    return all_rows


def _check_device(device: str) -> None:
    """Report an unavailable device once. The usual ones need no check, nor the import of torch."""
    if device not in (DEVICE, "cpu"):
        from napari_hosvd.core.backend.devices import resolve_device

        resolve_device(device)


def _publish_shared_files(plan: Plan, options: BatchOptions) -> None:
    """Write the files that belong to no single result."""
    for path, source in plan.tables.items():
        target = options.output_directory / path
        with _warn_on_error():
            if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
                with options.open_manifest(path).publish() as directory:
                    shutil.copyfile(source, directory / path.name)
    for root in {scan.dataset_root for scan in plan.scans if scan.dataset_root}:
        relative_root = root.relative_to(plan.base_directory)
        output_root = options.output_directory / relative_root
        files = create_dataset_files(root, output_root, options.mask_directory)
        for name, content in files.items():
            with (
                _warn_on_error(),
                options.open_manifest(relative_root / name).publish() as directory,
            ):
                (directory / name).write_bytes(content)


@contextmanager
def _warn_on_error() -> Iterator[None]:
    """Keep a file that the user has edited, or skip an unreadable one, and continue the batch."""
    try:
        yield
    except (InputError, OSError) as error:
        warnings.warn(describe_error(error), stacklevel=1)
