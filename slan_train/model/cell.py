"""The SLAN cell: an LSTM block per sensor, switched on only when that sensor is measured."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

Aggregation = Literal["mean", "max", "attention"]

WINDOW = 48.0
"""A cell counts time in 48ths of the trained window: hours, for the papers' data."""


class SlanCell(nn.Module):
    """Equations 2 and 5 to 8 of the paper, for S sensors at once.

    A sensor's features x end in a constant 1, so each bias b is a row of its weight matrix.
    """

    def __init__(
        self,
        sensors: int,
        features: int,
        hidden: int,
        time_size: int,
        aggregation: Aggregation,
        averaging: float = 0,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.aggregation = aggregation
        self.memory_shape = (sensors, hidden)
        # Periods from a few hours to beyond the window, whose length is 48 in the unit of Δ.
        omega = torch.logspace(0, -2, time_size).expand(sensors, -1)
        self.time2vec = nn.Parameter(torch.stack([omega, uniform(math.pi, sensors, time_size)], 1))
        """[S, 2, E]: ω over φ."""
        self.decay = nn.Parameter(_linear(sensors, time_size + features, 3 * hidden))
        """[S, E + F, 3H]: V over W and b, for γ1, γ2 and γ3 side by side."""
        self.gates = nn.Parameter(_linear(sensors, hidden + features, 4 * hidden))
        """[S, H + F, 4H]: U over W and b, for f, i, o and g side by side."""
        self.attention = (
            nn.Parameter(uniform(hidden**-0.5, hidden)) if aggregation == "attention" else None
        )
        self._start_as_averages(round(averaging * hidden))

    @torch.no_grad()
    def _start_as_averages(self, units: int) -> None:
        """Start these units as running means of x over 1 to 10 readings.

        Summaries of that kind are what classical models live on, and from random weights the cell
        is slow to find them. With its gates open, a unit is h = tanh(g) and g ≈ tanh(U h + W x).
        """
        # Views of those units' weights: [S, input, gate or γ, unit]. The last input is the bias.
        gates = self.gates.unflatten(2, (4, -1))[..., :units]
        decay = self.decay.unflatten(2, (3, -1))[..., :units]
        f_i_o = gates[:, :, :3]
        g = gates[:, :, 3]
        gamma1_gamma3 = decay[:, :, ::2]
        memory = 1 - torch.logspace(0, -1, units)

        f_i_o *= 0.3
        gamma1_gamma3 *= 0.3
        gates[:, -1] = torch.tensor([[0.0], [3.0], [3.0], [0.0]])
        gamma1_gamma3[:, -1] = 2.5
        g[:, : self.hidden] *= 0.1
        g[:, self.hidden :] *= 3 * (1 - memory).sqrt()
        unit = torch.arange(units)
        g[:, unit, unit] = memory / 0.89  # what γ1, γ3, i and o let through together

    def forward(
        self, x: Tensor, delta: Tensor, mask: Tensor, h: Tensor, c: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step: finite x [B, S, F], Δ and mask [B, S], h [B, S, H] and c [B, H].

        Inside, each vector is a column and the patients stand side by side, as in [S, H, B].
        onnxruntime then broadcasts along long rows, which makes a batch a fifth faster.
        """
        x, delta, h, c = map(_as_columns, (x, delta.unsqueeze(-1), h, c))
        switch = _as_columns(mask.to(c.dtype).unsqueeze(-1))

        omega, phi = self.time2vec.unsqueeze(-1).unbind(1)
        tau = torch.sin(omega * delta + phi)
        gamma1, gamma2, gamma3 = (self.decay.mT @ torch.cat([tau, x], 1)).tanh().chunk(3, 1)
        f, i, o, g = (self.gates.mT @ torch.cat([gamma1 * h, x], 1)).chunk(4, 1)

        kept = f.sigmoid() * c
        added = i.sigmoid() * g.tanh()
        c_m = kept + added * gamma2
        h_m = o.sigmoid() * torch.tanh(kept + added * gamma3)

        h = switch * h_m + (1 - switch) * h
        c = torch.where(switch.amax(0) > 0, self.aggregate(c_m, switch), c)
        return h.flatten(0, 1).T.unflatten(1, self.memory_shape), c.T

    def aggregate(self, c_m: Tensor, switch: Tensor) -> Tensor:
        """Summarise the measured sensors' c_m. With none, the result is finite and unused."""
        shut_out = 1e30 * (switch - 1)
        if self.aggregation == "max":
            return (c_m + shut_out).amax(0)
        if self.attention is None:
            weight = switch / switch.sum(0).clamp(min=1)
        else:
            weight = (self.attention.unsqueeze(0) @ c_m + shut_out).softmax(0)
        return (weight * c_m).sum(0)


def _as_columns(rows: Tensor) -> Tensor:
    """Turn [B, ...] into [..., B] by a 2-D transposition, which runtimes do fastest."""
    return rows.flatten(1).T.unflatten(0, rows.shape[1:])


def _linear(sensors: int, inputs: int, outputs: int) -> Tensor:
    return uniform(inputs**-0.5, sensors, inputs, outputs)


def uniform(bound: float, *shape: int) -> Tensor:
    """Draw a tensor uniformly from −bound to bound."""
    return torch.empty(shape).uniform_(-bound, bound)
