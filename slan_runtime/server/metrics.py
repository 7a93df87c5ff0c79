"""Counts for Prometheus. No label ever comes from a message."""

import enum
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


class Feed(enum.StrEnum):
    """The format that a message came in."""

    JSON = "json"
    FHIR = "fhir"
    HL7 = "hl7"
    DEMO = "demo"


class Outcome(enum.StrEnum):
    """What became of a message."""

    ACCEPTED = "accepted"
    REFUSED = "refused"
    FAILED = "failed"
    """The store was at fault."""


class Metrics:
    """The server's counters."""

    def __init__(self, model: str, store_failing: Callable[[], bool]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("slan_model", "The model in use.", ["digest"], registry=registry).labels(model).set(1)
        Gauge("slan_store_failing", "1 if the last write failed.", registry=registry).set_function(
            store_failing
        )
        self._messages = Counter(
            "slan_messages", "Messages.", ["feed", "outcome"], registry=registry
        )
        self._seconds = Histogram(
            "slan_message_seconds", "From arrival to answer.", registry=registry
        )
        self._last = Gauge(
            "slan_last_message_timestamp_seconds",
            "The latest message.",
            ["feed", "outcome"],
            registry=registry,
        )
        self._left_out = Counter(
            "slan_values_left_out", "Values that were not used.", ["why"], registry=registry
        )
        self._series = functools.cache(self._labelled)

    def message(self, feed: Feed, outcome: Outcome, seconds: float) -> None:
        """Count a message, which took this long from its arrival to its answer."""
        count, last = self._series(feed, outcome)
        count.inc()
        last.set_to_current_time()
        self._seconds.observe(seconds)

    def left_out(self, unknown: int, unusable: int) -> None:
        """Count values that are no input, and inputs that could not be used."""
        self._left_out.labels("no_input").inc(unknown)
        self._left_out.labels("unusable").inc(unusable)

    def text(self) -> bytes:
        """All counts, in Prometheus' text format."""
        return generate_latest(self._registry)

    def _labelled(self, *labels: str) -> tuple[Any, Any]:
        return self._messages.labels(*labels), self._last.labels(*labels)
