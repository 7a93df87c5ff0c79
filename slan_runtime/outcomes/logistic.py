"""From logits to probabilities, and regressions on a logit."""

import numpy as np

WEAK_PENALTY = 1e-3
"""An L2 penalty that only keeps a fit finite."""
_MOST_ITERATIONS = 30
_CONVERGED = 1e-6


def sigmoid(x: np.ndarray) -> np.ndarray:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def softmax(x: np.ndarray) -> np.ndarray:
    """Turn logits [n, classes] into probabilities that add up to 1 in each row."""
    raised = np.exp(x - x.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


def logit(risk: np.ndarray) -> np.ndarray:
    """The inverse of `sigmoid`, kept finite at 0 and 1."""
    risk = risk.clip(1e-7, 1 - 1e-7)
    return np.log(risk / (1 - risk))


def logistic_fit(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    prior: tuple[float, float] = (0, 0),
    penalty: float = WEAK_PENALTY,
    start: np.ndarray | float = 0,
) -> np.ndarray:
    """Fit a logistic regression on `x` for each row of `weight`: [fits, 2] slope and intercept.

    The L2 `penalty` draws each fit towards `prior`. Newton's method converges from zero, and
    sooner from a `start` close to the result.
    """
    design = np.stack([x.astype(np.float64), np.ones(len(x))])
    squares = (design[:, None] * design).reshape(4, -1)
    beta = np.zeros((len(weight), 2)) + start
    for _ in range(_MOST_ITERATIONS):
        fitted = sigmoid(beta @ design)
        variance = weight * fitted * (1 - fitted)
        curvature = (variance @ squares.T).reshape(-1, 2, 2) + penalty * np.eye(2)
        gradient = (weight * (target - fitted)) @ design.T + penalty * (prior - beta)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        beta += step
        if np.abs(step).max(initial=0) < _CONVERGED:
            break
    return beta


def softmax_fit(
    x: np.ndarray, target: np.ndarray, weight: float, prior: np.ndarray, penalty: float
) -> np.ndarray:
    """Fit a softmax regression on logits x [n, classes]: one slope, then each class's intercept."""
    x = x.astype(np.float64)
    beta = np.zeros(len(prior))
    for _ in range(_MOST_ITERATIONS):
        fitted = softmax(beta[0] * x + beta[1:])
        spread = x - (fitted * x).sum(1, keepdims=True)
        across = (fitted * spread).sum(0, keepdims=True)
        curvature = np.block(
            [
                [np.array([[(fitted * spread**2).sum()]]), across],
                [across.T, np.diag(fitted.sum(0)) - fitted.T @ fitted],
            ]
        )
        gradient = np.append(((target - fitted) * x).sum(), (target - fitted).sum(0))
        step = np.linalg.solve(
            weight * curvature + penalty * np.eye(len(beta)),
            weight * gradient + penalty * (prior - beta),
        )
        beta += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < _CONVERGED:
            break
    return beta
