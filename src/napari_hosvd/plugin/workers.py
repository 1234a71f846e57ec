"""Job queues that deliver their results through Qt's event loop."""

from collections.abc import Callable
from functools import cache

from qtpy.QtCore import QObject, Qt, Signal

from napari_hosvd.model.jobs import Dispatcher, JobQueue


class _CallbackEmitter(QObject):
    # superqt's `ensure_main_thread` connects a signal in the calling thread. PyQt never frees that
    # connection if the thread has no event loop, so every progress report would leak one.
    requested = Signal(object)

    def dispatch(self, callback: Callable[[], None]) -> None:
        self.requested.emit(callback)


@cache
def get_dispatcher() -> Dispatcher:
    """Return a function that schedules a callback on the thread that first called this."""
    emitter = _CallbackEmitter()
    emitter.requested.connect(lambda callback: callback(), Qt.ConnectionType.QueuedConnection)
    return emitter.dispatch


def create_background_queue(owner: QObject) -> JobQueue:
    """Return a queue that is cancelled when `owner` is destroyed."""
    jobs = JobQueue(get_dispatcher())

    def close_queue() -> None:
        jobs.close()
        jobs.cancel()

    owner.destroyed.connect(close_queue)
    return jobs
