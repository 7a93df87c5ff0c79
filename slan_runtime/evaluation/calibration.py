"""From a model's logits to probabilities and alert thresholds."""

import numpy as np

from ..inference.card import Alert, Calibration
from ..timeline.labels import Examples
from .logistic import logistic_fit, logit, sigmoid

SENSITIVITIES = {"watch": 0.8, "high": 0.5}
_PULL = 5.0
"""About the weight of forty stays: enough to steady a fit on a small sample, and soon outweighed.
"""


def calibrate(
    logits: np.ndarray, examples: Examples, prior: tuple[float, float] | None
) -> Calibration:
    """Platt scaling, drawn towards the `prior` (scale, shift) if there is reason to expect one.

    A model that ranks worse than chance gets the base rate for everyone.
    """
    # A stay's several hours are far from independent, so together they count about once.
    outcome, weight = (
        examples.value,
        np.full((1, len(examples)), len(np.unique(examples.stay)) / len(examples)),
    )
    positives, negatives = weight[0] @ outcome, weight[0] @ (1 - outcome)
    # Targets stop short of 0 and 1, so that a small, separable sample does not yield certainty.
    target = np.where(outcome == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    fitted = (
        logistic_fit(logits, target, weight, prior, _PULL)
        if prior
        else logistic_fit(logits, target, weight)
    )
    scale, shift = fitted[0] if fitted[0, 0] > 0 else (0, logit(target.mean()))
    scale, shift = float(np.float32(scale)), float(np.float32(shift))
    return Calibration(
        scale, shift, _alerts(sigmoid(scale * logits.astype(np.float64) + shift), outcome)
    )


def alert_rates(risk: np.ndarray, outcome: np.ndarray, threshold: float) -> tuple[float, float]:
    """Sensitivity and precision."""
    hits = float(outcome[risk >= threshold].sum())
    return hits / float(outcome.sum()), hits / max(int((risk >= threshold).sum()), 1)


def _alerts(risk: np.ndarray, outcome: np.ndarray) -> tuple[Alert, ...]:
    alerts = []
    for name, sensitivity in SENSITIVITIES.items():
        # Rounded down, so that the file holds no patient's own risk.
        threshold = float(
            np.floor(np.quantile(risk[outcome == 1], 1 - sensitivity, method="lower") * 1e4) / 1e4
        )
        alerts.append(Alert(name, threshold, *alert_rates(risk, outcome, threshold)))
    return tuple(alerts)
