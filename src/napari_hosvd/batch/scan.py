"""One scan of a batch, and the names of its outputs."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from napari_hosvd.batch.bids.derivatives import derive_name
from napari_hosvd.batch.bids.names import BidsName
from napari_hosvd.batch.discovery import list_scan_files
from napari_hosvd.batch.inputs import InputPaths
from napari_hosvd.batch.manifest import list_files
from napari_hosvd.io import names
from napari_hosvd.io.series import Series

THUMBNAIL_SUFFIX = ".npz"

_REPORTS_DIRECTORY = Path("reports")


@dataclass(frozen=True, kw_only=True)
class Scan:
    """The inputs and the output of one result.

    Attributes
    ----------
    inputs
        Absolute paths.
    output
        Relative to the output directory.
    label
        The name of the input in messages and tables.
    dataset_root
        The BIDS dataset that the scan is in, if any.
    """

    inputs: InputPaths
    output: Path
    label: str
    dataset_root: Path | None = None

    @cached_property
    def bids_name(self) -> BidsName | None:
        return BidsName.parse(self.inputs.image) if self.dataset_root else None

    @property
    def is_real_part(self) -> bool:
        return self.bids_name is not None and self.bids_name.entities.get("part") == "real"

    @property
    def report(self) -> Path:
        """The path of the quality report, relative to the output directory."""
        return _REPORTS_DIRECTORY / f"{self.output}.html"

    def get_output_name(self, output_kind: str) -> str:
        """Return the file name for `output_kind`, which is a field name of `OutputPaths`."""
        stem = names.get_scan_stem(self.output)
        extension = self.output.name.removeprefix(stem)
        if name := self.bids_name:
            if self.is_real_part and self.inputs.phase:
                name = name.replace_entities(part="mag")
            return derive_name(name, output_kind, extension)
        return self.output.name if output_kind == "result" else f"{stem}_{output_kind}{extension}"

    def anonymize_paths(self, message: str, base_directory: Path) -> str:
        """Remove `base_directory` and the input's name, which may identify the patient."""
        image = self.inputs.image
        message = message.replace(str(image), self.label)
        if image.suffix and image.name not in self.label:  # a DICOM or PAR file
            message = re.sub(rf"(?<!\w){re.escape(image.stem)}\.(?=[a-zA-Z])", "*.", message)
        return message.replace(f"{base_directory}{os.sep}", "")

    def list_input_files(self) -> list[Path]:
        """Return every file on which the result depends."""
        inputs = self.inputs
        sources = (inputs.series or inputs.image, inputs.phase, inputs.mask, inputs.noise_scan)
        files = [file for source in sources for file in _list_source_files(source)]
        return list(dict.fromkeys([*files, *inputs.sidecars.files]))


def _list_source_files(source: Path | Series | str | None) -> list[Path]:
    if isinstance(source, Series):
        return list(source.files)
    if not isinstance(source, Path):
        return []
    return [file for path in list_scan_files(source) for file in list_files(path)]
