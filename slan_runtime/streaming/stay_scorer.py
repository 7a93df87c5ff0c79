"""One stay's steps and model states, kept in step as tallies change in any order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import limits
from ..clock import HOUR
from ..model_file.session import Session, State
from ..scoring import alerts
from .stay_history import StayHistory
from .step_accumulator import StepAccumulator

STEPS_PER_CHECKPOINT = 32


class Assessment(NamedTuple):
    """What is shown for a stay at one time. It is a row of `Assessments`."""

    time: int
    risks: list[float]
    """For each output, as is `spreads`."""
    spreads: list[float]
    sensors_seen: int
    status: int
    level: int
    rule: str
    cautions: str


class Checkpoint(NamedTuple):
    """The stay after the steps up to `number`, which are `taken` in all. Times may be −1."""

    number: int
    taken: int
    time: int
    """Of the latest reading that the model was given."""
    measured: int
    """Likewise, of a series."""
    latest: int
    """Of the latest reading that stands, doubtful or not."""
    arrived: int
    """When the last of the rows became available that were not at once."""
    risks: list[float]
    spreads: list[float]
    level: int
    """Of the risk's own alert."""
    seen: int
    """A bit for each series that has been measured."""
    charted: StayHistory
    static: np.ndarray
    state: State

    @classmethod
    def new(cls, session: Session) -> Checkpoint:
        unknown = [math.nan] * session.outputs
        return cls(
            number=-1,
            taken=0,
            time=-1,
            measured=-1,
            latest=-1,
            arrived=-1,
            risks=unknown,
            spreads=unknown,
            level=alerts.Level.NONE,
            seen=0,
            charted=StayHistory(),
            static=np.full((1, len(session.schema.static)), np.nan, np.float32),
            state=session.new_state(1),
        )

    @property
    def known(self) -> int:
        """The time by which all of this had become known."""
        return max(self.latest, self.arrived, 0)

    def verdict(self, session: Session, time: int) -> Assessment:
        card = session.manifest.card
        schema = session.schema
        seen = self.seen.bit_count()
        level, rule = alerts.with_rule(card, self.level, self.charted.crisis(schema))
        status = alerts.status(card, time, seen)
        caution = self.charted.caution(schema)
        return Assessment(time, self.risks, self.spreads, seen, status, level, rule, caution)


class StayScorer:
    """It holds the steps that come after `origin`."""

    def __init__(self, session: Session, origin: Checkpoint) -> None:
        self._session, self._schema = session, session.schema
        self._nothing = np.full((1, session.sensors), np.nan, np.float32)
        self._no_scatter = np.zeros_like(self._nothing)
        self._numbers: list[int] = []
        self.tallies: dict[int, StepAccumulator] = {}
        self.cursors = [origin]
        """The last two serve the next step and the open one; checkpoints serve late results."""

    def put(self, number: int, tally: StepAccumulator) -> None:
        """A new step, or one that has changed."""
        if number not in self.tallies:
            count = self.cursors[0].taken + len(self._numbers) + 1
            limits.require_at_most(
                count, limits.STEPS_PER_STAY, "A stay's number of steps", "discharge it"
            )
            bisect.insort(self._numbers, number)
        self.tallies[number] = tally
        while self.cursors[-1].number >= number:
            self.cursors.pop()

    def catch_up(self) -> Iterator[Checkpoint]:
        """Take the steps from the first that has changed."""
        cursors = self.cursors
        for number in self._numbers[cursors[-1].taken - cursors[0].taken :]:
            cursors.append(self._advance(cursors[-1], number))
            if len(cursors) > 3 and cursors[-3].taken % STEPS_PER_CHECKPOINT:
                del cursors[-3]
            yield cursors[-1]

    def _advance(self, before: Checkpoint, number: int) -> Checkpoint:
        tally, session = self.tallies[number], self._session
        charted, merged = before.charted.after(tally, self._schema)
        latest = max(before.latest, tally.latest)
        arrived = max(before.arrived, tally.arrived)
        if not merged:
            return before._replace(
                number=number,
                taken=before.taken + 1,
                latest=latest,
                arrived=arrived,
                charted=charted,
            )

        values, scatter = self._nothing.copy(), self._no_scatter.copy()
        static, seen, measured = before.static, before.seen, before.measured
        for time, sensor, value, sensors_scatter in merged:
            if sensor < session.sensors:
                values[0, sensor] = value
                scatter[0, sensor] = sensors_scatter
                seen |= 1 << sensor
                measured = max(measured, time)
            else:
                static = static.copy()
                static[0, sensor - session.sensors] = value
        time = max(merged).time
        dt = np.array([0 if before.time < 0 else (time - before.time) / HOUR], np.float32)
        (risk, _, *spread), state = session.step(
            values, values == values, dt, static, scatter, before.state
        )

        risks, card = risk.tolist()[0], session.manifest.card
        spreads = spread[0].tolist()[0] if spread else [0.0] * len(risks)
        alerting = alerts.meaningful(card.fewest_sensors, risks[0], seen.bit_count())
        level = alerts.next_level(card.calibration.alerts, alerting, before.level)
        return Checkpoint(
            number,
            before.taken + 1,
            time,
            measured,
            latest,
            arrived,
            risks,
            spreads,
            level,
            seen,
            charted,
            static,
            state,
        )
