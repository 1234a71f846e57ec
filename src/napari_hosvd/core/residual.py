"""The residual, for every kind of array."""

from typing import Any

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.devices import get_array_device
from napari_hosvd.core.backend.linalg import subtract_tensors
from napari_hosvd.core.backend.tensors import convert_like_input, to_tensor


def compute_residual(data: Any, reconstruction: Any) -> Any:
    """Return `data` − `reconstruction`, as the kind of array that `reconstruction` is."""
    if is_lazy(reconstruction):
        from napari_hosvd.core.backend.chunked import compute_lazy_residual

        return compute_lazy_residual(data, reconstruction)
    device = get_array_device(reconstruction)
    difference = subtract_tensors(to_tensor(data, device), to_tensor(reconstruction, device))
    return convert_like_input(difference, reconstruction)
