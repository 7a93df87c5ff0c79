"""One step's readings, merged one at a time, so that a fast feed costs no more than a slow one."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..schema.sensors import Schema
from ..timeline.measurements import DOUBTFUL, Measurements, Revision, standing

_COMBINE: dict[str, Any] = {"min": min, "max": max}


class Reading(NamedTuple):
    """One row of `Measurements`."""

    time: int
    sensor: int
    value: float
    revision: int
    delay: int


class Tally(msgspec.Struct, array_like=True):
    """It gives the values that `merge_runs` gives."""

    inputs: dict[int, tuple[int, float, tuple[int, float]]] = {}
    """The count; the sum, least or greatest; and the latest reading's time and value."""
    balance: dict[int, int] = {}
    """Per input, its valid readings less its doubtful ones."""

    @classmethod
    def of(cls, readings: Collection[Reading], schema: Schema) -> Tally:
        tally, sizes = cls(), Counter(reading[:2] for reading in readings)
        alone = [reading for reading in readings if sizes[reading[:2]] == 1]
        if len(alone) < len(readings):
            rivals = as_measurements(r for r in readings if sizes[r[:2]] > 1)
            columns = standing(rivals, schema).columns()[1:]
            alone += map(Reading, *(column.tolist() for column in columns))
        for reading in alone:
            tally.add(reading, schema)
        return tally

    def add(self, reading: Reading, schema: Schema) -> None:
        """A reading that no other of its time and sensor rivals."""
        time, sensor, value, revision, _ = reading
        if value != value or revision == Revision.FLAGGED:
            return
        self.balance[sensor] = self.balance.get(sensor, 0) + (-1 if value == DOUBTFUL else 1)
        if value == DOUBTFUL:
            return
        if so_far := self.inputs.get(sensor):
            count, merged, latest = so_far
            combine = _COMBINE.get(schema.merges[sensor], operator.add)
            self.inputs[sensor] = count + 1, combine(merged, value), max(latest, (time, value))
        else:
            self.inputs[sensor] = 1, value, (time, value)

    def merged(self, schema: Schema) -> list[tuple[int, int, float]]:
        """Each input's latest time, its index and its value in this step."""
        return [
            (time, sensor, last if rule == "last" else merged / count if rule == "mean" else merged)
            for sensor, (count, merged, (time, last)) in self.inputs.items()
            for rule in [schema.merges[sensor]]
        ]


def as_measurements(readings: Iterable[Reading], stay: int = 0) -> Measurements:
    time, sensor, value, revision, delay = tuple(zip(*readings, strict=True)) or ((),) * 5
    return Measurements(
        np.full(len(time), stay, np.int32),
        np.array(time, np.int64),
        np.array(sensor, np.int32),
        np.array(value, np.float32),
        np.array(revision, np.int8),
        np.array(delay, np.int64),
    )
