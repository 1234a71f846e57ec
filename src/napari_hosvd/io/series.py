"""One of the scans in a DICOM directory or a PAR/REC file."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from napari_hosvd.errors import InputError
from napari_hosvd.io.errors import SeveralSeriesError
from napari_hosvd.io.kinds import Component

COMPONENT_SUFFIXES: dict[Component, str] = {
    "magnitude": "",
    "phase": "_ph",
    "real": "_real",
    "imaginary": "_imaginary",
}
"""How dcm2niix's file names, and the keys of series, end."""


@dataclass(frozen=True)
class Series:
    """One scan in a DICOM directory or a PAR/REC file.

    Attributes
    ----------
    key
        The `series` argument of `load`: the series number, followed by a part such as "_e2" if
        the series holds several echoes, planes or components.
    description
        The MR terms in the scanner's name for it.
    files
        Its files, so that reading it does not search a large directory again.
    component
        The part of the complex image that it holds.
    acquisition
        A value that the series reconstructed from one acquisition share.
    """

    key: str
    description: str
    files: tuple[Path, ...] = field(repr=False, compare=False)
    component: Component = field(default="magnitude", compare=False)
    acquisition: Hashable = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"Series {self.key} {self.description}".strip()


type SeriesSelector = Series | str | int | None


def get_series_key(series: SeriesSelector) -> str | None:
    if isinstance(series, Series):
        return series.key
    return None if series is None else str(series)


def create_selection_error(path: Path, key: str | None, choices: Iterable[Series]) -> InputError:
    """Return the error for a `key` that selects none of `choices`, or several."""
    descriptions = {choice.key: choice.description for choice in choices}
    listing = "; ".join(f"{name} ({text})" if text else name for name, text in descriptions.items())
    if key is None or any(name.startswith(f"{key}_") for name in descriptions):
        return SeveralSeriesError(f"{path} holds several series, so choose one: {listing}.")
    return InputError(f"{path} has no series {key}; it holds: {listing}.")
