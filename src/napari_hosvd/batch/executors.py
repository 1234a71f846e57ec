"""Running tasks on threads of this process, or on a Dask cluster.

The generators yield each finished scan with its row. Closing one cancels the remaining tasks.
"""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any

from napari_hosvd.batch.rows import Row
from napari_hosvd.batch.scan import Scan
from napari_hosvd.batch.task import Task, create_error_rows, run_task
from napari_hosvd.errors import Cancelled, InputError

type RowStream = Generator[tuple[Scan, Row], None, None]

_CONNECT_TIMEOUT = 10  # seconds


def run_locally(tasks: Sequence[Task], worker_count: int) -> RowStream:
    cancel_event = threading.Event()

    def check_cancelled(done: int, total: int) -> None:
        if cancel_event.is_set():
            raise Cancelled

    executor = ThreadPoolExecutor(worker_count)
    try:
        futures = {executor.submit(run_task, task, check_cancelled): task for task in tasks}
        for future in as_completed(futures):
            yield from zip(futures[future].scans, future.result(), strict=True)
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)


def connect_to_cluster(address: str) -> Any:
    """Return a `distributed.Client` of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs the package 'distributed'; install it.") from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at '{address}' ({error}).") from None


def run_on_cluster(tasks: Sequence[Task], client: Any) -> RowStream:
    """Run `tasks` on the workers of `client`. The scheduler retries those of a dead worker."""
    import distributed

    address = client.scheduler.address
    futures = dict(zip(client.map(run_task, tasks, pure=False), tasks, strict=True))
    for future in distributed.as_completed(futures, loop=client.loop):
        task = futures.pop(future)
        try:
            rows = future.result()
        except distributed.KilledWorker:
            cause = InputError("Every worker that ran it died, possibly from lack of memory.")
            rows = create_error_rows(task, cause)
        except CancelledError:
            raise InputError(
                f"The connection to the scheduler at '{address}' was lost; "
                "run the command again to resume."
            ) from None
        except Exception as error:
            rows = create_error_rows(task, error)
        yield from zip(task.scans, rows, strict=True)
