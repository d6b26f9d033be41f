"""The server's figures, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

# By the key in the statistics.
_GAUGES = {
    "running": ("requests_running", "Sequences in the batch"),
    "waiting": ("requests_waiting", "Sequences or texts in the queue"),
    "pages": ("cache_pages", "Pages that the cache has room for"),
    "used_pages": ("cache_pages_used", "Pages that running sequences hold"),
    "kept_pages": ("cache_pages_kept", "Pages that are kept for reuse"),
}
_COUNTERS = {
    "finished_requests": "Sequences that have ended",
    "steps": "Runs of the model",
    "prompt_tokens": "Tokens of prompts",
    "reused_tokens": "Tokens of prompts that were in the cache",
    "generated_tokens": "Tokens of answers",
}
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)


class Metrics(Collector):
    def __init__(self, statistics: Callable[[], dict[str, int]]) -> None:
        self._statistics = statistics
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.responses = Counter(
            "tenon_responses", "HTTP responses", ["path", "status"], registry=self.registry
        )
        self.first_token = Histogram(
            "tenon_first_token_seconds",
            "Time from joining the queue to the first token",
            buckets=_SECONDS,
            registry=self.registry,
        )

    def collect(self) -> Iterator[Metric]:
        for key, value in self._statistics().items():
            if key in _GAUGES:
                name, meaning = _GAUGES[key]
                yield GaugeMetricFamily(f"tenon_{name}", meaning, value)
            elif key in _COUNTERS:
                yield CounterMetricFamily(f"tenon_{key}", _COUNTERS[key], value)
