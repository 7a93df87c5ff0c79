"""One patient, scored as readings arrive."""

import datetime as dt
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..clock import HOUR, Clock
from ..errors import SlanError
from ..ingest_report import listing
from ..model_file.session import Session
from ..parsing.numbers import value_or_word
from ..parsing.times import TimeStyle, parse_time
from ..parsing.vocabulary import REVISIONS
from ..records.records import OUTSIDE
from ..rules.sensor_mapping import split_pair
from ..rules.values import interpret
from ..schema.sensors import name_key
from ..scoring.alerts import LEVELS, STATUSES
from ..timeline.measurements import Revision
from ..timeline.steps import step_number
from .stay_scorer import Checkpoint, StayScorer
from .step_accumulator import Measurement, StepAccumulator

Time = float | dt.timedelta | dt.datetime | str
_STYLE = TimeStyle()


class Result(NamedTuple):
    """The patient's current risk, which is that of the latest step."""

    time: float | dt.datetime
    hours: float
    risk: float
    """Of the first output, or the likeliest class. NaN with no valid value."""
    status: str
    alert: str
    spread: float
    """Between an ensemble's highest and lowest member; zero for a single model."""
    risks: dict[str, float]
    """Of every output, by name."""
    left_out: dict[str, str]
    """The values of this call that were not used, each with the reason."""
    rule: str
    """The critical vital signs, if the alert is high by the rule on those. Else empty."""
    cautions: str
    """Names the inputs whose latest readings were left out as doubtful. Else empty."""


class Patient:
    """Owns its readings and its state. Use it from one thread at a time."""

    def __init__(self, session: Session, admitted: Time) -> None:
        self._schema, self._card = session.schema, session.manifest.card
        self._session, self._outputs = session, self._card.task.outputs
        self._start, self._clock = _parse_time(admitted)
        self._course = StayScorer(session, Checkpoint.new(session))
        self._resolution = session.resolution
        self._readings: dict[int, dict[tuple[int, int], set[Measurement]]] = {}
        """By step, then by time and sensor."""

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
        revision = REVISIONS.get(status if status in REVISIONS else name_key(status))
        if revision is None:
            raise SlanError(f"{status!r} is not a status; use final, corrected or withdrawn.")
        readings, left_out = [], {}
        for name, cell in values.items():
            for sensor, value, fault in self._interpret(name, cell):
                if revision is Revision.WITHDRAWAL:
                    value, fault = math.nan, ""
                if fault or since < 0:
                    left_out[name] = fault or OUTSIDE
                if since >= 0 and (revision > 0 or value == value):
                    readings.append(Measurement(since, sensor, value, revision, delay))
        if readings:
            self._add(readings)
        for _ in self._course.catch_up():
            pass

        cursor = self._course.cursors[-1]
        now = cursor.verdict(self._session, cursor.known)
        lead = self._card.task.lead_of(now.risks)
        return Result(
            self._clock.moment(self._start + now.time),
            now.time / HOUR,
            now.risks[lead],
            STATUSES[now.status],
            LEVELS[now.level],
            now.spreads[lead],
            dict(zip(self._outputs, now.risks, strict=True)),
            left_out,
            now.rule,
            now.cautions,
        )

    def _add(self, readings: list[Measurement]) -> None:
        """Readings of one time. Their step is tallied afresh only for a rival or a late one."""
        number, contested = step_number(readings[0].time, self._resolution), False
        tally = self._course.tallies.get(number) or StepAccumulator()
        self._course.put(number, tally)
        groups = self._readings.setdefault(number, {})
        for reading in readings:
            if rivals := groups.get(reading[:2]):
                contested |= reading not in rivals
                rivals.add(reading)
                continue
            groups[reading[:2]] = {reading}
            if tally.is_next(reading):
                tally.add(reading, self._schema)
            else:
                contested = True
        if contested:
            self._course.put(
                number, StepAccumulator.of(set().union(*groups.values()), self._schema)
            )

    def _since_start(self, time: Time) -> int:
        moment, clock = _parse_time(time)
        self._clock.shared_with(clock, "This patient's times")
        return moment - self._start

    def _interpret(self, name: str, cell: Any) -> list[tuple[int, float, str]]:
        """The sensor, its value and why that is not valid; several such for a pressure pair."""
        given, text = value_or_word(cell)
        if found := interpret(self._schema, name, given if given == given else text):
            return [found]
        if parts := split_pair(name, cell):
            return [reading for part in parts for reading in self._interpret(*part)]
        raise SlanError(
            f"{name!r} is no input of this model. It takes: {listing(self._schema.names, 60)}."
        )


def _parse_time(time: Time) -> tuple[int, Clock]:
    moment, clock = parse_time(time, _STYLE)
    if clock is None:
        raise SlanError("The time is missing; give hours or a datetime.")
    return moment, clock
