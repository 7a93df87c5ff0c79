"""The packed scan as differentiable torch operations, on any device's kernels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..model.cell import Aggregation, SlanCell
from .packing import Groups, Packed
from .tape import Kernels, Tape


@dataclass(frozen=True)
class FusedScan:
    """The `Scan` that computes only measured sensors, with one device's kernels."""

    kernels: Kernels

    def memories(
        self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed
    ) -> tuple[Tensor, Tensor]:
        """Compute h [V, H] of the visible rows and c [Q, H] of the read steps."""
        groups = Groups(batch.by_sensor, batch.sensor_bounds)
        timing = torch.stack([delta, torch.ones_like(delta)], 1)
        tau = _PerSensor.apply(None, timing, cell.time2vec, groups, self.kernels).sin()
        decay = _PerSensor.apply(tau, x, cell.decay, groups, self.kernels)
        return _Recurrence.apply(
            decay, cell.gates, cell.attention, x, cell.aggregation, batch, self.kernels
        )

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
        """Multiply each row of x [N, K] by its sensor's matrix in weight [S, K, O]."""
        return _PerSensor.apply(x, None, weight, groups, self.kernels)


class _PerSensor(torch.autograd.Function):
    """[learned, data] @ weight[sensor] for each row. Data needs no gradient, and gets none."""

    @staticmethod
    def forward(
        ctx: Any,
        learned: Tensor | None,
        data: Tensor | None,
        weight: Tensor,
        groups: Groups,
        kernels: Kernels,
    ) -> Tensor:
        parts = [part for part in (learned, data) if part is not None]
        x = torch.cat(parts, 1) if len(parts) > 1 else parts[0].contiguous()
        ctx.save_for_backward(x, weight)
        ctx.groups = groups
        ctx.kernels = kernels
        ctx.learned = 0 if learned is None else learned.shape[1]
        return kernels.product(x, weight, groups)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dy = dy.contiguous()
        dx = None
        if ctx.learned:
            dx = ctx.kernels.product(dy, weight[:, : ctx.learned].mT, ctx.groups)
        return dx, None, ctx.kernels.outer(x, dy, ctx.groups), None, None


class _Recurrence(torch.autograd.Function):
    """The recurrence of `SlanCell`, from the logits of its decays to what the head reads."""

    @staticmethod
    def forward(
        ctx: Any,
        decay: Tensor,
        weight: Tensor,
        attention: Tensor | None,
        x: Tensor,
        aggregation: Aggregation,
        batch: Packed,
        kernels: Kernels,
    ) -> tuple[Tensor, Tensor]:
        rows = len(x)
        hidden = decay.shape[1] // 3
        h = decay.new_empty(rows + 1, hidden)
        c = decay.new_empty(len(batch.step_bounds), hidden)
        h[0] = c[0] = c[-1] = 0  # the last step may be padding, which no kernel writes
        tape = Tape(
            decay=decay,
            u=decay.new_empty(rows, weight.shape[1]),
            gates=decay.new_empty(rows, 4 * hidden),
            c_m=decay.new_empty(rows, hidden),
            share=decay.new_empty(rows),
            h=h,
            c=c,
        )
        ctx.has_attention = attention is not None
        if attention is None:
            attention = decay.new_zeros(hidden)
        kernels.forward(batch, weight, attention, aggregation, x, tape)
        ctx.save_for_backward(weight, attention, *tape)
        ctx.aggregation = aggregation
        ctx.batch = batch
        ctx.kernels = kernels
        return h[1:].index_select(0, batch.visible), c[1:].index_select(0, batch.read)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_visible: Tensor, d_read: Tensor) -> tuple[Tensor | None, ...]:
        weight, attention, *saved = ctx.saved_tensors
        tape = Tape(*saved)
        batch = ctx.batch
        dh = torch.zeros_like(tape.h)
        dc = torch.zeros_like(tape.c)
        dh[1:].index_copy_(0, batch.visible.long(), d_visible)
        dc[1:].index_copy_(0, batch.read.long(), d_read)
        gradients = ctx.kernels.backward(batch, weight, attention, ctx.aggregation, dh, dc, tape)
        groups = Groups(batch.by_sensor, batch.sensor_bounds)
        d_weight = ctx.kernels.outer(tape.u, gradients.gates, groups)
        d_attention = gradients.attention if ctx.has_attention else None
        return gradients.decay, d_weight, d_attention, None, None, None, None
