"""Measures of how well risks match binary outcomes, with bootstrap intervals."""

import numpy as np
import pandas as pd

from ..timeline.arrays import run_starts
from ..timeline.labels import Examples
from .logistic import logistic_fit, logit

RESAMPLES = 500
BINS = 10
_CELLS_AT_ONCE = 1_000_000

Figures = dict[str, np.ndarray]


def has_both_classes(outcome: np.ndarray) -> bool:
    return bool(0 < outcome.sum() < len(outcome))


def headline_rows(examples: Examples, timed: bool) -> np.ndarray:
    """The examples of the last hour that has both outcomes; all of them, for labels that change."""
    for time in [] if timed else np.unique(examples.time)[::-1]:
        if has_both_classes(examples.value[examples.time == time]):
            return examples.time == time
    return np.ones(len(examples), bool)


def ranking(outcome: np.ndarray, score: np.ndarray) -> dict[str, float]:
    """AUROC, AUPRC as average precision, and the best min(sensitivity, precision)."""
    order = np.argsort(-score, kind="stable")
    return _plain(_ranking(outcome[order], score[order], np.ones((1, len(order)))))


def figures(outcome: np.ndarray, risk: np.ndarray) -> dict[str, float]:
    """`ranking`, and how well the risks serve as probabilities. Both classes must be present."""
    order = np.argsort(-risk, kind="stable")
    return _plain(_figures(outcome[order], risk[order], np.ones((1, len(order)))))


def intervals(
    outcome: np.ndarray, risk: np.ndarray, patient: np.ndarray, *, ranking_only: bool = False
) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each figure, over seeded resamples of patients."""
    order, measure = np.argsort(-risk, kind="stable"), _ranking if ranking_only else _figures
    outcome, risk, (owner, patients) = (
        outcome[order],
        risk[order],
        pd.factorize(patient[order], sort=True),
    )
    random, parts = np.random.default_rng(0), []
    for chunk in np.array_split(
        np.arange(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * len(risk) // _CELLS_AT_ONCE)
    ):
        draws = random.integers(len(patients), size=(len(chunk), len(patients)))
        weight = np.stack([np.bincount(draw, minlength=len(patients)) for draw in draws])[
            :, owner
        ].astype(float)
        both = (weight @ outcome > 0) & (weight @ (1 - outcome) > 0)
        parts.append(measure(outcome, risk, weight[both]))
    bounds = {
        name: np.quantile(np.concatenate([part[name] for part in parts]), [0.025, 0.975])
        for name in parts[0]
    }
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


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


def _figures(outcome: np.ndarray, risk: np.ndarray, weight: np.ndarray) -> Figures:
    total, error = weight.sum(1), risk - outcome
    # Equal risks share a bin, so that the order of the examples does not matter.
    bins = np.flatnonzero(run_starts(np.searchsorted(-risk, -risk) * BINS // len(risk)))
    return _ranking(outcome, risk, weight) | {
        "brier": weight @ error**2 / total,
        "calibration_error": np.abs(np.add.reduceat(weight * error, bins, axis=1)).sum(1) / total,
        "calibration_slope": logistic_fit(logit(risk), outcome, weight)[:, 0],
    }


def _plain(figures: Figures) -> dict[str, float]:
    return {name: float(values[0]) for name, values in figures.items()}
