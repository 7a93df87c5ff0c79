"""How well risks rank yes-or-no outcomes, and how well they serve as probabilities.

Each figure is computed under many weightings of the examples at once, which makes a bootstrap
quick. A figure for several outputs is its mean over those that have both classes.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import run_starts
from .logistic import logistic_fit, logit

BINS = 10

Figures = dict[str, np.ndarray]
"""Each figure's value in each resample."""
Measure = Callable[[np.ndarray], Figures]
"""Computes the figures from [resamples, examples] weights."""


class Ranked(NamedTuple):
    """One output's examples, from the highest score down."""

    order: np.ndarray
    """The position that each had before."""
    outcome: np.ndarray
    score: np.ndarray

    @classmethod
    def of(cls, outcome: np.ndarray, score: np.ndarray) -> "Ranked":
        """Sort examples by falling score."""
        order = np.argsort(-score, kind="stable")
        return cls(order, outcome[order].astype(float), score[order])

    def counts(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of the positives, and of the negatives, at each distinct score."""
        starts = np.flatnonzero(run_starts(self.score))
        positives = np.add.reduceat(weight * self.outcome, starts, axis=1)
        return positives, np.add.reduceat(weight, starts, axis=1) - positives


def has_both_classes(outcome: np.ndarray, fewest: int = 1) -> bool:
    """Whether any output has at least `fewest` positive and `fewest` negative examples."""
    positives = outcome.sum(0, dtype=np.float64)
    return bool(np.any(np.minimum(positives, len(outcome) - positives) >= fewest))


def ranking_measure(outcome: np.ndarray, score: np.ndarray) -> Measure:
    """Measure AUROC, AUPRC as average precision, and the best min(sensitivity, precision)."""
    outputs = _ranked_outputs(outcome, score)
    return lambda weight: _mean_over_outputs(
        [_ranking(output, weight.take(output.order, 1)) for output in outputs]
    )


def probability_measure(outcome: np.ndarray, risk: np.ndarray) -> Measure:
    """Measure the ranking, the Brier score, and the calibration error and slope."""
    outputs = _ranked_outputs(outcome, risk)
    unweighted = np.ones((1, len(risk)))
    fits = [logistic_fit(logit(output.score), output.outcome, unweighted) for output in outputs]

    def measure(weight: np.ndarray) -> Figures:
        per_output = []
        for output, fit in zip(outputs, fits, strict=True):
            ordered = weight.take(output.order, 1)
            per_output.append(_ranking(output, ordered) | _calibration(output, ordered, fit))
        return _mean_over_outputs(per_output)

    return measure


def _ranked_outputs(outcome: np.ndarray, score: np.ndarray) -> list[Ranked]:
    """The outputs that have both classes, from arrays that are [n] or [n, outputs]."""
    columns = zip(outcome.reshape(len(score), -1).T, score.reshape(len(score), -1).T, strict=True)
    return [Ranked.of(truth, scores) for truth, scores in columns if has_both_classes(truth)]


def _mean_over_outputs(per_output: list[Figures]) -> Figures:
    """A resample may lack one class of an output, which then does not count in it."""
    lacks_class = np.isnan([figures["auroc"] for figures in per_output])
    means = {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name in per_output[0]:
            values = np.where(lacks_class, np.nan, [figures[name] for figures in per_output])
            means[name] = np.nanmean(values, 0)
    return means


@np.errstate(invalid="ignore", divide="ignore")
def _ranking(output: Ranked, weight: np.ndarray) -> Figures:
    positives, negatives = output.counts(weight)
    true_positives = positives.cumsum(1)
    false_positives = negatives.cumsum(1)
    all_positives = true_positives[:, -1]
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    sensitivity = true_positives / all_positives[:, None]
    pairs_in_order = (negatives * (true_positives - positives / 2)).sum(1)
    return {
        "auroc": pairs_in_order / (all_positives * false_positives[:, -1]),
        "auprc": (positives * precision).sum(1) / all_positives,
        "min_sensitivity_precision": np.minimum(precision, sensitivity).max(1),
    }


@np.errstate(invalid="ignore", divide="ignore")
def _calibration(output: Ranked, weight: np.ndarray, start: np.ndarray) -> Figures:
    risk = output.score
    total = weight.sum(1)
    error = risk - output.outcome
    # Equal risks share a bin, so that the order of the examples does not matter.
    bins = np.flatnonzero(run_starts(np.searchsorted(-risk, -risk) * BINS // len(risk)))
    slope, _ = logistic_fit(logit(risk), output.outcome, weight, start=start).T
    return {
        "brier": weight @ error**2 / total,
        "calibration_error": np.abs(np.add.reduceat(weight * error, bins, axis=1)).sum(1) / total,
        "calibration_slope": slope,
    }
