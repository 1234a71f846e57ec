"""The options of a batch."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_hosvd.batch.bids.selection import BidsFilter
from napari_hosvd.batch.discovery import is_plain_directory
from napari_hosvd.batch.manifest import Manifest
from napari_hosvd.settings import Settings


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """What a batch computes, apart from the inputs.

    Attributes
    ----------
    output_directory
        An absolute path without symbolic links.
    mask
        One mask for all scans, or a directory of masks.
    extra_outputs
        The fields of `OutputPaths` to save besides the result.
    use_phase
        Whether a magnitude is paired with its phase, where one exists.
    force
        Whether to replace files that no batch wrote.
    """

    output_directory: Path
    settings: Settings
    bids_filter: BidsFilter = field(default_factory=BidsFilter)
    mask: Path | None = None
    extra_outputs: tuple[str, ...] = ()
    use_phase: bool = True
    allow_incomplete: bool = False
    force: bool = False

    @property
    def mask_directory(self) -> Path | None:
        return self.mask if self.mask and is_plain_directory(self.mask) else None

    def open_manifest(self, output: Path) -> Manifest:
        """Read the manifest of `output`, which is relative to `output_directory`."""
        return Manifest(self.output_directory, output, force=self.force)
