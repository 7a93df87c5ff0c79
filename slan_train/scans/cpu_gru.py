"""`GruCell.recur` over a batch's stays in lockstep, and its backward pass, on the CPU.

Row t + 1 of `h` is the state after step t, and row 0 is zero. A step that measures nothing has
γ = 1, and gets z = 0 here, so it keeps the state.
"""

import numpy as np
from numba import njit

from .cpu_products import multiply
from .simd import Lanes, load, sigmoid, store, tanh, width

_serial = njit(cache=True, nogil=True, error_model="numpy")


@_serial
def forward(
    measured: np.ndarray,
    stay_bounds: np.ndarray,
    gates: np.ndarray,
    candidate: np.ndarray,
    drive: np.ndarray,
    gamma: np.ndarray,
    h_hat: np.ndarray,
    reset: np.ndarray,
    rz: np.ndarray,
    h_tilde: np.ndarray,
    h: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill the tape, from `h_hat` to `h`. See `_Tape` in gru.py for the arrays."""
    size = h.shape[1]
    stride = width(lanes)
    lengths = np.diff(stay_bounds)
    for position in range(lengths.max()):
        now = stay_bounds[:-1][lengths > position] + position
        for t in now:
            for j in range(0, size, stride):
                before = load(h, t if position else 0, j, lanes)
                store(h_hat, t, j, load(gamma, t, j, lanes) * before)
        multiply(h_hat, gates, 0, now, 0, len(now), rz, lanes)
        for t in now:
            for j in range(0, size, stride):
                r = sigmoid(load(rz, t, j, lanes) + load(drive, t, j, lanes))
                z = sigmoid(load(rz, t, size + j, lanes) + load(drive, t, size + j, lanes))
                store(rz, t, j, r)
                store(rz, t, size + j, z * measured[t, 0])
                store(reset, t, j, r * load(h_hat, t, j, lanes))
        multiply(reset, candidate, 0, now, 0, len(now), h_tilde, lanes)
        for t in now:
            for j in range(0, size, stride):
                new = tanh(load(h_tilde, t, j, lanes) + load(drive, t, 2 * size + j, lanes))
                z = load(rz, t, size + j, lanes)
                store(h_tilde, t, j, new)
                store(h, t + 1, j, (1 - z) * load(h_hat, t, j, lanes) + z * new)


@_serial
def backward(
    stay_bounds: np.ndarray,
    gates: np.ndarray,
    candidate: np.ndarray,
    d_h: np.ndarray,
    d_rz: np.ndarray,
    d_tilde: np.ndarray,
    d_gamma: np.ndarray,
    gamma: np.ndarray,
    h_hat: np.ndarray,
    reset: np.ndarray,
    rz: np.ndarray,
    h_tilde: np.ndarray,
    h: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill `d_gamma`, and `d_rz` and `d_tilde` with the gradients of logits.

    `gates` and `candidate` come transposed.
    """
    size = h.shape[1]
    stride = width(lanes)
    lengths = np.diff(stay_bounds)
    d_reset = np.empty_like(gamma)
    d_hat = np.empty_like(gamma)
    for position in range(lengths.max() - 1, -1, -1):
        now = stay_bounds[:-1][lengths > position] + position
        for t in now:
            for j in range(0, size, stride):
                d = load(d_h, t + 1, j, lanes)
                z = load(rz, t, size + j, lanes)
                new = load(h_tilde, t, j, lanes)
                old = load(h_hat, t, j, lanes)
                store(d_tilde, t, j, d * z * (1 - new * new))
                store(d_rz, t, size + j, d * (new - old) * z * (1 - z))
        multiply(d_tilde, candidate, 0, now, 0, len(now), d_reset, lanes)
        for t in now:
            for j in range(0, size, stride):
                d = load(d_reset, t, j, lanes) * load(reset, t, j, lanes)
                store(d_rz, t, j, d * (1 - load(rz, t, j, lanes)))
        multiply(d_rz, gates, 0, now, 0, len(now), d_hat, lanes)
        for t in now:
            before = t if position else 0
            for j in range(0, size, stride):
                d = load(d_h, t + 1, j, lanes) * (1 - load(rz, t, size + j, lanes))
                d += load(d_hat, t, j, lanes) + load(d_reset, t, j, lanes) * load(rz, t, j, lanes)
                store(d_gamma, t, j, d * load(h, before, j, lanes))
                store(d_h, before, j, load(d_h, before, j, lanes) + d * load(gamma, t, j, lanes))
