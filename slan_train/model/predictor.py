"""The whole model as one step, from values in their own units to a calibrated risk."""

from typing import Annotated, cast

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
    averaging: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0
    """The share of each sensor's units that start as running means."""
    members: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1


class Network(nn.Module):
    """The part that is trained."""

    def __init__(
        self, sensors: int, features: int, static: int, shape: Architecture, outputs: int
    ) -> None:
        super().__init__()
        self.cell = SlanCell(
            sensors, features, shape.hidden, shape.time_size, shape.aggregation, shape.averaging
        )
        self.head = Head(sensors, shape.hidden, static, shape.head, shape.head_width, outputs)


class Predictor(nn.Module):
    """`forward` is the graph that is exported; docs/model-file.md describes its tensors."""

    calibration_scale: Tensor
    calibration_shift: Tensor

    def __init__(
        self, schema: Schema, window: float, shape: Architecture, auxiliary: int = 0
    ) -> None:
        """A head has an output for the task, then one per auxiliary target, for training only."""
        super().__init__()
        self.sensors, self.window, self.hidden = len(schema.series), window, shape.hidden
        self.series = SeriesFeatures(self.sensors, shape.scaling, shape.thresholds)
        self.static = StaticFeatures(schema.static, shape.scaling)
        sizes = self.sensors, self.series.size, self.static.size
        self.networks = nn.ModuleList(
            Network(*sizes, shape, 1 + auxiliary) for _ in range(shape.members)
        )
        self.register_buffer("calibration_scale", torch.ones(1))
        self.register_buffer("calibration_shift", torch.zeros(1))

    @property
    def members(self) -> list[Network]:
        return cast(list[Network], list(self.networks))

    @property
    def outputs(self) -> list[str]:
        return ["risk", "logit", "spread"] if len(self.networks) > 1 else ["risk", "logit"]

    @property
    def device(self) -> torch.device:
        return self.calibration_scale.device

    def new_state(self, batch: int) -> dict[str, Tensor]:
        like = self.calibration_scale
        # A float32 sum of many short steps would drift past the tolerance within a day.
        state = {"delay": like.new_zeros(batch, self.sensors, dtype=torch.float64)}
        for member in range(len(self.members)):
            state[f"memory_{member}"] = like.new_zeros(batch, self.sensors, self.hidden)
            state[f"summary_{member}"] = like.new_zeros(batch, self.hidden)
        return state

    def delta(self, hours: Tensor) -> Tensor:
        """Δ for a delay. Training saw none longer than the window, so none is."""
        return (hours.to(self.calibration_scale.dtype) * (WINDOW / self.window)).clamp(max=WINDOW)

    def calibrated(self, logit: Tensor) -> Tensor:
        return torch.sigmoid(self.calibration_scale * logit + self.calibration_shift)

    def forward(
        self, values: Tensor, mask: Tensor, dt: Tensor, static: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        """Risk, logit, the spread of an ensemble, and the successor of each state."""
        x = self.series(self.series.scaling(torch.where(mask, values, 0)))
        delay = state[0] + dt.unsqueeze(-1).double()
        delta, facts = self.delta(delay), self.static(static) if self.static.size else static
        logits, successors = [], [delay * (~mask).double()]
        for member, h, c in zip(self.members, state[1::2], state[2::2], strict=True):
            h, c = member.cell(x, delta, mask, h, c)
            logits.append(member.head(member.head.read_memories(h), c, facts)[:, :1])
            successors += [h, c]
        if len(logits) == 1:
            return self.calibrated(logits[0]), logits[0], *successors
        each = torch.stack(logits)
        risks = self.calibrated(each)
        return (
            self.calibrated(each.mean(0)),
            each.mean(0),
            risks.amax(0) - risks.amin(0),
            *successors,
        )
