"""A queue of background jobs that run one at a time and deliver results on the main thread."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from threading import Thread
from typing import Any

from psygnal import Signal

from napari_hosvd.errors import Cancelled, HosvdError, TooLargeError
from napari_hosvd.progress import Progress

type Dispatcher = Callable[[Callable[[], None]], Any]
"""Called from a worker thread with a function to schedule on the main thread."""

# With a shorter delay, `call_after` would run its callback before the window is repainted.
_REPAINT_DELAY_SECONDS = 0.03

# Shared by all queues, so that their messages can be ordered.
_MESSAGE_COUNTER = count(1)


@dataclass
class _Job:
    label: str
    work: Callable[[Progress], Any]
    on_done: Callable[[Any], Any]
    percent: int | None = None
    is_cancelled: bool = False
    is_finished: bool = False
    value: Any = None
    error: Exception | None = None


class JobQueue:
    """A queue of background jobs. Use it from the main thread only.

    Parameters
    ----------
    dispatch
        Schedules a call on the main thread. Without it, results are delivered only by `wait`.
    """

    changed = Signal()

    def __init__(self, dispatch: Dispatcher | None = None) -> None:
        self.message = ""
        self.message_index = 0
        self.failed = False
        self._dispatch = dispatch or (lambda callback: None)
        self._error: Exception | None = None
        self._running: tuple[_Job, Thread] | None = None
        self._pending: deque[_Job] = deque()

    @property
    def busy(self) -> bool:
        return self._running is not None

    @property
    def label(self) -> str:
        """The label of the running job; empty if there is none."""
        if self._running is None:
            return ""
        job = self._running[0]
        if job.is_cancelled:
            return self._pending[0].label if self._pending else job.label and "Stopping"
        return job.label

    @property
    def percent(self) -> int | None:
        """The progress of the running job, if it has reported any."""
        if self._running is None or self._running[0].is_cancelled:
            return None
        return self._running[0].percent

    def submit[T](
        self,
        label: str,
        work: Callable[[Progress], T],
        on_done: Callable[[T], Any],
        *,
        interrupt: bool = True,
    ) -> None:
        """Replace the pending jobs with this one. `interrupt` also cancels the running job."""
        self._discard_jobs(include_running=interrupt)
        self.enqueue(label, work, on_done)

    def enqueue[T](
        self, label: str, work: Callable[[Progress], T], on_done: Callable[[T], Any]
    ) -> None:
        """Run `work(progress)` in a worker after the other jobs, then `on_done(value)` here.

        A job with an empty `label` does not appear in the status line.
        """
        self._pending.append(_Job(label, work, on_done))
        self._start_next_job()
        if label:
            self.set_status("")

    def call_after(self, callback: Callable[[], Any]) -> None:
        """Call `callback` on the main thread after the pending jobs and one repaint."""
        self._pending.append(
            _Job(self.label, lambda _: time.sleep(_REPAINT_DELAY_SECONDS), lambda _: callback())
        )
        self._start_next_job()

    def cancel(self, message: str = "Cancelled.") -> None:
        """Stop the running job at its next progress report, and discard every result."""
        if self.busy:
            self._discard_jobs(include_running=True)
            if message:
                self.set_status(message)

    def close(self) -> None:
        """Disconnect `changed`, clear the queue and discard the running job's result."""
        self.changed.disconnect()
        self._pending.clear()
        if self._running is not None:
            self._running[0].on_done = lambda value: None

    def wait(self) -> None:
        """Block until every result is delivered, and raise the error if a job failed."""
        while self._running is not None:
            self._running[1].join()
            self._deliver_result()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def set_status(self, message: str) -> None:
        self._publish_message(message, None)

    def set_error(self, error: Exception) -> None:
        """Publish `error` as a one-sentence message. The next `wait` raises it."""
        if isinstance(error, HosvdError | OSError):
            message = str(error)
        elif isinstance(error, MemoryError) or "allocate memory" in str(error):
            error = TooLargeError("There is not enough free memory for this step.")
            message = str(error)
        else:
            logging.getLogger(__name__).error("A background job failed", exc_info=error)
            message = f"Unexpected {type(error).__name__}: {error}"
        # The frames of a traceback would keep whole volumes alive.
        error.__context__ = error.__cause__ = None
        self._publish_message(message, error.with_traceback(None))

    def _publish_message(self, message: str, error: Exception | None) -> None:
        self.message, self.failed, self._error = message, error is not None, error
        self.message_index = next(_MESSAGE_COUNTER)
        self.changed.emit()

    def _discard_jobs(self, *, include_running: bool) -> None:
        self._pending.clear()
        if include_running and self._running is not None:
            self._running[0].is_cancelled = True

    def _start_next_job(self) -> None:
        if self._running is None and self._pending:
            job = self._pending.popleft()
            thread = Thread(target=self._run_job, args=(job,), name=f"napari-hosvd: {job.label}")
            self._running = job, thread
            thread.start()

    def _run_job(self, job: _Job) -> None:
        def report_progress(done: int, total: int) -> None:
            if job.is_cancelled:
                raise Cancelled
            percent = 100 * done // max(total, 1)
            if percent != job.percent:
                job.percent = percent
                self._dispatch(self.changed.emit)

        try:
            job.value = job.work(report_progress)
        except Cancelled:
            job.is_cancelled = True
        except Exception as error:
            job.error = error
        finally:
            job.is_finished = True
            self._dispatch(self._deliver_result)

    def _deliver_result(self) -> None:
        if self._running is None or not self._running[0].is_finished:
            return
        (job, thread), self._running = self._running, None
        thread.join()
        self._start_next_job()
        error, job.error = job.error, None
        if not job.is_cancelled:
            try:
                if error is None:
                    job.on_done(job.value)
            except HosvdError as callback_error:
                error = callback_error
            if error is not None:
                self.set_error(error)
        self.changed.emit()
