"""One step's measurements, merged as they come, so that a fast feed costs no more than a slow one.

It gives the values that `timeline.merging` gives for whole stays.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from ..clock import MINUTE
from ..rules.revisions import standing
from ..rules.values import OTHER_UNIT, Measurement
from ..schema.sensors import Schema
from ..timeline.crises import NOT_YET
from ..timeline.merging import LOOK_BACK, three_views

_COMBINE: dict[str, Any] = {
    "mean": operator.add,
    "sum": operator.add,
    "min": min,
    "max": max,
    "last": lambda _, value: value,
}


class Sample(NamedTuple):
    """A minute's first reading."""

    time: int
    offset: float
    """From the sensor's healthiest value."""


class CriticalRun(msgspec.Struct, array_like=True):
    """The times at which a vital sign was last safe, and first and last critical since."""

    safe: int = NOT_YET
    first: int = NOT_YET
    last: int = NOT_YET
    zero: bool = False
    """Whether the last critical reading was 0."""

    def followed_by(self, later: CriticalRun) -> CriticalRun:
        """This run, continued by readings that are no earlier."""
        safe = max(self.safe, later.safe)
        first = self.first if self.first > safe else later.first
        ending = later if later.last != NOT_YET else self
        zero = ending.zero or (self.zero and self.last == later.last)
        return CriticalRun(safe, first if first > safe else NOT_YET, ending.last, zero)


class SensorAccumulator(msgspec.Struct, array_like=True):
    """The valid readings of one input in one step, which are added in order of time and value."""

    count: int = 0
    time: int = -1
    latest: float = math.nan
    combined: float = 0
    """By the sensor's `merge`; for a mean, the sum."""
    above: float = 0
    below: float = 0
    """The sums of the readings' distances above and below the healthiest value."""
    samples: list[Sample] = []
    """The last three."""
    extremes: list[float] = []
    """The samples' two lowest offsets and their two highest, in order; or all, if fewer."""
    vital: CriticalRun | None = None

    def add(self, time: int, sensor: int, value: float, schema: Schema) -> None:
        """Take in a reading that is no earlier than those before."""
        if schema.follows_latest[sensor]:
            self._add_offset(time, value - schema.healthiest[sensor])
        if schema.inputs[sensor].vital_sign:
            low, high = schema.crisis_limits[sensor]
            if low < value < high:
                run = CriticalRun(safe=time)
            else:
                run = CriticalRun(first=time, last=time, zero=value == 0)
            self.vital = self.vital.followed_by(run) if self.vital else run
        combine = _COMBINE[schema.merges[sensor]]
        self.combined = combine(self.combined, value) if self.count else value
        self.count += 1
        self.time = time
        self.latest = value

    def _add_offset(self, time: int, offset: float) -> None:
        if offset > 0:
            self.above += offset
        else:
            self.below -= offset
        if time // MINUTE != self.time // MINUTE:
            self.samples = [*self.samples[-2:], Sample(time, offset)]
            self.extremes = sorted([*self.extremes, offset])
            del self.extremes[2:-2]

    def merged(self, sensor: int, earlier: list[Sample], schema: Schema) -> tuple[float, float]:
        """The step's value and scatter. `earlier` are the sensor's last samples before it."""
        if not schema.follows_latest[sensor]:
            is_mean = schema.merges[sensor] == "mean"
            return self.combined / self.count if is_mean else self.combined, 0
        last_three = (earlier + self.samples)[-3:]
        borrowed = last_three[: -len(self.samples)]
        if len(last_three) < 3 or (borrowed and last_three[-1].time - borrowed[0].time > LOOK_BACK):
            above = self.above / self.count
            below = self.below / self.count
        else:
            above, below = self._three_views(last_three, borrowed)
        return schema.healthiest[sensor] + above - below, min(above, below)

    def _three_views(self, last_three: list[Sample], borrowed: list[Sample]) -> tuple[float, float]:
        """How far the step lies above the healthiest value, and how far below it."""
        above = self.above
        below = self.below
        for sample in borrowed:
            above += max(sample.offset, 0)
            below -= min(sample.offset, 0)
        count = self.count + len(borrowed)
        _, latest, _ = sorted([sample.offset for sample in last_three])
        second_lowest = second_highest = latest
        if len(self.extremes) > 3:
            _, second_lowest, second_highest, _ = self.extremes
        return (
            three_views(above / count, latest, second_highest),
            three_views(below / count, -latest, -second_lowest),
        )


class StepAccumulator(msgspec.Struct, array_like=True):
    """All of one step. Each dictionary is by input."""

    sensors: dict[int, SensorAccumulator] = {}
    doubts: dict[int, int] = {}
    """Each input that had a doubtful reading, and how many of those fit another unit."""
    last_times: dict[int, int] = {}
    """The time of the latest measurement, whether or not it stands."""
    latest: int = -1
    """The time of the latest reading that stands, doubtful or not."""
    last_available: int = -1
    """When the last of the delayed measurements became available."""

    @classmethod
    def of(cls, measurements: Sequence[Measurement], schema: Schema) -> StepAccumulator:
        """From all of a step's measurements."""
        step = cls()
        step.extend(measurements, schema)
        return step

    def can_extend(self, measurements: Sequence[Measurement]) -> bool:
        """Whether each is later than all of its input so far. If not, start the step afresh."""
        last_times = self.last_times
        return all(each.time > last_times.get(each.sensor, -1) for each in measurements)

    def extend(self, measurements: Sequence[Measurement], schema: Schema) -> None:
        """Take in measurements for which `can_extend` holds."""
        for measurement in measurements:
            if measurement.time > self.last_times.get(measurement.sensor, -1):
                self.last_times[measurement.sensor] = measurement.time
            if measurement.delay:
                self.last_available = max(self.last_available, measurement.time + measurement.delay)
        for time, sensor, value, _, _, _ in standing(measurements, len(schema.series)):
            self.latest = max(self.latest, time)
            if math.isinf(value):
                self.doubts[sensor] = self.doubts.get(sensor, 0) + (value == OTHER_UNIT)
                continue
            if sensor not in self.sensors:
                self.sensors[sensor] = SensorAccumulator()
            self.sensors[sensor].add(time, sensor, value, schema)
