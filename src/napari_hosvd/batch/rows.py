"""The rows of the table that a batch writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    DONE = "done"
    ALREADY_DONE = "already done"
    SKIPPED = "skipped"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass(frozen=True, kw_only=True)
class Row:
    """The outcome for one input. The fields are the columns of report.csv, in order.

    Attributes
    ----------
    message
        Why the input failed or was skipped, or which other inputs its result used.
    warning
        The quality checks that the result failed.
    output, report
        Paths relative to the output directory.
    """

    input: str
    output: str | None = None
    status: Status
    method: str | None = None
    sigma: float | None = None
    noise: str | None = None
    ranks: str | None = None
    seconds: float | None = None
    message: str = ""
    warning: str = ""
    residual_structure: float | None = None
    report: str | None = None

    @property
    def has_result(self) -> bool:
        return self.status in (Status.DONE, Status.ALREADY_DONE)


def summarize_rows(rows: Iterable[Row]) -> str:
    """Count the rows by status, as in "3 done, 1 skipped"."""
    counts = Counter(row.status for row in rows)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
