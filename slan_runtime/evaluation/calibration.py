"""From a model's logits to probabilities."""

import numpy as np


def sigmoid(logit: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logit)


def fit_calibration(logit: np.ndarray, outcome: np.ndarray) -> tuple[float, float]:
    """The (scale, shift) for which sigmoid(scale · logit + shift) fits the outcomes best.

    Targets stop just short of 0 and 1, as in Platt scaling, so that a small sample that happens to
    be separable does not yield certainty. A model that ranks worse than chance gets the base rate.
    """
    positives, negatives = outcome.sum(), (1 - outcome).sum()
    target = np.where(outcome == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    scale, shift = logistic_fit(logit, target)
    return (scale, shift) if scale > 0 else (0.0, float(np.log(target.mean() / (1 - target.mean()))))


def logistic_fit(x: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """Slope and intercept by Newton's method, which converges from a start at zero."""
    design = np.stack([x.astype(np.float64), np.ones(len(x))], axis=1)
    beta = np.zeros(2)
    for _ in range(50):
        fitted = sigmoid(design @ beta)
        curvature = (design.T * (fitted * (1 - fitted))) @ design + 1e-9 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (target - fitted))
        beta += step
        if np.abs(step).max() < 1e-9:
            break
    return float(beta[0]), float(beta[1])
