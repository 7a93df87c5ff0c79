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
_NORMAL = NormalDist()
_QUANTILES = np.array([_NORMAL.cdf(z) for z in np.linspace(-3, 3, 17)])


class Scaling(nn.Module):
    """A continuous, piecewise linear map per input, flat beyond its first and last knot."""

    base: Tensor
    segments: Tensor
    """[inputs, 3, K] each segment's left end, width and rise."""

    def __init__(self, inputs: int, method: Method) -> None:
        super().__init__()
        self.method = method
        count = 1 if method == "standard" else len(_QUANTILES) - 1
        self.register_buffer("base", torch.zeros(inputs))
        self.register_buffer(
            "segments", torch.tensor([[0.0], [1.0], [0.0]]).repeat(inputs, 1, count)
        )

    def fit(self, samples: Sequence[np.ndarray]) -> None:
        """From each input's training values. One that never varies scores zero."""
        for index, sample in enumerate(samples):
            if len(sample) and sample.min() < sample.max():
                knots, scores = (
                    _standard(sample) if self.method == "standard" else _quantile(sample)
                )
                self.base[index] = scores[0]
                segments = np.stack([knots[:-1], np.diff(knots), np.diff(scores)])
                self.segments[index, :, : len(knots) - 1] = torch.from_numpy(segments)

    def forward(self, values: Tensor, inputs: Tensor | None = None) -> Tensor:
        """Scores of finite values [..., inputs], or of values [N] of the given inputs [N]."""
        base, segments = self.base, self.segments
        if inputs is not None:
            base, segments = base.index_select(0, inputs), segments.index_select(0, inputs)
        left, width, rise = segments.unbind(1)
        return base + (((values.unsqueeze(-1) - left) / width).clamp(0, 1) * rise).sum(-1)


def _standard(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, deviation = sample.mean(dtype=np.float64), sample.std(dtype=np.float64)
    scores = np.array([-_CLIP, _CLIP])
    return mean + deviation * scores, scores


def _quantile(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots at observed values, each at the normal score of its mid-rank, so ties merge."""
    ordered = np.sort(sample)
    knots = np.unique(ordered[np.round(_QUANTILES * (len(ordered) - 1)).astype(int)])
    if len(knots) == 1:
        knots = np.unique([ordered[0], knots[0], ordered[-1]])
    rank = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
    return knots.astype(np.float64), np.array(
        [_NORMAL.inv_cdf(r / len(ordered)) for r in rank]
    ).clip(-3, 3)


class SeriesFeatures(nn.Module):
    """A reading's score, optional soft thresholds of it, and a constant 1."""

    thresholds: Tensor

    def __init__(self, sensors: int, method: Method, thresholds: int) -> None:
        super().__init__()
        self.scaling = Scaling(sensors, method)
        self.size = thresholds + 2
        self.register_buffer("thresholds", torch.linspace(-2, 2, thresholds))

    def forward(self, score: Tensor) -> Tensor:
        score = score.unsqueeze(-1)
        above = [torch.tanh(2 * (score - self.thresholds))] if len(self.thresholds) else []
        # Padding, unlike `ones_like`, exports no shape operator, which CUDA would leave to the CPU.
        return nn.functional.pad(torch.cat([score, *above], -1), (0, 1), value=1)


class StaticFeatures(nn.Module):
    """Each feature's score and whether it is known, and an indicator for each category."""

    column: Tensor
    category: Tensor

    def __init__(self, static: Sequence[Sensor], method: Method) -> None:
        super().__init__()
        self.scaling = Scaling(len(static), method)
        pairs = [
            (i, n) for i, sensor in enumerate(static) for n in sorted({*sensor.categories.values()})
        ]
        self.register_buffer("column", torch.tensor([i for i, _ in pairs], dtype=torch.int64))
        self.register_buffer("category", torch.tensor([n for _, n in pairs], dtype=torch.float32))
        self.size = 2 * len(static) + len(pairs)

    def forward(self, static: Tensor) -> Tensor:
        """[B, static features], NaN when unknown, to [B, size]."""
        known = ~static.isnan()
        score = torch.where(known, self.scaling(torch.where(known, static, 0)), 0)
        parts = [score, known.to(static.dtype)]
        if len(self.column):
            parts.append((static.index_select(1, self.column) == self.category).to(static.dtype))
        return torch.cat(parts, -1)
