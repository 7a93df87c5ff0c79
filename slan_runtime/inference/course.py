"""One stay's steps and model states, kept in step as tallies change in any order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import limits
from ..timeline.clock import HOUR
from .card import UNIT_UNCLEAR, Card
from .session import Session, State
from .tally import Tally

STEPS_PER_CHECKPOINT = 32


class Cursor(NamedTuple):
    """The stay after the steps up to `number`, which are `taken` in all."""

    number: int
    taken: int
    time: int
    """Of the latest valid reading, or −1."""
    measured: int
    """Likewise, of a series."""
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
        return cls(-1, 0, -1, -1, risks, spreads, 0, {}, static, session.new_state(1))

    @property
    def unclear(self) -> list[int]:
        """The inputs that `unclear_units` would name."""
        return [sensor for sensor, balance in self.balance.items() if balance < 0]

    def verdict(self, card: Card) -> tuple[list[float], list[float], int]:
        """The risks and spreads that may be shown, and an index into `STATUSES`."""
        if self.unclear:
            withheld = [math.nan] * len(self.risks)
            return withheld, withheld, UNIT_UNCLEAR
        return self.risks, self.spreads, card.status(self.time, self.seen.bit_count())


class Course:
    """It holds the steps that come after `origin`."""

    def __init__(self, session: Session, origin: Cursor) -> None:
        self._session, self._schema = session, session.schema
        self._nothing = np.full((1, session.sensors), np.nan, np.float32)
        self._numbers: list[int] = []
        self.tallies: dict[int, Tally] = {}
        self.cursors = [origin]
        """The last two serve the next step and the open one; checkpoints serve late results."""

    def put(self, number: int, tally: Tally) -> None:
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

    def catch_up(self) -> Iterator[Cursor]:
        """Take the steps from the first that has changed."""
        cursors = self.cursors
        for number in self._numbers[cursors[-1].taken - cursors[0].taken :]:
            cursors.append(self._advance(cursors[-1], number))
            if len(cursors) > 3 and cursors[-3].taken % STEPS_PER_CHECKPOINT:
                del cursors[-3]
            yield cursors[-1]

    def _advance(self, before: Cursor, number: int) -> Cursor:
        tally, balance = self.tallies[number], before.balance.copy()
        for sensor, count in tally.balance.items():
            balance[sensor] = balance.get(sensor, 0) + count
        if not (merged := tally.merged(self._schema)):
            return before._replace(number=number, taken=before.taken + 1, balance=balance)
        time, measured = max(merged)[0], before.measured
        values = self._nothing.copy()
        static = before.static
        seen = before.seen
        series = self._session.sensors
        for at, sensor, value in merged:
            if sensor < series:
                values[0, sensor] = value
                seen, measured = seen | 1 << sensor, max(measured, at)
            else:
                static = static.copy()
                static[0, sensor - series] = value
        dt = np.array([0 if before.time < 0 else (time - before.time) / HOUR], np.float32)
        (risk, _, *spread), state = self._session.step(
            values, values == values, dt, static, before.state
        )
        risks, spreads = risk.tolist()[0], spread[0].tolist()[0] if spread else before.spreads
        return Cursor(
            number, before.taken + 1, time, measured, risks, spreads, seen, balance, static, state
        )
