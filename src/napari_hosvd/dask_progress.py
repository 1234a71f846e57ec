"""Dask computations with progress reports and cancellation. Imports no torch."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT

from napari_hosvd.progress import Progress, ignore_progress

POLL_INTERVAL = 0.1  # seconds between progress reports of a `distributed` cluster


def get_worker_count() -> int:
    """Return the number of threads that Dask's local scheduler is configured to use."""
    return dask.config.get("num_workers", None) or CPU_COUNT


def compute_with_progress(
    *collections: Any, progress: Progress = ignore_progress, is_serial: bool = False
) -> tuple[Any, ...]:
    """Compute Dask `collections` on the current scheduler, as `dask.compute` does.

    `progress` is called on the calling thread, and cancels the computation by raising. No task
    writes a result after this function has returned or raised. `is_serial` runs every task on the
    calling thread.
    """
    scheduler = dask.local.get_sync if is_serial else get_scheduler(collections=collections)
    if client := getattr(scheduler, "__self__", None):
        return _compute_on_cluster(client, collections, progress)

    def report_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        progress(done, done + sum(len(state[name]) for name in ("ready", "waiting", "running")))

    # A registered callback would also observe, and cancel, the computations of other threads.
    callbacks = [(None, None, None, report_task, None)]
    if scheduler is not dask.threaded.get:
        return dask.compute(*collections, scheduler=scheduler, callbacks=callbacks)
    # Dask's shared pool keeps running tasks after an error, and has no threads after a fork.
    with ThreadPoolExecutor(get_worker_count()) as pool:
        return dask.compute(*collections, scheduler=scheduler, callbacks=callbacks, pool=pool)


def _compute_on_cluster(
    client: Any, collections: tuple[Any, ...], progress: Progress
) -> tuple[Any, ...]:
    from distributed import futures_of, wait

    persisted = client.persist(list(collections))
    futures = futures_of(persisted)
    try:
        while True:
            finished = [future for future in futures if future.done()]
            progress(len(finished), len(futures))
            if len(finished) == len(futures) or any(f.status != "finished" for f in finished):
                return dask.compute(*persisted, scheduler=client)
            with suppress(TimeoutError):
                wait(futures, timeout=POLL_INTERVAL)
    except BaseException:
        client.cancel(futures)
        keys = [future.key for future in futures]
        while any(client.run(_has_unfinished_tasks, keys).values()):
            time.sleep(POLL_INTERVAL)
        raise


def _has_unfinished_tasks(keys: list[Any], dask_worker: Any) -> bool:
    tasks = dask_worker.state.tasks
    return any(key in tasks and tasks[key].state not in ("memory", "error") for key in keys)
