"""From a model's logits to probabilities."""

import numpy as np

from ..model_file.card import Calibration
from ..outcomes.task import Examples, Task
from .logistic import WEAK_PULL, logistic_fit, logit, sigmoid, softmax, softmax_fit
from .utility import UtilityScore

_PULL = 5.0
"""About the weight of forty stays: it steadies a fit on a small sample, and is soon outweighed."""


def calibrate(
    logits: np.ndarray,
    examples: Examples,
    task: Task,
    prior: Calibration | None,
    stakes: UtilityScore | None = None,
) -> Calibration:
    """Platt scaling of each output, or for classes one temperature and a shift each.

    The fit is drawn towards the `prior`, if there is reason to expect one. It has no alerts yet.
    """
    # A stay's several hours are far from independent, so together they count about once.
    outcome, weight = examples.value, len(np.unique(examples.stay)) / len(examples)
    if task.horizon and outcome.any():  # Few of a stay's hours are positive, but it is one event.
        weight = len(np.unique(examples.stay[outcome[:, 0] == 1])) / float(outcome.sum())
    centre = np.array([prior.scale, prior.shift]) if prior else np.zeros((2, outcome.shape[1]))
    fit = _temperature if task.exclusive else _platt
    fitted = fit(logits, outcome, weight, centre, _PULL if prior else WEAK_PULL)
    scale, shift = map(tuple, fitted.astype(np.float32).tolist())
    risk = calibrated(logits, Calibration(scale, shift, ()), task)[:, 0]
    return Calibration(scale, shift, (), stakes.best_threshold(risk) if stakes else None)


def uncalibrated(task: Task) -> Calibration:
    return Calibration((1.0,) * len(task.outputs), (0.0,) * len(task.outputs), ())


def calibrated(logits: np.ndarray, calibration: Calibration, task: Task) -> np.ndarray:
    """[n, outputs] risks, as the graph computes them."""
    adjusted = logits.astype(np.float64) * calibration.scale + calibration.shift
    return softmax(adjusted) if task.exclusive else sigmoid(adjusted)


# These two return [2, outputs] scales over shifts. Their targets stop short of 0 and 1, so that a
# small, separable sample does not yield certainty. What ranks worse than chance gets the base rate.


def _platt(
    logits: np.ndarray, outcome: np.ndarray, weight: float, centre: np.ndarray, pull: float
) -> np.ndarray:
    fits = []
    for x, y, own in zip(logits.T, outcome.T, centre.T, strict=True):
        positives, negatives = weight * y.sum(), weight * (1 - y).sum()
        target = np.where(y == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        fit = logistic_fit(x, target, np.full((1, len(x)), weight), tuple(own), pull)[0]
        fits.append(fit if fit[0] > 0 else (0, logit(target.mean())))
    return np.array(fits).T


def _temperature(
    logits: np.ndarray, outcome: np.ndarray, weight: float, centre: np.ndarray, pull: float
) -> np.ndarray:
    classes = outcome.shape[1]
    doubt = 1 / (weight * outcome @ outcome.sum(0) + 2)[:, None]
    target = outcome * (1 - doubt) + (1 - outcome) * doubt / (classes - 1)
    slope, *shift = softmax_fit(logits, target, weight, np.append(centre[0, 0], centre[1]), pull)
    return np.array([[max(slope, 0)] * classes, shift if slope > 0 else np.log(target.mean(0))])
