"""A stored stay through a model, from the latest cached state that its new rows leave valid."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from ..errors import SlanError
from ..inference.course import STEPS_PER_CHECKPOINT, Course, Cursor, Reading, as_measurements
from ..inference.session import Session
from ..readers.values import source
from ..timeline.clock import NEVER, Clock
from ..timeline.measurements import DOUBTFUL, Revision, resolve
from ..timeline.steps import step_number
from .store import Row, Stay, Store


class Replay:
    def __init__(self, session: Session, store: Store) -> None:
        self._session, self._schema, self._store = session, session.schema, store
        self._find = functools.lru_cache(4096)(session.schema.find)
        self._execute, self._new = store.database.execute, Cursor.new(session)

    def run(self, stay: Stay, clock: Clock, changed: int) -> tuple[list[Cursor], Cursor]:
        """The steps from the time `changed` on, or else the latest; and the stay's last cursor."""
        start, model = stay.start, self._session.digest
        if start is None or stay.model != model or changed <= start:
            start = self._hour_zero(stay, clock)
        if start is None:  # Until a valid reading sets hour 0, no cursor is worth trusting later.
            start, model = next((row.time for row in self._store.rows(stay)), 0), ""
        first = step_number(max(changed - start, 0), self._session.resolution)
        fresh = (start, model) != (stay.start, stay.model) or not model
        if fresh:
            stay.start, stay.model = start, model
            self._store.save(stay)
        self._execute(
            "DELETE FROM cursors WHERE stay = ? AND number >= ?", [stay.id, 0 if fresh else first]
        )
        cached = self._execute(
            "SELECT content FROM cursors WHERE stay = ? ORDER BY number DESC LIMIT 1", [stay.id]
        ).fetchone()

        course = Course(self._session, self._decode(cached[0]) if cached else self._new)
        course.add(
            self.readings(stay, (course.cursors[0].number + 1) * max(self._session.resolution, 1))
        )
        steps = [
            cursor._replace(state=[], balance={})
            for cursor in course.catch_up()
            if cursor.number >= first
        ]
        self._cache(stay, course.cursors)
        now = course.cursors[-1]
        return steps or [now] * (now.time >= 0), now

    def readings(self, stay: Stay, since: int = 0) -> Iterator[Reading]:
        """From `since` milliseconds after hour 0."""
        assert stay.start is not None, "a stay has an hour 0 once it has run"
        facts = [Row(stay.start, "", *fact, 0) for fact in self._store.facts(stay)] * (since == 0)
        return self._interpret(
            itertools.chain(facts, self._store.rows(stay, stay.start + since)), stay.start
        )

    def _hour_zero(self, stay: Stay, clock: Clock) -> int | None:
        if stay.declared and stay.since != -NEVER:
            return stay.since
        if clock is Clock.ELAPSED:
            return 0
        for time, rows in itertools.groupby(self._store.rows(stay), lambda row: row.time):
            if len(resolve(as_measurements(self._interpret(rows, time)), self._schema)):
                return time
        return None

    def _interpret(self, rows: Iterable[Row], start: int) -> Iterator[Reading]:
        for row in rows:
            if (known := self._find(row.name)) is None:
                continue
            try:
                found = source(self._schema, row.name, row.unit)
                assert found, "the schema knows the name"
                value = (
                    (found.word(row.value) if row.value else math.nan)
                    if isinstance(row.value, str)
                    else float(found.value(row.value))
                )
            except SlanError:  # stored under a model that had no use for it, and so never checked
                value = DOUBTFUL
            if row.revision > 0 or value == value:
                value = math.nan if row.revision == Revision.WITHDRAWAL else value
                yield Reading(row.time - start, known[0], value, row.revision, row.delay)

    def _cache(self, stay: Stay, cursors: list[Cursor]) -> None:
        self._store.database.executemany(
            "INSERT INTO cursors VALUES (?,?,?,?)",
            (
                (stay.id, c.number, c.taken % STEPS_PER_CHECKPOINT == 0, self._encode(c))
                for c in cursors[1:]
            ),
        )
        kept = cursors[-2:][0].number
        self._execute(
            "DELETE FROM cursors WHERE stay = ? AND NOT checkpoint AND number < ?", [stay.id, kept]
        )

    def _encode(self, cursor: Cursor) -> bytes:
        tensors = [tensor.tobytes() for tensor in (cursor.static, *cursor.state)]
        return msgspec.msgpack.encode([*cursor[:5], hex(cursor.seen), cursor.balance, tensors])

    def _decode(self, content: bytes) -> Cursor:
        number, taken, time, risks, spreads, seen, balance, tensors = msgspec.msgpack.decode(
            content
        )
        likes = zip(tensors, (self._new.static, *self._new.state), strict=True)
        static, *state = (
            np.frombuffer(data, like.dtype).reshape(like.shape) for data, like in likes
        )
        return Cursor(number, taken, time, risks, spreads, int(seen, 16), balance, static, state)
