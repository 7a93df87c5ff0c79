"""Products of each sensor's rows with that sensor's own matrix, on the CPU.

Every output element is summed by one thread in one order, so no result depends on the number of
threads. Tiles are four rows high; a short last tile repeats its final row.
"""

import numpy as np
from numba import njit, prange

from .simd import Lanes, inlined, item, kernel, load, prefetch, store, width, zeros

_ROWS_IN_CACHE = 32


@njit(cache=True)
def assign_workers(bounds: np.ndarray, workers: int) -> np.ndarray:
    """Choose a worker for each range: the longest first, each to the one with least so far."""
    sizes = bounds[1:] - bounds[:-1]
    worker = np.zeros(len(sizes), np.int64)
    assigned = np.zeros(workers, np.int64)
    for job in np.argsort(-sizes):
        worker[job] = assigned.argmin()
        assigned[worker[job]] += sizes[job]
    return worker


@inlined
def multiply(
    x: np.ndarray,
    weight: np.ndarray,
    sensor: int,
    rows: np.ndarray,
    first: int,
    stop: int,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    """out[r] = x[r] @ weight[sensor] for r in rows[first:stop]; `weight` is [S · K, O]."""
    size = x.shape[1]
    last = stop - 1
    for n in range(first, stop, 4):
        r0 = rows[n]
        r1 = rows[min(n + 1, last)]
        r2 = rows[min(n + 2, last)]
        r3 = rows[min(n + 3, last)]
        for ahead in range(n + 4, min(n + 8, stop)):
            prefetch(x, rows[ahead])
            prefetch(out, rows[ahead])
        for j in range(0, out.shape[1], width(lanes)):
            a0 = a1 = a2 = a3 = zeros(lanes)
            for k in range(size):
                w = load(weight, sensor * size + k, j, lanes)
                a0 = a0 + item(x, r0, k) * w
                a1 = a1 + item(x, r1, k) * w
                a2 = a2 + item(x, r2, k) * w
                a3 = a3 + item(x, r3, k) * w
            store(out, r0, j, a0)
            store(out, r1, j, a1)
            store(out, r2, j, a2)
            store(out, r3, j, a3)


@kernel
def product(
    x: np.ndarray,
    weight: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
    worker: np.ndarray,
    workers: int,
    lanes: Lanes,
) -> None:
    """out[r] = x[r] @ weight[sensor of r] for every row, with the sensors shared among threads."""
    for thread in prange(workers):
        for sensor in range(len(worker)):
            if worker[sensor] == thread:
                multiply(x, weight, sensor, rows, bounds[sensor], bounds[sensor + 1], out, lanes)


@kernel
def transpose_top_rows(weight: np.ndarray, out: np.ndarray) -> None:
    """out[sensor] = the top rows of weight[sensor], transposed; several times faster than torch."""
    for sensor in prange(len(out)):
        for block in range(0, out.shape[1], 16):
            for k in range(out.shape[2]):
                for j in range(block, min(block + 16, out.shape[1])):
                    out[sensor, np.uintp(j), k] = weight[sensor, k, np.uintp(j)]


@kernel
def outer(
    x: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
    worker: np.ndarray,
    workers: int,
    lanes: Lanes,
) -> None:
    """out[sensor] = x[its rows].T @ y[its rows], stacked as [S · K, O]."""
    size = x.shape[1]
    # How many rows each tile prefetches, so that a block's tiles together fetch the next block.
    pace = 1 + _ROWS_IN_CACHE // (out.shape[1] // width(lanes) * ((size + 3) // 4))

    for thread in prange(workers):
        for sensor in range(len(worker)):
            if worker[sensor] != thread:
                continue
            top = sensor * size
            first = bounds[sensor]
            stop = bounds[sensor + 1]
            for block in range(first, max(stop, first + 1), _ROWS_IN_CACHE):
                ahead = block + _ROWS_IN_CACHE
                for j in range(0, out.shape[1], width(lanes)):
                    for k0 in range(0, size, 4):
                        k1 = min(k0 + 1, size - 1)
                        k2 = min(k0 + 2, size - 1)
                        k3 = min(k0 + 3, size - 1)
                        for _ in range(min(pace, stop - ahead, block + 2 * _ROWS_IN_CACHE - ahead)):
                            prefetch(x, rows[ahead])
                            prefetch(y, rows[ahead])
                            ahead += 1
                        a0 = a1 = a2 = a3 = zeros(lanes)
                        if block > first:
                            a0 = load(out, top + k0, j, lanes)
                            a1 = load(out, top + k1, j, lanes)
                            a2 = load(out, top + k2, j, lanes)
                            a3 = load(out, top + k3, j, lanes)
                        for n in range(block, min(block + _ROWS_IN_CACHE, stop)):
                            r = rows[n]
                            v = load(y, r, j, lanes)
                            a0 = a0 + item(x, r, k0) * v
                            a1 = a1 + item(x, r, k1) * v
                            a2 = a2 + item(x, r, k2) * v
                            a3 = a3 + item(x, r, k3) * v
                        store(out, top + k0, j, a0)
                        store(out, top + k1, j, a1)
                        store(out, top + k2, j, a2)
                        store(out, top + k3, j, a3)
