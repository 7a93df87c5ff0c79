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
    kernels: Kernels

    def memories(
        self, cell: SlanCell, x: Tensor, delta: Tensor, batch: Packed
    ) -> tuple[Tensor, Tensor]:
        groups = Groups(batch.by_sensor, batch.sensor_bounds)
        timing = torch.stack([delta, torch.ones_like(delta)], 1)
        tau = _PerSensor.apply(None, timing, cell.time2vec, groups, self.kernels).sin()
        decay = _PerSensor.apply(tau, x, cell.decay, groups, self.kernels)
        return _Recurrence.apply(
            decay, cell.gates, cell.attention, x, cell.aggregation, batch, self.kernels
        )

    def per_sensor(self, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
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
        (x, weight), dy, dx = ctx.saved_tensors, dy.contiguous(), None
        if ctx.learned:
            dx = ctx.kernels.product(dy, weight[:, : ctx.learned].mT, ctx.groups)
        return dx, None, ctx.kernels.outer(x, dy, ctx.groups), None, None


class _Recurrence(torch.autograd.Function):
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
        rows, hidden, new = len(x), decay.shape[1] // 3, decay.new_empty
        h, c = new(rows + 1, hidden), new(len(batch.step_bounds), hidden)
        h[0] = c[0] = c[-1] = 0  # the last step may be padding, which no kernel writes
        tape = Tape(
            decay,
            new(rows, weight.shape[1]),
            new(rows, 4 * hidden),
            new(rows, hidden),
            new(rows),
            h,
            c,
        )
        scorer = decay.new_zeros(hidden) if attention is None else attention
        kernels.forward(batch, weight, scorer, aggregation, x, tape)
        ctx.save_for_backward(weight, scorer, *tape)
        ctx.aggregation, ctx.batch, ctx.kernels = aggregation, batch, kernels
        return h[1:].index_select(0, batch.visible), c[1:].index_select(0, batch.read)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_visible: Tensor, d_read: Tensor) -> tuple[Tensor | None, ...]:
        weight, scorer, *saved = ctx.saved_tensors
        tape, batch = Tape(*saved), ctx.batch
        dh, dc = torch.zeros_like(tape.h), torch.zeros_like(tape.c)
        dh[1:].index_copy_(0, batch.visible.long(), d_visible)
        dc[1:].index_copy_(0, batch.read.long(), d_read)
        d_decay, d_gates, d_attention = ctx.kernels.backward(
            batch, weight, scorer, ctx.aggregation, dh, dc, tape
        )
        d_weight = ctx.kernels.outer(tape.u, d_gates, Groups(batch.by_sensor, batch.sensor_bounds))
        return (
            d_decay,
            d_weight,
            d_attention if ctx.needs_input_grad[2] else None,
            None,
            None,
            None,
            None,
        )
