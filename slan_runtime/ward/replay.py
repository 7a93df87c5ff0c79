"""A stored stay through a model, from the latest cached state that its new rows leave valid."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from ..clock import NEVER, Clock
from ..model_file.session import Session
from ..readers.tables.observations import Observation
from ..rules.values import interpret
from ..store.store import Stay, Store
from ..streaming.stay_history import StayHistory
from ..streaming.stay_scorer import STEPS_PER_CHECKPOINT, Assessment, Checkpoint, StayScorer
from ..streaming.step_accumulator import Measurement, StepAccumulator
from ..timeline.measurements import Revision
from ..timeline.steps import step_number

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.decode
_decode_tally = msgspec.msgpack.Decoder(StepAccumulator).decode
_decode_cursor = msgspec.msgpack.Decoder(tuple[list, str, StayHistory, list[bytes]]).decode


class Replay:
    """It keeps the tables `steps` and `cursors`, inside its caller's transaction."""

    def __init__(self, session: Session, store: Store) -> None:
        self._session, self._schema, self._store = session, session.schema, store
        self._execute, self._many = store.database.execute, store.database.executemany
        self._new, self._length = Checkpoint.new(session), max(session.resolution, 1)

    def is_current(self, stay: Stay) -> bool:
        return stay.model == self._session.digest

    def run(
        self, stay: Stay, clock: Clock, rows: Sequence[Observation] = (), *, novel: bool = False
    ) -> Checkpoint:
        """Take in these stored rows, and return the last cursor. `novel` tells that all are new."""
        times, start = {row.time for row in rows} - {NEVER}, stay.start
        if start is None or not self.is_current(stay) or min(times, default=NEVER) <= start:
            start = self._hour_zero(stay, clock)
        if start is None or start != stay.start or not self.is_current(stay):
            self._restart(stay, start)
            changed = self._tallies(stay, 0, NEVER)
        elif novel and len(times) == 1 and (added := self._added(stay, rows)):
            changed = added
        else:
            changed = {}
            for number in {self._number(stay, time) for time in times if time >= start}:
                changed |= {number: StepAccumulator()} | self._tallies(stay, number, number + 1)
        return self._catch_up(stay, changed)

    def steps(self, stay: Stay, since: int = -NEVER, most: int = -1) -> list[Assessment]:
        """The last `most` steps from the one that holds `since`, after every revision so far."""
        found = self._execute(
            "SELECT result FROM steps WHERE stay = ? AND number >= ? AND result NOT NULL "
            "ORDER BY number DESC LIMIT ?",
            [stay.id, self._number(stay, since), most],
        ).fetchall()
        return [Assessment(*_decode(result)) for (result,) in reversed(found)]

    def tallies(self, stay: Stay, first: int = 0, stop: int = NEVER) -> dict[int, StepAccumulator]:
        query = "SELECT number, tally FROM steps WHERE stay = ? AND number >= ? AND number < ?"
        return {n: _decode_tally(t) for n, t in self._execute(query, [stay.id, first, stop])}

    def readings(self, stay: Stay, since: int = 0, until: int = NEVER) -> Iterator[Measurement]:
        """In time order, between these milliseconds after hour 0."""
        assert stay.start is not None, "a stay has an hour 0 once it has run"
        facts = (
            [Observation(stay.start, "", *fact, 0) for fact in self._store.facts(stay)]
            if since == 0
            else []
        )
        rows = self._store.rows(stay, stay.start + since, stay.start + until)
        return self._interpret(itertools.chain(facts, rows), stay.start)

    def _number(self, stay: Stay, time: int) -> int:
        return step_number(time - (stay.start or 0), self._length)

    def _restart(self, stay: Stay, start: int | None) -> None:
        # Until a valid reading sets hour 0, nothing that is cached is worth trusting later.
        stay.model = "" if start is None else self._session.digest
        stay.start = (
            next((row.time for row in self._store.rows(stay)), 0) if start is None else start
        )
        self._store.save(stay)
        for table in ("steps", "cursors"):
            self._execute(f"DELETE FROM {table} WHERE stay = ?", [stay.id])

    def _tallies(self, stay: Stay, first: int, stop: int) -> dict[int, StepAccumulator]:
        """From the rows."""
        readings = self.readings(stay, first * self._length, min(stop * self._length, NEVER))
        by_step = itertools.groupby(
            readings, lambda reading: step_number(reading.time, self._length)
        )
        return {number: StepAccumulator.of(list(own), self._schema) for number, own in by_step}

    def _added(self, stay: Stay, rows: Sequence[Observation]) -> dict[int, StepAccumulator]:
        """The stored tally with these new rows of one time, unless any is late or has a rival."""
        assert stay.start is not None
        time, number = rows[0].time, self._number(stay, rows[0].time)
        if time < stay.start or any(row.time != time for row in rows):
            return {}
        own = list(self._interpret(rows, stay.start))
        tally = self.tallies(stay, number, number + 1).get(number, StepAccumulator())
        present = Counter(
            r.sensor for r in self.readings(stay, time - stay.start, time - stay.start + 1)
        )
        if any(present[reading.sensor] > 1 or not tally.is_next(reading) for reading in own):
            return {}
        for reading in own:
            tally.add(reading, self._schema)
        return {number: tally}

    def _catch_up(self, stay: Stay, changed: dict[int, StepAccumulator]) -> Checkpoint:
        first = min(changed, default=NEVER)
        self._execute("DELETE FROM cursors WHERE stay = ? AND number >= ?", [stay.id, first])
        cached = self._execute(
            "SELECT content FROM cursors WHERE stay = ? ORDER BY number DESC LIMIT 1", [stay.id]
        ).fetchone()
        origin = self._cursor(cached[0]) if cached else self._new
        course = StayScorer(self._session, origin)
        tallies = self.tallies(stay, origin.number + 1) | changed
        for number, tally in sorted(tallies.items()):
            course.put(number, tally)
        self._many(
            "INSERT OR REPLACE INTO steps VALUES (?,?,?,?)",
            (
                (stay.id, c.number, self._result(c, tallies[c.number]), _encode(tallies[c.number]))
                for c in course.catch_up()
                if c.number >= first
            ),
        )
        # The open step's state would be written at every update, and is one step from the last.
        if closed := course.cursors[1:-1]:
            self._execute("DELETE FROM cursors WHERE stay = ? AND NOT checkpoint", [stay.id])
            self._many(
                "INSERT INTO cursors VALUES (?,?,?,?)",
                (
                    (stay.id, c.number, c.taken % STEPS_PER_CHECKPOINT == 0, _content(c))
                    for c in closed
                ),
            )
        return course.cursors[-1]

    def _result(self, cursor: Checkpoint, tally: StepAccumulator) -> bytes | None:
        """None for a step in which no reading stands."""
        return None if tally.latest < 0 else _encode(cursor.verdict(self._session, cursor.latest))

    def _hour_zero(self, stay: Stay, clock: Clock) -> int | None:
        if stay.declared and stay.since != -NEVER:
            return stay.since
        if clock is Clock.ELAPSED:
            return 0
        for time, rows in itertools.groupby(self._store.rows(stay), lambda row: row.time):
            if StepAccumulator.of(list(self._interpret(rows, time)), self._schema).inputs:
                return time
        return None

    def _interpret(self, rows: Iterable[Observation], start: int) -> Iterator[Measurement]:
        for time, _, name, given, unit, revision, delay, _ in rows:
            if not (found := interpret(self._schema, name, given, unit)):
                continue
            sensor, value, _ = found
            if revision > 0 or value == value:
                value = math.nan if revision == Revision.WITHDRAWAL else value
                yield Measurement(time - start, sensor, value, revision, delay)

    def _cursor(self, content: bytes) -> Checkpoint:
        plain, seen, charted, tensors = _decode_cursor(content)
        likes = zip(tensors, (self._new.static, *self._new.state), strict=True)
        static, *state = (np.ndarray(like.shape, like.dtype, data) for data, like in likes)
        return Checkpoint._make([*plain, int(seen, 16), charted, static, state])


def _content(cursor: Checkpoint) -> bytes:
    *plain, seen, charted, static, state = cursor
    return _encode([plain, hex(seen), charted, [tensor.tobytes() for tensor in (static, *state)]])
