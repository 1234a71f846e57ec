"""Which images of a BIDS dataset a batch denoises."""

from dataclasses import dataclass
from pathlib import Path

from napari_hosvd.batch.bids.dataset import NOISE_SCAN_SUFFIX
from napari_hosvd.batch.bids.names import BidsName
from napari_hosvd.errors import InputError

_NON_INTENSITY_SUFFIXES = {
    **dict.fromkeys(("mask", "defacemask"), "A mask"),
    **dict.fromkeys(("dseg", "probseg"), "A segmentation"),
    **dict.fromkeys(("phase", "phase1", "phase2", "phasediff"), "A phase image"),
    NOISE_SCAN_SUFFIX: "A noise-only scan",
}
_NON_INTENSITY_PARTS = {"phase": "A phase image", "imag": "An imaginary part"}
# Perfusion is quantified from both, and the validator rejects either without the other.
_ASL_SUFFIXES = {"asl", "m0scan"}


@dataclass(frozen=True, kw_only=True)
class BidsFilter:
    """The participant labels, session labels and suffixes to process; empty selects all."""

    participants: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()

    def list_directories(self, root: Path) -> list[Path]:
        """Return the selected subject directories of the dataset `root`, or their sessions."""
        subjects = _select_directories([root], "sub", self.participants)
        return _select_directories(subjects, "ses", self.sessions) if self.sessions else subjects

    def find_skip_reason(self, image: Path) -> str | None:
        """Return why `image`, which is in a subject directory, is not denoised; else None."""
        name = BidsName.parse(image)
        if name is None:
            return "Its name is not a valid BIDS name."
        part = name.entities.get("part", "")
        if kind := _NON_INTENSITY_SUFFIXES.get(name.suffix) or _NON_INTENSITY_PARTS.get(part):
            return f"{kind} is not denoised as an intensity image."
        if part == "real" and image.with_name(str(name.replace_entities(part="mag"))).exists():
            return "Its magnitude is denoised instead."
        if self.suffixes:
            selected = set(self.suffixes)
            if selected & _ASL_SUFFIXES:
                selected |= _ASL_SUFFIXES
            return None if name.suffix in selected else "Its suffix is not selected by --suffix."
        if image.parent.name == "fmap":
            return f"Field maps are denoised only on request, by --suffix {name.suffix}."
        return None


def _select_directories(parents: list[Path], key: str, labels: tuple[str, ...]) -> list[Path]:
    directories = sorted(path for parent in parents for path in parent.glob(f"{key}-*/"))
    requested = {f"{key}-{label.removeprefix(f'{key}-')}" for label in labels}
    if missing := requested - {directory.name for directory in directories}:
        raise InputError(f"The dataset has no directory {', '.join(sorted(missing))}.")
    return [directory for directory in directories if not labels or directory.name in requested]
