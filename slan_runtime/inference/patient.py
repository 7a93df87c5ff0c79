"""One patient, scored as readings arrive."""

from __future__ import annotations

import bisect
import datetime as dt
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import SlanError
from ..readers import cells
from ..readers.values import IMPOSSIBLE, MISSING, UNREADABLE, source, word_value
from ..readers.vocabulary import REVISIONS
from ..schema.sensors import Schema, name_key
from ..timeline.account import listing
from ..timeline.clock import HOUR, Clock, milliseconds
from ..timeline.measurements import Measurements, Revision, resolve
from ..timeline.steps import merge_runs, step_number
from .card import STATUSES
from .session import Session, State

Time = float | dt.timedelta | dt.datetime | str
_STEPS_PER_CHECKPOINT = 32


class Result(NamedTuple):
    """The patient's current risk, which is that of the latest step."""

    time: float | dt.datetime
    hours: float
    risk: float
    """NaN while there is no valid value at all."""
    status: str
    alert: str
    spread: float
    """Between an ensemble's highest and lowest member; zero for a single model."""
    left_out: dict[str, str]
    """The values of this call that were not used, each with the reason."""


class _Reading(NamedTuple):
    time: int
    sensor: int
    value: float
    revision: int
    delay: int


class _Cursor(NamedTuple):
    """The patient after the first `taken` steps."""

    taken: int
    state: State
    static: np.ndarray
    seen: np.ndarray
    time: int | None
    risk: float
    spread: float


class Patient:
    """Keeps the measurements as the truth and model states as a cache. Use it from one thread."""

    def __init__(self, session: Session, schema: Schema, admitted: Time) -> None:
        self._session, self._schema, self._card = session, schema, session.manifest.card
        self._resolution = milliseconds(self._card.resolution)
        self._start, self._clock = _parse_time(admitted)
        self._readings: dict[int, set[_Reading]] = {}
        self._numbers: list[int] = []
        static, seen = (
            np.full((1, len(schema.static)), np.nan, np.float32),
            np.zeros((1, session.sensors), bool),
        )
        self._cursors = [_Cursor(0, session.new_state(1), static, seen, None, math.nan, 0.0)]
        self._levels = self._card.levels

    def update(
        self,
        time: Time,
        values: Mapping[str, Any],
        *,
        status: str = "final",
        available: Time | None = None,
    ) -> Result:
        """Add the readings taken at `time`, which may be in the past, and return the current risk.

        A `status` of "corrected" or "withdrawn" revises earlier readings of that time. Among
        corrections, the latest `available` wins. A call that raises has changed nothing.
        """
        since = self._since_start(time)
        delay = 0 if available is None else max(self._since_start(available) - since, 0)
        revision = REVISIONS.get(status) or REVISIONS.get(name_key(status))
        if revision is None:
            raise SlanError(f"{status!r} is not a status; use final, corrected or withdrawn.")
        readings, left_out = [], {}
        for name, cell in values.items():
            sensor, value, fault = self._interpret(name, cell)
            if since < 0:
                left_out[name] = "as outside their stay"
            elif revision is Revision.WITHDRAWAL:
                readings.append(_Reading(since, sensor, math.nan, revision, delay))
            else:
                if fault:
                    left_out[name] = fault
                if revision or not fault:
                    readings.append(_Reading(since, sensor, value, revision, delay))
        if readings:
            self._add(int(step_number(since, self._resolution)), readings)

        cursor = self._catch_up()
        latest = cursor.time or 0
        code = self._card.status(latest, np.count_nonzero(cursor.seen))
        alert, moment = (
            self._levels[self._card.level(cursor.risk, code)],
            self._clock.moment(self._start + latest),
        )
        return Result(
            moment, latest / HOUR, cursor.risk, STATUSES[code], alert, cursor.spread, left_out
        )

    def _since_start(self, time: Time) -> int:
        moment, clock = _parse_time(time)
        self._clock.shared_with(clock, "This patient's times")
        return moment - self._start

    def _interpret(self, name: str, cell: Any) -> tuple[int, float, str]:
        """The sensor, its value or NaN, and why it is NaN."""
        found = source(self._schema, name)
        if found is None:
            names = listing((sensor.name for sensor in self._schema.inputs), 60)
            raise SlanError(f"{name!r} is no input of this model. It takes: {names}.")
        number, text = cells.number(cell)
        value = word_value(found.sensor, text) if text else number * found.factor + found.offset
        if found.sensor.accepts(value):
            return found.index, value, ""
        return (
            found.index,
            math.nan,
            UNREADABLE if text else MISSING if number != number else IMPOSSIBLE,
        )

    def _add(self, number: int, readings: list[_Reading]) -> None:
        position = bisect.bisect_left(self._numbers, number)
        while self._cursors[-1].taken > position:
            self._cursors.pop()
        if number not in self._readings:
            self._readings[number] = set()
            self._numbers.insert(position, number)
        self._readings[number].update(readings)

    def _catch_up(self) -> _Cursor:
        cursors = self._cursors
        while cursors[-1].taken < len(self._numbers):
            cursors.append(self._advance(cursors[-1]))
            # The last two serve the next step and the open one; the rest serve late results.
            if len(cursors) > 2 and cursors[-3].taken % _STEPS_PER_CHECKPOINT:
                del cursors[-3]
        return cursors[-1]

    def _advance(self, before: _Cursor) -> _Cursor:
        time, merged = self._merge(self._readings[self._numbers[before.taken]])
        if not merged:
            return before._replace(taken=before.taken + 1)
        sensors = self._session.sensors
        row = np.concatenate((np.full((1, sensors), np.nan, np.float32), before.static), axis=1)
        for sensor, value in merged.items():
            row[0, sensor] = value
        values, static = row[:, :sensors], row[:, sensors:]
        mask = values == values
        hours = np.array([0 if before.time is None else (time - before.time) / HOUR], np.float32)
        (risk, _, *spread), state = self._session.step(values, mask, hours, static, before.state)
        return _Cursor(
            before.taken + 1,
            state,
            static,
            before.seen | mask,
            time,
            risk.item(0),
            spread[0].item(0) if spread else 0.0,
        )

    def _merge(self, readings: set[_Reading]) -> tuple[int, dict[int, float]]:
        """A step's time, and its value for each sensor."""
        alone = {reading.sensor: reading.value for reading in readings if not reading.revision}
        if len(alone) == len(readings):
            return max(readings).time, alone
        time, sensor, value, revision, delay = map(np.array, zip(*readings, strict=True))
        rows = Measurements(
            np.zeros_like(sensor), time, sensor, value.astype(np.float32), revision, delay
        )
        rows = resolve(rows, self._schema)
        _, sensor, value = merge_runs(rows.stay, rows.sensor, rows.value, self._schema)
        return int(rows.time.max(initial=0)), dict(
            zip(sensor.tolist(), value.tolist(), strict=True)
        )


def _parse_time(time: Time) -> tuple[int, Clock]:
    moment, clock = cells.time(time)
    if clock is None:
        raise SlanError("The time is missing; give hours or a datetime.")
    return moment, clock
