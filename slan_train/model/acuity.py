"""What critical values add to the logit. It is fixed, because cohorts hold too few to learn from.

A cohort of patients who lived for two days has no cardiac arrest in it, only artefacts that look
like one. So the network alone would learn that a pulse of zero means little.
"""

import itertools

import torch
from torch import Tensor, nn

from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.crises import corroborate

_RAMP = 1 / 3
"""The last part of the way from normal to a critical limit, over which severity goes to 1."""
_GREATEST_SEVERITY = 3.0
_CORROBORATED = 3.0
"""How many times more a severity counts if another device shows one as great."""


class Acuity(nn.Module):
    """Turns critical values into a *severity*, and severities into an addition to the logit.

    Severity starts to rise shortly before a critical limit, and is 1 at the limit.

    It is kept for each *group*: a vital sign, whichever of its sensors gave the latest values, or
    any other sensor with critical limits. So the last values of a line that was taken out do not
    outlast the next cuff pressure.
    """

    onset: Tensor
    slope: Tensor
    """[S, 2] for the high side and the low, as is `onset`."""
    membership: Tensor
    """[S, groups] 0 or 1."""
    pairs: Tensor
    """[2, pairs] the vital signs that corroborate each other."""

    def __init__(self, schema: Schema, weight: float) -> None:
        super().__init__()
        self.weight = weight
        others = [s.name for s in schema.series if s.critical and not s.vital_sign]
        self.groups = len(schema.vital_signs) + len(others)
        onset, slope = torch.zeros(2, len(schema.series), 2)
        membership = torch.zeros(len(schema.series), self.groups)
        for index, sensor in enumerate(schema.series):
            for side, limit in sensor.critical.items():
                assert sensor.normal, "a critical limit lies beyond a normal range"
                column = ("high", "low").index(side)
                lowest_normal, highest_normal = sensor.normal
                ramp = _RAMP * (limit - (highest_normal if side == "high" else lowest_normal))
                onset[index, column] = limit - ramp
                slope[index, column] = 1 / ramp
            if sensor.vital_sign:
                membership[index, schema.vital_signs.index(sensor.vital_sign)] = 1
            elif sensor.critical:
                membership[index, len(schema.vital_signs) + others.index(sensor.name)] = 1
        pairs = [
            (i, j)
            for (i, first), (j, second) in itertools.combinations(enumerate(schema.vital_signs), 2)
            if corroborate(first, second)
        ]
        self.register_buffer("onset", onset)
        self.register_buffer("slope", slope)
        self.register_buffer("membership", membership)
        self.register_buffer("pairs", torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T)

    def severity(self, sides: Tensor, sensor: Tensor | None = None) -> Tensor:
        """Compute the severity of high and low values [..., S, 2], or [N, 2] of `sensor` [N]."""
        onset = self.onset if sensor is None else self.onset.index_select(0, sensor)
        slope = self.slope if sensor is None else self.slope.index_select(0, sensor)
        high, low = ((sides - onset) * slope).clamp(0.0, _GREATEST_SEVERITY).unbind(-1)
        return torch.maximum(high, low)

    def by_group(self, severity: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
        """Average a step's severities [B, S] by group, and say which groups were measured."""
        count = measured @ self.membership
        return (severity * measured) @ self.membership / count.clamp(min=1), count > 0

    def forward(self, latest: Tensor) -> Tensor:
        """Return the addition to the logit [B, 1], from each group's latest severity."""
        # One illness, such as ketoacidosis, makes several values critical, so all but the worst
        # count by half.
        total = (latest.amax(1, keepdim=True) + latest.sum(1, keepdim=True)) / 2
        if self.pairs.numel():
            first, second = (latest.index_select(1, signs) for signs in self.pairs)
            total = total + _CORROBORATED * torch.minimum(first, second).sum(1, keepdim=True)
        return self.weight * total
