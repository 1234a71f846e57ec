"""The writers behind File > Save Selected Layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from napari_hosvd.errors import HosvdError, InputError
from napari_hosvd.io.names import TUCKER_SUFFIX, get_format_suffix
from napari_hosvd.io.save import save
from napari_hosvd.plugin.layers.conversion import create_volume


def write_image(path: str, data: Any, state: dict[str, Any]) -> list[str]:
    """Save an image layer in the format that the suffix of `path` names."""
    with _preserve_error_message():
        volume = create_volume(data, state)
        if volume.provenance and volume.provenance.get("preview"):
            raise InputError(
                f"The layer '{volume.name}' is a preview with only one slab denoised; "
                "save the complete result with the Save button of the Workflow dock."
            )
        if get_format_suffix(path) != TUCKER_SUFFIX:
            return [str(save(path, volume))]
        tucker = state.get("metadata", {}).get("tucker")
        return [str(save(path, tucker, like=volume, provenance=volume.provenance))]


def write_labels(path: str, data: Any, state: dict[str, Any]) -> list[str]:
    """Save a labels layer as integers, with the geometry of the scan that it was painted on."""
    with _preserve_error_message():
        return [str(save(path, create_volume(data, state, is_labels=True)))]


@contextmanager
def _preserve_error_message() -> Iterator[None]:
    """Convert `InputError`, because napari treats any `ValueError` as a missing writer."""
    try:
        yield
    except InputError as error:
        raise HosvdError(str(error)) from None
