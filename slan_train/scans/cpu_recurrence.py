"""The recurrence of `SlanCell` over the measured sensors only, and its backward pass, on the CPU.

Stays run in parallel. Row r + 1 of `h` and row t + 1 of `c` belong to reading r and step t, and
row 0 of both is the zero state. The mean is attention whose scores are all zero.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange

from .simd import Lanes, at_least, load, maximum, minimum, store, total, width, zeros

_inline = njit(forceinline=True, error_model="numpy")
_kernel = njit(cache=True, parallel=True, nogil=True, error_model="numpy")


@_inline
def _tanh(x: Any) -> Any:
    """A minimax rational fit on [−8, 8], within float32 rounding of tanh everywhere."""
    x = maximum(minimum(x, 8.0), -8.0)
    s = x * x
    p = 1.0 + s * (0.134437400108 + s * (3.57069463358e-3 + s * (2.18796446009e-5 + s * 1.52090969662e-8)))
    q = 1.0 + s * (0.467770678605 + s * (2.61610136744e-2 + s * (3.40980900914e-4 + s * 8.51384498835e-7)))
    return x * p / q


@_inline
def _sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * _tanh(0.5 * x)


@_inline
def _activations(gates: np.ndarray, decay: np.ndarray, r: int, j: int, size: int, lanes: Lanes) -> Any:
    """f, i, o, g, γ2 and γ3."""
    return (
        _sigmoid(load(gates, r, j, lanes)),
        _sigmoid(load(gates, r, size + j, lanes)),
        _sigmoid(load(gates, r, 2 * size + j, lanes)),
        _tanh(load(gates, r, 3 * size + j, lanes)),
        _tanh(load(decay, r, size + j, lanes)),
        _tanh(load(decay, r, 2 * size + j, lanes)),
    )


@_inline
def _project(u: np.ndarray, r: int, weight: np.ndarray, top: int, gates: np.ndarray, lanes: Lanes) -> None:
    size = gates.shape[1] // 4
    for j in range(0, size, width(lanes)):
        f = i = o = g = zeros(lanes)
        for k in range(u.shape[1]):
            a = u[r, k]
            f += a * load(weight, top + k, j, lanes)
            i += a * load(weight, top + k, size + j, lanes)
            o += a * load(weight, top + k, 2 * size + j, lanes)
            g += a * load(weight, top + k, 3 * size + j, lanes)
        store(gates, r, j, f)
        store(gates, r, size + j, i)
        store(gates, r, 2 * size + j, o)
        store(gates, r, 3 * size + j, g)


@_inline
def _project_back(gates: np.ndarray, r: int, weight: np.ndarray, top: int, out: np.ndarray, lanes: Lanes) -> None:
    size = gates.shape[1] // 4
    for j in range(0, size, width(lanes)):
        f, i = load(gates, r, j, lanes), load(gates, r, size + j, lanes)
        o, g = load(gates, r, 2 * size + j, lanes), load(gates, r, 3 * size + j, lanes)
        for k in range(size):
            dot = total(
                f * load(weight, top + k, j, lanes)
                + i * load(weight, top + k, size + j, lanes)
                + o * load(weight, top + k, 2 * size + j, lanes)
                + g * load(weight, top + k, 3 * size + j, lanes)
            )
            out[0, k] = out[0, k] + dot if j else dot


@_inline
def _softmax(share: np.ndarray, first: int, stop: int) -> None:
    highest, mass = share[first], np.float32(0)
    for r in range(first, stop):
        highest = max(highest, share[r])
    for r in range(first, stop):
        share[r] = math.exp(share[r] - highest)
        mass += share[r]
    for r in range(first, stop):
        share[r] /= mass


@_kernel
def forward(
    stay_bounds: np.ndarray, step_bounds: np.ndarray, sensor: np.ndarray, previous: np.ndarray,
    weight: np.ndarray, attention: np.ndarray, use_max: bool, x: np.ndarray,
    decay: np.ndarray, u: np.ndarray, gates: np.ndarray, c_m: np.ndarray, share: np.ndarray,
    h: np.ndarray, c: np.ndarray, worker: np.ndarray, workers: int, lanes: Lanes,
) -> None:
    size, stride = h.shape[1], width(lanes)
    for me in prange(workers):
        for stay in range(len(worker)):
            if worker[stay] != me:
                continue
            for step in range(stay_bounds[stay], stay_bounds[stay + 1]):
                first, stop = step_bounds[step], step_bounds[step + 1]
                before = step if step > stay_bounds[stay] else 0
                for r in range(first, stop):
                    for j in range(0, size, stride):
                        gamma1 = _tanh(load(decay, r, j, lanes))
                        store(u, r, j, gamma1 * load(h, previous[r] + 1, j, lanes))
                    for k in range(x.shape[1]):
                        u[r, size + k] = x[r, k]
                for r in range(first, stop):
                    _project(u, r, weight, sensor[r] * u.shape[1], gates, lanes)
                    score = zeros(lanes)
                    for j in range(0, size, stride):
                        f, i, o, g, gamma2, gamma3 = _activations(gates, decay, r, j, size, lanes)
                        kept, added = f * load(c, before, j, lanes), i * g
                        own = kept + added * gamma2
                        store(c_m, r, j, own)
                        store(h, r + 1, j, o * _tanh(kept + added * gamma3))
                        score += own * load(attention, 0, j, lanes)
                    share[r] = total(score)

                if first < stop:
                    _softmax(share, first, stop)
                for j in range(0, size, stride):
                    summary = load(c, before, j, lanes)
                    if first < stop:
                        summary = load(c_m, first, j, lanes) * (1 if use_max else share[first])
                    for r in range(first + 1, stop):
                        own = load(c_m, r, j, lanes)
                        summary = maximum(own, summary) if use_max else summary + share[r] * own
                    store(c, step + 1, j, summary)


@_kernel
def backward(
    stay_bounds: np.ndarray, step_bounds: np.ndarray, sensor: np.ndarray, previous: np.ndarray,
    weight: np.ndarray, attention: np.ndarray, use_max: bool, dh: np.ndarray, dc: np.ndarray,
    decay: np.ndarray, u: np.ndarray, gates: np.ndarray, c_m: np.ndarray, share: np.ndarray,
    h: np.ndarray, c: np.ndarray, worker: np.ndarray, workers: int, lanes: Lanes,
) -> None:
    """Overwrites `decay`, `gates` and `share` with the gradients of those logits.

    `dh` and `dc` come with the gradients from outside, and collect those from later steps.
    Their row 0 belongs to the zero state: all threads scribble on it, and nothing uses it.
    """
    size, stride = h.shape[1], width(lanes)
    for me in prange(workers):
        du, ties = np.empty((1, size), np.float32), np.empty((1, size), np.float32)
        for stay in range(len(worker)):
            if worker[stay] != me:
                continue
            for step in range(stay_bounds[stay + 1] - 1, stay_bounds[stay] - 1, -1):
                first, stop = step_bounds[step], step_bounds[step + 1]
                before = step if step > stay_bounds[stay] else 0
                for j in range(0, size, stride):
                    if first == stop:
                        store(dc, before, j, load(dc, before, j, lanes) + load(dc, step + 1, j, lanes))
                    elif use_max:
                        count = zeros(lanes)
                        for r in range(first, stop):
                            count += at_least(load(c_m, r, j, lanes), load(c, step + 1, j, lanes))
                        store(ties, 0, j, count)
                for r in range(first, stop):
                    weight_r, pull = share[r], zeros(lanes)
                    for j in range(0, size, stride):
                        pull += load(dc, step + 1, j, lanes) * (load(c_m, r, j, lanes) - load(c, step + 1, j, lanes))
                    share[r] = weight_r * total(pull)
                    for j in range(0, size, stride):
                        d_own = load(dc, step + 1, j, lanes)
                        if use_max:
                            won = at_least(load(c_m, r, j, lanes), load(c, step + 1, j, lanes))
                            d_own *= won / load(ties, 0, j, lanes)
                        else:
                            d_own = weight_r * d_own + share[r] * load(attention, 0, j, lanes)
                        f, i, o, g, gamma2, gamma3 = _activations(gates, decay, r, j, size, lanes)
                        summary, d_h = load(c, before, j, lanes), load(dh, r + 1, j, lanes)
                        squashed = _tanh(f * summary + i * g * gamma3)
                        d_inner = d_h * o * (1 - squashed * squashed)
                        d_kept, d_added = d_own + d_inner, d_own * gamma2 + d_inner * gamma3
                        store(dc, before, j, load(dc, before, j, lanes) + d_kept * f)
                        store(gates, r, j, d_kept * summary * f * (1 - f))
                        store(gates, r, size + j, d_added * g * i * (1 - i))
                        store(gates, r, 2 * size + j, d_h * squashed * o * (1 - o))
                        store(gates, r, 3 * size + j, d_added * i * (1 - g * g))
                        store(decay, r, size + j, d_own * i * g * (1 - gamma2 * gamma2))
                        store(decay, r, 2 * size + j, d_inner * i * g * (1 - gamma3 * gamma3))
                    _project_back(gates, r, weight, sensor[r] * u.shape[1], du, lanes)
                    for j in range(0, size, stride):
                        gamma1, d_u = _tanh(load(decay, r, j, lanes)), load(du, 0, j, lanes)
                        p = previous[r] + 1
                        store(decay, r, j, d_u * load(h, p, j, lanes) * (1 - gamma1 * gamma1))
                        store(dh, p, j, load(dh, p, j, lanes) + d_u * gamma1)
