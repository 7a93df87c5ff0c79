"""The whole model as one step, from values in their own units to a calibrated risk."""

from __future__ import annotations

from typing import Annotated, Literal, cast

import msgspec
import torch
from torch import Tensor, nn

from slan_runtime import SlanError
from slan_runtime.model_file.card import Calibration, Card
from slan_runtime.model_file.manifest import SCATTER
from slan_runtime.outcomes.task import Task
from slan_runtime.schema.sensors import Schema

from . import encoders
from .acuity import Acuity
from .cell import WINDOW, Aggregation, SlanCell
from .gru import GruCell, Variant
from .head import Head, Reads
from .scaling import Method, OrderedFeatures, Scaling, SeriesFeatures, StaticFeatures

Size = Annotated[int, msgspec.Meta(ge=1, le=1024)]
OptionalSize = Annotated[int, msgspec.Meta(ge=0, le=1024)]


class Architecture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[model]` settings, which fix the shape of the network."""

    hidden: Size
    time_size: Size
    aggregation: Aggregation
    head: Reads
    head_width: OptionalSize
    scaling: Method
    thresholds: OptionalSize
    averaging: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0
    """The share of each sensor's units that start as running means."""
    tails: bool = False
    """Whether scores go on rising beyond the training values' extremes."""
    ordered: bool = False
    """Whether, for an adverse outcome, the sensors keep their worse sides and critical limits."""
    acuity: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0
    """What a value at its critical limit adds to the logit; see acuity.py."""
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
            self.cell = SlanCell(
                sensors, features, shape.hidden, shape.time_size, shape.aggregation, shape.averaging
            )
        elif shape.streams:
            self.cell = GruCell(sensors, shape.hidden, cast(Variant, shape.arch))
        else:
            self.cell = encoders.ENCODERS[shape.arch](sensors, shape.hidden)
        reads = shape.head if shape.arch == "slan" else "global"
        self.head = Head(sensors, shape.hidden, static, reads, shape.head_width, outputs)


class Predictor(nn.Module):
    """The scaling, the members' networks and the calibration.

    `forward` is the graph that is exported; docs/model-file.md describes its tensors.
    """

    calibration_scale: Tensor
    calibration_shift: Tensor
    healthiest: Tensor
    learned: Tensor

    def __init__(self, schema: Schema, task: Task, shape: Architecture, auxiliary: int = 0) -> None:
        """A head has the task's outputs, then one per auxiliary target, for training only."""
        super().__init__()
        self.sensors = len(schema.series)
        self.time_scale = task.time_scale
        self.hidden = shape.hidden
        self.width = len(task.outputs)
        self.outcome_kind = task.outcome_kind
        self.ordered = any(sensor.worse for sensor in schema.series)
        scaling = Scaling(schema.series, shape.scaling, tails=shape.tails)
        self.series = (
            OrderedFeatures(scaling, shape.thresholds, schema.series)
            if self.ordered
            else SeriesFeatures(scaling, shape.thresholds)
        )
        has_limits = any(sensor.critical for sensor in schema.series)
        self.acuity = Acuity(schema, shape.acuity) if shape.acuity and has_limits else None
        healthiest = torch.tensor(schema.healthiest[: self.sensors]).nan_to_num()
        self.register_buffer("healthiest", healthiest, persistent=False)
        learned = [sensor.learned for sensor in schema.series]
        self.learns_all = all(learned)
        self.register_buffer("learned", torch.tensor(learned), persistent=False)
        self.static = StaticFeatures(schema.static, shape.scaling)
        self.networks = nn.ModuleList(
            Network(self.sensors, self.series.size, self.static.size, shape, self.width + auxiliary)
            for _ in range(shape.members)
        )
        self.register_buffer("calibration_scale", torch.ones(self.width))
        self.register_buffer("calibration_shift", torch.zeros(self.width))
        self._state_names = list(self.new_state(1))

    @classmethod
    def from_card(cls, card: Card) -> Predictor:
        """Rebuild the model that a card describes, with untrained weights and scaling."""
        if card.architecture is None:
            raise SlanError(
                "This model file is too old to state its architecture; export it again."
            )
        shape = msgspec.convert(card.architecture, Architecture)
        return cls(card.schema(), card.task, shape, card.provenance.auxiliary_targets)

    @property
    def members(self) -> list[Network]:
        """The networks of the ensemble, or the single one."""
        return cast(list[Network], list(self.networks))

    @property
    def outputs(self) -> list[str]:
        """The names of what `forward` returns before the states."""
        return ["risk", "logit", "spread"] if len(self.networks) > 1 else ["risk", "logit"]

    @property
    def reads_sides(self) -> bool:
        """Whether it tells a step's high value from its low one, and so takes `scatter`."""
        return bool(self.ordered or self.acuity)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.calibration_scale.device

    def new_state(self, batch: int) -> dict[str, Tensor]:
        """The states of this many new patients, by name and in the order of `forward`."""
        like = self.calibration_scale
        # A float32 sum of many short steps would drift past the tolerance within a day.
        state = {"delay": like.new_zeros(batch, self.sensors, dtype=torch.float64)}
        for number, member in enumerate(self.members):
            state[f"memory_{number}"] = like.new_zeros(batch, *member.cell.memory_shape)
            state[f"summary_{number}"] = like.new_zeros(batch, self.hidden)
        if self.acuity:
            state["severity"] = like.new_zeros(batch, self.acuity.groups)
        if self.reads_sides:
            state[SCATTER] = like.new_zeros(batch, self.sensors)
        return state

    def delta(self, hours: Tensor) -> Tensor:
        """Δ for a delay. One longer than the task's time scale counts as that long."""
        delta = hours.to(self.calibration_scale.dtype) * (WINDOW / self.time_scale)
        return delta.clamp(max=WINDOW)

    def sides(self, values: Tensor, scatter: Tensor, sensor: Tensor | None = None) -> Tensor:
        """[..., 2]: a step's high value and its low, which differ only where it has scatter."""
        healthiest = self.healthiest if sensor is None else self.healthiest.index_select(0, sensor)
        straddles = scatter > 0
        high = torch.where(straddles, torch.maximum(values, healthiest) + scatter, values)
        low = torch.where(straddles, torch.minimum(values, healthiest) - scatter, values)
        return torch.stack([high, low], -1)

    def calibrated(self, logit: Tensor) -> Tensor:
        """Turn logits into risks."""
        return self.outcome_kind.graph_link(self.calibration_scale * logit + self.calibration_shift)

    def calibrate(self, calibration: Calibration) -> None:
        """Take over a calibration's scales and shifts."""
        self.calibration_scale.copy_(torch.tensor(calibration.scale))
        self.calibration_shift.copy_(torch.tensor(calibration.shift))

    def forward(
        self, values: Tensor, mask: Tensor, dt: Tensor, static: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        """Take one step: the risk, the logit, an ensemble's spread, and each state's successor."""
        before = dict(zip(self._state_names, state, strict=True))
        values = torch.where(mask, values, 0)
        measured = mask
        if not self.learns_all:
            mask = mask & self.learned
        delay = before["delay"] + dt.unsqueeze(-1).double()
        after = {"delay": delay * (~mask).double()}
        if self.reads_sides:
            scatter = torch.where(measured, before[SCATTER], 0)
            sides = self.sides(values, scatter)
            after[SCATTER] = scatter * 0
        x = self.series(sides if self.ordered else values)
        delta = self.delta(delay)
        static_features = self.static(static) if self.static.size else static

        logits = []
        for number, member in enumerate(self.members):
            memory = f"memory_{number}"
            summary = f"summary_{number}"
            h, c = member.cell(x, delta, mask, before[memory], before[summary])
            after |= {memory: h, summary: c}
            local = member.head.read_memories(h)
            logits.append(member.head(local, c, static_features)[:, : self.width])
        if self.acuity:
            fresh, is_new = self.acuity.by_group(self.acuity.severity(sides), measured.to(x.dtype))
            after["severity"] = torch.where(is_new, fresh, before["severity"])
            added = self.acuity(after["severity"])
            logits = [logit + added for logit in logits]

        successors = [after[name] for name in self._state_names]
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
