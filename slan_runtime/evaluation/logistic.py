"""From logits to probabilities, and regressions on a logit."""

import numpy as np

WEAK_PULL = 1e-3
"""It only keeps a fit finite."""


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def softmax(x: np.ndarray) -> np.ndarray:
    raised = np.exp(x - x.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


def logit(risk: np.ndarray) -> np.ndarray:
    risk = risk.clip(1e-7, 1 - 1e-7)
    return np.log(risk / (1 - risk))


def logistic_fit(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    centre: tuple[float, float] = (0, 0),
    pull: float = WEAK_PULL,
    start: np.ndarray | float = 0,
) -> np.ndarray:
    """[fits, 2] slope and intercept for each row of `weight`, drawn towards `centre` by `pull`.

    Newton's method converges from zero, and sooner from a `start` close to the result.
    """
    design = np.stack([x.astype(np.float64), np.ones(len(x))])
    squares = (design[:, None] * design).reshape(4, -1)
    beta = np.zeros((len(weight), 2)) + start
    for _ in range(30):
        fitted = sigmoid(beta @ design)
        curvature = ((weight * fitted * (1 - fitted)) @ squares.T).reshape(
            -1, 2, 2
        ) + pull * np.eye(2)
        gradient = (weight * (target - fitted)) @ design.T + pull * (centre - beta)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        beta += step
        if np.abs(step).max(initial=0) < 1e-6:
            break
    return beta


def softmax_fit(
    x: np.ndarray, target: np.ndarray, weight: float, centre: np.ndarray, pull: float
) -> np.ndarray:
    """For logits x [n, classes], one slope and then each class's intercept."""
    x, beta = x.astype(np.float64), np.zeros(len(centre))
    for _ in range(30):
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
            weight * curvature + pull * np.eye(len(beta)),
            weight * gradient + pull * (centre - beta),
        )
        beta += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break
    return beta
