"""Progress reporting by callback."""

from collections.abc import Callable

type Progress = Callable[[int, int], None]
"""Called with (completed steps, total steps). It cancels the work by raising `Cancelled`."""

_RESOLUTION = 1000


def ignore_progress(done: int, total: int) -> None:
    """Discard a progress report."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback for a subtask that spans the fractions `start` to `stop` of the work."""

    def report_progress(done: int, total: int) -> None:
        progress(round(_RESOLUTION * (start + (stop - start) * done / max(total, 1))), _RESOLUTION)

    return report_progress
