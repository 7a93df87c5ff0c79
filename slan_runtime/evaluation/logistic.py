"""The logistic function, and a regression on one variable."""

import numpy as np


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def logit(risk: np.ndarray) -> np.ndarray:
    risk = risk.clip(1e-7, 1 - 1e-7)
    return np.log(risk / (1 - risk))


def logistic_fit(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    centre: tuple[float, float] = (0, 0),
    pull: float = 1e-3,
) -> np.ndarray:
    """[fits, 2] slope and intercept for each row of `weight`, drawn towards `centre` by `pull`.

    Newton's method converges from a start at zero; the default pull only keeps a fit finite.
    """
    design = np.stack([x.astype(np.float64), np.ones(len(x))])
    squares = (design[:, None] * design).reshape(4, -1)
    beta = np.zeros((len(weight), 2))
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
