"""From a model's logits to probabilities."""

import msgspec
import numpy as np

from ..model_file.card import Calibration
from ..outcomes.kinds import Affine
from ..outcomes.labels import Examples
from ..outcomes.logistic import WEAK_PENALTY
from ..outcomes.task import Task
from .utility import UtilityScore

_PRIOR_PENALTY = 5.0
"""About the weight of forty stays: it steadies a fit on a small sample, and is soon outweighed."""


def calibrate(
    logits: np.ndarray,
    examples: Examples,
    task: Task,
    prior: Calibration | None,
    utility: UtilityScore | None = None,
) -> Calibration:
    """Fit a calibration, without alerts, in the way of the outcome's kind.

    The fit is drawn towards the `prior`, if there is reason to expect one.
    """
    if prior:
        centre = Affine(np.array(prior.scale), np.array(prior.shift))
        penalty = _PRIOR_PENALTY
    else:
        centre = Affine(np.zeros(len(task.outputs)), np.zeros(len(task.outputs)))
        penalty = WEAK_PENALTY
    weight = _example_weight(examples, task)
    fitted = task.outcome_kind.fit_calibration(logits, examples.value, weight, centre, penalty)
    calibration = Calibration(_as_in_graph(fitted.scale), _as_in_graph(fitted.shift), alerts=())
    if utility is None:
        return calibration
    threshold = utility.best_threshold(calibrated(logits, calibration, task)[:, 0])
    return msgspec.structs.replace(calibration, utility_threshold=threshold)


def uncalibrated(task: Task) -> Calibration:
    """The calibration that leaves the logits as they are."""
    return Calibration((1.0,) * len(task.outputs), (0.0,) * len(task.outputs), alerts=())


def calibrated(logits: np.ndarray, calibration: Calibration, task: Task) -> np.ndarray:
    """Compute the [n, outputs] risks as the graph does."""
    return task.outcome_kind.link(logits.astype(np.float64) * calibration.scale + calibration.shift)


def _example_weight(examples: Examples, task: Task) -> float:
    """A stay's several hours are far from independent, so together they count about once."""
    if task.horizon and examples.value.any():
        # Few of a stay's hours are positive, but together they are one event.
        examples = examples[examples.value[:, 0] == 1]
    return len(np.unique(examples.stay)) / len(examples)


def _as_in_graph(numbers: np.ndarray) -> tuple[float, ...]:
    return tuple(numbers.astype(np.float32).tolist())
