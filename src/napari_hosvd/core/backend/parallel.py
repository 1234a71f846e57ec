"""Thread pools for CPU work, and CUDA streams and graphs."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

_CAPTURE_STREAM_INDEX = -1  # the eigensolvers use the index of their axis

_shared_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("shared_pool", default=None)
_cores_lock = threading.Lock()
_thread_count_lock = threading.Lock()
_solver_loading_lock = threading.Lock()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _reserve_cores() -> Iterator[bool]:
    """Yield whether the cores are idle. If not, another call is already keeping them busy."""
    lock = _cores_lock
    is_acquired = lock.acquire(blocking=False)
    try:
        yield is_acquired
    finally:
        if is_acquired:
            lock.release()


@contextmanager
def share_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Let this thread's calls of `parallel_map` use one pool, until the outermost context exits.

    Starting threads for each product would take a quarter of a small fit's time.
    """
    if pool := _shared_pool.get():
        yield pool
        return
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        token = _shared_pool.set(pool)
        try:
            yield pool
        finally:
            _shared_pool.reset(token)


def parallel_map[T, R](
    work: Callable[[T], R], items: Sequence[T], *, is_serial: bool = False
) -> list[R]:
    """Apply `work` to each item, with one single-threaded BLAS per core.

    That is faster than BLAS's own threads, which spin against torch's between calls and leave
    copies and eigensolvers on one core. No thread outlives the call; `is_serial` starts none.
    """
    with _reserve_cores() as has_cores:
        if not has_cores:
            return list(map(work, items))
        with _get_blas_controller().limit(limits=1):
            thread_count = 1 if is_serial else min(torch.get_num_threads(), len(items))
            if thread_count <= 1:
                return list(map(work, items))
            with share_thread_pool() as pool:
                return list(pool.map(work, items))


def run_single_threaded[R](work: Callable[[], R]) -> R:
    """Return `work()` without starting BLAS's threads, whose spinning would slow later calls."""
    return parallel_map(lambda job: job(), [work], is_serial=True)[0]


@contextmanager
def create_torch_workers(device: torch.device) -> Iterator[Mapper]:
    """Yield a `map` for tasks whose torch operations are too small for intra-op parallelism."""
    if device.type != "cpu":
        _load_solvers(device)
        yield map
        return
    with _thread_count_lock:
        thread_count = torch.get_num_threads()
    with _reserve_cores() as has_cores:
        pool = ThreadPoolExecutor(
            thread_count if has_cores else 1,
            initializer=_disable_intra_op_threads,
            initargs=(thread_count,),
        )
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


def _disable_intra_op_threads(default_thread_count: int) -> None:
    # A thread keeps its own count once it has read torch's default. Setting that count also
    # sets the default, which a temporary thread then restores.
    with _thread_count_lock:
        torch.get_num_threads()
        torch.set_num_threads(1)
        with ThreadPoolExecutor(1) as temporary_thread:
            temporary_thread.submit(torch.set_num_threads, default_thread_count)


def use_side_stream(device: torch.device, index: int) -> AbstractContextManager[Any]:
    """Select CUDA stream `index` for this thread. One solver alone leaves most of a GPU idle."""
    _load_solvers(device)
    return torch.cuda.stream(_get_stream(device, index))


def capture_cuda_graph(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Return a function that repeats the kernels of `work` with a single launch.

    If they cannot be captured, as on other devices, return `work` itself.
    """
    if device.type != "cuda":
        return work
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would also collect garbage and empty the allocator's cache.
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        with use_side_stream(device, _CAPTURE_STREAM_INDEX):
            work()  # cuBLAS allocates its workspace on first use
            torch.cuda.synchronize()
            try:
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
            except RuntimeError:
                return work
    return graph.replay


@cache  # each new stream would reserve its own memory
def _get_stream(device: torch.device, index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _load_solvers(device: torch.device) -> None:
    # torch loads CUDA's solvers on first use, and fails if two threads do that concurrently.
    if device.type == "cuda":
        with _solver_loading_lock:
            torch.linalg.cholesky_ex(torch.ones(1, 1, device=device))


def _reset_after_fork() -> None:
    """Discard state that refers to the parent's threads, which a forked child would wait for."""
    global _cores_lock, _thread_count_lock, _solver_loading_lock
    _cores_lock, _thread_count_lock, _solver_loading_lock = (threading.Lock() for _ in range(3))
    _shared_pool.set(None)
    torch.set_num_threads(1)  # GNU OpenMP cannot restart its thread pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
    # Modules are imported lazily, so the fork may precede this import.
    if multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork":
        _reset_after_fork()
