"""The session's methods for the comparison view and the orientation."""

from collections.abc import Sequence

from napari import Viewer
from napari.layers import Image
from napari.utils.events import Event

from napari_hosvd.errors import InputError
from napari_hosvd.model.inputs import unwrap_proxy
from napari_hosvd.plugin.compared_results import ComparedResultsMixin, is_residual_layer
from napari_hosvd.plugin.layers.results import is_derived_layer
from napari_hosvd.plugin.view import orientation
from napari_hosvd.plugin.view.comparison import MODES, Comparison
from napari_hosvd.plugin.view.panels import (
    INTENSITY,
    RESIDUAL,
    Panel,
    PanelLayout,
    Size,
    arrange_pairs,
    arrange_panels,
    get_short_name,
)
from napari_hosvd.plugin.view.renderer import ComparisonRenderer
from napari_hosvd.validation import check_choice

# Not bound by napari in any layer type.
FLICKER_KEY = "W"


class ComparisonMixin(ComparedResultsMixin):
    """Decides which layers are panels, and synchronizes the view with the session."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer)
        orientation.watch_for_scans(viewer)
        self.comparison = Comparison(viewer)
        self._renderer = ComparisonRenderer(self.comparison) if isinstance(viewer, Viewer) else None
        self._displayed_source: Image | None = None
        self._superimposed_layers: list[Image] = []
        self._hidden_layers: set[Image] = set()
        self._shows_residuals = True
        self._requested_mode = MODES[0]
        self.inputs_changed.connect(self._update_view_for_source)
        self.results.changed.connect(self._update_view_for_results)
        self.compared_changed.connect(self._refresh_comparison)
        self.scores_changed.connect(self._update_summary)
        self.comparison.visibility_toggled.connect(self._toggle_panel)
        self.comparison.changed.connect(self._bind_flicker_key)
        viewer.layers.events.inserted.connect(self._on_layer_added, position="last")
        viewer.layers.events.removed.connect(self._release_removed_layer, position="last")

    def compare(
        self, on: bool = True, *, mode: str = "panels", layers: Sequence[Image] | None = None
    ) -> None:
        """Enter the comparison view, or leave it. Without any result, denoising starts.

        Parameters
        ----------
        on : bool
            False restores the previous view.
        mode : {"panels", "split", "flicker"}
            Side by side; two images either side of a draggable divider; or one of two images
            at a time, exchanged by `flicker`.
        layers : pair of Image, optional
            The two images of "split" and "flicker". By default, the previous pair, or else the
            input and the first result.
        """
        if not on:
            self.comparison.leave()
            return
        check_choice("mode", mode, MODES)
        self.create_request()
        if layers is not None:
            pair = [unwrap_proxy(layer) for layer in layers]
            is_valid = all(isinstance(item, Image) and item in self.viewer.layers for item in pair)
            if not is_valid or len(pair) != 2 or pair[0] is pair[1]:
                raise InputError("layers must be two different image layers of the viewer.")
            self._superimposed_layers = pair
        if not self.comparison.active:
            self._hidden_layers.clear()
            for layer in self.results.list_kept():
                if (layer.visible or self.response is None) and layer is not self.reference:
                    self.add_comparison(layer)
        if self.response is None and not (self.jobs.busy or self.compared or layers):
            self.start()
        self._requested_mode = mode
        self._show_comparison()

    def flicker(self) -> None:
        """Show the other of two images, entering the flicker mode if necessary."""
        if self.comparison.active and self.comparison.mode == "flicker":
            self.comparison.flicker_index = 1 - self.comparison.flicker_index
        else:
            self.compare(mode="flicker")

    @property
    def show_residuals(self) -> bool:
        """Whether each result's residual is a panel."""
        return self._shows_residuals

    @show_residuals.setter
    def show_residuals(self, is_shown: bool) -> None:
        self._shows_residuals = is_shown
        self.compared_changed.emit()

    def show_plane(self, plane: str) -> None:
        """Show "axial", "coronal" or "sagittal" slices."""
        orientation.show_plane(self.viewer, plane)
        self._refresh_comparison()

    @property
    def convention(self) -> str:
        """Either "radiological", with the patient's right on the left, or "neurological"."""
        return orientation.get_convention(self.viewer)

    @convention.setter
    def convention(self, convention: str) -> None:
        orientation.show_upright(self.viewer, convention)
        self.settings_changed.emit()

    def create_panel_layout(self, canvas_size: Size) -> PanelLayout:
        """Return the side-by-side arrangement of the panels for a (height, width)."""
        pairs = self._list_panel_pairs()
        image_size = self.comparison.get_image_size(self.source)
        extras = self._list_extra_panels()
        results = [(result, residual) for result, residual in pairs[1:] if result and residual]
        source, reference = pairs[0]
        if len(results) == len(pairs) - 1 > 1 and source and not extras:
            return arrange_pairs([(source, reference), *results], canvas_size, image_size)
        results_first = [pair[index] for index in range(2) for pair in pairs[1:]]
        panels = [*filter(None, [reference, source, *results_first]), *extras]
        return arrange_panels(panels or [Panel(self.source, "Input")], canvas_size, image_size)

    def _list_results(self) -> dict[Image, Image | None]:
        """Return each result layer with its residual layer."""
        by_role = self.results.by_role
        results = {by_role["denoised"]: by_role.get("residual")} if "denoised" in by_role else {}
        return results | {layer: entry.residual_layer for layer, entry in self.compared.items()}

    def _list_panel_pairs(self) -> list[tuple[Panel | None, Panel | None]]:
        """Return (input, reference), then (result, residual) for each result."""

        def create_panel(layer: Image | None, role: str, quantity: str) -> Panel | None:
            is_shown = layer in self.viewer.layers and layer not in self._hidden_layers
            return Panel(layer, role, quantity) if is_shown else None

        pairs = [
            (
                create_panel(self.source, "Input", INTENSITY),
                create_panel(self.reference, "Reference", INTENSITY),
            )
        ]
        for layer, residual in self._list_results().items():
            # A result waits for its residual, because each new grid takes napari about 0.3 s.
            is_pending = layer in self.compared and self.compared[layer].is_pending
            if layer is not self.reference and not is_pending:
                residual = residual if self.show_residuals else None
                pairs.append(
                    (create_panel(layer, "", INTENSITY), create_panel(residual, "", RESIDUAL))
                )
        return pairs

    def _list_extra_panels(self) -> list[Panel]:
        """Return the other images that were added or made visible during the comparison."""
        results = self._list_results()
        known = [self.source, self.reference, *results, *results.values()]
        previous = [panel.layer for panel in self.comparison.panels if panel.quantity]
        return [
            Panel(layer)
            for layer in self.viewer.layers
            if self.comparison.active and isinstance(layer, Image) and layer.visible
            if layer not in known and layer not in previous
        ]

    def _create_superimposed_layout(self) -> PanelLayout | None:
        layers = self._superimposed_layers or [self.source, *self._list_results()][:2]
        if len(layers) < 2:
            return None
        panels = {
            panel.layer: panel for pair in self._list_panel_pairs() for panel in pair if panel
        }
        cell = tuple(panels.get(layer, Panel(layer, "", INTENSITY)) for layer in layers)
        return PanelLayout((1, 1), (cell,))

    def _show_comparison(self) -> None:
        mode = self._requested_mode
        layout = None if mode == "panels" else self._create_superimposed_layout()
        if layout is None:
            # A split or flicker view starts as one panel while its result is computed.
            mode, layout = "panels", self.create_panel_layout(self.viewer.canvas.size)
        results = dict.fromkeys([*self._list_results(), *self.results.list_kept()])
        results.pop(self.reference, None)
        self._update_summary()
        self.comparison.show(
            layout, mode, self.source, [*filter(self.viewer.layers.__contains__, results)]
        )

    def _refresh_comparison(self) -> None:
        if self.comparison.active and self.source in self.viewer.layers:
            self._show_comparison()

    def _on_layer_added(self, event: Event) -> None:
        # The session's result layers are followed by a signal, once both exist.
        is_own_result = self.response is not None and "denoised" not in self.results.by_role
        if not (
            is_residual_layer(event.value) or (is_own_result and is_derived_layer(event.value))
        ):
            self._refresh_comparison()

    def _update_summary(self) -> None:
        self.comparison.summary = "\n\n".join(
            f"{get_short_name(layer)}\n"
            f"Removed {scores.removed:.1%}\nStructure {scores.structure:.0%}"
            for layer, scores in self.get_result_scores().items()
            if scores is not None
        )

    def _update_view_for_source(self) -> None:
        if self.source is not self._displayed_source:
            self._displayed_source, self._superimposed_layers = self.source, []
            self.comparison.leave()
            if self.source is not None:
                orientation.watch_for_scans(self.viewer).set_reference(self.source)
        self._refresh_comparison()

    def _update_view_for_results(self) -> None:
        for layer in self.list_baselines():
            self.add_comparison(layer)
        self._refresh_comparison()

    def _toggle_panel(self, layer: Image) -> None:
        self._requested_mode = "panels"
        if layer.visible:
            self._hidden_layers.discard(layer)
            if layer in self.results.list_kept() and layer is not self.reference:
                self.add_comparison(layer)
        elif layer in self.compared:
            self.remove_comparison(layer)
        else:
            self._hidden_layers.add(layer)
        self._refresh_comparison()

    def _release_removed_layer(self, event: Event) -> None:
        self.comparison.release_layer(event.value)
        self._hidden_layers.discard(event.value)
        if event.value in self._superimposed_layers:
            self._superimposed_layers = []
        self._refresh_comparison()

    def _bind_flicker_key(self) -> None:
        callback = (lambda viewer: self.flicker()) if self.comparison.active else None
        self.viewer.bind_key(FLICKER_KEY, callback, overwrite=True)
