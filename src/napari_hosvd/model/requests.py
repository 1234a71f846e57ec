"""Immutable denoising requests for worker threads, and their responses."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

import napari_hosvd as nh
from napari_hosvd.arrays import binarize_mask, get_working_dtype, is_lazy
from napari_hosvd.core.backend.regions import Region
from napari_hosvd.core.result import Denoised
from napari_hosvd.errors import InputError
from napari_hosvd.memory import check_available_memory
from napari_hosvd.model.context import DenoiserContext
from napari_hosvd.model.deferred import DeferredArray
from napari_hosvd.model.inputs import ArrayLoader, LayerArray
from napari_hosvd.model.label_ranges import format_labels
from napari_hosvd.progress import Progress, ignore_progress
from napari_hosvd.settings import Settings

if TYPE_CHECKING:
    from napari_hosvd.core.denoiser import Denoiser
    from napari_hosvd.core.noise.model import NoiseEstimate


@dataclass(frozen=True, kw_only=True, eq=False)
class DenoiseRequest:
    """Everything that a worker needs, so that it never accesses a layer."""

    settings: Settings
    context: DenoiserContext = field(repr=False)
    loaders: Mapping[str, ArrayLoader] = field(repr=False)
    mask_labels: tuple[int, ...] | None = None

    @property
    def data(self) -> LayerArray:
        return self.context.data

    @property
    def denoiser(self) -> Denoiser:
        return self.context.denoiser

    def load_input(self, role: str) -> LayerArray | None:
        """Return the array of `role` on the source's grid; None if no layer has that role."""
        return self.loaders[role]() if role in self.loaders else None

    def load_mask(self) -> LayerArray | None:
        """Return a boolean copy of the mask; None if there is none or the method ignores it."""
        if "mask" not in self.loaders or not self.settings.method_spec.supports_mask:
            return None
        labels = self.loaders["mask"]()
        if self.mask_labels is None:
            mask = binarize_mask(labels)
            cause = "paint the region to denoise, then denoise again"
        else:
            mask = np.isin(labels, self.mask_labels)
            cause = f"no voxel of the scan has one of the labels {format_labels(self.mask_labels)}"
        if not is_lazy(mask) and not mask.any():
            raise InputError(f"The mask is empty; {cause}.")
        return mask

    def estimate_noise(self) -> NoiseEstimate:
        return self.denoiser.get_noise(self.settings, self.context.get_given_noise(self.settings))


@dataclass(frozen=True, kw_only=True, eq=False)
class DenoiseResponse:
    """The outcome of a request.

    Attributes
    ----------
    shown
        What the layers display. For a preview, it is the input with only `slab` denoised.
    slab
        The region of a preview, and its denoised voxels.
    lazy_result
        The result that accompanies the preview of lazy data, and is computed when it is saved.
    complex_data
        The denoised complex array, if a phase layer was used and `shown` is its magnitude.
    complete
        If `shown` holds deferred arrays, returns the response with the whole arrays.
    """

    request: DenoiseRequest
    shown: Denoised
    seconds: float
    slab: tuple[Region, np.ndarray] | None = field(default=None, repr=False)
    lazy_result: Denoised | None = None
    complex_data: LayerArray | None = field(default=None, repr=False)
    complete: Callable[[], DenoiseResponse] | None = field(default=None, repr=False)

    @property
    def is_deferred(self) -> bool:
        return self.complete is not None

    @property
    def is_preview(self) -> bool:
        return self.slab is not None

    @property
    def result(self) -> Denoised | None:
        """The complete result; None while there is only a preview."""
        if self.complete is not None:
            return self.complete().shown
        return self.lazy_result if self.is_preview else self.shown


def run_request(request: DenoiseRequest, progress: Progress) -> DenoiseResponse:
    denoiser, settings = request.denoiser, request.settings
    start_time = time.perf_counter()
    result = denoiser.run(
        settings,
        noise_map=request.context.get_given_noise(settings),
        mask=request.load_mask(),
        progress=progress,
    )
    complex_data = None
    if request.context.uses_phase:
        complex_data, magnitude = result.data, abs(result.data)
        result = replace(result, data=magnitude, residual=request.load_input("source") - magnitude)
    seconds = time.perf_counter() - start_time
    return DenoiseResponse(
        request=request, shown=result, seconds=seconds, complex_data=complex_data
    )


def can_defer_request(request: DenoiseRequest, previous: DenoiseResponse) -> bool:
    """Return whether `request` only changes the ranks of a result that is plain Algorithm 1."""
    settings, result = previous.request.settings, previous.shown
    return (
        previous.request.context is request.context
        and settings.ranks is not None
        and request.settings == settings.replace(ranks=request.settings.ranks)
        and result.noise is None
        and not settings.repair_slices
        and result.data.dtype.kind == "f"
        and not is_lazy(result.data)
    )


def defer_request(
    request: DenoiseRequest, template: Denoised, displayed_region: Region, progress: Progress
) -> DenoiseResponse:
    """Compute only `displayed_region` of the result, and any other voxel when it is read.

    `template` is the result of a request for which `can_defer_request` is true.
    """
    data, ranks, dtype = request.data, request.settings.ranks, template.data.dtype
    assert ranks is not None
    start_time = time.perf_counter()
    solver = request.denoiser.get_solver(None)
    complete = cache(lambda: run_request(request, ignore_progress))

    @lru_cache(maxsize=1)
    def compute_region(region: Region) -> np.ndarray:
        values = solver.reconstruct_region(ranks, region)
        return np.where(np.isfinite(data[region]), values, np.nan).astype(dtype, copy=False)

    def compute_residual(region: Region) -> np.ndarray:
        return np.subtract(data[region], compute_region(region), dtype=dtype)

    compute_region(displayed_region)
    shown = replace(
        template,
        data=DeferredArray(data.shape, dtype, compute_region, lambda: complete().shown.data),
        residual=DeferredArray(
            data.shape, dtype, compute_residual, lambda: complete().shown.residual
        ),
        ranks=ranks,
        tucker=None,
    )
    seconds = time.perf_counter() - start_time
    return DenoiseResponse(request=request, shown=shown, seconds=seconds, complete=complete)


def preview_region(request: DenoiseRequest, region: Region, progress: Progress) -> DenoiseResponse:
    """Denoise only `region`, as an image of its own."""
    data, mask = request.data, request.load_mask()
    if not is_lazy(data):
        required_bytes = 2 * data.size * get_working_dtype(data.dtype).itemsize
        check_available_memory(required_bytes, "The preview")
    start_time = time.perf_counter()
    noise = request.estimate_noise()
    # The exact values depend on so many neighbouring slices that they would save no time.
    slab_result = nh.Denoiser(np.asarray(data[region]), once=True).run(
        request.settings.replace(repair_slices=False),
        noise_map=noise.crop(region),
        mask=None if mask is None else np.asarray(mask[region[-mask.ndim :]]),
        progress=progress,
    )
    seconds, slab = time.perf_counter() - start_time, slab_result.data
    if request.context.uses_phase:
        data, slab = request.loaders["source"](), abs(slab)
    # Dask's astype returns the same array if the dtype already matches.
    shown = data.astype(slab.dtype).copy() if is_lazy(data) else data.astype(slab.dtype)
    shown[region] = slab
    lazy_response = run_request(request, progress) if is_lazy(data) else None
    return DenoiseResponse(
        request=request,
        shown=replace(slab_result, data=shown, residual=data - shown, sigma=noise.sigma),
        slab=(region, slab),
        lazy_result=lazy_response.result if lazy_response else None,
        complex_data=lazy_response.complex_data if lazy_response else None,
        seconds=seconds,
    )
