"""Coarser levels for the results of a multiscale layer."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from napari_hosvd.arrays import is_lazy
from napari_hosvd.model.inputs import LayerArray
from napari_hosvd.model.requests import DenoiseResponse


def create_strided_view(data: LayerArray, source_levels: Sequence[Any]) -> list[LayerArray]:
    """Return views of `data` at approximately the sizes of the source's levels."""
    levels = [data]
    for level in source_levels[1:]:
        view = data[tuple(slice(None, None, step) for step in _get_strides(data, level))]
        if view.size < levels[-1].size:
            levels.append(view)
    return levels


def create_result_levels(
    response: DenoiseResponse, source_levels: Sequence[Any]
) -> tuple[list[LayerArray], list[LayerArray]]:
    """Return the levels of the reconstruction and of the residual.

    A strided view of lazy data would read every chunk, so lazy levels use the source's.
    """
    shown = response.shown
    is_factored = shown.tucker is not None and not is_lazy(shown.tucker.core)
    if (
        not is_lazy(shown.data)
        or shown.data.dtype.kind == "c"
        or not (is_factored or response.slab)
    ):
        return (
            create_strided_view(shown.data, source_levels),
            create_strided_view(shown.residual, source_levels),
        )
    denoised, residuals = [shown.data], [shown.residual]
    for level in source_levels[1:]:
        source = da.asarray(level).astype(shown.data.dtype)
        coarse = (
            _reconstruct_coarse_level(shown.tucker, source)
            if is_factored
            else _insert_slab(response, source)
        )
        denoised.append(coarse)
        residuals.append(source - coarse)
    return denoised, residuals


def _get_strides(fine: LayerArray, coarse: LayerArray) -> list[int]:
    return [round(p / q) for p, q in zip(fine.shape, coarse.shape, strict=True)]


def _reconstruct_coarse_level(tucker: Any, source: da.Array) -> da.Array:
    """Average neighbouring rows of the factors, which averages the voxels as pyramids do."""
    factors = []
    for factor, length in zip(tucker.factors, source.shape, strict=True):
        edges = np.linspace(0, len(factor), length + 1).round().astype(int)
        sums = np.add.reduceat(factor, edges[:-1])
        factors.append((sums / np.diff(edges)[:, None]).astype(factor.dtype))
    return type(tucker)(tucker.core, factors, dtype=tucker.dtype, chunks=tucker.chunks).to_tensor()


def _insert_slab(response: DenoiseResponse, source: da.Array) -> da.Array:
    """Return the source's level with the previewed slab subsampled into it."""
    assert response.slab is not None
    region, values = response.slab
    strides = _get_strides(response.shown.data, source)
    target, indices = [], []
    for span, step, length in zip(region, strides, source.shape, strict=True):
        start, stop = (min(-(-edge // step), length) for edge in (span.start, span.stop))
        target.append(slice(start, stop))
        indices.append(np.arange(start, stop) * step - span.start)
    coarse = source.copy()
    coarse[tuple(target)] = values[np.ix_(*indices)]
    return coarse
