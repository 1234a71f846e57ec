"""Finished results, so that switching back to their settings recomputes nothing."""

from collections import Counter

from napari_hosvd.arrays import is_lazy
from napari_hosvd.memory import get_available_bytes
from napari_hosvd.model.requests import DenoiseResponse
from napari_hosvd.settings import Settings

MAX_RESULTS_PER_METHOD = 2
MAX_MEMORY_FRACTION = 0.25


class ResultCache:
    """The most recently shown responses of each method, for one set of inputs."""

    def __init__(self) -> None:
        self._responses: dict[Settings, DenoiseResponse] = {}

    def get_response(self, settings: Settings) -> DenoiseResponse | None:
        return self._responses.get(settings)

    def add_response(self, response: DenoiseResponse) -> None:
        """Store `response`, and evict the older ones that exceed the count or the memory limit."""
        self._responses.pop(response.request.settings, None)
        available_bytes = MAX_MEMORY_FRACTION * get_available_bytes()
        result_counts = Counter([response.request.settings.method])
        for settings, cached in reversed(list(self._responses.items())):
            data = cached.shown.data
            size_bytes = 0 if is_lazy(data) else data.nbytes + cached.shown.residual.nbytes
            result_counts[settings.method] += 1
            is_surplus = result_counts[settings.method] > MAX_RESULTS_PER_METHOD
            if is_surplus or size_bytes > available_bytes:
                del self._responses[settings]
            else:
                available_bytes -= size_bytes
        self._responses[response.request.settings] = response

    def discard_masked_responses(self) -> None:
        """Discard the responses of every method that reads the mask."""
        self._responses = {
            settings: response
            for settings, response in self._responses.items()
            if not settings.method_spec.supports_mask
        }
