"""Reading Philips PAR/REC pairs, with dcm2niix's intensity scale and gradient convention."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel.parrec import PARRECHeader, PARRECImage

from napari_hosvd.io.axes import ECHO_AXIS, TIME_AXIS, VOLUME_AXIS
from napari_hosvd.io.backends import nibabel_images
from napari_hosvd.io.geometry import Geometry
from napari_hosvd.io.headers import create_header
from napari_hosvd.io.kinds import Component
from napari_hosvd.io.privacy import extract_safe_terms
from napari_hosvd.io.series import (
    COMPONENT_SUFFIXES,
    Series,
    SeriesSelector,
    create_selection_error,
    get_series_key,
)
from napari_hosvd.io.sidecars import create_gradient_sidecars
from napari_hosvd.io.volume import Volume

# Other values of "image_type_mr" are maps that the scanner computed.
_COMPONENTS: dict[int, Component] = {0: "magnitude", 1: "real", 2: "imaginary", 3: "phase"}
_APFHRL_TO_RAS = np.array([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])


def list_parrec_series(path: Path) -> list[Series]:
    """Return one series for each image type in the file."""
    with nibabel_images.create_file_map(path)["header"].get_prepare_fileobj("rt") as stream:
        return list(_describe_series(PARRECHeader.from_fileobj(stream), path).values())


def read_parrec(path: Path, series: SeriesSelector, allow_incomplete: bool) -> Volume:
    """Read the volumes of one image type, by default the magnitude."""
    image = PARRECImage.from_file_map(
        nibabel_images.create_file_map(path),
        mmap=False,
        scaling="fp",
        permit_truncated=allow_incomplete,
    )
    choices = _describe_series(image.header, path)
    image_type = _select_image_type(path, choices, get_series_key(series))
    # One row of the PAR table for each volume.
    rows = image.header.image_defs[image.header.get_sorted_slice_indices()][:: image.shape[2]]
    indices = np.flatnonzero(rows["image_type_mr"] == image_type)
    indices, volume_axes = _arrange_volumes(rows, indices)
    stored = nibabel_images.read_scaled_voxels(image, path)
    if stored.ndim > 3:
        stored = stored.T[indices.T].T
    repetition_time = image.header.general_info["repetition_time"][0] / 1000
    has_time_step = stored.ndim > 3 and volume_axes[-1:] != (ECHO_AXIS,)
    geometry = Geometry.from_header(
        create_header(stored.shape, image.affine, "scanner", has_time_step * repetition_time),
        volume_axes=volume_axes,
        sidecars=_create_gradient_tables(image, rows[indices.reshape(len(indices), -1)[:, 0]]),
    )
    selected = choices[image_type]
    return Volume(
        data=nibabel_images.convert_to_upright(stored, geometry, image.get_data_dtype()),
        geometry=geometry,
        name=str(selected),  # the exported file's name starts with the patient's
        series=selected.key if len(choices) > 1 else None,
        component=selected.component,
    )


def _describe_series(header: Any, path: Path) -> dict[int, Series]:
    fields = header.general_info
    description = extract_safe_terms(fields["protocol_name"], [fields["patient_name"]])
    files = nibabel_images.get_header_and_voxel_paths(path)
    choices = {}
    for image_type in np.unique(header.image_defs["image_type_mr"]).tolist():
        component = _COMPONENTS.get(image_type, "magnitude")
        suffix = COMPONENT_SUFFIXES[component] if image_type in _COMPONENTS else f"_t{image_type}"
        choices[image_type] = Series(f"{fields['acq_nr']}{suffix}", description, files, component)
    return choices


def _select_image_type(path: Path, choices: dict[int, Series], key: str | None) -> int:
    for image_type, choice in choices.items():
        if key == choice.key or (key is None and (image_type == 0 or len(choices) == 1)):
            return image_type
    raise create_selection_error(path, key, choices.values())


def _arrange_volumes(rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return `indices` as (volumes,) or (volumes, echoes), and the axis names in array order."""
    echo_numbers = rows["echo number"][indices]
    counts = np.unique(echo_numbers, return_counts=True)[1]
    if len(counts) == 1 or np.ptp(counts):
        return indices, ()
    by_echo = indices[np.argsort(echo_numbers, kind="stable")].reshape(len(counts), -1).T
    if len(by_echo) == 1:
        return by_echo[0], (ECHO_AXIS,)
    is_dynamic = np.ptp(rows["dynamic scan number"]) > 0
    return by_echo, (ECHO_AXIS, TIME_AXIS if is_dynamic else VOLUME_AXIS)


def _create_gradient_tables(image: Any, rows: Any) -> dict[str, bytes]:
    is_diffusion = image.header.general_info["diffusion"] and "diffusion" in rows.dtype.names
    if not is_diffusion or len(rows) == 1:
        return {}
    # The table gives directions in patient axes, which angulation rotates against the stored axes.
    world_gradients = rows["diffusion"] @ _APFHRL_TO_RAS.T
    return create_gradient_sidecars(rows["diffusion_b_factor"], world_gradients, image.affine)
