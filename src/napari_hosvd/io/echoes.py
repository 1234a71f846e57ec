"""Stacking the echoes of one acquisition."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_hosvd.errors import InputError
from napari_hosvd.io.axes import ECHO_AXIS
from napari_hosvd.io.headers import set_repetition_time
from napari_hosvd.io.resampling import is_same_grid
from napari_hosvd.io.sidecars import encode_json_sidecar, parse_json_sidecar
from napari_hosvd.io.source import SourceFiles
from napari_hosvd.io.volume import Volume


def stack_echoes(volumes: Sequence[Volume]) -> Volume:
    """Return the echoes of one acquisition along a new first axis, named "echo".

    Parameters
    ----------
    volumes
        At least two scans or series of the same shape, on the same grid.

    Returns
    -------
    Volume
        With the header of the first, and every `EchoTime` in its JSON sidecar.
    """
    if len(volumes) < 2:
        raise InputError(f"stack_echoes needs at least 2 volumes, not {len(volumes)}.")
    first = volumes[0]
    for volume in volumes[1:]:
        if volume.data.shape != first.data.shape or not is_same_grid(
            volume.geometry, first.geometry
        ):
            raise InputError(
                f"The echoes '{first.name}' and '{volume.name}' differ in shape or position."
            )
    shape = (*first.data.shape[:-3], *first.geometry.spatial_shape)
    data = np.stack([volume.data.reshape(shape) for volume in volumes])
    geometry = first.geometry.fit_to_shape(data.shape)
    if data.ndim == 4:  # the fourth stored axis is not time
        set_repetition_time(geometry.header, None)
    sources = [volume.geometry.source for volume in volumes]
    geometry = replace(
        geometry,
        volume_axes=(ECHO_AXIS, *first.axis_labels[:-3]),
        sidecars={**geometry.sidecars, **_merge_json_sidecars(volumes)},
        source=SourceFiles({path for source in sources if source for path in source.paths})
        if all(sources)
        else None,
    )
    return replace(first, data=data, geometry=geometry, path=None, series=None, coarser_levels=())


def _merge_json_sidecars(volumes: Sequence[Volume]) -> dict[str, bytes]:
    first, *_ = all_fields = [parse_json_sidecar(volume.geometry.sidecars) for volume in volumes]
    if not first:
        return {}
    merged = {key: value for key, value in first.items() if key not in ("EchoTime", "EchoNumber")}
    if all("EchoTime" in fields for fields in all_fields):
        merged["EchoTime"] = [fields["EchoTime"] for fields in all_fields]
    return {".json": encode_json_sidecar(merged)}
