"""What a live ward refuses in a message, and what it takes but cannot use."""

from collections.abc import Iterator

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..readers.feeds.message import Message
from ..readers.tables.observations import Observation
from ..rules.stays import FACTS, Event
from ..rules.values import UNKNOWN, interpret
from ..schema.sensors import Schema
from ..store.store import Stay, Store
from ..timeline.measurements import Revision

CLOCK_SLACK = 5 * 60_000
"""Milliseconds by which a sender's clock may run ahead."""
OVERRULED = "as overruled by a correction or a withdrawal"

Note = tuple[str, str]
"""A name, and why it was left out."""


def vetted(
    message: Message, schema: Schema, now: int
) -> tuple[list[tuple[str, Observation]], list[Note]]:
    """The rows to store. One odd result must not cost a monitor's message its vital signs."""
    rows, notes = [], list(message.left_out)
    for _, event in message.events:
        if event.kind not in FACTS:
            _refuse_future(event.time, now)
        elif event.time != NEVER and (
            fault := _fault(schema, Observation(0, "", event.name, event.value, "", 0, 0))
        ):
            notes.append((event.name, fault))
    for patient, row in message.rows:
        if fault := _fault(schema, row):
            notes.append((row.name, fault))
        if fault != UNKNOWN:
            _refuse_future(row.time, now)
        if row.time <= now + CLOCK_SLACK:
            rows.append((patient, row._replace(stay="") if row.stay else row))
    return rows, notes


def ranked(
    store: Store, chart: int, rows: list[Observation], now: int
) -> tuple[list[Observation], list[Note]]:
    """A correction with no time of its own beats earlier ones, unless it is one of them again."""
    query = "SELECT name, value, unit, revision, delay, sent FROM rows "
    query += "WHERE chart = ? AND time = ? AND revision > 0"
    stored = {
        time: store.database.execute(query, [chart, time]).fetchall()
        for time in {r.time for r in rows}
    }
    placed, notes = [], []
    for row in rows:
        rivals = [own for own in stored[row.time] if own[0] == row.name]
        if row.revision == Revision.CORRECTION and not row.delay:
            same = (
                own[4]
                for own in stored[row.time]
                if _is_same_value(Observation(*row[:2], *own), row)
            )
            row = row._replace(
                delay=next(same, max([now - row.time, 1, *(own[4] + 1 for own in rivals)]))
            )
        if row.revision > 0:
            stored[row.time].append(row[2:])
        if row.revision != Revision.WITHDRAWAL and any(own[3:5] > row[5:7] for own in rivals):
            notes.append((row.name, OVERRULED))
        placed.append(row)
    return placed, notes


def _is_same_value(first: Observation, second: Observation) -> bool:
    """Under one name, or sent alike and read under two site files."""
    named_alike = first.sent == second.sent or (first.name, first.unit) == (
        second.name,
        second.unit,
    )
    return named_alike and (first.value, first.revision) == (second.value, second.revision)


def without_effect(store: Store, events: list[Event], stays: list[Stay]) -> Iterator[Note]:
    """Of a message's events for one patient, given the stays that they have led to."""
    for event in events:
        current = next((stay for stay in stays if stay.since <= event.time < stay.until), None)
        if event.kind == "discharge" and all(stay.until != event.time for stay in stays):
            yield "discharge", "as it ends no stay so far"
        elif (
            event.kind == "admit" and not current and (event.name or len(events) == 1 or not stays)
        ):
            yield (
                f"admission to {event.name or 'no named ward'}",
                "as it was cancelled, or is to none of the site file's wards",
            )
        elif (
            event.kind == "fact"
            and current
            and event[3:5] not in (own[:2] for own in store.facts(current))
        ):
            yield event.name, OVERRULED


def _fault(schema: Schema, row: Observation) -> str:
    withdrawn = row.revision == Revision.WITHDRAWAL
    found = interpret(schema, row.name, *(("", "") if withdrawn else row[3:5]))
    return UNKNOWN if not found else "" if withdrawn else found[2]


def _refuse_future(time: int, now: int) -> None:
    if time > now + CLOCK_SLACK:
        raise SlanError(
            f"The time {Clock.UTC.moment(time)} is in the future, so nothing of this message was "
            "kept; check the sender's clock and time zone."
        )
