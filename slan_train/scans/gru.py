"""A GRU over whole stays: its inputs for all steps at once, then the recurrence."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..model.gru import GruCell
from . import cpu_gru
from .packing import Packed
from .simd import lanes_for


def hidden_states(
    cell: GruCell, score: Tensor, delta: Callable[[Tensor], Tensor], batch: Packed, *, fused: bool
) -> Tensor:
    """[Q, H] at the read steps, from scores [N]. `delta` gives δ for a delay in hours."""
    stay, position, step = batch.places()
    shape = len(stay), cell.memory_shape[0]
    cells, number = (step, batch.sensor.long()), torch.arange(len(stay), device=score.device)
    x, m = (score.new_zeros(shape).index_put_(cells, a) for a in (score, torch.ones_like(score)))
    # Each sensor's latest step before each step; the stay's first stands for none.
    first = (number - position)[:, None]
    latest = torch.where(m > 0, number[:, None], first).T.contiguous().cummax(1).values.T
    before = torch.maximum(latest.roll(1, 0), first)
    before[0] = 0
    last = x.gather(0, before) * (position > 0)[:, None]
    delay = batch.time[:, None] - batch.time[before]
    drive, gamma = cell.drive(x, last, delta(delay), m)
    measured = m.amax(1, keepdim=True)
    gamma = (
        torch.ones_like(drive[:, : cell.hidden]) if gamma is None else gamma.where(measured > 0, 1)
    )
    if fused:
        h = _Recurrence.apply(drive, gamma, cell.gates, cell.candidate, measured, batch.stay_bounds)
        return h.index_select(0, batch.read)

    def padded(rows: Tensor) -> Tensor:
        size = int(position.max()) + 1, len(batch.stay_bounds) - 1, rows.shape[1]
        return rows.new_zeros(size).index_put((position, stay), rows)

    states = [drive.new_zeros(len(batch.stay_bounds) - 1, cell.hidden)]
    for now, decay, on in zip(padded(drive), padded(gamma), padded(measured), strict=True):
        states.append(cell.recur(now, decay, states[-1]).where(on > 0, states[-1]))
    return torch.stack(states[1:])[position[batch.read], stay[batch.read]]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, drive: Tensor, gamma: Tensor, gates: Tensor, candidate: Tensor, *layout: Tensor
    ) -> Tensor:
        steps, size = gamma.shape
        h_hat, reset, h_tilde = (torch.empty_like(gamma) for _ in range(3))
        tape = [
            gamma,
            h_hat,
            reset,
            gamma.new_empty(steps, 2 * size),
            h_tilde,
            gamma.new_zeros(steps + 1, size),
        ]
        cpu_gru.forward(*_arrays(*layout, gates, candidate, drive, *tape), lanes_for(size))
        ctx.save_for_backward(gates, candidate, *layout, *tape)
        return tape[-1][1:].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidate, _, bounds, *tape = ctx.saved_tensors
        _, h_hat, reset, rz, h_tilde, _ = tape
        d_rz, d_tilde, d_gamma = map(torch.empty_like, (rz, h_tilde, h_tilde))
        d_h = torch.cat([torch.zeros_like(d_h[:1]), d_h])
        arrays = _arrays(bounds, gates.T, candidate.T, d_h, d_rz, d_tilde, d_gamma, *tape)
        cpu_gru.backward(*arrays, lanes_for(len(gates)))
        return torch.cat([d_rz, d_tilde], 1), d_gamma, h_hat.T @ d_rz, reset.T @ d_tilde, None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]
