"""The files of a BIDS dataset that belong to an image: sidecars, tables, masks and noise scans."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_hosvd.batch.bids.names import BidsName, get_schema
from napari_hosvd.errors import InputError
from napari_hosvd.io.sidecars import encode_json_sidecar

DESCRIPTION_NAME = "dataset_description.json"
GRADIENT_EXTENSIONS = (".bval", ".bvec")
NOISE_SCAN_SUFFIX = "noRF"

_TABLE_EXTENSIONS = (".tsv", ".tsv.gz")
_IMAGE_EXTENSIONS = (".nii", ".nii.gz")

type Listing = dict[Path, BidsName]


def is_dataset_root(directory: Path) -> bool:
    return (directory / DESCRIPTION_NAME).is_file()


def find_dataset_root(path: Path) -> Path | None:
    """Return the root of the dataset in one of whose subject directories `path` is."""
    subjects = (parent for parent in (path, *path.parents) if parent.name.startswith("sub-"))
    return next((subject.parent for subject in subjects if is_dataset_root(subject.parent)), None)


def find_stimuli(table: Path, root: Path) -> set[Path]:
    """Return the files in the stimuli directory of the dataset `root` that `table` refers to."""
    if table.suffix != ".tsv" or not table.is_file():
        return set()
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        rows = csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE)
        names = {(row.get("stim_file") or "").strip('"') for row in rows}
    directory = root / "stimuli"
    paths = (directory / name for name in names if ".." not in Path(name).parts)
    return {path for path in paths if path.is_relative_to(directory) and path.is_file()}


@dataclass(frozen=True)
class InheritedSidecars:
    """The files that describe an image under the inheritance principle.

    Attributes
    ----------
    metadata_files
        The JSON files, from the most general to the most specific.
    gradient_files
        The most specific .bval and .bvec.
    """

    metadata_files: tuple[Path, ...] = ()
    gradient_files: tuple[Path, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.metadata_files, *self.gradient_files)

    def read_metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        for path in self.metadata_files:
            try:
                metadata |= json.loads(path.read_bytes())
            except (ValueError, TypeError) as error:
                raise InputError(f"The sidecar '{path}' is not a JSON object ({error}).") from None
        return metadata

    def read_contents(self) -> dict[str, bytes]:
        """Return the sidecars by extension, as in `Geometry.sidecars`, with the JSON merged."""
        contents = {path.suffix: path.read_bytes() for path in self.files}
        if len(self.metadata_files) > 1:
            contents[".json"] = encode_json_sidecar(self.read_metadata())
        return contents


class BidsIndex:
    """Queries by the inheritance principle. Each directory is listed once."""

    def __init__(self) -> None:
        self._levels: dict[Path, list[Listing]] = {}

    def find_sidecars(self, image: Path) -> InheritedSidecars:
        """Return the sidecars of `image`; none unless its name is a BIDS name with a subject."""
        name = image.name.startswith("sub-") and BidsName.parse(image)
        if not name:
            return InheritedSidecars()
        gradient_files = (
            path
            for extension in GRADIENT_EXTENSIONS
            for path in self._find_applicable(image, name, name.suffix, extension)[-1:]
        )
        metadata_files = self._find_applicable(image, name, name.suffix, ".json")
        return InheritedSidecars(tuple(metadata_files), tuple(gradient_files))

    def find_tables(self, image: Path, name: BidsName) -> Iterator[Path]:
        """Yield the tables that the schema associates with `image`, and their own sidecars."""
        for association in get_schema().meta.associations.values():
            target = association.target
            if target.extension in _TABLE_EXTENSIONS:
                for table in self._find_applicable(image, name, target.suffix, target.extension):
                    if association.inherit or table.parent == image.parent:
                        yield table
                        yield from self._find_applicable(image, name, target.suffix, ".json")

    def find_noise_scan(self, image: Path, name: BidsName) -> Path | None:
        """Return the noise-only scan with the entities of `image`."""
        qualified_name = name.replace_entities(mod=name.suffix)
        candidates = {
            path: other
            for path, other in self._list_images(image.parent, NOISE_SCAN_SUFFIX).items()
            if other.entities in (name.entities, qualified_name.entities)
        }
        return _select_most_specific(candidates)

    def find_mask(self, directory: Path, name: BidsName) -> Path | None:
        """Return the mask in `directory` for the image `name`; of several, the brain mask."""
        candidates = {
            path: other
            for path, other in self._list_images(directory, "mask").items()
            if other.replace_entities(desc=None).applies_to(name)
        }
        brain_masks = {
            path: other
            for path, other in candidates.items()
            if other.entities.get("desc") == "brain"
        }
        return _select_most_specific(brain_masks or candidates)

    def _find_applicable(
        self, image: Path, name: BidsName, suffix: str, extension: str
    ) -> list[Path]:
        """Return the files that `image` inherits, from the most general to the most specific."""
        return [
            path
            for listing in self._list_levels(image.parent)
            for path, other in listing.items()
            if (other.suffix, other.extension) == (suffix, extension) and other.applies_to(name)
        ]

    def _list_levels(self, directory: Path) -> list[Listing]:
        """List each directory from the root of the dataset, if there is one, to `directory`."""
        if directory not in self._levels:
            parents = self._list_levels(directory.parent) if find_dataset_root(directory) else []
            self._levels[directory] = [*parents, _list_directory(directory)]
        return self._levels[directory]

    def _list_images(self, directory: Path, suffix: str) -> Listing:
        return {
            path: name
            for path, name in self._list_levels(directory)[-1].items()
            if name.suffix == suffix and name.extension in _IMAGE_EXTENSIONS
        }


def _list_directory(directory: Path) -> Listing:
    """Return the files with BIDS names, ordered by their number of entities."""
    parsed = ((path, BidsName.parse(path)) for path in sorted(directory.glob("*")))
    named = [(path, name) for path, name in parsed if name]
    return dict(sorted(named, key=lambda item: len(item[1].entities)))


def _select_most_specific(candidates: Listing) -> Path | None:
    return max(candidates, key=lambda path: len(candidates[path].entities), default=None)
