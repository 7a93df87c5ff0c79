"""How much weight a SLAN with attention gives each sensor."""

from types import SimpleNamespace
from typing import Any, NamedTuple, cast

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


class SensorAttention(NamedTuple):
    """How much attention one sensor's readings get."""

    weight: float
    """The mean weight per reading, as in the paper. It is high for what is measured alone."""
    relative: float
    """The mean of that weight divided by an equal share of its step."""


@torch.no_grad()
def attention_by_sensor(model: Predictor, steps: Steps) -> list[SensorAttention]:
    """Average, for each sensor, the weights that the model's first member gives its readings."""
    weights = []

    def recording_forward(*arguments: Any) -> None:
        cpu.forward(*arguments)
        *_, tape = arguments
        weights.append(tape.share.numpy())

    scan = FusedScan(cast(Kernels, SimpleNamespace(product=cpu.product, forward=recording_forward)))
    for first in range(0, len(steps), _STAYS_AT_ONCE):
        part = steps[np.arange(first, min(first + _STAYS_AT_ONCE, len(steps)))]
        if len(part.time):
            batch = pack(part, np.array([0]), model.sensors, model.device)
            logits(model, model.members[0], batch, scan)
    weight = np.concatenate(weights)
    readings_in_step = np.diff(steps.step_bounds)[steps.step_of_row]
    count = np.bincount(steps.sensor, minlength=model.sensors).clip(1)
    mean = np.bincount(steps.sensor, weight, model.sensors) / count
    relative = np.bincount(steps.sensor, weight * readings_in_step, model.sensors) / count
    return list(map(SensorAttention, mean.tolist(), relative.tolist()))
