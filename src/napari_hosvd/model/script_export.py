"""Generation of Python code that reproduces a layer's data and its denoised result."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_hosvd.io.volume import Volume
from napari_hosvd.model.inputs import LayerArray, compute_checksum, select_noise_role
from napari_hosvd.model.requests import DenoiseRequest
from napari_hosvd.settings import Settings

_IMPORTS = {
    "np.isin": "import numpy as np",
    "nh.": "import napari_hosvd as nh",
    "combine_arrays": "from napari_hosvd.io.phase import combine_arrays",
    "resample_to_grid": "from napari_hosvd.io.resampling import resample_to_grid",
    "align_layer": "from napari_hosvd.plugin.layers.alignment import align_layer",
}


class Code(str):
    """A Python expression. Any other value is written as a literal, so names stay text."""

    def __repr__(self) -> str:
        return str(self)


def format_call(function_name: str, *arguments: Any, **options: Any) -> Code:
    # NumPy scalars would be written as np.float64(…).
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    parts = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
    return Code(f"{function_name}({', '.join(parts)})")


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """The code that produces one array, and the evidence that it still does.

    Attributes
    ----------
    expression, volume_expression
        Evaluate to the array, and to its `Volume` if it was loaded rather than computed.
    array_reference, checksum
        The array, and its checksum when the lineage was created.
    path, modified_time
        The file that `expression` reads, and its modification time when it was read.
    """

    expression: Code
    volume_expression: Code | None
    array_reference: weakref.ref[LayerArray]
    checksum: int | None
    path: Path | None = None
    modified_time: int | None = None

    def append_call(self, array: LayerArray, function_name: str, **options: Any) -> Self:
        """Return the lineage of `array`, which `function_name` computed from this array."""
        return replace(
            self,
            expression=format_call(f"nh.{function_name}", self.expression, **options),
            volume_expression=None,
            array_reference=weakref.ref(array),
            checksum=compute_checksum(array),
        )

    def is_valid_for(self, array: LayerArray) -> bool:
        """Return whether `array` is the described one, with its voxels and its file unchanged."""
        return (
            self.array_reference() is array
            and _get_modified_time(self.path) == self.modified_time
            and compute_checksum(array) == self.checksum
        )


def create_lineage(volume: Volume, array: LayerArray, **options: Any) -> Lineage | None:
    """Return the lineage of the `array` that displays `volume`; None if it has no origin.

    `options` are the arguments of `load` that `volume` does not record.
    """
    path = None
    if volume.sample:
        call = format_call("nh.load_sample", volume.sample)
    elif volume.path:
        path = volume.path.resolve()
        if volume.series is not None:
            options["series"] = volume.series
        if volume.is_paired:
            options["phase"] = "auto"
        call = format_call("nh.load", str(path), **options)
    else:
        return None
    return Lineage(
        expression=Code(f"{call}.data"),
        volume_expression=call,
        array_reference=weakref.ref(array),
        checksum=compute_checksum(array),
        path=path,
        modified_time=_get_modified_time(path),
    )


def _get_modified_time(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.exists() else None


def generate_script(request: DenoiseRequest, inputs: Mapping[str, Code]) -> str:
    """Return code that assigns the outcome of `request` to `result`.

    `inputs` holds an expression for each role that has a layer.
    """
    settings, uses_phase = request.settings, request.context.uses_phase
    spec, defaults = settings.method_spec, Settings(method=settings.method).to_dict()
    options = {name: value for name, value in settings.to_dict().items() if value != defaults[name]}
    variables = [("data", inputs["source"])]
    if uses_phase:
        variables.append(("data", format_call("combine_arrays", Code("data"), inputs["phase"])))
    if role := select_noise_role(inputs.keys(), settings, uses_phase):
        sigma = inputs[role]
        if role != "noise_map":
            model = {name: options[name] for name in ("noise", "coil_count") if name in options}
            sigma = format_call("nh.estimate_noise", Code("data"), **{role: sigma}, **model)
        variables.append(("sigma", sigma))
        options["sigma"] = Code("sigma")
    if "mask" in inputs and spec.supports_mask:
        mask = inputs["mask"]
        if request.mask_labels is not None:
            mask = format_call("np.isin", mask, request.mask_labels)
        variables.append(("mask", mask))
        options["mask"] = Code("mask")
    variables.append(("result", format_call(f"nh.{spec.function_name}", Code("data"), **options)))
    if uses_phase:
        variables.append(("magnitude", Code("abs(result.data)")))
    body = "".join(f"{name} = {expression}\n" for name, expression in variables)
    imports = "".join(f"{statement}\n" for name, statement in _IMPORTS.items() if name in body)
    return f"{imports}\n{body}"
