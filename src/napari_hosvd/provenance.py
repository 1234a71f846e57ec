"""The record of how a layer or a file was computed. It holds no patient data."""

from typing import Any

from napari_hosvd.formatting import format_ranks
from napari_hosvd.methods import METHODS
from napari_hosvd.version import __version__

type Provenance = dict[str, Any]

_PREPARATION_SENTENCES = {
    "add_noise": "Simulated noise was added.",
    "wavelet_smooth": "The image was smoothed by wavelet shrinkage (BayesShrink).",
}
_SIGMA_SOURCES = {
    "estimated": " was estimated from the data",
    "given": " was supplied",
    "repeat": " was measured from a repeated acquisition",
    "noise_scan": " was measured from a noise-only scan",
}


def create_provenance(
    method: str, *, after: Provenance | None = None, **parameters: Any
) -> Provenance:
    """Describe one step in JSON types. `after` is the record of the step that made its input."""
    step = {"method": method, "ranks": None, "sigma": None, "seed": None, **parameters}
    return chain_provenance({**step, "version": __version__}, after)


def chain_provenance(record: Provenance, after: Provenance | None) -> Provenance:
    """Return `record` with `after` as its input, whose seed it inherits if it has none."""
    if not after:
        return record
    seed = after.get("seed") if record.get("seed") is None else record["seed"]
    return {**record, "seed": seed, "input": after}


def list_steps(record: Provenance | None) -> list[Provenance]:
    """Return the steps of a chained record, earliest first, without their "input" keys."""
    steps: list[Provenance] = []
    while isinstance(record, dict) and record:
        steps.insert(0, {key: value for key, value in record.items() if key != "input"})
        record = record.get("input")
    return steps


def describe_methods(record: Provenance | None) -> str:
    """Return a paragraph for the methods section of a paper, with references, as plain text.

    It is empty if `record` holds no denoising step.
    """
    sentences, references = [], []
    for step in list_steps(record):
        name = str(step.get("method"))
        if name in METHODS:
            sentences += _describe_denoising(step)
            references.append(METHODS[name].reference)
        elif name in _PREPARATION_SENTENCES:
            sentences.append(_PREPARATION_SENTENCES[name])
    if not references:
        return ""
    return "\n\n".join([" ".join(sentences), *dict.fromkeys(references)])


def _describe_denoising(step: Provenance) -> list[str]:
    """Describe a step from any file: a field that is absent or mistyped is left out."""
    method = METHODS[step["method"]]
    sentences = []
    if count := step.get("repaired_slice_count"):
        sentences.append(f"Slices with signal dropout ({count}) were filled by tensor completion.")
    if step.get("phase_removed"):
        sentences.append("The smooth phase of each slice was estimated and removed.")
    details = ""
    if isinstance(step.get("ranks"), list):
        details += f" at Tucker ranks {format_ranks(step['ranks'])}"
    if isinstance(step.get("strength"), int | float):
        details += f" at strength {step['strength']:g}"
    if count := step.get("echo_count"):
        details += f", jointly over {count} echoes"
    if step.get("mask"):
        details += ", within a mask"
    software = f"napari-hosvd {step.get('version', '')}".strip()
    sentences.append(f"The data were denoised with {software} by {method.description}{details}.")
    if step.get("noise") and isinstance(step.get("sigma"), int | float):
        source = _SIGMA_SOURCES.get(str(step.get("sigma_source")), " was used")
        sentences += [f"A noise level of σ = {step['sigma']:.4g}{source}.", _describe_model(step)]
    return sentences


def _describe_model(step: Provenance) -> str:
    if step["noise"] != "rician":
        return "The noise was modelled as Gaussian."
    coil_count = step.get("coil_count") or 1
    model = "Rician" if coil_count == 1 else f"non-central χ with {coil_count} coils"
    action = "preserved" if step.get("preserve_noise_floor") else "removed"
    return f"The noise was modelled as {model}, and the noise floor was {action}."
