"""From values in their own units to the features that a cell and a head read."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from slan_runtime.schema.sensors import Sensor

Method = Literal["standard", "quantile"]

_CLIP = 6.0
"""Standard deviations at which standardised values are clipped."""
_UNLIMITED = 1e3
_NORMAL = NormalDist()
_QUANTILES = np.array([_NORMAL.cdf(z) for z in np.linspace(-3, 3, 17)])
_TAIL_RISE = 1.5
"""How much further the score goes beyond the outer quantiles, where there are tails."""


class Scaling(nn.Module):
    """A continuous, piecewise linear map per input, flat beyond its first and last knot."""

    base: Tensor
    segments: Tensor
    """[inputs, 3, K] each segment's left end, width and rise."""

    def __init__(self, inputs: Sequence[Sensor], method: Method, *, tails: bool = False) -> None:
        """With `tails`, quantile scaling goes on past the training values' extremes."""
        super().__init__()
        self._inputs = inputs
        self.method = method
        self._tails = tails and method == "quantile"
        count = 1 if method == "standard" else len(_QUANTILES) - 1
        if self._tails:
            count += 2
        self.register_buffer("base", torch.zeros(len(inputs)))
        self.register_buffer(
            "segments", torch.tensor([[0.0], [1.0], [0.0]]).repeat(len(inputs), 1, count)
        )

    def fit(self, samples: Sequence[np.ndarray]) -> None:
        """Place the knots from each input's training values. One that never varies scores zero."""
        for index, sample in enumerate(samples):
            if len(sample) and sample.min() < sample.max():
                knots, scores = (
                    _standard(sample) if self.method == "standard" else _quantile(sample)
                )
                if self._tails:
                    knots, scores = _with_tails(knots, scores, self._inputs[index])
                self.base[index] = scores[0]
                segments = np.stack([knots[:-1], np.diff(knots), np.diff(scores)])
                self.segments[index, :, : len(knots) - 1] = torch.from_numpy(segments)

    def forward(self, values: Tensor, inputs: Tensor | None = None) -> Tensor:
        """Score finite values [..., inputs], or values [..., N] of the given `inputs` [N]."""
        base = self.base if inputs is None else self.base.index_select(0, inputs)
        segments = self.segments if inputs is None else self.segments.index_select(0, inputs)
        left, width, rise = segments.unbind(1)
        return base + (((values.unsqueeze(-1) - left) / width).clamp(0, 1) * rise).sum(-1)


def _standard(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two knots and scores of clipped standardisation."""
    mean = sample.mean(dtype=np.float64)
    deviation = sample.std(dtype=np.float64)
    scores = np.array([-_CLIP, _CLIP])
    return mean + deviation * scores, scores


def _quantile(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots at observed values, each at the normal score of its mid-rank, so ties merge."""
    ordered = np.sort(sample)
    knots = np.unique(ordered[np.round(_QUANTILES * (len(ordered) - 1)).astype(int)])
    if len(knots) == 1:
        knots = np.unique([ordered[0], knots[0], ordered[-1]])
    rank = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
    scores = np.array([_NORMAL.inv_cdf(share) for share in rank / len(ordered)])
    return knots.astype(np.float64), scores.clip(-3, 3)


def _with_tails(
    knots: np.ndarray, scores: np.ndarray, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    """Add a knot at each end: twice as far again from the middle, or at the sensor's limit."""
    middle = np.interp(0, scores, knots)
    least_possible, greatest_possible = sensor.range
    lowest = max(knots[0] - 2 * (middle - knots[0]), least_possible)
    highest = min(knots[-1] + 2 * (knots[-1] - middle), greatest_possible)
    knots = np.concatenate([[lowest], knots, [highest]]).astype(np.float32)
    scores = np.concatenate([[scores[0] - _TAIL_RISE], scores, [scores[-1] + _TAIL_RISE]])
    has_room = np.ones(len(knots), bool)
    has_room[0] = knots[0] < knots[1]
    has_room[-1] = knots[-2] < knots[-1]
    return knots[has_room].astype(np.float64), scores[has_room]


class SeriesFeatures(nn.Module):
    """A reading's score, optional soft thresholds of it, and a constant 1."""

    thresholds: Tensor

    def __init__(self, scaling: Scaling, thresholds: int) -> None:
        super().__init__()
        self.scaling = scaling
        self.size = thresholds + 2
        self.register_buffer("thresholds", torch.linspace(-2, 2, thresholds))

    def fit(self, samples: Sequence[np.ndarray]) -> None:
        """Fit the scaling to each sensor's training values."""
        self.scaling.fit(samples)

    def forward(
        self, values: Tensor, sensor: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Compute the features of finite values [B, S], or of values [N] of `sensor` [N].

        `noise` is added to the scores.
        """
        score = self.scaling(values, sensor)
        return self._expanded((score if noise is None else score + noise).unsqueeze(-1))

    def _expanded(self, scores: Tensor) -> Tensor:
        """Append the thresholds and the constant to scores [..., n], giving [..., size]."""
        parts = [scores]
        if len(self.thresholds):
            parts.append(torch.tanh(2 * (scores.unsqueeze(-1) - self.thresholds)).flatten(-2))
        # Padding, unlike `ones_like`, exports no shape operator, which CUDA would leave to the CPU.
        return nn.functional.pad(torch.cat(parts, -1), (0, 1), value=1)


class OrderedFeatures(SeriesFeatures):
    """Features for each side of a sensor's healthiest value, which all grow as it gets worse.

    A side that is not worse is constant. A sensor with no worse side has its whole score on both.
    """

    limits: Tensor
    """[2, S, 2] the least and the greatest score of the high side and of the low."""
    direction: Tensor

    def __init__(self, scaling: Scaling, thresholds: int, sensors: Sequence[Sensor]) -> None:
        super().__init__(scaling, thresholds)
        self._sensors = sensors
        self.size = 2 * (thresholds + 1) + 1
        # The last lies beyond nearly all training values, so a crisis is learnt at no cost to them.
        self.thresholds = torch.linspace(-0.5, 3, thresholds)
        unlimited = torch.tensor([-_UNLIMITED, _UNLIMITED])[:, None, None]
        self.register_buffer("limits", unlimited.repeat(1, len(sensors), 2))
        self.register_buffer("direction", torch.tensor([1.0, -1.0]))

    def fit(self, samples: Sequence[np.ndarray]) -> None:
        """Fit the scaling, and start each worse side at the score of the healthiest value."""
        super().fit(samples)
        healthiest = self.scaling(torch.tensor([sensor.healthiest for sensor in self._sensors]))
        for index, sensor in enumerate(self._sensors):
            if not sensor.worse:
                continue
            for column, side in enumerate(("high", "low")):
                least = healthiest[index] * self.direction[column]
                self.limits[0, index, column] = least
                self.limits[1, index, column] = _UNLIMITED if side in sensor.sides else least

    def forward(
        self, values: Tensor, sensor: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Compute the features. `values` has a last dimension for the high value and the low."""
        limits = self.limits if sensor is None else self.limits.index_select(1, sensor)
        scores = self.scaling(values.movedim(-1, 0), sensor)
        scores = (scores if noise is None else scores + noise).movedim(0, -1) * self.direction
        return self._expanded(scores.clamp(*limits))


class StaticFeatures(nn.Module):
    """Each feature's score and whether it is known, and an indicator for each category."""

    column: Tensor
    category: Tensor

    def __init__(self, static: Sequence[Sensor], method: Method) -> None:
        super().__init__()
        self.scaling = Scaling(static, method)
        pairs = [
            (i, n) for i, sensor in enumerate(static) for n in sorted({*sensor.categories.values()})
        ]
        self.register_buffer("column", torch.tensor([i for i, _ in pairs], dtype=torch.int64))
        self.register_buffer("category", torch.tensor([n for _, n in pairs], dtype=torch.float32))
        self.size = 2 * len(static) + len(pairs)

    def forward(self, static: Tensor) -> Tensor:
        """Compute the features [B, size] of static values [B, n], which are NaN when unknown."""
        known = ~static.isnan()
        score = torch.where(known, self.scaling(torch.where(known, static, 0)), 0)
        parts = [score, known.to(static.dtype)]
        if len(self.column):
            parts.append((static.index_select(1, self.column) == self.category).to(static.dtype))
        return torch.cat(parts, -1)
