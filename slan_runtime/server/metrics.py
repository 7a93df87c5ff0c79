"""Counts for Prometheus. No label ever comes from a message."""

import functools
from collections.abc import Callable
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)


class Metrics:
    def __init__(self, model: str, store_failing: Callable[[], bool]) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        Gauge("slan_model", "The model in use.", ["digest"], registry=own).labels(model).set(1)
        Gauge("slan_store_failing", "1 if the last write failed.", registry=own).set_function(
            store_failing
        )
        self._messages = Counter("slan_messages", "Messages.", ["feed", "outcome"], registry=own)
        self._seconds = Histogram("slan_message_seconds", "From arrival to answer.", registry=own)
        self._last = Gauge(
            "slan_last_message_timestamp_seconds",
            "The latest message.",
            ["feed", "outcome"],
            registry=own,
        )
        self._left_out = Counter(
            "slan_values_left_out", "Values that were not used.", ["why"], registry=own
        )
        self._series = functools.cache(self._labelled)

    def message(self, feed: str, outcome: str, seconds: float) -> None:
        count, last = self._series(feed, outcome)
        count.inc()
        last.set_to_current_time()
        self._seconds.observe(seconds)

    def left_out(self, unknown: list[bool]) -> None:
        self._left_out.labels("no_input").inc(sum(unknown))
        self._left_out.labels("unusable").inc(len(unknown) - sum(unknown))

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def _labelled(self, *labels: str) -> tuple[Any, Any]:
        return self._messages.labels(*labels), self._last.labels(*labels)
