"""The whole model as one step, from values in their own units to a calibrated risk."""

from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from slan_runtime.schema.sensors import Schema

from .cell import Aggregation, SlanCell
from .head import Head, Reads
from .scaling import Method, SeriesFeatures, StaticFeatures

Size = Annotated[int, msgspec.Meta(ge=1, le=1024)]
OptionalSize = Annotated[int, msgspec.Meta(ge=0, le=1024)]

WINDOW = 48.0
"""The cell counts time in 48ths of the trained window: hours, for the paper's data."""


class Architecture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    hidden: Size
    time_size: Size
    aggregation: Aggregation
    head: Reads
    head_width: OptionalSize
    scaling: Method
    thresholds: OptionalSize


class Network(nn.Module):
    """The part that is trained."""

    def __init__(self, sensors: int, features: int, static: int, shape: Architecture, outputs: int) -> None:
        super().__init__()
        self.cell = SlanCell(sensors, features, shape.hidden, shape.time_size, shape.aggregation)
        self.head = Head(sensors, shape.hidden, static, shape.head, shape.head_width, outputs)


class Predictor(nn.Module):
    """`forward` is the graph that is exported; docs/model-file.md describes its tensors."""

    calibration_scale: Tensor
    calibration_shift: Tensor

    def __init__(self, schema: Schema, window: float, shape: Architecture) -> None:
        super().__init__()
        self.sensors, self.window, self.hidden = len(schema.series), window, shape.hidden
        self.series = SeriesFeatures(self.sensors, shape.scaling, shape.thresholds)
        self.static = StaticFeatures(schema.static, shape.scaling)
        self.network = Network(self.sensors, self.series.size, self.static.size, shape, 1)
        self.register_buffer("calibration_scale", torch.ones(1))
        self.register_buffer("calibration_shift", torch.zeros(1))

    @property
    def device(self) -> torch.device:
        return self.calibration_scale.device

    def new_state(self, batch: int) -> dict[str, Tensor]:
        like = self.calibration_scale
        return {
            # A float32 sum of many short steps would drift past the tolerance within a day.
            "delay": like.new_zeros(batch, self.sensors, dtype=torch.float64),
            "memory": like.new_zeros(batch, self.sensors, self.hidden),
            "summary": like.new_zeros(batch, self.hidden),
        }

    def delta(self, hours: Tensor) -> Tensor:
        """Δ for a delay. Training saw none longer than the window, so none is."""
        return (hours.to(self.calibration_scale.dtype) * (WINDOW / self.window)).clamp(max=WINDOW)

    def forward(
        self, values: Tensor, mask: Tensor, dt: Tensor, static: Tensor, delay: Tensor, h: Tensor, c: Tensor
    ) -> tuple[Tensor, ...]:
        """Risk, logit, and the successor of each state."""
        x = self.series(self.series.scaling(torch.where(mask, values, 0)))
        delay = delay + dt.unsqueeze(-1).double()
        h, c = self.network.cell(x, self.delta(delay), mask, h, c)
        head = self.network.head
        logit = head(head.read_memories(h), c, self.static(static) if self.static.size else static)
        risk = torch.sigmoid(self.calibration_scale * logit + self.calibration_shift)
        return risk, logit, delay * (~mask).double(), h, c
