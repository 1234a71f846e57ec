"""The background computation of the Trade-off dock, and its text summary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from napari_hosvd.arrays import is_lazy
from napari_hosvd.formatting import format_ranks

if TYPE_CHECKING:
    from napari_hosvd.analysis.tradeoff.curves import Errors
    from napari_hosvd.analysis.tradeoff.residual import ResidualHistogram
    from napari_hosvd.analysis.tradeoff.summary import TradeOff
    from napari_hosvd.core.noise.model import NoiseEstimate
    from napari_hosvd.model.requests import DenoiseResponse
    from napari_hosvd.progress import Progress
    from napari_hosvd.typing import Ranks

_NO_RANKS_MESSAGE = "This method has no ranks to plot; press Tune ranks."


@dataclass(frozen=True, eq=False)
class TradeOffResult:
    """The analysis of the result at `ranks`. It references no volume."""

    description: str
    trade_off: TradeOff | None = None
    histogram: ResidualHistogram | None = None
    ranks: Ranks | None = None
    exact: Errors | None = None


class TradeOffCalculator:
    """Analyses successive responses in a worker, and caches the error tables of each input."""

    def __init__(self) -> None:
        self._tables: dict[bool, TradeOff] = {}
        self._cached_noise: object = None

    def analyze_response(
        self, response: DenoiseResponse, include_exact: bool, progress: Progress
    ) -> TradeOffResult:
        """Analyse `response`. `include_exact` also splits its error, at the cost of one fit."""
        from napari_hosvd.analysis.tradeoff.measured import split_error
        from napari_hosvd.analysis.tradeoff.residual import compute_residual_histogram

        request, result = response.request, response.result
        reference = request.load_input("reference")
        if result is None or (result.ranks is None and is_lazy(request.data)):
            return TradeOffResult(_NO_RANKS_MESSAGE)
        noise = result.noise_estimate or request.estimate_noise()
        progress(0, 1)
        if result.ranks is None:
            return TradeOffResult(
                _NO_RANKS_MESSAGE, histogram=compute_residual_histogram(result, request.data, noise)
            )
        trade_off = self._get_trade_off(response, noise, progress)
        exact = None
        if trade_off.measured:
            description = "Measured against the reference."
            if noise.total_variance:
                sigma = noise.sigma * trade_off.sigma / noise.total_variance**0.5
                noise = replace(noise, sigma=sigma)
            if include_exact and reference is not None:
                exact = split_error(result, reference, device=result.device)
        else:
            reason = "No reference" if reference is None else "Not in memory"
            description = f"{reason}: estimated from {noise.summary}."
        histogram = compute_residual_histogram(result, request.data, noise)
        return TradeOffResult(description, trade_off, histogram, result.ranks, exact)

    def _get_trade_off(
        self, response: DenoiseResponse, noise: NoiseEstimate, progress: Progress
    ) -> TradeOff:
        from napari_hosvd.analysis.tradeoff.analysis import estimate_trade_off, measure_trade_off

        request = response.request
        reference = request.load_input("reference")
        # The denoiser makes a new estimate when, and only when, the input or the noise changes.
        if noise is not self._cached_noise:
            self._tables, self._cached_noise = {}, noise
        is_corrected = response.shown.noise == "rician"
        if is_corrected not in self._tables:
            tuner = request.denoiser.get_solver(noise if is_corrected else None)
            self._tables[is_corrected] = (
                measure_trade_off(tuner, reference, noise=noise, progress=progress)
                if reference is not None and not (is_lazy(reference) or is_lazy(request.data))
                else estimate_trade_off(tuner, noise)
            )
        return self._tables[is_corrected]


def describe_errors(trade_off: TradeOff, ranks: Ranks, errors: Errors) -> str:
    """Return two lines: the errors at `ranks`, and the theorem's terms there."""
    parts = f"error {errors.total:.2%} (bias {errors.bias:.2%}, variance {errors.variance:.2%})"
    best = trade_off.best_ranks
    if len(ranks) == 2:
        rank = min(ranks)
        theorem = "Theorem 2's bound needs a reference."
        if trade_off.theorem_2 is not None:
            bound = trade_off.theorem_2[rank - 1]
            theorem = f"Theorem 2: error ≤ (2 + √2)(√r·‖Z‖ + ξ) = {bound:.2%}"
        return f"Truncated SVD of rank {rank}: {parts}; least at rank {min(best)}\n{theorem}"
    terms = trade_off.theorem_1(ranks)
    low, high = terms.bias_range
    gaps = ", ".join(f"{ratio:.2g}" for ratio in terms.gap_ratios)
    return (
        f"Ranks {format_ranks(ranks)}: {parts}; least near {format_ranks(best)}\n"
        f"Theorem 1: variance term {terms.variance_term:.2%}, bias ξ {low:.2%} to {high:.2%}, "
        f"gap ratios {gaps}"
    )
