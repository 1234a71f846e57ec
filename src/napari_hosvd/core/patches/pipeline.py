"""The steps of patch-wise HOSVD: two passes over the tiles, then post-processing."""

import itertools

import numpy as np
import torch

from napari_hosvd.core.backend.parallel import Mapper
from napari_hosvd.core.backend.regions import (
    Region,
    get_region_shape,
    get_relative_region,
    pad_region,
)
from napari_hosvd.core.patches import postprocessing, wiener_weights
from napari_hosvd.core.patches.factors import Correlation
from napari_hosvd.core.patches.filtering import TileFilter
from napari_hosvd.core.patches.parameters import PASSES
from napari_hosvd.core.patches.passes import (
    PassRunner,
    Reader,
    Slabs,
    create_slab_reader,
    prefetch_items,
)
from napari_hosvd.core.patches.tiling import Shape, TileGrid, replace_span
from napari_hosvd.progress import Progress

_POSTPROCESSING_SLAB_LENGTH = 32
_PROGRESS_STEPS = 1000


def get_context_radius(shape: Shape) -> list[int]:
    """Return the distance, along each axis, within which the input affects an output voxel."""
    tile_shapes = [TileGrid.from_shape(shape, parameters).tile_shape for parameters in PASSES]
    return (np.sum(tile_shapes, 0) + postprocessing.RADIUS).tolist()


class PatchPipeline:
    """The denoising of `region` in an image whose spatial shape is `shape`.

    `is_unbiased` trades a little noise for less bias. `zero_signal` is the mean of voxels without
    signal; if it is None, background is filtered like tissue and there is no post-processing.
    `series_shape` holds the non-spatial axes, if there are several.
    """

    def __init__(
        self,
        shape: Shape,
        region: Region,
        correlation: Correlation,
        is_unbiased: bool,
        zero_signal: float | None,
        mapper: Mapper,
        progress: Progress,
        series_shape: Shape = (),
    ) -> None:
        self._series_shape = series_shape
        self._correlation, self._mapper, self._progress = correlation, mapper, progress
        self._weights = wiener_weights.LOW_BIAS if is_unbiased else wiener_weights.DEFAULT
        self._axis = int(np.argmax(get_region_shape(region)))
        self._shape, self._region, self._zero_signal = shape, region, zero_signal
        if zero_signal is not None:
            region = self._pad_for_postprocessing(region)
        self._grids: list[TileGrid] = []
        for parameters in reversed(PASSES):
            self._grids.insert(0, TileGrid.from_shape(shape, parameters).select_tiles(region))
            region = self._grids[0].region
        self._done_voxels = 0
        self._total_voxels = sum(grid.tile_count * grid.tile_voxels for grid in self._grids)

    def run(self, read_noisy: Reader, device: torch.device) -> Slabs:
        """Yield denoised slabs, in order, that cover the region."""
        weights = torch.tensor(self._weights, device=device)
        first_pass, second_pass = (
            PassRunner(
                TileFilter(
                    parameters, self._correlation, weights, self._zero_signal, self._series_shape
                ),
                grid,
                self._axis,
                device,
                self._mapper,
                self._report_progress,
            )
            for parameters, grid in zip(PASSES, self._grids, strict=True)
        )
        pilot = first_pass.run(read_noisy, read_noisy)
        estimate = second_pass.run(read_noisy, create_slab_reader(pilot, self._axis))
        if self._zero_signal is None:
            return estimate
        read_estimate = create_slab_reader(estimate, self._axis)
        return self._postprocess(read_estimate, read_noisy, self._zero_signal)

    def _report_progress(self, voxel_count: int) -> None:
        self._done_voxels += voxel_count
        self._progress(_PROGRESS_STEPS * self._done_voxels // self._total_voxels, _PROGRESS_STEPS)

    def _pad_for_postprocessing(self, region: Region) -> Region:
        return pad_region(region, [postprocessing.RADIUS] * len(region), self._shape)

    def _postprocess(self, read_estimate: Reader, read_noisy: Reader, zero_signal: float) -> Slabs:
        def correct_slab(
            inputs: tuple[Region, torch.Tensor, torch.Tensor],
        ) -> tuple[Region, torch.Tensor]:
            slab, estimate, noisy = inputs
            result = postprocessing.smooth_flat_regions(estimate, zero_signal)
            result += postprocessing.compute_structure_correction(
                estimate, noisy, zero_signal, self._correlation
            )
            return slab, result[:, *get_relative_region(slab, self._pad_for_postprocessing(slab))]

        def submit_slab(start: int) -> Slabs:
            stop = min(start + _POSTPROCESSING_SLAB_LENGTH, span.stop)
            slab = replace_span(self._region, self._axis, start, stop)
            padded = self._pad_for_postprocessing(slab)
            return self._mapper(correct_slab, [(slab, read_estimate(padded), read_noisy(padded))])

        span = self._region[self._axis]
        starts = range(span.start, span.stop, _POSTPROCESSING_SLAB_LENGTH)
        return itertools.chain.from_iterable(prefetch_items(map(submit_slab, starts)))
