"""The whole model as one step, from values in their own units to a calibrated risk."""

from typing import Annotated, Literal, cast

import msgspec
import torch
from torch import Tensor, nn

from slan_runtime.inference.card import Calibration
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.labels import Task

from . import encoders
from .cell import WINDOW, Aggregation, SlanCell
from .gru import GruCell, Variant
from .head import Head, Reads
from .scaling import Method, SeriesFeatures, StaticFeatures

Size = Annotated[int, msgspec.Meta(ge=1, le=1024)]
OptionalSize = Annotated[int, msgspec.Meta(ge=0, le=1024)]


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
    arch: Literal["slan", Variant, encoders.Name] = "slan"

    @property
    def streams(self) -> bool:
        """Whether it is a cell, which takes a step at a time and so can be exported."""
        return self.arch not in encoders.ENCODERS


class Network(nn.Module):
    """The part that is trained."""

    def __init__(
        self, sensors: int, features: int, static: int, shape: Architecture, outputs: int
    ) -> None:
        super().__init__()
        self.cell: SlanCell | GruCell | encoders.Encoder
        if shape.arch == "slan":
            sizes = sensors, features, shape.hidden, shape.time_size
            self.cell = SlanCell(*sizes, shape.aggregation, shape.averaging)
        elif shape.streams:
            self.cell = GruCell(sensors, shape.hidden, cast(Variant, shape.arch))
        else:
            self.cell = encoders.ENCODERS[shape.arch](sensors, shape.hidden)
        reads = shape.head if shape.arch == "slan" else "global"
        self.head = Head(sensors, shape.hidden, static, reads, shape.head_width, outputs)


class Predictor(nn.Module):
    """`forward` is the graph that is exported; docs/model-file.md describes its tensors."""

    calibration_scale: Tensor
    calibration_shift: Tensor

    def __init__(self, schema: Schema, task: Task, shape: Architecture, auxiliary: int = 0) -> None:
        """A head has the task's outputs, then one per auxiliary target, for training only."""
        super().__init__()
        self.sensors, self.window, self.hidden = len(schema.series), task.window, shape.hidden
        self.width, self.exclusive = len(task.outputs), task.exclusive
        self.series = SeriesFeatures(self.sensors, shape.scaling, shape.thresholds)
        self.static = StaticFeatures(schema.static, shape.scaling)
        sizes = self.sensors, self.series.size, self.static.size
        self.networks = nn.ModuleList(
            Network(*sizes, shape, self.width + auxiliary) for _ in range(shape.members)
        )
        self.register_buffer("calibration_scale", torch.ones(self.width))
        self.register_buffer("calibration_shift", torch.zeros(self.width))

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
        for number, member in enumerate(self.members):
            state[f"memory_{number}"] = like.new_zeros(batch, *member.cell.memory_shape)
            state[f"summary_{number}"] = like.new_zeros(batch, self.hidden)
        return state

    def delta(self, hours: Tensor) -> Tensor:
        """Δ for a delay. Training saw none longer than the window, so none is."""
        return (hours.to(self.calibration_scale.dtype) * (WINDOW / self.window)).clamp(max=WINDOW)

    def calibrated(self, logit: Tensor) -> Tensor:
        adjusted = self.calibration_scale * logit + self.calibration_shift
        return adjusted.softmax(-1) if self.exclusive else adjusted.sigmoid()

    def calibrate(self, calibration: Calibration) -> None:
        self.calibration_scale.copy_(torch.tensor(calibration.scale))
        self.calibration_shift.copy_(torch.tensor(calibration.shift))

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
            logits.append(member.head(member.head.read_memories(h), c, facts)[:, : self.width])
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
