"""One step's readings, merged one at a time, so that a fast feed costs no more than a slow one.

It gives the values that `merge_readings` gives for whole stays.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..clock import MINUTE
from ..schema.sensors import Schema
from ..timeline.crises import NOT_YET
from ..timeline.measurements import OTHER_UNIT, Measurements, Revision, standing
from ..timeline.merging import LOOK_BACK, three_views

_COMBINE: dict[str, Any] = {"min": min, "max": max, "last": lambda _, value: value}

Sample = tuple[int, float]
"""The time of a minute's first reading, and its offset from the sensor's healthiest value."""


class Measurement(NamedTuple):
    """One row of `Measurements`."""

    time: int
    sensor: int
    value: float
    revision: int
    delay: int


class CriticalRun(msgspec.Struct, array_like=True):
    """The times at which a vital sign was last safe, and first and last critical since."""

    safe: int = NOT_YET
    first: int = NOT_YET
    last: int = NOT_YET
    zero: bool = False
    """Whether the last critical reading was 0."""

    def then(self, later: CriticalRun) -> CriticalRun:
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
    """The sum of the readings' distances above the healthiest value; `below` likewise."""
    below: float = 0
    samples: list[Sample] = []
    """The last three."""
    extremes: list[float] = []
    """The samples' two lowest offsets and their two highest, in order; or all, if fewer."""
    vital: CriticalRun | None = None

    def add(self, time: int, sensor: int, value: float, schema: Schema) -> None:
        if schema.follows_latest[sensor]:
            self._add_offset(time, value - schema.healthiest[sensor])
        if schema.inputs[sensor].vital_sign:
            low, high = schema.crisis_limits[sensor]
            run = CriticalRun(time) if low < value < high else _critical_at(time, value)
            self.vital = self.vital.then(run) if self.vital else run
        combine = _COMBINE.get(schema.merges[sensor], operator.add)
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
            self.samples = [*self.samples[-2:], (time, offset)]
            self.extremes = sorted([*self.extremes, offset])
            del self.extremes[2:-2]

    def merged(self, sensor: int, earlier: list[Sample], schema: Schema) -> tuple[float, float]:
        """The step's value and scatter. `earlier` are the sensor's last samples before it."""
        if not schema.follows_latest[sensor]:
            is_mean = schema.merges[sensor] == "mean"
            return self.combined / self.count if is_mean else self.combined, 0
        above, below, count = self.above, self.below, self.count
        last_three = (earlier + self.samples)[-3:]
        borrowed = last_three[: -len(self.samples)]
        if len(last_three) < 3 or (borrowed and last_three[2][0] - borrowed[0][0] > LOOK_BACK):
            above, below = above / count, below / count
        else:
            for _, offset in borrowed:
                above += max(offset, 0)
                below -= min(offset, 0)
                count += 1
            latest = sorted([offset for _, offset in last_three])[1]
            lowest, highest = self.extremes[1:3] if len(self.extremes) > 3 else (latest, latest)
            above = three_views(above / count, latest, highest)
            below = three_views(below / count, -latest, -lowest)
        return schema.healthiest[sensor] + above - below, min(above, below)


def _critical_at(time: int, value: float) -> CriticalRun:
    return CriticalRun(first=time, last=time, zero=value == 0)


class StepAccumulator(msgspec.Struct, array_like=True):
    inputs: dict[int, SensorAccumulator] = {}
    doubts: dict[int, int] = {}
    """Each input that had a doubtful reading, and how many of those fit another unit."""
    latest: int = -1
    """The time of the latest reading that stands, doubtful or not."""
    arrived: int = -1
    """When the last of the rows became available that were not at once."""

    @classmethod
    def of(cls, readings: Collection[Measurement], schema: Schema) -> StepAccumulator:
        tally = cls()
        sizes = Counter((reading.time, reading.sensor) for reading in readings)
        stand, rivals = list[Measurement](), list[Measurement]()
        for reading in readings:
            tally._note_arrival(reading)
            (stand if sizes[reading.time, reading.sensor] == 1 else rivals).append(reading)
        if rivals:
            columns = standing(as_measurements(rivals), schema).columns()[1:]
            stand += map(Measurement, *(column.tolist() for column in columns))
        for reading in sorted(stand):
            tally.add(reading, schema)
        return tally

    def is_next(self, reading: Measurement) -> bool:
        """Whether a reading that has no rival can be added. If not, the step is tallied afresh."""
        so_far = self.inputs.get(reading.sensor)
        return so_far is None or so_far.time < reading.time

    def add(self, reading: Measurement, schema: Schema) -> None:
        time, sensor, value, revision, delay = reading
        if delay:
            self._note_arrival(reading)
        if value != value or revision == Revision.FLAGGED:
            return
        self.latest = max(self.latest, time)
        if math.isinf(value):
            self.doubts[sensor] = self.doubts.get(sensor, 0) + (value == OTHER_UNIT)
            return
        if sensor not in self.inputs:
            self.inputs[sensor] = SensorAccumulator()
        self.inputs[sensor].add(time, sensor, _as_float32(value), schema)

    def _note_arrival(self, reading: Measurement) -> None:
        if reading.delay:
            self.arrived = max(self.arrived, reading.time + reading.delay)


def _as_float32(value: float) -> float:
    """As `Measurements` holds it, so that both fall on the same side of a limit."""
    return float(np.float32(value))


def as_measurements(readings: Iterable[Measurement], stay: int = 0) -> Measurements:
    time, sensor, value, revision, delay = tuple(zip(*readings, strict=True)) or ((),) * 5
    return Measurements(
        np.full(len(time), stay, np.int32),
        np.array(time, np.int64),
        np.array(sensor, np.int32),
        np.array(value, np.float32),
        np.array(revision, np.int8),
        np.array(delay, np.int64),
    )
