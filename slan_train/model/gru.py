"""GRU-D, and the three plainer ways of giving a GRU a series with gaps (Che et al.)."""

from typing import Literal

import torch
from torch import Tensor, nn

from .cell import WINDOW, uniform

Variant = Literal["gru-d", "gru-mean", "gru-forward", "gru-simple"]


class GruCell(nn.Module):
    """A GRU whose inputs are scores, so the empirical mean x̃ that fills a gap is zero."""

    def __init__(self, sensors: int, hidden: int, variant: Variant) -> None:
        super().__init__()
        self.hidden = hidden
        self.variant = variant
        self.memory_shape = (sensors,)
        inputs = sensors * {"gru-d": 2, "gru-simple": 3}.get(variant, 1)
        self.inputs = nn.Linear(inputs, 3 * hidden)
        """W and V, with b, for r, z and h̃ side by side."""
        self.gates = nn.Parameter(uniform(hidden**-0.5, hidden, 2 * hidden))
        """U for r and z."""
        self.candidate = nn.Parameter(uniform(hidden**-0.5, hidden, hidden))
        if variant == "gru-d":
            # Positive, since a decay that starts at zero gets no gradient through max(0, ·).
            self.input_decay = nn.Parameter(torch.tensor([[0.02], [0.0]]).repeat(1, sensors))
            """[2, S]: the diagonal of W_γ over b_γ."""
            self.hidden_decay = nn.Linear(sensors, hidden)
            nn.init.uniform_(self.hidden_decay.weight, 0, 0.1 / sensors)
            nn.init.zeros_(self.hidden_decay.bias)

    def drive(
        self, x: Tensor, last: Tensor, delta: Tensor, m: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Compute what needs no hidden state: the input's part of the gates, and γ_h.

        Each argument is [B, S]. `last` is the sensor's previous reading, and `m` is 0 or 1.
        """
        # As a share of the window, δ has the scale of the other inputs that meet a full matrix.
        share = delta / WINDOW
        gamma_h = None
        if self.variant == "gru-d":
            last = last * _gamma(self.input_decay[0] * delta + self.input_decay[1])
            gamma_h = _gamma(self.hidden_decay(share))
        x_hat = m * x if self.variant == "gru-mean" else m * x + (1 - m) * last
        beside = {"gru-d": [m], "gru-simple": [m, share]}.get(self.variant, [])
        return self.inputs(torch.cat([x_hat, *beside], -1)), gamma_h

    def recur(self, drive: Tensor, gamma_h: Tensor | None, h: Tensor) -> Tensor:
        """Compute the next hidden state from h and the two results of `drive`."""
        h_hat = h if gamma_h is None else gamma_h * h
        for_gates, for_candidate = drive.split(2 * self.hidden, -1)
        r, z = torch.sigmoid(for_gates + h_hat @ self.gates).chunk(2, -1)
        h_tilde = torch.tanh(for_candidate + (r * h_hat) @ self.candidate)
        return (1 - z) * h_hat + z * h_tilde

    def forward(
        self, x: Tensor, delta: Tensor, mask: Tensor, last: Tensor, h: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step, as `SlanCell` takes it. The first feature of x [B, S, F] is the score."""
        x = x[..., 0]
        m = mask.to(h.dtype)

        updated = self.recur(*self.drive(x, last, delta, m), h)
        return m * x + (1 - m) * last, torch.where(m.amax(1, keepdim=True) > 0, updated, h)


def _gamma(rate: Tensor) -> Tensor:
    return torch.exp(-torch.relu(rate))
