"""The session's methods for opening files and samples."""

from collections.abc import Callable, Iterable
from itertools import filterfalse
from pathlib import Path

from napari.layers import Layer

from napari_hosvd.io.errors import IncompleteSeriesError, SeveralSeriesError
from napari_hosvd.io.load import deduplicate_paths, list_series, load
from napari_hosvd.io.pairing import find_phase_partner
from napari_hosvd.io.samples import load_sample
from napari_hosvd.io.series import Series, SeriesSelector
from napari_hosvd.io.volume import Volume
from napari_hosvd.model.inputs import convert_to_array
from napari_hosvd.model.script_export import create_lineage
from napari_hosvd.plugin.input_tracking import InputTrackingMixin, is_scan_layer
from napari_hosvd.plugin.layers.conversion import create_layer_data
from napari_hosvd.plugin.layers.results import get_layer_lineage, is_result_layer
from napari_hosvd.plugin.view.comparison_session import ComparisonMixin
from napari_hosvd.plugin.view.orientation import show_own_plane
from napari_hosvd.progress import Progress
from napari_hosvd.typing import PathLike

type SeriesCallback = Callable[[Path, list[Series]], object]


class OpeningMixin(InputTrackingMixin, ComparisonMixin):
    """Loads volumes in the background and adds them as layers.

    Attributes
    ----------
    incomplete_series
        The `path` and `series` of the latest `open`, if it was refused as incomplete.
    """

    incomplete_series: tuple[Path, SeriesSelector] | None = None

    def open(
        self,
        path: PathLike,
        *,
        series: SeriesSelector = None,
        allow_incomplete: bool = False,
        on_choice: SeriesCallback | None = None,
    ) -> None:
        """Load a file, with its phase image if it has one, and make a scan the source.

        Labels, and a saved result on the source's grid, leave the source as it is.

        Parameters
        ----------
        path, series, allow_incomplete
            As in `napari_hosvd.load`.
        on_choice
            Receives `path` and its series, if it holds several and `series` selects none.
        """
        absolute_path = Path(path).expanduser().absolute()
        self.incomplete_series = None

        def load_volumes(progress: Progress) -> tuple[list[Volume], list[Series]]:
            try:
                return _load_with_partner(absolute_path, series, allow_incomplete), []
            except IncompleteSeriesError:
                self.incomplete_series = absolute_path, series
                raise
            except SeveralSeriesError:
                if on_choice is None:
                    raise
                return [], list_series(absolute_path)

        def add_volumes(loaded: tuple[list[Volume], list[Series]]) -> None:
            volumes, choices = loaded
            for volume in volumes:
                self._add_volume(volume, allow_incomplete)
            if choices and on_choice is not None:
                on_choice(absolute_path, choices)

        self.tasks.enqueue(f"Opening {absolute_path.name}", load_volumes, add_volumes)

    def open_files(
        self, paths: Iterable[PathLike], *, on_choice: SeriesCallback | None = None
    ) -> None:
        """Open each scan among `paths` once. The first that is not a result becomes the source."""
        layers = self.viewer.layers
        previous_layers = list(layers)

        def select_first_scan() -> None:
            opened_layers = (layer for layer in layers if layer not in previous_layers)
            scans = list(filterfalse(is_result_layer, filter(is_scan_layer, opened_layers)))
            if len(scans) > 1:
                layers.move(layers.index(scans[0]), layers.index(scans[-1]) + 1)
                self.source = scans[0]

        for path in deduplicate_paths(paths):
            self.open(path, on_choice=on_choice)
        self.tasks.call_after(select_first_scan)

    def open_sample(self, name: str = "icbm152") -> None:
        """Load "icbm152" or "synthetic", and make it the source."""
        self.tasks.enqueue("Opening the sample", lambda _: load_sample(name), self._add_volume)

    def _add_volume(self, volume: Volume, allow_incomplete: bool = False) -> None:
        data, options, layer_type = create_layer_data(volume)
        if allow_incomplete and not volume.coarser_levels:
            options["metadata"]["lineage"] = create_lineage(
                volume, convert_to_array(data), allow_incomplete=True
            )
        layer = None
        if volume.kind == "phase":
            # A pair's phase image may also be opened by its own path.
            layer = self._find_loaded_layer(options["metadata"]["lineage"].expression)
            options["visible"] = self.source is None
        if layer is None:
            layer = self.viewer.add_layer(Layer.create(data, options, layer_type))
        self.assign_opened_layer(layer, may_be_input=False)
        if layer is self.source:
            show_own_plane(self.viewer, volume.geometry)

    def _find_loaded_layer(self, expression: str) -> Layer | None:
        for layer in self.viewer.layers:
            lineage = layer.metadata.get("lineage")
            if lineage and lineage.expression == expression and get_layer_lineage(layer):
                return layer
        return None


def _load_with_partner(path: Path, series: SeriesSelector, allow_incomplete: bool) -> list[Volume]:
    """Return a magnitude and its phase as two volumes, and a real and imaginary pair as one."""
    volume = load(path, series=series, allow_incomplete=allow_incomplete)
    partner = find_phase_partner(path, volume.series)
    if partner is None:
        return [volume]
    if volume.component == "real":
        return [load(path, series=series, allow_incomplete=allow_incomplete, phase="auto")]
    return [volume, load(partner.path, series=partner.series, allow_incomplete=allow_incomplete)]
