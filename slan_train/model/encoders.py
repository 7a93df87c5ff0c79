"""Compact forms of three models that read a whole stay at once and give one summary of it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .cell import WINDOW

Name = Literal["ip-nets", "transformer", "seft"]


class Readings(NamedTuple):
    """Those of B stays, each field [N]. Time is in the unit of Δ, and `position` counts steps."""

    stay: Tensor
    position: Tensor
    time: Tensor
    sensor: Tensor
    score: Tensor


class Encoder(nn.Module):
    """`forward(readings, B)` gives [B, H]."""

    memory_shape = ()


class IpNets(Encoder):
    """Shukla and Marlin's interpolation onto a regular grid, and a GRU; no reconstruction loss."""

    _POINTS, _SHARPER = 11, 10

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.bandwidth = nn.Parameter(torch.full((sensors,), -3.0))
        self.mixing = nn.Parameter(torch.eye(sensors))
        self.gru = nn.GRU(3 * sensors, hidden, batch_first=True)

    def forward(self, readings: Readings, stays: int) -> Tensor:
        sensors, time = len(self.mixing), readings.time
        series, count = readings.stay * sensors + readings.sensor, stays * sensors
        points = torch.linspace(0, WINDOW, self._POINTS, device=time.device)
        distance = (points - time[:, None]) ** 2
        nearest = _least(distance, series, count)
        excess = distance - nearest[series]
        alpha = nn.functional.softplus(self.bandwidth).repeat(stays)[:, None]

        def interpolant(alpha: Tensor) -> tuple[Tensor, Tensor]:
            # Terms below e⁻³⁰ change nothing, and would be slow denormals.
            weight = (-alpha.index_select(0, series) * excess).clamp(min=-30).exp()
            mass = _sums(weight, series, count)
            mean = _sums(weight * readings.score[:, None], series, count) / mass.clamp(min=1)
            intensity = mass * (-alpha * nearest).clamp(min=-30).exp()
            return mean.view(stays, sensors, -1).mT, intensity.view(stays, sensors, -1).mT

        (smooth, intensity), (sharp, _) = interpolant(alpha), interpolant(self._SHARPER * alpha)
        level = smooth.mean(1, keepdim=True)
        share = intensity / (intensity.sum(2, keepdim=True) + 1e-6)
        across = (share * (smooth - level)) @ self.mixing + level
        return self.gru(torch.cat([across, sharp - across, intensity], 2))[1][0]


class Transformer(Encoder):
    """A token per step, of its values and its mask; two layers of two heads; then the mean."""

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.sensors, self.embedding = sensors, nn.Linear(2 * sensors + _WAVES, hidden)
        layer = nn.TransformerEncoderLayer(
            hidden, 2 - hidden % 2, 2 * hidden, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(
            layer, 2, nn.LayerNorm(hidden), enable_nested_tensor=False
        )

    def forward(self, readings: Readings, stays: int) -> Tensor:
        shape = stays, int(readings.position.max()) + 1
        token = readings.stay, readings.position
        value, mask = readings.score.new_zeros(2, *shape, self.sensors)
        value[(*token, readings.sensor)], mask[(*token, readings.sensor)] = readings.score, 1
        time, real = value.new_zeros(shape).index_put_(token, readings.time), mask.amax(2)
        tokens = self.embedding(torch.cat([value, mask, _waves(time)], 2))
        states = self.layers(tokens, src_key_padding_mask=(real == 0) & real.any(1, keepdim=True))
        return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class Seft(Encoder):
    """Horn et al.: the readings as a set, pooled by attention that knows the set's mean."""

    _HEADS, _KEY = 4, 16

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.sensors, size = sensors, sensors + 1 + _WAVES
        self.phi, self.psi = _layers(size, hidden, hidden), _layers(size, self._KEY, self._KEY)
        self.keys = nn.Linear(size + self._KEY, self._HEADS * self._KEY, bias=False)
        self.queries = nn.Parameter(torch.zeros(self._HEADS, self._KEY))
        self.rho = _layers(self._HEADS * hidden, 4 * hidden, hidden)

    def forward(self, readings: Readings, stays: int) -> Tensor:
        stay = readings.stay
        which = torch.eye(self.sensors, device=stay.device)[readings.sensor]
        elements = torch.cat([_waves(readings.time), readings.score[:, None], which], 1)
        counts = stay.bincount(minlength=stays).clamp(min=1)
        whole = _sums(self.psi(elements), stay, stays) / counts[:, None]
        # Each head's keys meet only its one query, so the two are multiplied first.
        probe = (self.keys.weight.unflatten(0, self.queries.shape) * self.queries[..., None]).sum(1)
        score = torch.cat([elements, whole.index_select(0, stay)], 1) @ probe.T / self._KEY**0.5
        weight = (score + _least(-score.detach(), stay, stays)[stay]).exp()
        sizes, values = stay.bincount(minlength=stays).tolist(), self.phi(elements)
        pooled = [w.T @ v for w, v in zip(weight.split(sizes), values.split(sizes), strict=True)]
        return self.rho(
            (torch.stack(pooled) / _sums(weight, stay, stays).clamp(min=1)[..., None]).flatten(1)
        )


ENCODERS: dict[str, type[Encoder]] = {"ip-nets": IpNets, "transformer": Transformer, "seft": Seft}
_WAVES = 8


def _waves(time: Tensor) -> Tensor:
    angle = time[..., None] * torch.logspace(0, -2, _WAVES // 2, device=time.device)
    return torch.cat([angle.sin(), angle.cos()], -1)


def _layers(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs), nn.ReLU())


def _sums(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return rows.new_zeros(groups, rows.shape[1]).index_add(0, group, rows)


def _least(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    """Zero for a group without rows."""
    index = group[:, None].expand_as(rows)
    return rows.new_zeros(groups, rows.shape[1]).scatter_reduce(
        0, index, rows, "amin", include_self=False
    )
