"""A score that rewards timely warnings and charges for false ones, where a data set has one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..outcomes.labels import Examples, Labels
from ..outcomes.logistic import logit, sigmoid
from ..outcomes.measures import Figures
from .metrics import Interval, bootstrap

_BLUR = 0.15
"""In logits. The very best threshold of one sample is largely chance, so its curve is smoothed."""


@dataclass(frozen=True)
class UtilityScore:
    """Utility is 0 for never warning, and 1 for warning exactly when it pays."""

    gain: np.ndarray
    """Per label, what a warning earns over silence."""
    stay: np.ndarray
    asked: np.ndarray
    """Each example's label. A label with no example, such as one past the window, gets silence."""

    @classmethod
    def of(cls, gain: np.ndarray | None, labels: Labels, examples: Examples) -> UtilityScore | None:
        """Make it from the gain of each row of the labels' table; None if the table has none."""
        if gain is None:
            return None
        return cls(gain[labels.row], labels.stay, np.searchsorted(labels.row, examples.row))

    def best_threshold(self, risk: np.ndarray) -> float:
        """Find the risk from which warnings earn the most on the examples."""
        logits = logit(risk)
        gain = self.gain[self.asked]
        candidates = np.linspace(logits.min(), logits.max(), 200)
        best = max(candidates, key=lambda point: sigmoid((logits - point) / _BLUR) @ gain)
        return float(f"{sigmoid(best):.3g}")

    def utility(self, risk: np.ndarray, threshold: float) -> float:
        """Score the warnings that are given from this threshold on."""
        return float(self._earned(risk, threshold).sum() / self.gain.clip(0).sum())

    def interval(self, risk: np.ndarray, threshold: float) -> Interval:
        """Compute the interval of `utility`, over resamples of stays."""
        earned = np.bincount(self.stay, self._earned(risk, threshold))
        attainable = np.bincount(self.stay, self.gain.clip(0))
        stays = np.unique(self.stay)

        def measure(weight: np.ndarray) -> Figures:
            most = weight @ attainable[stays]
            return {"utility": weight @ earned[stays] / np.where(most > 0, most, np.nan)}

        return bootstrap(measure, stays)["utility"]

    def _earned(self, risk: np.ndarray, threshold: float) -> np.ndarray:
        warned = np.zeros(len(self.gain), bool)
        warned[self.asked] = risk >= threshold
        return self.gain * warned
