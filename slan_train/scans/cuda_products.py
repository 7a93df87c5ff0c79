"""Products of each sensor's rows with that sensor's own matrix, in Triton.

Every output element is summed by one program in one order, with no atomics and no TF32, so a
seed gives the same weights each time. Grids depend on shapes alone: the host never reads a bound.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def product(
    x: tensor,
    weight: tensor,
    rows: tensor,
    bounds: tensor,
    out: tensor,
    sensor_stride: tensor,
    k_stride: tensor,
    o_stride: tensor,
    K: constexpr,
    COLUMNS: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    BLOCK_O: constexpr,
) -> None:
    """out[r] = x[r] @ weight[sensor of r], on a grid of (sensor, share of its rows, columns)."""
    sensor = tl.program_id(0).to(tl.int64)
    o = tl.program_id(2) * BLOCK_O + tl.arange(0, BLOCK_O)
    first = tl.load(bounds + sensor) + tl.program_id(1) * BLOCK_N
    stop = tl.load(bounds + sensor + 1)
    for start in range(first, stop, tl.num_programs(1) * BLOCK_N):
        n = start + tl.arange(0, BLOCK_N)
        r = tl.load(rows + n, n < stop, 0).to(tl.int64)[:, None]
        total = tl.zeros((BLOCK_N, BLOCK_O), tl.float32)
        for k0 in range(0, K, BLOCK_K):
            k = k0 + tl.arange(0, BLOCK_K)
            a = tl.load(x + r * K + k[None, :], (k < K)[None, :], 0.0)
            at = weight + sensor * sensor_stride + k[:, None] * k_stride + o[None, :] * o_stride
            b = tl.load(at, (k < K)[:, None] & (o < COLUMNS)[None, :], 0.0)
            total = tl.dot(a, b, total, input_precision="ieee")
        tl.store(
            out + r * COLUMNS + o[None, :], total, (n < stop)[:, None] & (o < COLUMNS)[None, :]
        )


@triton.jit
def outer(
    x: tensor,
    y: tensor,
    rows: tensor,
    bounds: tensor,
    out: tensor,
    K: constexpr,
    COLUMNS: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    BLOCK_O: constexpr,
) -> None:
    """out[sensor] = x[its rows].T @ y[its rows], on a grid of (sensor, rows, columns) of `out`."""
    sensor = tl.program_id(0).to(tl.int64)
    k = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)
    o = tl.program_id(2) * BLOCK_O + tl.arange(0, BLOCK_O)
    first = tl.load(bounds + sensor)
    stop = tl.load(bounds + sensor + 1)
    total = tl.zeros((BLOCK_K, BLOCK_O), tl.float32)
    for start in range(first, stop, BLOCK_N):
        n = start + tl.arange(0, BLOCK_N)
        r = tl.load(rows + n, n < stop, 0).to(tl.int64)
        a = tl.load(x + r[None, :] * K + k[:, None], (n < stop)[None, :] & (k < K)[:, None], 0.0)
        b = tl.load(
            y + r[:, None] * COLUMNS + o[None, :], (n < stop)[:, None] & (o < COLUMNS)[None, :], 0.0
        )
        total = tl.dot(a, b, total, input_precision="ieee")
    at = out + (sensor * K + k[:, None]) * COLUMNS + o[None, :]
    tl.store(at, total, (k < K)[:, None] & (o < COLUMNS)[None, :])
