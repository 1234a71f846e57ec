"""The session's methods that compute a new layer in the background."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from napari import Viewer
from napari.layers import Image

import napari_hosvd as nh
from napari_hosvd.arrays import is_lazy
from napari_hosvd.errors import InputError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.memory import check_available_memory
from napari_hosvd.model.inputs import get_finest_level
from napari_hosvd.plugin.layers.results import (
    BASELINE_TITLES,
    create_derived_layer,
    get_layer_lineage,
    get_scan_name,
)
from napari_hosvd.plugin.view.comparison_session import ComparisonMixin
from napari_hosvd.progress import Progress
from napari_hosvd.provenance import create_provenance
from napari_hosvd.settings import NOISE_LEVEL, SEED, WAVELET
from napari_hosvd.validation import check_choice

if TYPE_CHECKING:
    from napari_hosvd.core.noise.model import NoiseEstimate

# The upper contrast limit of a noise map, relative to its maximum.
_NOISE_MAP_HEADROOM = 1.25


class StepsMixin(ComparisonMixin):
    """Smoothing, noise simulation, the noise map and the baselines."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        self._simulated_layers: weakref.WeakSet[Image] = weakref.WeakSet()

    @property
    def clean_layer(self) -> Image | None:
        """The input of smoothing and simulation, chosen so that noise is never added twice."""
        is_simulated = self.source in self._simulated_layers and self.reference is not None
        return self.reference if is_simulated else self.source

    def smooth(self, *, wavelet: str = WAVELET) -> None:
        """Add a wavelet-smoothed copy of the clean scan, and make it the source."""
        self._derive_source("wavelet_smooth", "Smoothing", "Smoothed", {"wavelet": wavelet})

    def add_noise(self, *, level: float = NOISE_LEVEL, seed: int = SEED, **options: Any) -> None:
        """Add a noisy copy as the source; the clean scan becomes the reference.

        The options are those of `napari_hosvd.add_noise`.
        """

        def get_sigma(data: np.ndarray) -> float:
            from napari_hosvd.core.noise.simulation import convert_level_to_sigma

            sigma = options.get("sigma")
            return convert_level_to_sigma(data, level) if sigma is None else sigma

        all_options = {"level": level, "seed": seed, **options}
        self._derive_source("add_noise", "Adding noise", "Noisy", all_options, get_sigma)

    def add_noise_map(self) -> None:
        """Add the estimated σ of every voxel as a layer."""
        request, source = self.create_request(), self.source
        data = self._get_in_memory_array(source, "A noise map")

        def estimate_map(progress: Progress) -> tuple[NoiseEstimate, np.ndarray, float]:
            check_available_memory(8 * data.size, "A noise map")
            noise = request.estimate_noise()
            sigmas = noise.map
            return noise, sigmas, float(np.nanmax(sigmas))

        def show_map(estimated: tuple[NoiseEstimate, np.ndarray, float]) -> None:
            noise, sigmas, max_sigma = estimated
            if self.source is not source or not self._is_unchanged(source, data):
                return
            provenance = create_provenance(
                "estimate_noise",
                after=source.metadata.get("provenance"),
                sigma=noise.sigma,
                noise=noise.model,
            )
            limits = (0, _NOISE_MAP_HEADROOM * max_sigma or 1)
            style = {"colormap": "magma", "gamma": 1, "opacity": 0.5, "contrast_limits": limits}
            self.results.add_layer(
                create_derived_layer(source, sigmas, "Noise map", provenance, **style), source
            )
            self.tasks.set_status(f"Added the noise map: {noise.summary}.")

        self.tasks.enqueue("Estimating the noise", estimate_map, show_map)

    def add_baseline(self, method: str) -> None:
        """Show "plain-hosvd" or "hooi" at the current ranks beside the result."""
        check_choice("baseline", method, BASELINE_TITLES)
        request, source, ranks = self.create_request(), self.source, self.ranks
        if ranks is None:
            raise InputError("A baseline uses the ranks of a one-step result; denoise first.")
        title = f"{BASELINE_TITLES[method]} {format_ranks(ranks)}"
        data = self._get_in_memory_array(source, BASELINE_TITLES[method])

        def fit_baseline(progress: Progress) -> tuple[Any, np.ndarray, str]:
            from napari_hosvd.core.tucker.baselines import BASELINES

            values, reference = request.data, request.load_input("reference")
            device = request.settings.device
            tucker = BASELINES[method](values, ranks, device=device, progress=progress)
            estimate = np.where(np.isnan(values), np.nan, tucker.to_tensor())
            if reference is None:
                return tucker, estimate, f"removes {nh.relative_error(estimate, values):.2%}"
            return tucker, estimate, f"has error {nh.relative_error(estimate, reference):.2%}"

        def show_baseline(fitted: tuple[Any, np.ndarray, str]) -> None:
            tucker, estimate, summary = fitted
            if self.source is source and self._is_unchanged(source, data):
                provenance = create_provenance(
                    method, after=source.metadata.get("provenance"), ranks=list(ranks)
                )
                self.results.update_layer(method, title, estimate, provenance, tucker)
                self.compare()
                self.tasks.set_status(f"{title} {summary}.")

        self.tasks.enqueue(f"Fitting {BASELINE_TITLES[method]}", fit_baseline, show_baseline)

    def _derive_source(
        self,
        function_name: str,
        label: str,
        title: str,
        options: dict[str, Any],
        get_sigma: Callable[[np.ndarray], float] | None = None,
    ) -> None:
        """Apply a public function to the clean layer. `get_sigma` marks a noise simulation."""
        device = self.create_request().settings.device
        clean: Image = self.clean_layer
        data = self._get_in_memory_array(clean, label)

        def compute_array(progress: Progress) -> tuple[np.ndarray, float | None]:
            array = getattr(nh, function_name)(data, **options, device=device)
            return array, get_sigma(data) if get_sigma else None

        def select_as_source(computed: tuple[np.ndarray, float | None]) -> None:
            if not self._is_unchanged(clean, data):
                return
            array, sigma = computed
            was_comparing, previous_source = self.comparison.active, self.source
            self.compare(False)
            provenance = create_provenance(
                function_name, after=clean.metadata.get("provenance"), **options | {"sigma": sigma}
            )
            layer = create_derived_layer(clean, array, title, provenance)
            if lineage := get_layer_lineage(clean):
                layer.metadata["lineage"] = lineage.append_call(
                    get_finest_level(layer), function_name, **options
                )
            # A new simulation replaces the previous one, unless the user has renamed that.
            if previous_source in self._simulated_layers - {clean} and (
                previous_source.name == f"{title} {get_scan_name(clean)}"
            ):
                self.viewer.layers.remove(previous_source)
            self.results.add_layer(layer, clean)
            self.source = layer
            if get_sigma:
                self._simulated_layers.add(layer)
                self.reference = clean
            self.compare(was_comparing)

        self.tasks.enqueue(label, compute_array, select_as_source)

    def _get_in_memory_array(self, layer: Image, job_name: str) -> np.ndarray:
        data = self.get_input_array(layer)
        if is_lazy(data):
            raise InputError(
                f"{job_name} needs the whole scan in memory, and '{layer.name}' is read from disk "
                "in chunks; load a part of it as its own layer."
            )
        return np.asarray(data)

    def _is_unchanged(self, layer: Image, data: np.ndarray) -> bool:
        """Return whether `layer` is still in the viewer and still holds `data`."""
        current = self.get_input_array(layer)
        is_same_array = not is_lazy(current) and np.may_share_memory(current, data)
        return is_same_array and layer in self.viewer.layers
