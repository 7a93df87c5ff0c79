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
    """Each dictionary is by input."""

    valid: dict[int, int] = {}
    """The number of valid readings."""
    in_other_unit: dict[int, int] = {}
    in_doubt: frozenset[int] = frozenset()
    """The inputs that lost a reading in their latest step."""
    samples: dict[int, list[Sample]] = {}
    vitals: dict[int, CriticalRun] = {}

    def after(self, tally: StepAccumulator, schema: Schema) -> tuple[StayHistory, list[StepValue]]:
        """The stay with one more step, and that step's values."""
        valid, samples, vitals = self.valid.copy(), self.samples.copy(), self.vitals.copy()
        values, lost = [], set(tally.doubts)
        for sensor, readings in tally.inputs.items():
            so_far = valid.get(sensor, 0)
            valid[sensor] = so_far + readings.count
            if is_switched_off(so_far, self.in_other_unit.get(sensor, 0)):
                lost.add(sensor)
                continue
            earlier = samples.get(sensor, [])
            values.append(
                StepValue(readings.time, sensor, *readings.merged(sensor, earlier, schema))
            )
            samples[sensor] = (earlier + readings.samples)[-2:]
            if run := readings.vital:
                vitals[sensor] = vitals[sensor].then(run) if sensor in vitals else run
        in_other_unit = self.in_other_unit | {
            sensor: self.in_other_unit.get(sensor, 0) + count
            for sensor, count in tally.doubts.items()
        }
        in_doubt = self.in_doubt.difference(tally.inputs).union(lost)
        return StayHistory(valid, in_other_unit, in_doubt, samples, vitals), values

    def caution(self, schema: Schema) -> str:
        if not self.in_doubt:
            return ""
        return caution(schema.names[sensor] for sensor in sorted(self.in_doubt))

    def crisis(self, schema: Schema) -> str:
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
