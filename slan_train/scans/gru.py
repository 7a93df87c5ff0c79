"""A GRU over whole stays: its inputs for all steps at once, then the recurrence."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
    """Compute h [Q, H] at the read steps from scores [N]. `delta` turns hours into δ."""
    stay, position, step = batch.places()
    shape = len(stay), cell.memory_shape[0]
    cells = step, batch.sensor.long()
    x = score.new_zeros(shape).index_put_(cells, score)
    m = score.new_zeros(shape).index_put_(cells, torch.ones_like(score))
    before = _previous_steps(m, position)
    last = x.gather(0, before) * (position > 0)[:, None]
    delay = batch.time[:, None] - batch.time[before]
    drive, gamma = cell.drive(x, last, delta(delay), m)

    measured = m.amax(1, keepdim=True)
    if gamma is None:
        gamma = torch.ones_like(drive[:, : cell.hidden])
    else:
        gamma = gamma.where(measured > 0, 1)
    if fused:
        h = _Recurrence.apply(drive, gamma, cell.gates, cell.candidate, measured, batch.stay_bounds)
        return h.index_select(0, batch.read)

    stays = len(batch.stay_bounds) - 1

    def padded(rows: Tensor) -> Tensor:
        size = int(position.max()) + 1, stays, rows.shape[1]
        return rows.new_zeros(size).index_put((position, stay), rows)

    h = drive.new_zeros(stays, cell.hidden)
    states = []
    for drive_t, gamma_t, measured_t in zip(*map(padded, (drive, gamma, measured)), strict=True):
        h = cell.recur(drive_t, gamma_t, h).where(measured_t > 0, h)
        states.append(h)
    return torch.stack(states)[position[batch.read], stay[batch.read]]


def _previous_steps(m: Tensor, position: Tensor) -> Tensor:
    """For each step and sensor, find the last earlier step that measured it, from the mask [T, S].

    The stay's first step stands for none.
    """
    step = torch.arange(len(m), device=m.device)
    first = (step - position)[:, None]
    latest = torch.where(m > 0, step[:, None], first).T.contiguous().cummax(1).values.T
    before = torch.maximum(latest.roll(1, 0), first)
    before[0] = 0
    return before


class _Tape(NamedTuple):
    """The intermediate values of a forward pass over T steps, each [T, H] unless stated."""

    gamma: Tensor
    h_hat: Tensor
    """The decayed state, γ ⊙ h."""
    reset: Tensor
    """r ⊙ ĥ"""
    rz: Tensor
    """[T, 2H] the gates r and z."""
    h_tilde: Tensor
    h: Tensor
    """[1 + T, H] zeros, then the state after each step."""


class _Recurrence(torch.autograd.Function):
    """`GruCell.recur` over all steps, with the CPU's kernels."""

    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        gamma: Tensor,
        gates: Tensor,
        candidate: Tensor,
        measured: Tensor,
        stay_bounds: Tensor,
    ) -> Tensor:
        steps, size = gamma.shape
        tape = _Tape(
            gamma=gamma,
            h_hat=torch.empty_like(gamma),
            reset=torch.empty_like(gamma),
            rz=gamma.new_empty(steps, 2 * size),
            h_tilde=torch.empty_like(gamma),
            h=gamma.new_zeros(steps + 1, size),
        )
        arrays = _arrays(measured, stay_bounds, gates, candidate, drive, *tape)
        cpu_gru.forward(*arrays, lanes_for(size))
        ctx.save_for_backward(gates, candidate, stay_bounds, *tape)
        return tape.h[1:].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_h: Tensor) -> tuple[Tensor | None, ...]:
        gates, candidate, stay_bounds, *saved = ctx.saved_tensors
        tape = _Tape(*saved)
        d_rz = torch.empty_like(tape.rz)
        d_tilde = torch.empty_like(tape.h_tilde)
        d_gamma = torch.empty_like(tape.h_tilde)
        d_h = torch.cat([torch.zeros_like(d_h[:1]), d_h])
        arrays = _arrays(stay_bounds, gates.T, candidate.T, d_h, d_rz, d_tilde, d_gamma, *tape)
        cpu_gru.backward(*arrays, lanes_for(len(gates)))
        d_drive = torch.cat([d_rz, d_tilde], 1)
        return d_drive, d_gamma, tape.h_hat.T @ d_rz, tape.reset.T @ d_tilde, None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]
