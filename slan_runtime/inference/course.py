"""One stay's readings and model states, kept in step as readings arrive in any order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import limits
from ..timeline.clock import HOUR
from ..timeline.measurements import DOUBTFUL, Measurements, standing
from ..timeline.steps import merge_runs, step_number
from .session import Session, State

STEPS_PER_CHECKPOINT = 32


class Reading(NamedTuple):
    """One row of `Measurements`."""

    time: int
    sensor: int
    value: float
    revision: int
    delay: int


class Cursor(NamedTuple):
    """The stay after the steps up to `number`, which are `taken` in all."""

    number: int
    taken: int
    time: int
    """Of the latest valid reading, or −1."""
    risks: list[float]
    """For each output, as is `spreads`."""
    spreads: list[float]
    seen: int
    """A bit for each series that has been measured."""
    balance: dict[int, int]
    """Per input, its valid readings less its doubtful ones."""
    static: np.ndarray
    state: State

    @classmethod
    def new(cls, session: Session) -> Cursor:
        static = np.full((1, len(session.schema.static)), np.nan, np.float32)
        risks, spreads = [math.nan] * session.outputs, [0.0] * session.outputs
        return cls(-1, 0, -1, risks, spreads, 0, {}, static, session.new_state(1))

    @property
    def unclear(self) -> list[int]:
        """The inputs that `unclear_units` would name."""
        return [sensor for sensor, balance in self.balance.items() if balance < 0]


class Course:
    """The readings are the truth, and the cursors a cache. It holds what comes after `origin`."""

    def __init__(self, session: Session, origin: Cursor) -> None:
        self._session, self._schema = session, session.schema
        self._resolution = session.resolution
        self._nothing = np.full((1, session.sensors), np.nan, np.float32)
        self._readings: dict[int, set[Reading]] = {}
        self._numbers: list[int] = []
        self.cursors = [origin]
        """The last two serve the next step and the open one; checkpoints serve late results."""

    def add(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            number = step_number(reading.time, self._resolution)
            if number not in self._readings:
                count = self.cursors[0].taken + len(self._numbers) + 1
                limits.require_at_most(
                    count, limits.STEPS_PER_STAY, "A stay's number of steps", "discharge it"
                )
                bisect.insort(self._numbers, number)
                self._readings[number] = set()
            while self.cursors[-1].number >= number:
                self.cursors.pop()
            self._readings[number].add(reading)

    def catch_up(self) -> Iterator[Cursor]:
        """Take the steps that new readings have changed, and yield each that has a valid one."""
        cursors = self.cursors
        for number in self._numbers[cursors[-1].taken - cursors[0].taken :]:
            cursors.append(self._advance(cursors[-1], number))
            if len(cursors) > 3 and cursors[-3].taken % STEPS_PER_CHECKPOINT:
                del cursors[-3]
            if cursors[-1].time != cursors[-2].time:
                yield cursors[-1]

    def _advance(self, before: Cursor, number: int) -> Cursor:
        balance = before.balance.copy()
        time, merged = self._merge(self._readings[number], balance)
        if not merged:
            return before._replace(number=number, taken=before.taken + 1, balance=balance)
        values, static, seen, series = (
            self._nothing.copy(),
            before.static,
            before.seen,
            self._session.sensors,
        )
        for sensor, value in merged.items():
            if sensor < series:
                values[0, sensor] = value
                seen |= 1 << sensor
            else:
                static = static.copy()
                static[0, sensor - series] = value
        dt = np.array([0 if before.time < 0 else (time - before.time) / HOUR], np.float32)
        (risk, _, *spread), state = self._session.step(
            values, values == values, dt, static, before.state
        )
        risks, spreads = risk.tolist()[0], spread[0].tolist()[0] if spread else before.spreads
        return Cursor(number, before.taken + 1, time, risks, spreads, seen, balance, static, state)

    def _merge(
        self, readings: set[Reading], balance: dict[int, int]
    ) -> tuple[int, dict[int, float]]:
        """A step's time and its value for each input. Its readings are counted into `balance`."""
        alone = {r.sensor: r.value for r in readings if not r.revision and r.value != DOUBTFUL}
        if len(alone) == len(readings):  # nothing to rank and nothing to merge
            for sensor in alone:
                balance[sensor] = balance.get(sensor, 0) + 1
            return max(readings).time, alone
        rows = standing(as_measurements(readings), self._schema)
        valid = rows.value != DOUBTFUL
        for sensor, counts in zip(rows.sensor.tolist(), valid.tolist(), strict=True):
            balance[sensor] = balance.get(sensor, 0) + (1 if counts else -1)
        rows = rows[valid]
        _, sensors, values = merge_runs(rows.stay, rows.sensor, rows.value, self._schema)
        return int(rows.time.max(initial=0)), dict(
            zip(sensors.tolist(), values.tolist(), strict=True)
        )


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
