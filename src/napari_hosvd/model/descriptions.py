"""Text summaries of a result and its scores."""

import math
import textwrap

from napari_hosvd.arrays import is_lazy
from napari_hosvd.core.result import Denoised
from napari_hosvd.formatting import format_ranks
from napari_hosvd.model.requests import DenoiseResponse
from napari_hosvd.model.scores import Scores
from napari_hosvd.provenance import Provenance, list_steps
from napari_hosvd.reporting.descriptions import describe_step

# Below this compression ratio, the truncation retains most of the noise.
MIN_EFFECTIVE_COMPRESSION = 3
# A label cannot wrap a word as long as a checksum.
MAX_LINE_LENGTH = 40


def describe_response(response: DenoiseResponse) -> str:
    result, settings = response.shown, response.request.settings
    seconds = response.seconds
    duration = f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    timing = f"{duration} on {result.device}"
    if response.is_preview:
        advice = "\nDenoise again to preview another; Save denoises all."
        return f"Preview of this slab only, {timing}{advice if is_lazy(result.data) else ''}"
    correction = _describe_corrections(result)
    if result.ranks is None:
        return f"{settings.method_spec.label}{correction}, {timing}"
    if settings.ranks is not None:
        origin = f"Ranks {format_ranks(result.ranks)}"
    else:
        origin = "Ranks for the target" if settings.list_rank_goals() else "Automatic ranks"
    summary = f"{origin}{correction}\nCompression {result.compression:,.1f}×, {timing}"
    is_ineffective = (result.compression or math.inf) < MIN_EFFECTIVE_COMPRESSION
    if is_ineffective and not settings.list_rank_goals():
        summary += "\nLittle noise was removed; patches remove more."
    return summary


def _describe_corrections(result: Denoised) -> str:
    corrections = []
    if result.is_phase_removed:
        corrections.append("with phase")
    if result.noise == "rician" and not result.preserve_noise_floor:
        corrections.append("noise floor removed")
    if result.repaired_mask is not None:
        slice_count = int(result.repaired_mask.sum())
        corrections.append(f"{slice_count} slice{'' if slice_count == 1 else 's'} repaired")
    return "".join(f", {correction}" for correction in corrections)


def describe_steps(record: Provenance) -> str:
    """Return one paragraph for each step of a provenance record, with a line for each field."""
    paragraphs = []
    for step in list_steps(record):
        lines = [f"{key}: {text}" for key, text in describe_step(step).items()]
        paragraphs.append("\n".join(textwrap.fill(line, MAX_LINE_LENGTH) for line in lines))
    return "\n\n".join(paragraphs)


def describe_scores(scores: Scores) -> str:
    noise = f"Noise: {scores.noise.summary}"
    lines = [
        noise if scores.noise.is_reliable else f"⚠ {noise}",
        f"Removed {scores.removed:.1%}, structure in residual {scores.structure:.0%}",
    ]
    if scores.error is not None:
        lines.append(f"Error {scores.error:.2%} (input {scores.input_error:.2%})")
        lines[-1] += f", {scores.psnr:.1f} dB, SSIM {scores.ssim:.3f}"
    if scores.repeat_gain is not None:
        lines.append(f"Gain against the repeat {scores.repeat_gain:+.1f} dB")
    if scores.is_sampled:
        lines.append("Measured in a central block")
    return "\n".join(lines)
