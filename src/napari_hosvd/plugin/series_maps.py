"""The session's methods for maps that summarize a series."""

from functools import partial

import numpy as np
from napari.layers import Image

from napari_hosvd.errors import InputError
from napari_hosvd.model import measurements
from napari_hosvd.plugin.compared_results import subtract_result
from napari_hosvd.plugin.layers.contrast import estimate_contrast_limits
from napari_hosvd.plugin.layers.conversion import get_grid_kwargs
from napari_hosvd.plugin.layers.results import get_scan_name
from napari_hosvd.plugin.measuring import MeasurementMixin
from napari_hosvd.progress import Progress, scale_progress
from napari_hosvd.provenance import create_provenance

type NamedMaps = dict[str, np.ndarray]


class SeriesMapMixin(MeasurementMixin):
    """Adds maps that reduce the volumes of a series to one."""

    def add_tsnr_maps(self) -> None:
        """Add the temporal mean over the temporal SD of the input and each result, as layers."""
        load_images, axis = self.prepare_images(), self.get_series_axis()

        def compute_maps(progress: Progress) -> NamedMaps:
            images, maps = load_images(), {}
            for done, (name, image) in enumerate(images.items()):
                part = scale_progress(progress, done / len(images), (done + 1) / len(images))
                maps[f"tSNR {name}"] = measurements.compute_tsnr_map(image, axis, part)
            return maps

        on_done = partial(self._show_maps, self.source, "tsnr", "viridis")
        self.tasks.enqueue("Computing tSNR", compute_maps, on_done)

    def add_residual_maps(self) -> None:
        """Add the root mean square over the volumes of each result's residual, as layers."""
        load_images, axis = self.prepare_images(), self.get_series_axis()
        if self.result is None and not self.compared:
            raise InputError("There is no result yet; denoise first.")

        def compute_maps(progress: Progress) -> NamedMaps:
            images = load_images()
            return {
                f"RMS residual {name}": measurements.compute_rms_map(
                    subtract_result(images["Input"], image), axis, progress
                )
                for name, image in images.items()
                if name not in ("Input", "Reference")
            }

        on_done = partial(self._show_maps, self.source, "rms_residual", "magma")
        self.tasks.enqueue("Computing the RMS residual", compute_maps, on_done)

    def _show_maps(self, source: Image, method: str, colormap: str, maps: NamedMaps) -> None:
        """Add or update one layer per map, all with the same contrast limits."""
        if source is not self.source:
            return
        layers, scan_name = self.viewer.layers, get_scan_name(source)
        limits = estimate_contrast_limits(np.stack(list(maps.values())))
        contrast_limits = (0, limits[1] if limits and limits[1] > 0 else 1)
        for title, data in maps.items():
            name = f"{title} {scan_name}"
            if name in layers and layers[name].metadata.get("map") == method:
                layers[name].data = data
                layers[name].contrast_limits = contrast_limits
                continue
            kwargs = get_grid_kwargs(source, data.ndim)
            kwargs["metadata"] |= {
                "provenance": create_provenance(method, after=source.metadata.get("provenance")),
                "scan_name": scan_name,
                "map": method,
            }
            self.viewer.add_image(
                data,
                name=name,
                colormap=colormap,
                contrast_limits=contrast_limits,
                rgb=False,
                **kwargs,
            )
