"""The validation and test examples, each with what the bedside had at its hour."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slan_runtime.arrays import run_starts
from slan_runtime.evaluation import metrics
from slan_runtime.evaluation.calibration import calibrated
from slan_runtime.evaluation.utility import UtilityScore
from slan_runtime.model_file.card import Calibration
from slan_runtime.outcomes.labels import Examples
from slan_runtime.outcomes.task import Task
from slan_runtime.timeline.snapshots import Bedside, Snapshots

Predict = Callable[[Snapshots], np.ndarray]
"""A model, as a function that gives the [snapshots, outputs] logits."""

_COPIED_STEPS = 200_000
"""About how many steps are copied at a time to make whole stays of forks."""


@dataclass(frozen=True)
class HeldOut:
    """Examples that are not trained on. Each of them has a risk."""

    examples: Examples
    bedside: Bedside
    headline_rows: np.ndarray
    """Marks the examples on which the main figures are taken."""
    utility: UtilityScore | None = None
    stands_for: np.ndarray | None = None
    """How many examples each represents, if these are a sample."""

    @functools.cached_property
    def snapshots(self) -> Snapshots:
        """All examples at once. Where many may have forks, `logits` takes less memory."""
        return self.bedside.snapshots()

    def logits(self, predict: Predict) -> np.ndarray:
        """Run a model on every example."""
        return predict_in_parts(self.bedside, predict)

    def sample(self, stands_for: np.ndarray) -> HeldOut:
        """Keep the examples that stand for any, to estimate the `ranking` from."""
        rows = stands_for > 0
        return HeldOut(
            self.examples[rows],
            self.bedside.select(rows),
            self.headline_rows[rows],
            stands_for=stands_for[rows],
        )

    def ranking(self, logits: np.ndarray, task: Task) -> dict[str, float]:
        """Measure how well the logits rank the examples, which needs no calibration."""
        rows = self.headline_rows
        scores = task.outcome_kind.ranking_scores(logits[rows])
        weight = None if self.stands_for is None else self.stands_for[rows]
        return metrics.ranking(self.examples.value[rows], scores, weight)

    def figures(self, logits: np.ndarray, calibration: Calibration, task: Task) -> dict[str, float]:
        """Measure all that a model's card says of a split."""
        risk = calibrated(logits, calibration, task)
        headline = self.examples[self.headline_rows]
        figures = metrics.figures(headline.value, risk[self.headline_rows], task.outcome_kind)
        if self.utility and calibration.utility_threshold is not None:
            figures["utility"] = self.utility.utility(risk[:, 0], calibration.utility_threshold)
        events = metrics.count_events(headline.value, headline.stay)
        return figures | headline.extent() | {"events": events}


def predict_in_parts(bedside: Bedside, predict: Predict) -> np.ndarray:
    """Run a model on moments that all have a risk, with a bounded number of copied steps."""
    run = bedside.steps.stay_of_step[bedside.step]
    part = bedside.inherited_steps[run].cumsum() // _COPIED_STEPS
    parts = np.split(np.arange(len(run)), np.flatnonzero(run_starts(part))[1:])
    return np.concatenate([predict(bedside.select(moments).snapshots()) for moments in parts])
