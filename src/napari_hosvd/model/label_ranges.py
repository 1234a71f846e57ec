"""The text form of a set of label values, such as "17, 53, 1000-1035"."""

import re
from collections.abc import Iterable
from itertools import groupby

from napari_hosvd.errors import InputError

MAX_LABEL_COUNT = 100_000

_RANGE = r"(\d{1,10})(?:\s*[-–]\s*(\d{1,10}))?"


def parse_labels(text: str) -> tuple[int, ...]:
    """Return the sorted labels of the numbers and inclusive ranges in `text`."""
    ranges = [range(int(low), int(high or low) + 1) for low, high in re.findall(_RANGE, text)]
    if not (re.fullmatch(rf"(?:[\s,;]*{_RANGE}\b)*[\s,;]*", text) and all(ranges)):
        raise InputError(f"Labels must be numbers or ranges such as 17, 53, 10-13, not '{text}'.")
    if sum(map(len, ranges)) > MAX_LABEL_COUNT:
        raise InputError(f"'{text}' selects more than {MAX_LABEL_COUNT:,} labels.")
    return tuple(sorted(set().union(*ranges)))


def format_labels(labels: Iterable[int]) -> str:
    """Return sorted `labels` as text, with consecutive values as ranges."""
    parts = []
    for _, run in groupby(enumerate(labels), lambda item: item[1] - item[0]):
        first, *others = (label for _, label in run)
        parts.append(f"{first}-{others[-1]}" if others else str(first))
    return ", ".join(parts)
