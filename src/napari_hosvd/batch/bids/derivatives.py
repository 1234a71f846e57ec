"""The names and metadata of a BIDS derivative dataset."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from napari_hosvd.batch.bids.dataset import DESCRIPTION_NAME
from napari_hosvd.batch.bids.names import BidsName
from napari_hosvd.io.sidecars import encode_json_sidecar
from napari_hosvd.provenance import Provenance
from napari_hosvd.settings import Settings
from napari_hosvd.version import __version__

_BIDS_VERSION = "1.10.0"
_SOURCE_DATASET = "raw"
_MASK_DATASET = "masks"
_NOISE_MAP_SUFFIX = "noisemap"
# BIDS has no suffix for a noise map, and a 3D image is not a valid "bold" or "dwi".
_IGNORED_PATTERNS = (
    "/index.html",
    "/report.csv",
    "/reports",
    "/thumbnails*.png",
    f"*_{_NOISE_MAP_SUFFIX}.*",
)


def derive_name(source: BidsName, output_kind: str, extension: str) -> str:
    """Return the file name for `output_kind`, which is a field name of `OutputPaths`."""
    label = "residual" if output_kind == "residual" else "denoised"
    previous_label = source.entities.get("desc")
    name = source.replace_entities(
        desc=previous_label + label.capitalize() if previous_label else label
    )
    if output_kind == "phase":
        name = name.replace_entities(part="phase")
    if output_kind == "noise_map":
        name = replace(name.replace_entities(mod=name.suffix), suffix=_NOISE_MAP_SUFFIX)
    return str(replace(name, extension=extension))


def derive_gradient_name(source: BidsName, extension: str) -> str:
    """Return a name that every output of `source` inherits. BIDS allows no desc- in it."""
    return str(replace(source.replace_entities(part=None, desc=None), extension=extension))


def create_uri(path: Path, root: Path, *, is_mask: bool = False) -> str:
    dataset_name = _MASK_DATASET if is_mask else _SOURCE_DATASET
    return f"bids:{dataset_name}:{path.relative_to(root).as_posix()}"


def create_sidecar_fields(
    metadata: dict[str, Any],
    image: PurePosixPath,
    sources: Iterable[str],
    settings: Settings,
    provenance: Provenance,
) -> dict[str, Any]:
    """Extend the `metadata` of `image`, a path relative to its dataset, for its derivative."""
    fields = {
        "SkullStripped": False,
        **metadata,
        "Sources": list(sources),
        "DenoisingSettings": settings.to_dict(),
        "DenoisingProvenance": provenance,
    }
    if targets := metadata.get("IntendedFor"):
        targets = [targets] if isinstance(targets, str) else targets
        fields["IntendedFor"] = [_redirect_target(target, image) for target in targets]
    return fields


def _redirect_target(target: str, image: PurePosixPath) -> str:
    """Point an IntendedFor entry to the denoised image of the same directory, or to the source."""
    if target.startswith("bids::"):
        path = PurePosixPath(target.removeprefix("bids::"))
    elif target.startswith("bids:"):
        return target
    else:  # the deprecated form, relative to the subject directory
        path = PurePosixPath(image.parts[0], target)
    name = BidsName.parse(Path(path))
    if name and path.parent == image.parent:
        return f"bids::{path.with_name(derive_name(name, 'result', name.extension))}"
    return f"bids:{_SOURCE_DATASET}:{path}"


def create_dataset_files(root: Path, output_root: Path, masks: Path | None) -> dict[str, bytes]:
    """Return, by name, the top-level files of the derivative of the dataset `root`."""
    links = {_SOURCE_DATASET: _create_link(root, output_root)}
    if masks:
        links[_MASK_DATASET] = _create_link(masks, output_root)
    description = {
        "Name": "Denoised by napari-hosvd",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "napari-hosvd", "Version": __version__}],
        "DatasetLinks": links,
    }
    return {
        DESCRIPTION_NAME: encode_json_sidecar(description),
        ".bidsignore": "\n".join([*_IGNORED_PATTERNS, ""]).encode(),
    }


def _create_link(directory: Path, output_root: Path) -> str:
    """Return a relative URI if there is one, since an absolute path often holds a user name."""
    directory = directory.resolve()
    if directory.anchor != output_root.anchor:
        return directory.as_uri()
    return quote(directory.relative_to(output_root, walk_up=True).as_posix())
