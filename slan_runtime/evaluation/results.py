"""Risks and their right answers as figures with intervals: overall, by output and by hour."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..clock import HOUR, milliseconds
from ..outcomes.kinds import BINARY, OutcomeKind
from ..outcomes.labels import Examples
from ..outcomes.measures import has_both_classes
from ..outcomes.task import Task
from . import metrics

Result = dict[str, Any]
"""A JSON object of an evaluation; docs/evaluation.md lists the keys."""


@dataclass(frozen=True)
class MetricsBuilder:
    """Computes the figures of some examples, or of any subset of them."""

    task: Task
    examples: Examples
    risk: np.ndarray
    """[examples, outputs]"""
    patients: np.ndarray
    """[stays] the patient of each stay."""
    rolling: bool

    @functools.cached_property
    def headline_rows(self) -> np.ndarray:
        """Marks the examples on which the main figures are taken."""
        return metrics.headline_rows(self.examples, self.rolling)

    def overall(self) -> Result:
        """The main figures, those of each output and each reported hour, and points for plots."""
        rows = self.headline_rows
        headline = self.subset(rows)
        outcome = self.examples.value[rows].ravel()
        risk = self.risk[rows].ravel()
        return {
            "hour": None if self.rolling else float(self.examples.time[rows][0] / HOUR),
            **headline,
            "outputs": [
                {"output": name} | self._of_output(output)
                for output, name in enumerate(self.task.parts)
            ],
            "by_hour": self._by_hour(headline),
            "reliability": metrics.reliability(outcome, risk),
            "curves": metrics.curves(outcome, risk),
        }

    def subset(self, rows: np.ndarray, fewest: int = 1) -> Result:
        """Count these examples, and give their figures if each class has at least `fewest`."""
        return self._summary(rows, slice(None), self.task.outcome_kind, fewest)

    def _of_output(self, output: int) -> Result:
        """One class or label against the rest."""
        return self._summary(self.headline_rows, output, BINARY, fewest=1)

    def _by_hour(self, headline: Result) -> list[Result]:
        hours = self.task.hours
        # A rolling outcome has examples at all times, so an hour takes those since the last.
        period = np.searchsorted([milliseconds(hour) for hour in hours], self.examples.time)
        results = []
        for number, hour in enumerate(hours):
            rows = period == number
            is_headline = np.array_equal(rows, self.headline_rows)
            results.append({"hour": hour} | (headline if is_headline else self.subset(rows)))
        return results

    def _summary(
        self, rows: np.ndarray, outputs: int | slice, kind: OutcomeKind, fewest: int
    ) -> Result:
        outcome = self.examples.value[rows, outputs]
        risk = self.risk[rows, outputs]
        stay = self.examples.stay[rows]
        counts = Result(stays=len(np.unique(stay)), positives=int(outcome.sum()))
        if not has_both_classes(outcome, fewest):
            return counts
        return counts | {
            "events": metrics.count_events(outcome, stay),
            "prevalence": float(outcome.mean()),
            "mean_risk": float(risk.mean()),
            **metrics.figures(outcome, risk, kind),
            "intervals": metrics.intervals(outcome, risk, self.patients[stay], kind),
        }
