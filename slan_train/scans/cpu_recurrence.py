"""The recurrence of `SlanCell` over the measured sensors only, and its backward pass, on the CPU.

A sensor's matrix is larger than the first-level cache, and fetching it costs more than using it.
But a reading's product with it needs only that sensor's previous memory, which is ready long
before the product is. So each thread takes its stays in lockstep and queues products by sensor;
when one is needed, the whole queue is worked off with one fetch.

The mean is attention whose scores are all zero.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange

from .cpu_products import multiply
from .simd import (
    Lanes,
    at_least,
    inlined,
    kernel,
    load,
    maximum,
    prefetch,
    sigmoid,
    store,
    tanh,
    total,
    width,
    zeros,
)

_AHEAD = 16
"""Rows by which fetching runs ahead of the backward pass."""


@inlined
def _squashed(logits: np.ndarray, r: int, j: int, is_gate: bool, lanes: Lanes) -> Any:
    """Apply the sigmoid or tanh to a vector of logits, in place for the backward pass."""
    x = load(logits, r, j, lanes)
    y = sigmoid(x) if is_gate else tanh(x)
    store(logits, r, j, y)
    return y


@njit
def _lockstep(stay_bounds: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """Order the stays' steps so that all stays advance together and end together.

    Each row of the result [steps, 2] is a step, and the row of `c` that comes before it.
    """
    lengths = stay_bounds[stays + 1] - stay_bounds[stays]
    order = np.empty((lengths.sum(), 2), np.int64)
    taken = np.zeros(len(stays), np.int64)
    count = 0
    longest = lengths.max() if len(stays) else 0
    for tick in range(1, longest + 1):
        for n in range(len(stays)):
            if (taken[n] + 1) * longest <= tick * lengths[n]:
                step = stay_bounds[stays[n]] + taken[n]
                order[count, 0] = step
                order[count, 1] = step if taken[n] else 0
                taken[n] += 1
                count += 1
    return order


@inlined
def _enqueue(r: int, m: int, queue: np.ndarray, ends: np.ndarray) -> None:
    queue[ends[m]] = r
    ends[m] += 1


@inlined
def _summarise(
    first: int,
    stop: int,
    share: np.ndarray,
    c_m: np.ndarray,
    use_max: bool,
    c: np.ndarray,
    row: int,
    lanes: Lanes,
) -> None:
    """Aggregate the c_m of a step's rows into c[row], turning `share` from scores to weights."""
    highest = share[first]
    mass = np.float32(0)
    for r in range(first, stop):
        highest = max(highest, share[r])
    for r in range(first, stop):
        share[r] = 1 if share[r] == highest else math.exp(share[r] - highest)
        mass += share[r]
    for r in range(first, stop):
        share[r] /= mass
    for j in range(0, c.shape[1], width(lanes)):
        summary = load(c_m, first, j, lanes) * (1 if use_max else share[first])
        for r in range(first + 1, stop):
            proposal = load(c_m, r, j, lanes)
            summary = maximum(proposal, summary) if use_max else summary + share[r] * proposal
        store(c, row, j, summary)


@kernel
def forward(
    stay_bounds: np.ndarray,
    step_bounds: np.ndarray,
    sensor: np.ndarray,
    previous: np.ndarray,
    weight: np.ndarray,
    attention: np.ndarray,
    use_max: bool,
    use_attention: bool,
    x: np.ndarray,
    decay: np.ndarray,
    u: np.ndarray,
    gates: np.ndarray,
    c_m: np.ndarray,
    share: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
    worker: np.ndarray,
    workers: int,
    lanes: Lanes,
) -> None:
    """Fill the tape, from `decay` to `c`. See `Tape` and `Layout` for the arrays.

    `weight` is each sensor's U over W, stacked as [S · (H + F), 4H].
    """
    size = h.shape[1]
    stride = width(lanes)
    sensors = len(weight) // u.shape[1]
    following = np.empty_like(previous)
    waiting = np.ones(len(previous), np.bool_)
    for thread in prange(workers):
        stays = np.flatnonzero(worker == thread)
        queue = np.empty(sensors * len(stays), np.int32)
        ends = np.arange(sensors) * len(stays)
        for stay in stays:
            for r in range(step_bounds[stay_bounds[stay]], step_bounds[stay_bounds[stay + 1]]):
                following[r] = -1
                if previous[r] < 0:
                    _enqueue(r, sensor[r], queue, ends)
                else:
                    following[previous[r]] = r

        order = _lockstep(stay_bounds, stays)
        for turn in range(len(order)):
            step = order[turn, 0]
            before = order[turn, 1]
            first = step_bounds[step]
            stop = step_bounds[step + 1]
            for r in range(first, stop):
                m = sensor[r]
                if waiting[r]:
                    for n in range(m * len(stays), ends[m]):
                        q = queue[n]
                        waiting[q] = False
                        for j in range(0, size, stride):
                            gamma1 = _squashed(decay, q, j, False, lanes)
                            store(u, q, j, gamma1 * load(h, previous[q] + 1, j, lanes))
                        for k in range(x.shape[1]):
                            u[q, size + k] = x[q, k]
                    multiply(u, weight, m, queue, m * len(stays), ends[m], gates, lanes)
                    ends[m] = m * len(stays)

                score = zeros(lanes)
                for j in range(0, size, stride):
                    f = _squashed(gates, r, j, True, lanes)
                    i = _squashed(gates, r, size + j, True, lanes)
                    o = _squashed(gates, r, 2 * size + j, True, lanes)
                    g = _squashed(gates, r, 3 * size + j, False, lanes)
                    gamma2 = _squashed(decay, r, size + j, False, lanes)
                    gamma3 = _squashed(decay, r, 2 * size + j, False, lanes)
                    kept = f * load(c, before, j, lanes)
                    added = i * g
                    proposal = kept + added * gamma2
                    store(c_m, r, j, proposal)
                    store(h, r + 1, j, o * tanh(kept + added * gamma3))
                    score += proposal * load(attention, 0, j, lanes)
                share[r] = total(score) if use_attention else 0
                if following[r] >= 0:
                    _enqueue(following[r], m, queue, ends)
                    prefetch(decay, following[r])
                    prefetch(gates, following[r])

            if first < stop:
                _summarise(first, stop, share, c_m, use_max, c, step + 1, lanes)
            else:
                for j in range(0, size, stride):
                    store(c, step + 1, j, load(c, before, j, lanes))


@kernel
def backward(
    stay_bounds: np.ndarray,
    step_bounds: np.ndarray,
    sensor: np.ndarray,
    previous: np.ndarray,
    transposed: np.ndarray,
    attention: np.ndarray,
    use_max: bool,
    use_attention: bool,
    dh: np.ndarray,
    dc: np.ndarray,
    decay: np.ndarray,
    u: np.ndarray,
    gates: np.ndarray,
    c_m: np.ndarray,
    share: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
    worker: np.ndarray,
    workers: int,
    lanes: Lanes,
) -> None:
    """Replace `decay`, `gates` and `share` with the gradients of their logits.

    `transposed` is each sensor's U, stacked as [S · 4H, H].
    """
    size = h.shape[1]
    stride = width(lanes)
    sensors = len(transposed) // gates.shape[1]
    du = dh[1:]  # A row's own place in `dh` is spent by then, and still in the cache.
    waiting = np.zeros(len(previous), np.bool_)
    for thread in prange(workers):
        stays = np.flatnonzero(worker == thread)
        queue = np.empty(sensors * len(stays), np.int32)
        ends = np.arange(sensors) * len(stays)
        ties = np.empty((1, size), np.float32)
        order = _lockstep(stay_bounds, stays)
        for turn in range(len(order) - 1, -1, -1):
            step = order[turn, 0]
            before = order[turn, 1]
            first = step_bounds[step]
            stop = step_bounds[step + 1]
            for j in range(0, size, stride):
                if first == stop:
                    store(dc, before, j, load(dc, before, j, lanes) + load(dc, step + 1, j, lanes))
                elif use_max:
                    count = zeros(lanes)
                    for r in range(first, stop):
                        count += at_least(load(c_m, r, j, lanes), load(c, step + 1, j, lanes))
                    store(ties, 0, j, count)

            for r in range(first, stop):
                m = sensor[r]
                prefetched = max(r - _AHEAD, 0)
                prefetch(gates, prefetched)
                prefetch(decay, prefetched)
                if use_attention or use_max:
                    prefetch(c_m, prefetched)
                if waiting[r]:
                    multiply(gates, transposed, m, queue, m * len(stays), ends[m], du, lanes)
                    for n in range(m * len(stays), ends[m]):
                        q = queue[n]
                        p = previous[q] + 1
                        waiting[p - 1] = False
                        for j in range(0, size, stride):
                            gamma1 = load(decay, q, j, lanes)
                            d_u = load(du, q, j, lanes)
                            store(decay, q, j, d_u * load(h, p, j, lanes) * (1 - gamma1 * gamma1))
                            store(dh, p, j, load(dh, p, j, lanes) + d_u * gamma1)
                    ends[m] = m * len(stays)

                row_share = share[r]
                d_share = zeros(lanes)
                for j in range(0, size if use_attention else 0, stride):
                    excess = load(c_m, r, j, lanes) - load(c, step + 1, j, lanes)
                    d_share += load(dc, step + 1, j, lanes) * excess
                share[r] = row_share * total(d_share)
                for j in range(0, size, stride):
                    d_proposal = load(dc, step + 1, j, lanes)
                    if use_max:
                        won = at_least(load(c_m, r, j, lanes), load(c, step + 1, j, lanes))
                        d_proposal *= won / load(ties, 0, j, lanes)
                    else:
                        d_proposal = row_share * d_proposal + share[r] * load(
                            attention, 0, j, lanes
                        )
                    f = load(gates, r, j, lanes)
                    i = load(gates, r, size + j, lanes)
                    o = load(gates, r, 2 * size + j, lanes)
                    g = load(gates, r, 3 * size + j, lanes)
                    gamma2 = load(decay, r, size + j, lanes)
                    gamma3 = load(decay, r, 2 * size + j, lanes)
                    summary = load(c, before, j, lanes)
                    d_h = load(dh, r + 1, j, lanes)
                    squashed = tanh(f * summary + i * g * gamma3)
                    d_inner = d_h * o * (1 - squashed * squashed)
                    d_kept = d_proposal + d_inner
                    d_added = d_proposal * gamma2 + d_inner * gamma3
                    store(dc, before, j, load(dc, before, j, lanes) + d_kept * f)
                    store(gates, r, j, d_kept * summary * f * (1 - f))
                    store(gates, r, size + j, d_added * g * i * (1 - i))
                    store(gates, r, 2 * size + j, d_h * squashed * o * (1 - o))
                    store(gates, r, 3 * size + j, d_added * i * (1 - g * g))
                    store(decay, r, size + j, d_proposal * i * g * (1 - gamma2 * gamma2))
                    store(decay, r, 2 * size + j, d_inner * i * g * (1 - gamma3 * gamma3))
                    if previous[r] < 0:
                        store(decay, r, j, zeros(lanes))
                if previous[r] >= 0:
                    _enqueue(r, m, queue, ends)
                    waiting[previous[r]] = True
