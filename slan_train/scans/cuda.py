"""The `Kernels` of a fused scan on a GPU, in Triton."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ..model.cell import Aggregation
from . import cuda_products, cuda_recurrence
from .packing import Groups, Packed
from .tape import Gradients, Tape

# Measured on an H100. Unless it is told that it may use every register, the assembler keeps few
# loads in flight, and the recurrence takes nearly three times as long.
TUNING = {"R": 8, "UNROLL": 16, "num_warps": 8, "maxnreg": 255}


def product(x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    """Multiply each row of x [N, K] by its sensor's matrix in weight [S, K, O]."""
    sensors, size, columns = weight.shape
    out = x.new_empty(len(x), columns)
    blocks = _blocks(size, columns, rows=32)
    # The commonest sensor has several times the average's rows.
    shares = min(max(cdiv(4 * len(x), sensors * blocks["BLOCK_N"]), 1), 1024)
    grid = sensors, shares, cdiv(columns, blocks["BLOCK_O"])
    cuda_products.product[grid](x.contiguous(), weight, *groups, out, *weight.stride(), **blocks)
    return out


def outer(x: Tensor, y: Tensor, groups: Groups) -> Tensor:
    """Compute xᵀ y [S, K, O] over each sensor's rows of x [N, K] and y [N, O]."""
    out = x.new_empty(len(groups.bounds) - 1, x.shape[1], y.shape[1])
    blocks = _blocks(x.shape[1], y.shape[1], rows=64)
    grid = len(out), cdiv(x.shape[1], blocks["BLOCK_K"]), cdiv(y.shape[1], blocks["BLOCK_O"])
    cuda_products.outer[grid](x, y, *groups, out, **blocks)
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
    tape.u[:, len(attention) :] = x
    _recur(cuda_recurrence.forward, batch, weight, attention, aggregation, tape)


def backward(
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    dh: Tensor,
    dc: Tensor,
    tape: Tape,
) -> Gradients:
    """Run the backward pass; see `Kernels.backward`."""
    d_decay = torch.empty_like(tape.decay)
    d_gates = torch.empty_like(tape.gates)
    d_attention = attention.new_empty(len(batch.stay_bounds) - 1, len(attention))
    transposed = weight[:, : len(attention)].mT.contiguous()
    carried = torch.zeros_like(dh)
    gradients = (dh, dc, carried, d_decay, d_gates, d_attention)
    _recur(cuda_recurrence.backward, batch, transposed, attention, aggregation, tape, *gradients)
    return Gradients(d_decay, d_gates, d_attention.sum(0))


def _recur(
    kernel: Any,
    batch: Packed,
    weight: Tensor,
    attention: Tensor,
    aggregation: Aggregation,
    tape: Tape,
    *rest: Tensor,
) -> None:
    kernel[(len(batch.stay_bounds) - 1,)](
        *(batch.stay_bounds, batch.step_bounds, batch.sensor, batch.previous),
        *(weight, attention, *rest, *tape),
        K=tape.u.shape[1],
        H=len(attention),
        P=next_power_of_2(len(attention)),
        AGGREGATION=aggregation,
        enable_fp_fusion=True,
        **TUNING,
    )


def _blocks(size: int, columns: int, rows: int) -> dict[str, int]:
    """Choose the tile sizes of a product. Triton's `dot` needs sides of at least 16."""
    block = min(max(next_power_of_2(columns), 16), 64)
    return {
        "K": size,
        "COLUMNS": columns,
        "BLOCK_N": rows,
        "BLOCK_K": 16,
        "BLOCK_O": block,
        "enable_fp_fusion": True,
    }
