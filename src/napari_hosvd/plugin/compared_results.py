"""The session's methods for scoring other results beside its own."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer
from napari.utils.events import Event
from psygnal import Signal

from napari_hosvd.arrays import get_working_dtype
from napari_hosvd.errors import InputError
from napari_hosvd.io.load import load
from napari_hosvd.io.volume import Volume
from napari_hosvd.model.inputs import ArrayLoader, LayerArray, unwrap_proxy
from napari_hosvd.model.measurements import TableRow
from napari_hosvd.model.requests import DenoiseRequest
from napari_hosvd.model.scores import Scores, compute_scores
from napari_hosvd.plugin.layers.alignment import is_unpositioned_copy, move_onto_source
from napari_hosvd.plugin.layers.conversion import create_layer_data
from napari_hosvd.plugin.layers.results import (
    BASELINE_TITLES,
    RESIDUAL_COLORMAP,
    create_derived_layer,
    get_residual_limits,
)
from napari_hosvd.plugin.session_base import BaseViewerSession
from napari_hosvd.progress import Progress
from napari_hosvd.provenance import create_provenance
from napari_hosvd.reporting.tables import write_csv
from napari_hosvd.typing import PathLike

SCORE_NAMES = ("removed", "structure", "error", "psnr", "ssim")
_RELOAD_EVENTS = ("data", "scale", "translate", "rotate", "shear", "affine")


@dataclass
class ComparedResult:
    """A loader of a result on the source's grid, and its residual and scores once computed."""

    load_array: ArrayLoader
    residual_layer: Image | None = None
    scores: Scores | None = None
    has_residual: bool = False

    @property
    def is_pending(self) -> bool:
        """Whether the first residual is still being computed."""
        return not self.has_residual and self.residual_layer is None


class ComparedResultsMixin(BaseViewerSession):
    """Computes a residual and scores for each kept, opened or foreign result that is compared.

    Attributes
    ----------
    compared
        Those results by layer. Selecting another source clears them.
    """

    compared_changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        self.compared: dict[Image, ComparedResult] = {}
        self.comparing = self.create_queue()
        self._compared_inputs: tuple[Image | None, LayerArray | None] = None, None
        self.inputs_changed.connect(self._revalidate_compared)
        self.settings_changed.connect(self._rescore_if_noise_changed)
        self._scored_noise = self.settings.sigma, self.settings.noise
        viewer.layers.events.removed.connect(self._discard_removed_result)

    def add_comparison(self, result: Image | PathLike) -> None:
        """Compare another result of the source, with its own residual and scores.

        Parameters
        ----------
        result : Image or path
            A layer, or a file to open. On another grid it is resampled for the measurements.
        """
        result = unwrap_proxy(result)
        self.create_request()
        if not isinstance(result, Layer):
            path = Path(result).expanduser()
            self.tasks.enqueue(f"Opening {path.name}", lambda _: load(path), self._add_file_result)
        elif result not in self.compared and result is not self.results.by_role.get("denoised"):
            if result not in self.viewer.layers:
                raise InputError(f"The layer '{result.name}' is not in the viewer.")
            self.compared[result] = ComparedResult(self._prepare_overlay("reference", result))
            for name in _RELOAD_EVENTS:
                result.events[name].connect(self._reload_result)
            self._update_compared()

    def remove_comparison(self, layer: Image) -> None:
        """Stop comparing `layer`, and remove its residual. The layer stays in the viewer."""
        if (entry := self.compared.pop(unwrap_proxy(layer), None)) is not None:
            for name in _RELOAD_EVENTS:
                layer.events[name].disconnect(self._reload_result)
            # Removing a layer while napari is removing another would corrupt its list.
            self._layer_updates.call_after(partial(self._remove_layer, entry.residual_layer))
            self._update_compared()

    def get_result_scores(self) -> dict[Image, Scores | None]:
        """Return the scores of the session's result and of each compared one, by layer."""
        denoised = self.results.by_role.get("denoised")
        own_scores = {denoised: self.scores} if denoised and self.response else {}
        return own_scores | {layer: entry.scores for layer, entry in self.compared.items()}

    def get_comparison_table(self) -> list[TableRow]:
        """Return one row of scores per result. A score is None until it has been computed."""
        return [
            {"result": layer.name} | {name: getattr(scores, name, None) for name in SCORE_NAMES}
            for layer, scores in self.get_result_scores().items()
        ]

    def save_comparison_table(self, path: PathLike) -> None:
        """Write `get_comparison_table` as CSV. Call `wait` first for every score."""
        if not (rows := self.get_comparison_table()):
            raise InputError("There is no result to compare; denoise or add one first.")
        self.save_rows(path, rows)

    def save_rows(self, path: PathLike, rows: list[TableRow]) -> None:
        """Write a table of scores or measurements as CSV."""
        write_csv(Path(path).expanduser(), rows)
        self.tasks.set_status(f"Saved {Path(path).name}.")

    def list_baselines(self) -> list[Image]:
        return [self.results.by_role[key] for key in BASELINE_TITLES if key in self.results.by_role]

    def _prepare_overlay(self, role: str, layer: Layer) -> ArrayLoader:
        """Return a loader on the source's grid. A bare array is also drawn where it applies."""
        loader = self._create_loader(role, layer)
        is_bare = is_unpositioned_copy(layer, self.source)
        if is_bare and not is_unpositioned_copy(self.source, self.source):
            move_onto_source(layer, self.source)
        return loader

    def _add_file_result(self, volume: Volume) -> None:
        layer = Layer.create(*create_layer_data(volume))
        # A file that does not fit the source is refused before it becomes a layer.
        self._create_loader("reference", layer)
        layer.visible = False
        self.add_comparison(self.viewer.add_layer(layer))

    def _remove_layer(self, layer: Layer | None) -> None:
        if layer in self.viewer.layers:
            self.viewer.layers.remove(layer)

    def _discard_removed_result(self, event: Event) -> None:
        self.remove_comparison(event.value)
        for entry in self.compared.values():
            if entry.residual_layer is event.value:
                entry.residual_layer = None

    def _reload_result(self, event: Event) -> None:
        layer, entry = event.source, self.compared[event.source]
        if self.accepts_input("reference", layer):
            entry.load_array = self._create_loader("reference", layer)
            entry.has_residual, entry.scores = False, None
            self._update_compared()
        else:
            self.remove_comparison(layer)

    def _revalidate_compared(self) -> None:
        source, data = self._compared_inputs
        self._compared_inputs = self.source, self.data
        for layer, entry in list(self.compared.items()):
            entry.scores = None
            if source is not self.source or data is not self.data:
                self.remove_comparison(layer)
        self._update_compared()

    def _rescore_if_noise_changed(self) -> None:
        if self._scored_noise != (self.settings.sigma, self.settings.noise):
            self._scored_noise = self.settings.sigma, self.settings.noise
            self._revalidate_compared()

    def _update_compared(self) -> None:
        """Restart the missing computations: first the residuals, which are faster."""
        self.comparing.cancel("")
        if self.compared and self.source is not None:
            request = self.create_request()
            for layer, entry in self.compared.items():
                if not entry.has_residual:
                    work = partial(_compute_residual, request, entry.load_array)
                    on_done = partial(self._show_compared_residual, layer, entry)
                    self.comparing.enqueue("Computing a residual", work, on_done)
            for entry in self.compared.values():
                if entry.scores is None:
                    score = partial(_score_result, request, entry.load_array)
                    self.comparing.enqueue("Scoring", score, partial(self._store_scores, entry))
        self.compared_changed.emit()

    def _show_compared_residual(
        self, layer: Image, entry: ComparedResult, data: LayerArray
    ) -> None:
        self._remove_layer(entry.residual_layer)
        provenance = layer.metadata.get("provenance") or create_provenance("unrecorded")
        sigma = provenance.get("sigma")
        residual_layer = create_derived_layer(
            self.source,
            data,
            "Residual",
            provenance | {"part": "residual"},
            name=f"Residual {layer.name}",
            colormap=RESIDUAL_COLORMAP,
            contrast_limits=get_residual_limits(
                self.source, sigma if isinstance(sigma, float) else None
            ),
            gamma=1,
            visible=False,
        )
        selection = self.viewer.layers.selection
        active_layer = selection.active
        entry.residual_layer, entry.has_residual = self.viewer.add_layer(residual_layer), True
        selection.active = active_layer
        self.compared_changed.emit()

    def _store_scores(self, entry: ComparedResult, scores: Scores) -> None:
        entry.scores = scores
        self.compared_changed.emit()


def is_residual_layer(layer: Layer) -> bool:
    provenance = layer.metadata.get("provenance")
    return isinstance(provenance, dict) and provenance.get("part") == "residual"


def subtract_result(data: LayerArray, result: LayerArray) -> LayerArray:
    """Return input − result in floating point. A real result is compared with the magnitude."""
    if data.dtype.kind == "c" and result.dtype.kind != "c":
        data = abs(data)
    return data.astype(get_working_dtype(data.dtype), copy=False) - result


def _compute_residual(request: DenoiseRequest, load: ArrayLoader, progress: Progress) -> LayerArray:
    return subtract_result(request.data, load())


def _score_result(request: DenoiseRequest, load: ArrayLoader, progress: Progress) -> Scores:
    result, data = load(), request.data
    if data.dtype.kind == "c" and result.dtype.kind != "c":
        # With the input's phase, the residual is the difference of the magnitudes.
        result = result * np.exp(1j * np.angle(data))
    return compute_scores(request, result, progress)
