"""Deciding whether the stored result of a scan is up to date."""

import json
from typing import Any

from napari_hosvd.batch.manifest import Manifest, hash_path
from napari_hosvd.batch.options import BatchOptions
from napari_hosvd.batch.scan import Scan
from napari_hosvd.errors import InputError
from napari_hosvd.io import names
from napari_hosvd.settings import Settings
from napari_hosvd.version import __version__

type Request = dict[str, Any]
"""The options that determine the outputs, in JSON types."""


def create_request(options: BatchOptions) -> Request:
    """Describe `options` without the device, so that a batch can resume on another machine."""
    request = options.settings.to_dict() | {
        "device": None,
        "version": __version__,
        "extra_outputs": options.extra_outputs,
    }
    return json.loads(json.dumps(request))


def is_up_to_date(scan: Scan, manifest: Manifest, checksum: str, options: BatchOptions) -> bool:
    """Return whether `manifest` has intact outputs for `options` and inputs with `checksum`.

    Raises
    ------
    InputError
        If the output belongs to an input that differs in both path and contents.
    """
    stored, source = manifest.metadata, hash_path(scan.inputs.image)
    has_moved = source != stored.get("source", source)
    if checksum != stored.get("content"):
        output = options.output_directory / scan.output
        if has_moved and output.exists() and not options.force:
            raise InputError(f"'{output}' is another scan's result; add --force to replace it.")
        return False
    # An option that was added after the result was stored had its default then.
    defaults = create_request(
        BatchOptions(output_directory=options.output_directory, settings=Settings())
    )
    stored_request = defaults | stored["request"]
    if _is_version_independent(scan, stored["row"], options.settings):
        stored_request["version"] = __version__
    if stored_request != create_request(options) or not manifest.is_complete():
        return False
    if has_moved:
        manifest.update_metadata({"source": source})
    return True


def _is_version_independent(scan: Scan, row: dict[str, Any], settings: Settings) -> bool:
    """Return whether the result is Algorithm 1 on the voxels of a NIfTI file, and nothing else."""
    is_nifti = names.get_format_suffix(scan.inputs.image) == ".nii"
    return is_nifti and row["noise"] is None and not settings.repair_slices
