"""How much weight a SLAN with attention gives each sensor."""

from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch

from slan_runtime.timeline.steps import Steps

from ..model.predictor import Predictor
from ..scans import cpu
from ..scans.fused import FusedScan
from ..scans.packing import pack
from ..scans.scan import logits
from ..scans.tape import Kernels

_STAYS_AT_ONCE = 64


@torch.no_grad()
def attention_by_sensor(model: Predictor, steps: Steps) -> list[tuple[float, float]]:
    """Each sensor's mean weight per reading; and the mean of that weight over an equal share.

    The first is the paper's measure. It is high for whatever tends to be measured alone.
    """
    weights = []

    def forward(*arguments: Any) -> None:
        cpu.forward(*arguments)
        weights.append(arguments[-1].share.numpy())

    scan = FusedScan(cast(Kernels, SimpleNamespace(product=cpu.product, forward=forward)))
    for first in range(0, len(steps), _STAYS_AT_ONCE):
        part = steps[np.arange(first, min(first + _STAYS_AT_ONCE, len(steps)))]
        if len(part.time):
            logits(
                model,
                model.members[0],
                pack(part, np.array([0]), model.sensors, model.device),
                scan,
            )
    weight, rivals = np.concatenate(weights), np.diff(steps.step_bounds)[steps.step_of_row]
    count = np.bincount(steps.sensor, minlength=model.sensors).clip(1)
    means = [
        np.bincount(steps.sensor, own, model.sensors) / count for own in (weight, weight * rivals)
    ]
    return [(float(own), float(relative)) for own, relative in zip(*means, strict=True)]
