"""The `Kernels` of a fused scan on the CPU, in Numba."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from ..model.cell import Aggregation
from . import cpu_products, cpu_recurrence
from .packing import Groups, Packed
from .simd import Lanes, lanes_for
from .tape import Gradients, Tape


class _Plan(NamedTuple):
    """The last three arguments of every parallel kernel."""

    worker: np.ndarray
    """The thread for each stay or sensor."""
    workers: int
    lanes: Lanes


def product(x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    """Multiply each row of x [N, K] by its sensor's matrix in weight [S, K, O]."""
    out = x.new_empty(len(x), weight.shape[2])
    arrays = _arrays(x, weight, *groups, out)
    cpu_products.product(*arrays, *_plan(groups.bounds.numpy(), out.shape[1]))
    return out


def outer(x: Tensor, y: Tensor, groups: Groups) -> Tensor:
    """Compute xᵀ y [S, K, O] over each sensor's rows of x [N, K] and y [N, O]."""
    out = x.new_empty(len(groups.bounds) - 1, x.shape[1], y.shape[1])
    arrays = _arrays(x, y, *groups, out)
    cpu_products.outer(*arrays, *_plan(groups.bounds.numpy(), y.shape[1]))
    return out


def transpose_top_rows(weight: Tensor, rows: int) -> Tensor:
    """Transpose the first `rows` rows of each sensor's matrix."""
    out = weight.new_empty(len(weight), weight.shape[2], rows)
    cpu_products.transpose_top_rows(weight.numpy(force=True), out.numpy())
    return out


def forward(
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    x: Tensor,
    tape: Tape,
) -> None:
    """Run the recurrence and fill the tape; see `Kernels.forward`."""
    _recur(cpu_recurrence.forward, batch, weight, attention, aggregation, x, *tape)


def backward(
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    dh: Tensor,
    dc: Tensor,
    tape: Tape,
) -> Gradients:
    """Run the backward pass, which overwrites the tape; see `Kernels.backward`."""
    transposed = transpose_top_rows(weight, dh.shape[1])
    _recur(cpu_recurrence.backward, batch, transposed, attention, aggregation, dh, dc, *tape)
    torch.autograd.graph.increment_version(tape.gates)  # overwritten, so a second pass must raise
    rows = int(batch.step_bounds[-1]) if aggregation == "attention" else 0
    return Gradients(tape.decay, tape.gates, tape.share[:rows] @ tape.c_m[:rows])


def _recur(
    kernel: Callable[..., None],
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    *rest: Tensor,
) -> None:
    stay_bounds, step_bounds = _arrays(batch.stay_bounds, batch.step_bounds)
    plan = _plan(step_bounds[stay_bounds], len(attention))
    kernel(
        stay_bounds,
        step_bounds,
        *_arrays(batch.sensor, batch.previous),
        *_arrays(weight, attention[None]),
        aggregation == "max",
        aggregation == "attention",
        *_arrays(*rest),
        *plan,
    )


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Convert tensors to contiguous arrays, stacking the sensors' matrices as one."""
    arrays = (np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors)
    return [array.reshape(-1, array.shape[2]) if array.ndim == 3 else array for array in arrays]


def _plan(bounds: np.ndarray, columns: int) -> _Plan:
    workers = numba.get_num_threads()
    return _Plan(cpu_products.assign_workers(bounds, workers), workers, lanes_for(columns))
