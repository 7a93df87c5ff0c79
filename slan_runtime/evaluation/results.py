"""Risks and their right answers as figures with intervals: overall, by output and by hour."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..clock import HOUR, milliseconds
from ..outcomes.task import Examples, Task
from . import metrics

Result = dict[str, Any]
"""It goes to JSON as it is; docs/evaluation.md lists its keys."""


@dataclass(frozen=True)
class MetricsBuilder:
    task: Task
    examples: Examples
    risk: np.ndarray
    patients: np.ndarray
    """Of each stay."""
    rolling: bool

    @property
    def last(self) -> np.ndarray:
        return metrics.headline_rows(self.examples, self.rolling)

    def part(self, rows: np.ndarray, fewest: int = 1, output: int | slice = slice(None)) -> Result:
        """It has figures only with `fewest` examples of each class."""
        outcome = self.examples.value[rows, output]
        risk = self.risk[rows, output]
        stay = self.examples.stay[rows]
        exclusive = self.task.exclusive and outcome.ndim > 1
        result = Result(stays=len(np.unique(stay)), positives=int(outcome.sum()))
        if metrics.has_both_classes(outcome, fewest):
            result["events"] = metrics.count_events(outcome, stay)
            result |= {"prevalence": float(outcome.mean()), "mean_risk": float(risk.mean())}
            result |= metrics.figures(outcome, risk, exclusive=exclusive)
            result["intervals"] = metrics.intervals(
                outcome, risk, self.patients[stay], exclusive=exclusive
            )
        return result

    def overall(self) -> Result:
        examples, hours, last = self.examples, self.task.hours, self.last
        # A rolling outcome is judged at all times, so an hour takes those since the last.
        period = np.searchsorted([milliseconds(hour) for hour in hours], examples.time)
        headline = self.part(last)
        pooled = examples.value[last].ravel(), self.risk[last].ravel()
        return {
            "hour": None if self.rolling else float(examples.time[last][0] / HOUR),
            **headline,
            "outputs": [
                {"output": name} | self.part(last, 1, n) for n, name in enumerate(self.task.parts)
            ],
            "by_hour": [
                {"hour": hour}
                | (headline if ((period == n) == last).all() else self.part(period == n))
                for n, hour in enumerate(hours)
            ],
            "reliability": metrics.reliability(*pooled),
            "curves": metrics.curves(*pooled),
        }
