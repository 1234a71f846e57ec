"""The settings, the background jobs and the latest result of a session."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from psygnal import Signal

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.backend.regions import Region, get_region_shape
from napari_hosvd.core.result import Denoised
from napari_hosvd.errors import InputError
from napari_hosvd.methods import ONE_STEP
from napari_hosvd.model.cache import ResultCache
from napari_hosvd.model.context import DenoiserContext
from napari_hosvd.model.inputs import ROLES, is_phase_used
from napari_hosvd.model.jobs import Dispatcher, JobQueue
from napari_hosvd.model.method_settings import MethodSettings
from napari_hosvd.model.requests import (
    DenoiseRequest,
    DenoiseResponse,
    can_defer_request,
    defer_request,
    preview_region,
    run_request,
)
from napari_hosvd.model.scores import Scores, compute_scores
from napari_hosvd.model.selection import InputSelection
from napari_hosvd.settings import Settings
from napari_hosvd.typing import Ranks
from napari_hosvd.validation import check_ranks

# Work that follows a result starts after this delay, so that a moving slider cancels it first.
IDLE_DELAY_SECONDS = 0.15
# A larger preview would delay the complete result by too much.
MAX_PREVIEW_FRACTION = 0.5
# Below this size, computing a whole volume takes no longer than displaying it.
MIN_DEFERRED_VOXEL_COUNT = 2**20

_FIT_LABEL = "Fitting"
_SCAN_SPECIFIC_DEFAULTS = {"sigma": None, "coil_count": None, "repair_slices": False}


class Session(InputSelection):
    """The inputs, settings and result of interactive denoising. Use it from the main thread only.

    Work runs in the background, and `wait` blocks until it is done. After the first run, every
    change of a setting updates the result; `is_active` is true from then until `release`.
    """

    settings_changed = Signal()
    result_changed = Signal()
    scores_changed = Signal()

    def __init__(self, dispatch: Dispatcher | None = None) -> None:
        super().__init__()
        self.response: DenoiseResponse | None = None
        self.scores: Scores | None = None
        self.jobs = JobQueue(dispatch)
        self.scoring = JobQueue(dispatch)
        self._method_settings = MethodSettings()
        self._contexts: dict[bool, DenoiserContext] = {}
        self._cache = ResultCache()
        self._source_shape: tuple[int, ...] = ()
        self._is_locked = False
        self.is_active = False

    @property
    def settings(self) -> Settings:
        return self._method_settings.selected

    @property
    def result(self) -> Denoised | None:
        return self.response.result if self.response else None

    @property
    def ranks(self) -> Ranks | None:
        """The requested ranks, or else the selected ones. Setting them denoises at those ranks."""
        return self.settings.ranks or (self.response.shown.ranks if self.response else None)

    @ranks.setter
    def ranks(self, ranks: Iterable[int] | None) -> None:
        self.start(method=ONE_STEP.name, ranks=ranks)

    @property
    def locked(self) -> bool:
        """Whether `set_rank` gives every axis the same rank."""
        return self._is_locked

    @locked.setter
    def locked(self, is_locked: bool) -> None:
        self._is_locked = is_locked
        self.settings_changed.emit()

    def set_rank(self, axis: int, rank: int) -> None:
        """Set the rank of `axis`; if `locked`, also of the others, limited to their lengths."""
        ranks = [min(rank, p) for p in self.shape] if self.locked else [*(self.ranks or self.shape)]
        ranks[axis] = rank
        self.ranks = ranks

    def auto(self) -> None:
        """Denoise at the ranks with the least predicted error."""
        self.ranks = None

    def start(self, **changes: Any) -> None:
        """Change fields of `Settings` and denoise, reusing the work of earlier runs."""
        self._apply_settings({"method": self.settings.method, **changes})
        self._submit_request()

    def run(self, **changes: Any) -> None:
        """Denoise without any cache, so that voxels edited in place take effect."""
        self._apply_settings({"method": self.settings.method, **changes})
        for role in ROLES:
            self._store_input(role, self.inputs[role])
        self._clear_caches()
        self._submit_request()

    def update(self, **changes: Any) -> None:
        """Change fields of `Settings`, and denoise if the source has been denoised before.

        An option of another method is stored for that method.
        """
        previous_settings = self.settings
        self._apply_settings(changes)
        if self.is_active and self.settings != previous_settings:
            self._submit_request()

    def cancel(self) -> None:
        self.jobs.cancel()

    def wait(self) -> Denoised | None:
        """Block until the work is done and return the result, or raise the error of a job."""
        self.jobs.wait()
        self.scoring.wait()
        return self.result

    def release(self) -> None:
        """Cancel the work, and free the result and every cache."""
        self._clear_caches()
        self.is_active = False
        if self.response is not None:
            self._set_response(None)

    def create_request(self, *, uses_phase: bool = False) -> DenoiseRequest:
        """Return a snapshot of the inputs and settings for a worker."""
        if self.source is None:
            raise InputError("There is no scan to work on; open one or choose an image layer.")
        context = DenoiserContext(self._loaders, self.settings.device, uses_phase)
        return DenoiseRequest(
            settings=self.settings,
            context=self._contexts.setdefault(uses_phase, context),
            loaders=self._loaders,
            mask_labels=self.mask_labels,
        )

    def get_preview_region(self) -> Region | None:
        """Return the slab that a local method previews; None without a viewer."""
        return None

    def get_displayed_region(self) -> Region | None:
        """Return the slice on screen; None if the display needs the whole result."""
        return None

    def _clear_caches(self) -> None:
        self.jobs.cancel("")
        self._contexts, self._cache = {}, ResultCache()

    def _on_input_changed(self, role: str, *, is_new_layer: bool) -> None:
        needs_run = self.is_active
        if role == "source":
            self.release()
            self._reset_source_settings(is_new_layer)
            needs_run &= not is_new_layer
        elif role == "reference":
            needs_run = False
        elif role == "mask":
            self._cache.discard_masked_responses()
            needs_run &= self.settings.method_spec.supports_mask
        else:
            self._clear_caches()
        super()._on_input_changed(role, is_new_layer=is_new_layer)
        if needs_run:
            self._submit_request()
        elif role == "reference":
            self._set_response(self.response)

    def _reset_source_settings(self, is_new_layer: bool) -> None:
        """Reset the settings that describe the previous source."""
        changes: dict[str, Any] = dict(_SCAN_SPECIFIC_DEFAULTS) if is_new_layer else {}
        if self._method_settings.list_ranks() and (
            is_new_layer or self.shape != self._source_shape
        ):
            changes["ranks"] = None
        self._source_shape = self.shape
        self._apply_settings(changes)

    def _apply_settings(self, changes: dict[str, Any]) -> None:
        previous, updated = self.settings, self._method_settings.apply_changes(changes)
        if self.source is not None:
            for ranks in updated.list_ranks():
                check_ranks(ranks, self.shape)
        self._method_settings = updated
        if self.settings.device != previous.device:
            self._clear_caches()
        if self.settings != previous:
            self.settings_changed.emit()

    def _submit_request(self) -> None:
        spec = self.settings.method_spec
        if spec.supports_mask and self._reload_painted_mask():
            self._cache.discard_masked_responses()
        request = self.create_request(uses_phase=is_phase_used(self._loaders, self.settings))
        self.is_active = True
        self.scoring.cancel("")
        work = partial(run_request, request)
        if cached := self._cache.get_response(self.settings):
            self.jobs.cancel("")
            self.jobs.set_status("")
            self._receive_response(cached)
        elif self.settings.ranks is not None:
            region = self.get_displayed_region()
            is_large = math.prod(self.shape) >= MIN_DEFERRED_VOXEL_COUNT
            if region and is_large and self.response and can_defer_request(request, self.response):
                work = partial(defer_request, request, self.response.shown, region)
            # During a drag the running fit may finish, or nothing would show until the drag ends.
            is_dragging = self.jobs.label == _FIT_LABEL
            self.jobs.submit(_FIT_LABEL, work, self._receive_response, interrupt=not is_dragging)
        else:
            self.jobs.cancel("")
            region = self.get_preview_region() if spec.is_local else None
            if region and (is_lazy(self.data) or _is_small_region(region, self.shape)):
                preview = partial(preview_region, request, region)
                self.jobs.enqueue("Previewing this slab", preview, self._receive_response)
            if not (region and is_lazy(self.data)):
                self.jobs.enqueue(f"Running {spec.label}", work, self._receive_response)

    def _receive_response(self, response: DenoiseResponse) -> None:
        if not (response.is_preview or response.is_deferred):
            self._cache.add_response(response)
        self._set_response(response)

    def _set_response(self, response: DenoiseResponse | None) -> None:
        self.scoring.cancel("")
        if response is not None:
            # The reference does not affect the result, so it may have changed since the request.
            response = replace(response, request=replace(response.request, loaders=self._loaders))
        self.response, self.scores = response, None
        self.result_changed.emit()
        if response is None or response.is_preview or self.jobs.busy:
            return
        self.scoring.submit("", lambda _: time.sleep(IDLE_DELAY_SECONDS), lambda _: None)
        if (complete := response.complete) is not None:
            self.scoring.enqueue("", lambda _: complete(), self._receive_response)
        else:
            work = partial(compute_scores, self.create_request(), response.shown.data)
            self.scoring.enqueue("", work, self._set_scores)

    def _set_scores(self, scores: Scores) -> None:
        self.scores = scores
        self.scores_changed.emit()


def _is_small_region(region: Region, shape: tuple[int, ...]) -> bool:
    return math.prod(get_region_shape(region)) < MAX_PREVIEW_FRACTION * math.prod(shape)
