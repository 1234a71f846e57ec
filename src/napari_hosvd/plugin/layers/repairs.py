"""The labels layer that marks repaired slices."""

import numpy as np
from napari.components import LayerList
from napari.layers import Image, Labels

from napari_hosvd.model.inputs import get_layer_shape
from napari_hosvd.plugin.layers.conversion import get_grid_kwargs
from napari_hosvd.plugin.layers.results import get_scan_name

_COLORMAP = {None: "transparent", 1: "#e68cc8"}
_OPACITY = 0.2
_NO_SLICES = np.zeros(0, bool)


class RepairMarker:
    """Tints the slices that the displayed result has filled by tensor completion."""

    def __init__(self, layers: LayerList) -> None:
        self._layers = layers
        self._layer: Labels | None = None
        self._marked_name, self._marked_mask = "", _NO_SLICES

    def mark_slices(self, source: Image, repaired_mask: np.ndarray | None) -> None:
        """Show `repaired_mask` on the grid of `source`, or remove the layer if it is empty."""
        mask = _NO_SLICES if repaired_mask is None else repaired_mask
        if self._layer in self._layers:
            if self._marked_name == source.name and np.array_equal(self._marked_mask, mask):
                return
            self._layers.remove(self._layer)
        self._layer = None
        if not mask.any():
            return
        kwargs = get_grid_kwargs(source)
        kwargs["metadata"]["scan_name"] = get_scan_name(source)
        self._marked_name, self._marked_mask = source.name, mask
        self._layer = Labels(
            np.broadcast_to(mask.astype(np.uint8), get_layer_shape(source)),
            name=f"Repaired slices {get_scan_name(source)}",
            colormap=_COLORMAP,
            opacity=_OPACITY,
            **kwargs,
        )
        self._layer.editable = False
        active_layer = self._layers.selection.active
        self._layers.append(self._layer)
        self._layers.selection.active = active_layer
