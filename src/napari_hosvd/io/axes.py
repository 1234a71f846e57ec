"""The names of array axes."""

from collections.abc import Mapping, Sequence

import nibabel as nib

from napari_hosvd.io.headers import get_repetition_time
from napari_hosvd.io.sidecars import has_gradients, parse_json_sidecar

ANATOMICAL_AXES = ("I→S", "P→A", "L→R")
PLAIN_AXES = ("z", "y", "x")
VOLUME_AXIS, TIME_AXIS, ECHO_AXIS, CHANNEL_AXIS = "volume", "time", "echo", "channel"


def infer_volume_axes(
    lengths: Sequence[int], header: nib.Nifti1Header, sidecars: Mapping[str, bytes]
) -> tuple[str, ...]:
    """Return names for non-spatial axes of these `lengths`, in array order.

    NIfTI reserves its fourth axis for time. By convention a fifth axis after time holds echoes,
    unless the intent code declares vector components.
    """
    names = [VOLUME_AXIS, *(f"{VOLUME_AXIS} {number}" for number in range(2, len(lengths) + 1))]
    repetition_time = get_repetition_time(header)
    echo_times = parse_json_sidecar(sidecars).get("EchoTime")
    if len(lengths) == 1 and isinstance(echo_times, list) and len(echo_times) == lengths[0]:
        return (ECHO_AXIS,)
    # Libraries write a step of 1 by default, whatever the axis holds.
    if repetition_time and not has_gradients(sidecars) and (repetition_time != 1 or len(names) > 1):
        names[0] = TIME_AXIS
    if len(lengths) == 2 and repetition_time:
        names[1] = CHANNEL_AXIS if header["intent_code"] else ECHO_AXIS
    return tuple(reversed(names[: len(lengths)]))
