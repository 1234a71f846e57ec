"""Text forms of values that the command, the reports and the widgets share."""

from collections.abc import Iterable


def format_ranks(ranks: Iterable[int], separator: str = "×") -> str:
    """Join `ranks`, or a shape, as in "40×50×60". Tables use the ASCII `separator` "x"."""
    return separator.join(map(str, ranks))
