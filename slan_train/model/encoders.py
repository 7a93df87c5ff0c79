"""Compact forms of three models that read a whole stay at once and give one summary of it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .cell import WINDOW

Name = Literal["ip-nets", "transformer", "seft"]

_WAVES = 8
"""The number of sines and cosines that encode a time."""


class Readings(NamedTuple):
    """The N readings of B stays. `time` is in the unit of Δ, and `position` counts steps."""

    stay: Tensor
    position: Tensor
    time: Tensor
    sensor: Tensor
    score: Tensor


class Encoder(nn.Module):
    """A model whose `forward(readings, B)` gives a summary [B, H] of each whole stay."""

    memory_shape = ()


class IpNets(Encoder):
    """Shukla and Marlin's interpolation onto a regular grid, and a GRU; no reconstruction loss."""

    _POINTS = 11
    _SHARPER = 10
    """The paper's κ: how many times narrower the kernel for transients is."""

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.bandwidth = nn.Parameter(torch.full((sensors,), -3.0))
        self.mixing = nn.Parameter(torch.eye(sensors))
        self.gru = nn.GRU(3 * sensors, hidden, batch_first=True)

    def forward(self, readings: Readings, stays: int) -> Tensor:
        """Interpolate each sensor's readings, mix the sensors, and run the GRU over the grid."""
        sensors = len(self.mixing)
        time = readings.time
        series = readings.stay * sensors + readings.sensor
        count = stays * sensors
        points = torch.linspace(0, WINDOW, self._POINTS, device=time.device)
        distance = (points - time[:, None]) ** 2
        nearest = _minima(distance, series, count)
        excess = distance - nearest[series]
        alpha = nn.functional.softplus(self.bandwidth).repeat(stays)[:, None]

        def interpolant(alpha: Tensor) -> tuple[Tensor, Tensor]:
            # Terms below e⁻³⁰ change nothing, and would be slow denormals.
            weight = (-alpha.index_select(0, series) * excess).clamp(min=-30).exp()
            mass = _sums(weight, series, count)
            mean = _sums(weight * readings.score[:, None], series, count) / mass.clamp(min=1)
            intensity = mass * (-alpha * nearest).clamp(min=-30).exp()
            return mean.view(stays, sensors, -1).mT, intensity.view(stays, sensors, -1).mT

        smooth, intensity = interpolant(alpha)
        sharp, _ = interpolant(self._SHARPER * alpha)
        level = smooth.mean(1, keepdim=True)
        share = intensity / (intensity.sum(2, keepdim=True) + 1e-6)
        across = (share * (smooth - level)) @ self.mixing + level
        _, last_state = self.gru(torch.cat([across, sharp - across, intensity], 2))
        return last_state.squeeze(0)


class Transformer(Encoder):
    """A token per step, of its values and its mask; two layers of two heads; then the mean."""

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.sensors = sensors
        self.embedding = nn.Linear(2 * sensors + _WAVES, hidden)
        heads = 1 if hidden % 2 else 2  # they must divide the width
        layer = nn.TransformerEncoderLayer(
            hidden, heads, 2 * hidden, dropout=0, batch_first=True, norm_first=True
        )
        self.layers = nn.TransformerEncoder(
            layer, 2, nn.LayerNorm(hidden), enable_nested_tensor=False
        )

    def forward(self, readings: Readings, stays: int) -> Tensor:
        """Pad the stays to one length, attend over their steps, and average."""
        shape = stays, int(readings.position.max()) + 1
        cell = readings.stay, readings.position, readings.sensor
        value, mask = readings.score.new_zeros(2, *shape, self.sensors)
        value[cell] = readings.score
        mask[cell] = 1
        time = value.new_zeros(shape).index_put_((readings.stay, readings.position), readings.time)
        real = mask.amax(2)
        # A stay without any reading attends to its padding, since attending to nothing gives NaN.
        is_padding = (real == 0) & real.any(1, keepdim=True)
        tokens = self.embedding(torch.cat([value, mask, _waves(time)], 2))
        states = self.layers(tokens, src_key_padding_mask=is_padding)
        return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class Seft(Encoder):
    """Horn et al.: the readings as a set, pooled by attention that knows the set's mean."""

    _HEADS = 4
    _KEY = 16

    def __init__(self, sensors: int, hidden: int) -> None:
        super().__init__()
        self.sensors = sensors
        size = sensors + 1 + _WAVES
        self.phi = _layers(size, hidden, hidden)
        self.psi = _layers(size, self._KEY, self._KEY)
        self.keys = nn.Linear(size + self._KEY, self._HEADS * self._KEY, bias=False)
        self.queries = nn.Parameter(torch.zeros(self._HEADS, self._KEY))
        self.rho = _layers(self._HEADS * hidden, 4 * hidden, hidden)

    def forward(self, readings: Readings, stays: int) -> Tensor:
        """Embed each reading, and pool each stay's embeddings by attention."""
        stay = readings.stay
        one_hot = torch.eye(self.sensors, device=stay.device)[readings.sensor]
        elements = torch.cat([_waves(readings.time), readings.score[:, None], one_hot], 1)
        counts = stay.bincount(minlength=stays)
        set_mean = _sums(self.psi(elements), stay, stays) / counts.clamp(min=1)[:, None]
        # Each head's keys meet only its one query, so the two are multiplied first.
        probe = (self.keys.weight.unflatten(0, self.queries.shape) * self.queries[..., None]).sum(1)
        score = torch.cat([elements, set_mean.index_select(0, stay)], 1) @ probe.T / self._KEY**0.5
        weight = (score + _minima(-score.detach(), stay, stays)[stay]).exp()
        sizes = counts.tolist()
        values = self.phi(elements)
        pooled = [w.T @ v for w, v in zip(weight.split(sizes), values.split(sizes), strict=True)]
        total_weight = _sums(weight, stay, stays).clamp(min=1)
        return self.rho((torch.stack(pooled) / total_weight[..., None]).flatten(1))


ENCODERS: dict[str, type[Encoder]] = {"ip-nets": IpNets, "transformer": Transformer, "seft": Seft}


def _waves(time: Tensor) -> Tensor:
    angle = time[..., None] * torch.logspace(0, -2, _WAVES // 2, device=time.device)
    return torch.cat([angle.sin(), angle.cos()], -1)


def _layers(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs), nn.ReLU())


def _sums(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    return rows.new_zeros(groups, rows.shape[1]).index_add(0, group, rows)


def _minima(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    """Take the minimum of each group's rows, or zero for a group that has none."""
    index = group[:, None].expand_as(rows)
    return rows.new_zeros(groups, rows.shape[1]).scatter_reduce(
        0, index, rows, "amin", include_self=False
    )
