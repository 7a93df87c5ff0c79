"""What a stay's earlier steps mean for the next one, apart from the model's own state."""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from ..schema.sensors import Schema
from ..timeline.crises import LASTING, NOT_YET, Vital, describe_crisis, in_crisis
from ..timeline.doubt import caution, is_switched_off
from .step_accumulator import CriticalRun, Sample, StepAccumulator


class StepValue(NamedTuple):
    """What the model is given of one input in one step."""

    time: int
    """Of the input's latest reading in the step."""
    sensor: int
    value: float
    scatter: float


class StayHistory(msgspec.Struct, frozen=True, array_like=True):
    """What the rules on doubt, merging and crises need to remember. Each dictionary is by input."""

    valid: dict[int, int] = {}
    in_other_unit: dict[int, int] = {}
    """With `valid`, the numbers of such readings so far."""
    in_doubt: frozenset[int] = frozenset()
    """The inputs that lost a reading in their latest step."""
    samples: dict[int, list[Sample]] = {}
    vitals: dict[int, CriticalRun] = {}

    def after(self, step: StepAccumulator, schema: Schema) -> tuple[StayHistory, list[StepValue]]:
        """The history with one more step, and the values that the model is given in that step."""
        valid = self.valid.copy()
        samples = self.samples.copy()
        vitals = self.vitals.copy()
        lost = set(step.doubts)
        values = []
        for sensor, readings in step.sensors.items():
            valid_before = valid.get(sensor, 0)
            valid[sensor] = valid_before + readings.count
            if is_switched_off(valid_before, self.in_other_unit.get(sensor, 0)):
                lost.add(sensor)
                continue
            earlier = samples.get(sensor, [])
            value, scatter = readings.merged(sensor, earlier, schema)
            values.append(StepValue(readings.time, sensor, value, scatter))
            samples[sensor] = (earlier + readings.samples)[-2:]
            if run := readings.vital:
                vitals[sensor] = vitals[sensor].followed_by(run) if sensor in vitals else run
        in_other_unit = self.in_other_unit.copy()
        for sensor, count in step.doubts.items():
            in_other_unit[sensor] = in_other_unit.get(sensor, 0) + count
        in_doubt = self.in_doubt.difference(step.sensors).union(lost)
        return StayHistory(valid, in_other_unit, in_doubt, samples, vitals), values

    def caution(self, schema: Schema) -> str:
        """The text that names the inputs in doubt, if there are any."""
        if not self.in_doubt:
            return ""
        return caution(schema.names[sensor] for sensor in sorted(self.in_doubt))

    def crisis(self, schema: Schema) -> str:
        """The text that names the vital signs in crisis, if there are any."""
        if all(run.last <= run.safe for run in self.vitals.values()):
            return ""
        vitals = {
            sensor: Vital(
                run.safe,
                run.last,
                lasting=run.first != NOT_YET and run.last - run.first >= LASTING,
                zero=run.zero,
            )
            for sensor, run in self.vitals.items()
        }
        return describe_crisis(name for name, raises in in_crisis(vitals, schema).items() if raises)
