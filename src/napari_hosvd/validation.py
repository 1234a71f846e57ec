"""Checks of scalar parameters. Each raises `InputError` with the parameter's name and value."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real

from napari_hosvd.errors import InputError
from napari_hosvd.typing import Ranks


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"The {name} must be one of {', '.join(choices)}, not {value!r}.")


def check_number(name: str, value: object, minimum: float = 0) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and minimum <= value < math.inf):  # type: ignore[operator]
        raise InputError(f"The {name} must be a number of at least {minimum:g}, not {value!r}.")


def check_integer(name: str, value: object, minimum: int = 0) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"The {name} must be an integer of at least {minimum}, not {value!r}.")


def convert_ranks(ranks: Iterable[int]) -> Ranks:
    try:
        return tuple(operator.index(rank) for rank in ranks)
    except TypeError:
        raise InputError(f"Ranks must be integers, one per axis, not {ranks!r}.") from None


def check_ranks(ranks: Iterable[int], shape: Sequence[int]) -> Ranks:
    """Return `ranks` as a tuple, if they are valid for data of this `shape`."""
    ranks = convert_ranks(ranks)
    if len(ranks) != len(shape):
        raise InputError(
            f"Data of shape {tuple(shape)} needs {len(shape)} ranks, one per axis, "
            f"not {len(ranks)}."
        )
    for axis, (rank, length) in enumerate(zip(ranks, shape, strict=True)):
        if not 1 <= rank <= length:
            raise InputError(
                f"The rank of axis {axis} must be between 1 and its length, {length}, not {rank}."
            )
    return ranks
