"""Finding the phase or imaginary image that belongs to a scan, without reading voxels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from napari_hosvd.io import names
from napari_hosvd.io.dicom.series import MAX_SERIES_NUMBER_STEP, list_related_series
from napari_hosvd.io.errors import translate_read_errors
from napari_hosvd.io.formats import DICOM, READABLE_SUFFIXES
from napari_hosvd.io.kinds import Component, find_component
from napari_hosvd.io.reading import detect_format, list_series
from napari_hosvd.io.series import COMPONENT_SUFFIXES, Series, SeriesSelector, get_series_key
from napari_hosvd.io.sidecars import read_sidecars
from napari_hosvd.typing import PathLike

_PARTNER_COMPONENTS: dict[Component, Component] = {"magnitude": "phase", "real": "imaginary"}
# A pattern in a stem, and its replacement in the partner's stem.
_STEM_RULES = (
    (r"_part-mag(?=_|$)", "_part-phase"),
    (r"_part-real(?=_|$)", "_part-imag"),
    (r"^(sub-.*)_bold$", r"\1_phase"),  # before BIDS 1.5
    (r"_real$", "_imaginary"),
)


@dataclass(frozen=True)
class Partner:
    """The arguments of `load` for a phase or imaginary image."""

    path: Path
    series: SeriesSelector = None


def find_phase_partner(path: PathLike, series: SeriesSelector = None) -> Partner | None:
    """Return the image that `load` adds for `phase="auto"`; None if there is none."""
    path = Path(path).expanduser()
    spec = detect_format(path)
    if not (path.is_dir() if spec is None else spec.series_lister):
        return _find_partner_file(path)
    choices = [series] if isinstance(series, Series) else list_series(path)
    key = get_series_key(series or _select_first_component(choices))
    selected = next((choice for choice in choices if choice.key == key), None)
    if selected is None:
        return None
    with translate_read_errors(path):
        is_dicom = spec in (None, DICOM)
        candidates = list_related_series(selected, path) if is_dicom else list_series(path)
    partner = match_phase_series(selected, candidates)
    return Partner(partner.files[0], partner) if partner else None


def match_phase_series(series: Series, candidates: Iterable[Series]) -> Series | None:
    """Return the phase or imaginary series of the same acquisition and echo among `candidates`."""
    number, part = _split_key(series)
    matches = []
    for candidate in candidates:
        candidate_number, candidate_part = _split_key(candidate)
        if (
            candidate.component == _PARTNER_COMPONENTS.get(series.component)
            and (candidate.acquisition, candidate_part) == (series.acquisition, part)
            and 0 <= candidate_number - number <= MAX_SERIES_NUMBER_STEP
        ):
            matches.append(candidate)
    return min(matches, key=_split_key, default=None)


def select_paired_series(path: Path) -> Series | None:
    """Return the only magnitude, or else real, series at `path`; None if there is no only one."""
    return _select_first_component(list_series(path))


def _select_first_component(choices: list[Series]) -> Series | None:
    for component in _PARTNER_COMPONENTS:
        if matches := [choice for choice in choices if choice.component == component]:
            return matches[0] if len(matches) == 1 else None
    return None


def _split_key(series: Series) -> tuple[int, str]:
    """Return the series number, and the part of the key that names an echo or a plane."""
    key = series.key.removesuffix(COMPONENT_SUFFIXES[series.component])
    number, _, part = key.partition("_")
    return int(re.sub(r"(?<=\d)-\d+", "", number)), "" if part == "main" else part


def _find_partner_file(path: Path) -> Partner | None:
    stem = names.get_scan_stem(path)
    for pattern, replacement in _STEM_RULES:
        partner_stem, match_count = re.subn(pattern, replacement, stem)
        if match_count and (partner_path := _find_scan(path, partner_stem)):
            return Partner(partner_path)
    # dcm2niix's "_ph" could also abbreviate a phantom.
    partner_path = _find_scan(path, stem + COMPONENT_SUFFIXES["phase"])
    if partner_path and find_component("", read_sidecars(partner_path)) in ("phase", None):
        return Partner(partner_path)
    return None


def _find_scan(sibling: Path, stem: str) -> Path | None:
    """Return the scan with this `stem` beside `sibling`, preferring the same ending."""
    own_ending = sibling.name[len(names.get_scan_stem(sibling)) :]
    paths = (sibling.with_name(stem + ending) for ending in (own_ending, *READABLE_SUFFIXES))
    return next((path for path in paths if path.exists()), None)
