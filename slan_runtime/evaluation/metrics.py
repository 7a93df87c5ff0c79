"""Measures of how well risks match binary outcomes."""

import numpy as np

from ..timeline.arrays import run_starts


def ranking(outcome: np.ndarray, risk: np.ndarray) -> dict[str, float]:
    """AUROC, and AUPRC as average precision. Both classes must be present."""
    order = np.argsort(-risk, kind="stable")
    thresholds = np.flatnonzero(run_starts(risk[order]))
    hits = np.add.reduceat(outcome[order].astype(np.float64), thresholds)
    misses = np.diff(thresholds, append=len(risk)) - hits
    true, false = hits.cumsum(), misses.cumsum()
    return {
        "auroc": float((misses * (true - hits / 2)).sum() / (true[-1] * false[-1])),
        "auprc": float((hits * true / (true + false)).sum() / true[-1]),
    }


def has_both_classes(outcome: np.ndarray) -> bool:
    return 0 < outcome.sum() < len(outcome)
