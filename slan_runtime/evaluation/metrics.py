"""Figures of how well risks match outcomes, with bootstrap intervals.

Outcomes and risks are [n] or [n, outputs]. Which figures there are is up to the outcome's kind.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..outcomes.kinds import BINARY, OutcomeKind
from ..outcomes.labels import Examples
from ..outcomes.measures import BINS, Measure, Ranked, has_both_classes, ranking_measure
from ..outcomes.splits import number_patients

RESAMPLES = 500
_CELLS_AT_ONCE = 1_000_000


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


class ReliabilityPoint(NamedTuple):
    """A point of a reliability diagram."""

    mean_risk: float
    observed: float


class CurvePoint(NamedTuple):
    """What one threshold gives, for the ROC and the precision-recall curve."""

    sensitivity: float
    false_positive_rate: float
    precision: float


def ranking(
    outcome: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None
) -> dict[str, float]:
    """Compute AUROC, AUPRC as average precision, and the best min(sensitivity, precision).

    `weight` tells how many examples each stands for, if they are a sample.

    >>> ranking(np.array([0, 1, 0, 1]), np.array([0.1, 0.3, 0.4, 0.8]))["auroc"]
    0.75
    """
    return _once(ranking_measure(outcome, score), np.ones(len(score)) if weight is None else weight)


def figures(outcome: np.ndarray, risk: np.ndarray, kind: OutcomeKind = BINARY) -> dict[str, float]:
    """Compute every figure by which this kind of outcome is evaluated."""
    return _once(kind.measure(outcome, risk), np.ones(len(risk)))


def intervals(
    outcome: np.ndarray, risk: np.ndarray, patient: np.ndarray, kind: OutcomeKind = BINARY
) -> dict[str, Interval]:
    """Compute the interval of each of the `figures`."""
    return bootstrap(kind.measure(outcome, risk), patient)


def bootstrap(measure: Measure, patient: np.ndarray) -> dict[str, Interval]:
    """Compute the 95% percentile interval of each figure, over seeded resamples of patients."""
    chunks = [measure(weight) for weight in _resamples(patient)]
    bounds = {}
    for name in chunks[0]:
        values = np.concatenate([chunk[name] for chunk in chunks])
        bounds[name] = Interval(*np.nanquantile(values, [0.025, 0.975]).tolist())
    return bounds


def _resamples(patient: np.ndarray) -> Iterator[np.ndarray]:
    """[resamples, examples] how often each example's patient was drawn, in chunks."""
    number = number_patients(patient)
    patients = number.max() + 1
    random = np.random.default_rng(0)
    chunks = min(RESAMPLES, 1 + RESAMPLES * len(number) // _CELLS_AT_ONCE)
    for chunk in np.array_split(np.arange(RESAMPLES), chunks):
        draws = random.integers(patients, size=(len(chunk), patients))
        counts = np.array([np.bincount(draw, minlength=patients) for draw in draws], float)
        yield counts.take(number, 1)


def _once(measure: Measure, weight: np.ndarray) -> dict[str, float]:
    return {name: float(value.item()) for name, value in measure(weight[None]).items()}


def count_events(outcome: np.ndarray, stay: np.ndarray) -> int:
    """Count the stays that a figure rests on: those with the rarer class, of the rarest output."""
    columns = outcome.reshape(len(stay), -1).T
    counts = [min(_stays_per_class(column, stay)) for column in columns]
    return min((count for count in counts if count), default=0)


def beats_chance(outcome: np.ndarray, score: np.ndarray, stay: np.ndarray) -> bool:
    """Whether one output ranks better than chance, by the Mann-Whitney test at 2.5%.

    A stay's several hours count once.
    """
    negatives, positives = _stays_per_class(outcome, stay)
    if not (negatives and positives):
        return False
    error = np.sqrt((negatives + positives + 1) / (12 * negatives * positives))
    return bool(ranking(outcome, score)["auroc"] > 0.5 + 1.96 * error)


def _stays_per_class(outcome: np.ndarray, stay: np.ndarray) -> list[int]:
    return [len(np.unique(stay[outcome == value])) for value in (0, 1)]


def headline_rows(examples: Examples, rolling: bool) -> np.ndarray:
    """Mark the examples on which the main figures are taken.

    They are those of the last hour that has both outcomes; for a rolling outcome, all.
    """
    if not rolling:
        for time in np.unique(examples.time)[::-1]:
            at_hour = examples.time == time
            if has_both_classes(examples.value[at_hour]):
                return at_hour
    return np.ones(len(examples), bool)


def reliability(outcome: np.ndarray, risk: np.ndarray) -> list[ReliabilityPoint]:
    """Compute the mean risk and the observed rate in each tenth of the risks."""
    bins = np.array_split(np.argsort(risk, kind="stable"), min(BINS, len(risk)))
    return [
        ReliabilityPoint(float(risk[rows].mean()), float(outcome[rows].mean())) for rows in bins
    ]


def curves(outcome: np.ndarray, risk: np.ndarray, points: int = 100) -> list[CurvePoint]:
    """Sample points evenly along the ROC curve, from the highest threshold down."""
    positives, negatives = Ranked.of(outcome, risk).counts(np.ones((1, len(risk))))
    true_positives = positives.cumsum()
    false_positives = negatives.cumsum()
    sensitivity = true_positives / true_positives[-1]
    false_positive_rate = false_positives / false_positives[-1]
    precision = true_positives / (true_positives + false_positives)
    shown = np.unique(np.searchsorted(sensitivity + false_positive_rate, np.linspace(0, 2, points)))
    table = np.column_stack([sensitivity, false_positive_rate, precision])
    return [CurvePoint(*row) for row in table[shown].tolist()]
