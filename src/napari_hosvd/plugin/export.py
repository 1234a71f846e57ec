"""The session's methods for keeping, saving and reproducing a result."""

from pathlib import Path

import numpy as np
from napari.layers import Layer

from napari_hosvd.core.result import Denoised
from napari_hosvd.errors import InputError
from napari_hosvd.formatting import format_ranks
from napari_hosvd.io.save import save
from napari_hosvd.io.settings_file import write_settings
from napari_hosvd.model.inputs import ROLES, LayerArray
from napari_hosvd.model.requests import DenoiseResponse
from napari_hosvd.model.script_export import Code, format_call, generate_script
from napari_hosvd.plugin.layers.alignment import find_alignment
from napari_hosvd.plugin.layers.conversion import convert_layer_to_volume, get_layer_voxels
from napari_hosvd.plugin.layers.results import (
    create_derived_layer,
    get_display_arrays,
    get_layer_lineage,
    get_result_provenance,
)
from napari_hosvd.plugin.session_base import BaseViewerSession
from napari_hosvd.provenance import Provenance
from napari_hosvd.typing import PathLike


class ExportMixin(BaseViewerSession):
    """Takes the result out of the session: as a layer, a file or a script."""

    def get_complete_result(self) -> Denoised:
        """Return the result, or raise `InputError` if there is none or only a preview."""
        result = self._get_response().result
        if result is None:
            raise InputError("Only a slab is previewed so far; wait for the whole scan.")
        return result

    def keep(self) -> Layer:
        """Copy the result to a hidden layer that later runs do not update, and return it."""
        result, response = self.get_complete_result(), self._get_response()
        if response.is_preview:
            raise InputError("This scan is read in chunks, so save the result to keep it.")
        if response.complete is not None:
            response = response.complete()
        if result.ranks is not None:
            title = f"Ranks {format_ranks(result.ranks)}"
        else:
            title = " ".join([result.method.title(), *_format_options(response)])
        layer = create_derived_layer(
            self.source,
            get_display_arrays(self.source, response)[0],
            title,
            get_result_provenance(response, self.source),
            visible=False,
        )
        layer.metadata["tucker"] = result.tucker
        self.viewer.layers.append(layer)
        self.tasks.set_status(f"Kept as '{layer.name}'; click its eye to see it.")
        return layer

    def save(self, path: PathLike) -> None:
        """Write the result with the source's geometry. A .tucker file holds core and factors."""
        result = self.get_complete_result()
        self._save_array(path, result, get_result_provenance(self._get_response(), self.source))

    def save_phase(self, path: PathLike) -> None:
        """Write the denoised phase in radians, if the result is complex or used a phase layer."""
        result, response = self.get_complete_result(), self._get_response()
        values = result.data if response.complex_data is None else response.complex_data
        if values.dtype.kind != "c":
            raise InputError("This result has no phase; choose a phase layer and denoise patches.")
        provenance = get_result_provenance(response, self.source, part="phase")
        self._save_array(path, np.angle(values), provenance)

    def _save_array(
        self, path: PathLike, data: Denoised | LayerArray, provenance: Provenance
    ) -> None:
        like = convert_layer_to_volume(self.source)
        self.tasks.enqueue(
            f"Saving {Path(path).name}",
            lambda progress: save(path, data, like=like, provenance=provenance, progress=progress),
            lambda written_path: self.tasks.set_status(f"Saved {written_path.name}."),
        )

    def save_settings(self, path: PathLike) -> None:
        """Write the settings for `napari-hosvd batch --settings`."""
        write_settings(path, self.settings.to_dict())
        message = f"Saved {Path(path).name}, for napari-hosvd batch --settings."
        omitted_roles = [
            ROLES[role].label
            for role, layer in self.inputs.items()
            if layer is not None and role not in ("source", "reference")
        ]
        if omitted_roles:
            message += f" The {' and '.join(omitted_roles)} of this scan cannot be included."
        self.tasks.set_status(message)

    def script(self) -> str:
        """Return Python code that computes the displayed result again, into `result`.

        It reads each input from its file if the layer still holds that, and else from `viewer`.
        """
        expressions = {
            role: _get_array_expression(layer, self.source)
            for role, layer in self.inputs.items()
            if layer is not None and role != "reference"
        }
        return generate_script(self._get_response().request, expressions)

    def _get_response(self) -> DenoiseResponse:
        if self.response is None:
            raise InputError("There is no result yet; denoise first.")
        return self.response


def _format_options(response: DenoiseResponse) -> list[str]:
    settings = response.request.settings
    return [f"{getattr(settings, name):g}" for name in settings.method_spec.options]


def _get_layer_reference(layer: Layer) -> Code:
    return Code(f"viewer.layers[{layer.name!r}]")


def _get_array_expression(layer: Layer, source: Layer) -> Code:
    """Return an expression for the voxels of `layer` on the grid of `source`."""
    if layer is not source and (alignment := find_alignment(layer, source)):
        volumes = [_get_volume_expression(layer), _get_volume_expression(source)]
        if all(volumes) and alignment.like.geometry.is_anatomical:
            return format_call("resample_to_grid", *volumes, is_labels=alignment.is_labels)
        return format_call("align_layer", *map(_get_layer_reference, (layer, source)))
    if lineage := get_layer_lineage(layer):
        return lineage.expression
    if layer.metadata.get("complex") is get_layer_voxels(layer):
        return Code(f"{_get_layer_reference(layer)}.metadata['complex']")
    return Code(f"{_get_layer_reference(layer)}.data{'[0]' if layer.multiscale else ''}")


def _get_volume_expression(layer: Layer) -> Code | None:
    """Return the call that loads `layer`, unless it was computed, edited or moved."""
    lineage = get_layer_lineage(layer)
    is_unmoved = convert_layer_to_volume(layer).geometry is layer.metadata.get("geometry")
    return lineage.volume_expression if lineage and is_unmoved else None
