"""The roles of a session's input layers, and the arrays that they hold."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from napari_hosvd.model.deferred import DeferredArray
from napari_hosvd.settings import Settings

if TYPE_CHECKING:
    from napari.layers import Layer

type LayerArray = np.ndarray | da.Array
type ArrayLoader = Callable[[], LayerArray]
"""Returns an array. It may be slow, and accesses no layer, so a worker thread can call it."""


@dataclass(frozen=True, kw_only=True)
class InputRole:
    """The requirements on the layer that has one role.

    Attributes
    ----------
    label
        The role's name in messages.
    is_labels
        Whether it takes a labels layer rather than an image layer.
    is_spatial
        Whether one volume can serve a whole series.
    allows_resampling
        Whether a layer on another grid is resampled. Interpolation would change the noise.
    """

    label: str
    is_labels: bool = False
    is_spatial: bool = False
    allows_resampling: bool = False


ROLES = {
    "source": InputRole(label="source"),
    "reference": InputRole(label="reference", allows_resampling=True),
    "mask": InputRole(label="mask", is_labels=True, is_spatial=True, allows_resampling=True),
    "noise_map": InputRole(label="noise map", is_spatial=True, allows_resampling=True),
    "phase": InputRole(label="phase"),
    "repeat": InputRole(label="repeat"),
    "noise_scan": InputRole(label="noise scan", is_spatial=True),
}


def select_noise_role(roles: Collection[str], settings: Settings, uses_phase: bool) -> str | None:
    """Return which of `roles` determines the noise; None if `settings.sigma` or the data does."""
    if "noise_map" in roles:
        return "noise_map"
    if settings.sigma is not None:
        return None
    # A repeat is a magnitude, so it cannot be subtracted from complex data.
    candidates = ["noise_scan"] if uses_phase else ["noise_scan", "repeat"]
    return next((role for role in candidates if role in roles), None)


def is_phase_used(roles: Collection[str], settings: Settings) -> bool:
    """Return whether a run includes the phase, which would raise the ranks of a Tucker fit."""
    return "phase" in roles and not settings.method_spec.produces_tucker


def unwrap_proxy(proxy: Any) -> Any:
    """Return the layer or viewer behind the proxy that napari passes to widgets."""
    return getattr(proxy, "__wrapped__", proxy)


def get_finest_level(layer: Layer) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def get_layer_shape(layer: Layer) -> tuple[int, ...]:
    return tuple(get_finest_level(layer).shape)


def convert_to_array(data: Any) -> LayerArray:
    """Return a NumPy array if `data` is in memory, else a Dask array. No chunk is read."""
    if isinstance(data, np.ndarray | da.Array):
        return data
    if isinstance(data, DeferredArray):
        return np.asarray(data)
    if hasattr(data, "detach"):  # torch, which must not be imported here
        return data.numpy(force=True)
    if hasattr(data, "variable"):  # xarray, which wraps either kind
        return data.data
    return da.from_array(data, name=False, fancy=False)


def compute_checksum(array: LayerArray) -> int | None:
    """Return a checksum that detects edits in place; None for lazy data, which is immutable."""
    if not isinstance(array, np.ndarray):
        return None
    # With positive strides, `ravel` returns a view of a flipped or transposed array.
    flipped_axes = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
    return zlib.crc32(np.flip(array, flipped_axes).ravel("K").view(np.uint8).data)
