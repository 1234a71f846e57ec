"""The entries of File > Open Sample."""

from napari_hosvd.io.samples import load_sample
from napari_hosvd.plugin.layers.conversion import LayerData
from napari_hosvd.plugin.reader import prepare_layers


def open_icbm152() -> list[LayerData]:
    return prepare_layers(load_sample("icbm152"))


def open_synthetic() -> list[LayerData]:
    return prepare_layers(load_sample("synthetic"))
