"""The risks from which a model alerts, chosen on patients that it was not trained on."""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from ..arrays import run_starts
from ..model_file.card import Alert
from ..outcomes.task import Examples
from ..scoring.alerts import Level, levels_along
from .metrics import beats_chance

_SENSITIVITIES = {Level.WATCH: 0.8, Level.HIGH: 0.5}
DEFAULT_BUDGET = 4.0
"""The percentage of hours under `high` that is allowed where the outcome does not follow."""
_GRID = 10_000
"""Thresholds are whole numbers of ten-thousandths, so that a file holds no patient's own risk."""


@dataclass(frozen=True)
class Hourly:
    """What stood at every hour at risk."""

    examples: Examples
    risk: np.ndarray
    """Of the first output; NaN where it cannot alert."""
    crisis: np.ndarray
    """Whether the rule on critical vital signs applied."""

    def false_share(self, threshold: float) -> float:
        """The share of the hours without the outcome that this threshold puts under `high`."""
        bounds = np.append(np.flatnonzero(run_starts(self.examples.stay)), len(self.risk))
        alerted = levels_along([Alert("", threshold, 0, 0)], self.risk, bounds) > 0
        return float((alerted | self.crisis)[self.examples.value[:, 0] == 0].mean())

    def lowest_threshold(self, budget: float) -> float:
        """Within a budget in percent, which is raised if the rule would take over half of it."""
        allowed = max(budget / 100, 2 * self.false_share(math.inf))
        steps = range(1, _GRID)
        found = bisect.bisect(steps, False, key=lambda n: self.false_share(n / _GRID) <= allowed)
        return (found + 1) / _GRID


def choose_alerts(
    examples: Examples, risk: np.ndarray, hourly: Hourly, budget: float | None
) -> tuple[Alert, ...]:
    """From the first output's `risk` for the examples. None if it may be no better than chance.

    `high` uses up a `budget` that is given. Otherwise it catches half of the outcomes, or fewer
    if that would take more than `DEFAULT_BUDGET`.
    """
    outcome = examples.value[:, 0]
    if not beats_chance(outcome, risk, examples.stay):
        return ()
    watch, high = (
        math.floor(np.quantile(risk[outcome == 1], 1 - share, method="lower") * _GRID) / _GRID
        for share in _SENSITIVITIES.values()
    )
    affordable = hourly.lowest_threshold(budget or DEFAULT_BUDGET)
    high = affordable if budget else max(high, affordable)
    return tuple(
        Alert(level.name.lower(), threshold, *alert_rates(risk >= threshold, outcome))
        for level, threshold in zip(_SENSITIVITIES, (min(watch, high), high), strict=True)
    )


def alert_rates(alerted: np.ndarray, outcome: np.ndarray) -> tuple[float, float]:
    """Sensitivity and precision."""
    hits = float(outcome[alerted].sum())
    return hits / max(float(outcome.sum()), 1), hits / max(int(alerted.sum()), 1)
