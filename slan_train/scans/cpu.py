"""The CPU's `Kernels`."""

from collections.abc import Callable

import numba
import numpy as np
import torch
from torch import Tensor

from ..model.cell import Aggregation
from . import cpu_products, cpu_recurrence
from .packing import Groups, Packed
from .simd import Lanes, lanes_for
from .tape import Tape


def product(x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    out = x.new_empty(len(x), weight.shape[2])
    arrays = _arrays(x, weight, *groups, out)
    cpu_products.product(*arrays, *_plan(groups.bounds.numpy(), out.shape[1]))
    return out


def outer(x: Tensor, y: Tensor, groups: Groups) -> Tensor:
    out = x.new_empty(len(groups.bounds) - 1, x.shape[1], y.shape[1])
    arrays = _arrays(x, y, *groups, out)
    cpu_products.outer(*arrays, *_plan(groups.bounds.numpy(), y.shape[1]))
    return out


def transpose(weight: Tensor, rows: int) -> Tensor:
    out = weight.new_empty(len(weight), weight.shape[2], rows)
    cpu_products.transpose(weight.numpy(force=True), out.numpy())
    return out


def forward(
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    x: Tensor,
    tape: Tape,
) -> None:
    _recur(cpu_recurrence.forward, batch, weight, attention, aggregation, x, *tape)


def backward(
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    dh: Tensor,
    dc: Tensor,
    tape: Tape,
) -> tuple[Tensor, Tensor, Tensor]:
    _recur(
        cpu_recurrence.backward,
        batch,
        transpose(weight, dh.shape[1]),
        attention,
        aggregation,
        dh,
        dc,
        *tape,
    )
    torch.autograd.graph.increment_version(tape.gates)  # overwritten, so a second pass must raise
    rows = int(batch.step_bounds[-1]) if aggregation == "attention" else 0
    return tape.decay, tape.gates, tape.share[:rows] @ tape.c_m[:rows]


def _recur(
    kernel: Callable[..., None],
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    *rest: Tensor,
) -> None:
    layout = _arrays(batch.stay_bounds, batch.step_bounds, batch.sensor, batch.previous)
    plan = _plan(layout[1][layout[0]], len(attention))
    kernel(
        *layout,
        *_arrays(weight, attention[None]),
        aggregation == "max",
        aggregation == "attention",
        *_arrays(*rest),
        *plan,
    )


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    """With the sensors' matrices stacked as one."""
    arrays = (np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors)
    return [array.reshape(-1, array.shape[2]) if array.ndim == 3 else array for array in arrays]


def _plan(bounds: np.ndarray, columns: int) -> tuple[np.ndarray, int, Lanes]:
    workers = numba.get_num_threads()
    return cpu_products.deal(bounds, workers), workers, lanes_for(columns)
