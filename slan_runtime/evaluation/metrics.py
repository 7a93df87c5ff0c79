"""Measures of how well risks match outcomes, with bootstrap intervals.

Outcomes and risks are [n] or [n, outputs]. A figure for several outputs is its mean over those
that have both classes, each against the rest.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..outcomes.task import Examples
from .logistic import logistic_fit, logit

RESAMPLES = 500
BINS = 10
_CELLS_AT_ONCE = 1_000_000

Figures = dict[str, np.ndarray]
Measure = Callable[[np.ndarray], Figures]
"""From [resamples, n] weights to each figure in each resample."""


def has_both_classes(outcome: np.ndarray, fewest: int = 1) -> bool:
    """In any output."""
    positives = outcome.sum(0, dtype=np.float64)
    return bool(np.any(np.minimum(positives, len(outcome) - positives) >= fewest))


def count_events(outcome: np.ndarray, stay: np.ndarray) -> int:
    """How many stays a figure rests on: those with the rarer class, of the rarest output."""
    columns = outcome.reshape(len(stay), -1).T
    counts = (min(_stays_per_class(column, stay)) for column in columns)
    return min(filter(None, counts), default=0)


def beats_chance(outcome: np.ndarray, score: np.ndarray, stay: np.ndarray) -> bool:
    """For one output, by the Mann-Whitney test at 2.5%. A stay's several hours count once."""
    negatives, positives = _stays_per_class(outcome, stay)
    if not (negatives and positives):
        return False
    error = np.sqrt((negatives + positives + 1) / (12 * negatives * positives))
    return bool(ranking(outcome, score)["auroc"] > 0.5 + 1.96 * error)


def _stays_per_class(outcome: np.ndarray, stay: np.ndarray) -> list[int]:
    return [len(np.unique(stay[outcome == value])) for value in (0, 1)]


def headline_rows(examples: Examples, rolling: bool) -> np.ndarray:
    """The examples of the last hour that has both outcomes; all of them, for a rolling outcome."""
    for time in [] if rolling else np.unique(examples.time)[::-1]:
        if has_both_classes(examples.value[examples.time == time]):
            return examples.time == time
    return np.ones(len(examples), bool)


def ranking(outcome: np.ndarray, score: np.ndarray) -> dict[str, float]:
    """AUROC, AUPRC as average precision, and the best min(sensitivity, precision)."""
    return _plain(_measure(outcome, score, ranking_only=True)(np.ones((1, len(score)))))


def figures(outcome: np.ndarray, risk: np.ndarray, *, exclusive: bool = False) -> dict[str, float]:
    """`ranking`, and how well the risks serve as probabilities; for classes, also accuracy."""
    return _plain(_measure(outcome, risk, exclusive=exclusive)(np.ones((1, len(risk)))))


def intervals(
    outcome: np.ndarray, risk: np.ndarray, patient: np.ndarray, **kind: bool
) -> dict[str, tuple[float, float]]:
    """Of each figure. `kind` is `exclusive`, or `ranking_only` for a score that is no risk."""
    return bootstrap(_measure(outcome, risk, **kind), patient)


def bootstrap(measure: Measure, patient: np.ndarray) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each figure, over seeded resamples of patients."""
    parts = list(map(measure, _resamples(patient)))
    bounds = {
        name: np.nanquantile(np.concatenate([part[name] for part in parts]), [0.025, 0.975])
        for name in parts[0]
    }
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def _resamples(patient: np.ndarray) -> Iterator[np.ndarray]:
    (owner, patients), random = pd.factorize(patient, sort=True), np.random.default_rng(0)
    chunks = min(RESAMPLES, 1 + RESAMPLES * len(owner) // _CELLS_AT_ONCE)
    for chunk in np.array_split(np.arange(RESAMPLES), chunks):
        draws = random.integers(len(patients), size=(len(chunk), len(patients)))
        counts = np.array([np.bincount(draw, minlength=len(patients)) for draw in draws], float)
        yield counts.take(owner, 1)


def _measure(
    outcome: np.ndarray, risk: np.ndarray, *, exclusive: bool = False, ranking_only: bool = False
) -> Measure:
    outcome, risk, outputs = outcome.reshape(len(risk), -1), risk.reshape(len(risk), -1), []
    for y, p in zip(outcome.T, risk.T, strict=True):
        if has_both_classes(y):
            order = np.argsort(-p, kind="stable")
            outputs.append((order, y[order].astype(float), p[order]))
    slopes = [
        0 if ranking_only else logistic_fit(logit(p), y, np.ones((1, len(p))))
        for _, y, p in outputs
    ]

    def measure(weight: np.ndarray) -> Figures:
        each = []
        # A resample may lack one class of an output, which then does not count in it.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            for (order, y, p), start in zip(outputs, slopes, strict=True):
                own = weight.take(order, 1)
                found = _ranking(y, p, own) | (
                    {} if ranking_only else _calibration(y, p, own, start)
                )
                each.append({name: found["auroc"] * 0 + figure for name, figure in found.items()})
            means = {name: np.nanmean([found[name] for found in each], 0) for name in each[0]}
        if exclusive:
            true = outcome.argmax(1)
            surprise = -np.log(risk[np.arange(len(risk)), true].clip(1e-7))
            means["accuracy"] = weight @ (risk.argmax(1) == true) / weight.sum(1)
            means["log_loss"] = weight @ surprise / weight.sum(1)
        return means

    return measure


def reliability(outcome: np.ndarray, risk: np.ndarray) -> list[tuple[float, float]]:
    """Mean risk and observed rate in each tenth of the risks."""
    parts = np.array_split(np.argsort(risk, kind="stable"), min(BINS, len(risk)))
    return [(float(risk[part].mean()), float(outcome[part].mean())) for part in parts]


def curves(
    outcome: np.ndarray, risk: np.ndarray, points: int = 100
) -> list[tuple[float, float, float]]:
    """Sensitivity, false positive rate and precision, from the highest threshold down."""
    order = np.argsort(-risk, kind="stable")
    true, false = (
        counts[0].cumsum()
        for counts in _counts(outcome[order], risk[order], np.ones((1, len(risk))))
    )
    shown = np.unique(
        np.searchsorted(true / true[-1] + false / false[-1], np.linspace(0, 2, points))
    )
    return [
        (
            float(true[i] / true[-1]),
            float(false[i] / false[-1]),
            float(true[i] / (true[i] + false[i])),
        )
        for i in shown
    ]


# These take examples by falling risk, and a row of weights for each resample.


def _counts(
    outcome: np.ndarray, score: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives at each distinct score."""
    starts = np.flatnonzero(run_starts(score))
    hits = np.add.reduceat(weight * outcome, starts, axis=1)
    return hits, np.add.reduceat(weight, starts, axis=1) - hits


def _ranking(outcome: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Figures:
    hits, misses = _counts(outcome, score, weight)
    true, false = hits.cumsum(1), misses.cumsum(1)
    precision, sensitivity = true / np.maximum(true + false, 1), true / true[:, -1:]
    return {
        "auroc": (misses * (true - hits / 2)).sum(1) / (true[:, -1] * false[:, -1]),
        "auprc": (hits * precision).sum(1) / true[:, -1],
        "min_sensitivity_precision": np.minimum(precision, sensitivity).max(1),
    }


def _calibration(
    outcome: np.ndarray, risk: np.ndarray, weight: np.ndarray, start: np.ndarray | float
) -> Figures:
    total, error = weight.sum(1), risk - outcome
    # Equal risks share a bin, so that the order of the examples does not matter.
    bins = np.flatnonzero(run_starts(np.searchsorted(-risk, -risk) * BINS // len(risk)))
    return {
        "brier": weight @ error**2 / total,
        "calibration_error": np.abs(np.add.reduceat(weight * error, bins, axis=1)).sum(1) / total,
        "calibration_slope": logistic_fit(logit(risk), outcome, weight, start=start)[:, 0],
    }


def _plain(figures: Figures) -> dict[str, float]:
    return {name: float(values[0]) for name, values in figures.items()}
