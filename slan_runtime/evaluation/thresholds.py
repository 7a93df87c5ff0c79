"""The risks from which a model alerts, chosen on patients that it was not trained on."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import run_starts
from ..model_file.card import Alert
from ..outcomes.labels import Examples
from ..scoring.alerts import Level, levels_along, meaningful
from ..timeline.snapshots import Bedside
from .metrics import beats_chance

_WATCH_SENSITIVITY = 0.8
_HIGH_SENSITIVITY = 0.5
DEFAULT_BUDGET = 4.0
"""The percentage of hours under `high` that is allowed where the outcome does not follow."""
_GRID = 10_000
"""Thresholds are whole numbers of ten-thousandths, so that a file holds no patient's own risk."""


class AlertRates(NamedTuple):
    """How well an alert picks out the examples that have the outcome."""

    sensitivity: float
    precision: float


@dataclass(frozen=True)
class Hourly:
    """What stood at every hour at risk."""

    examples: Examples
    risk: np.ndarray
    """The first output's risk, or NaN where it cannot alert."""
    crisis: np.ndarray
    """Whether the rule on critical vital signs applied."""

    @classmethod
    def of(
        cls, examples: Examples, bedside: Bedside, risk: np.ndarray, fewest_sensors: int
    ) -> Hourly:
        """Combine what the bedside had at each example with the first output's risk there."""
        alerting = meaningful(fewest_sensors, risk, bedside.sensors_seen_then)
        return cls(examples, alerting, bedside.crisis != "")

    def false_share(self, threshold: float) -> float:
        """The share of the hours without the outcome that this threshold puts under `high`."""
        bounds = np.append(np.flatnonzero(run_starts(self.examples.stay)), len(self.risk))
        alerted = levels_along([Alert("", threshold, 0, 0)], self.risk, bounds) > 0
        return float((alerted | self.crisis)[self.examples.value[:, 0] == 0].mean())

    def lowest_threshold(self, budget: float) -> float:
        """Find the lowest threshold whose `false_share` is within a budget in percent.

        The budget is raised if the rule on vital signs alone would take over half of it.
        """
        allowed = max(budget / 100, 2 * self.false_share(math.inf))
        steps = range(1, _GRID)
        found = bisect.bisect(steps, False, key=lambda n: self.false_share(n / _GRID) <= allowed)
        return (found + 1) / _GRID


def choose_alerts(
    examples: Examples, risk: np.ndarray, hourly: Hourly, budget: float | None
) -> tuple[Alert, ...]:
    """Choose the thresholds of `watch` and `high` from the first output's `risk` for the examples.

    A model that may be no better than chance gets no alerts.
    `high` uses up a `budget` that is given. Otherwise it catches half of the outcomes, or fewer
    if that would take more than `DEFAULT_BUDGET`.
    """
    outcome = examples.value[:, 0]
    if not beats_chance(outcome, risk, examples.stay):
        return ()
    watch = _threshold_that_catches(_WATCH_SENSITIVITY, risk[outcome == 1])
    high = hourly.lowest_threshold(budget or DEFAULT_BUDGET)
    if not budget:
        high = max(high, _threshold_that_catches(_HIGH_SENSITIVITY, risk[outcome == 1]))
    thresholds = {Level.WATCH: min(watch, high), Level.HIGH: high}
    return tuple(
        Alert(level.name.lower(), threshold, *alert_rates(risk >= threshold, outcome))
        for level, threshold in thresholds.items()
    )


def _threshold_that_catches(share: float, risks: np.ndarray) -> float:
    return math.floor(np.quantile(risks, 1 - share, method="lower") * _GRID) / _GRID


def alert_rates(alerted: np.ndarray, outcome: np.ndarray) -> AlertRates:
    """Compute an alert's sensitivity and precision."""
    hits = float(outcome[alerted].sum())
    return AlertRates(hits / max(float(outcome.sum()), 1), hits / max(int(alerted.sum()), 1))
