"""Patients, their stays and their rows in the store. It knows no model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from ..clock import NEVER, Clock
from ..errors import SlanError
from ..readers.tables.observations import Observation, Value
from ..rules.stays import FACTS, Event
from .database import Database


@dataclass
class Stay:
    """A row of the table `stays`."""

    id: int | None
    chart: int
    name: str
    by_name: bool
    since: int = -NEVER
    until: int = NEVER
    declared: bool = False
    discharged: bool = False
    start: int | None = None
    model: str | None = None
    place: str | None = None
    issued: bool = False

    def holds(self, row: Observation) -> bool:
        named = not self.by_name or row.stay in (self.name, "" if self.declared else self.name)
        return named and self.since <= row.time < self.until


class Listed(NamedTuple):
    patient: str
    stay: str
    clock: Clock
    first: int | None
    last: int | None
    rows: int
    discharged: bool


class Store:
    def __init__(self, path: Path | None) -> None:
        self.database = Database(path)
        self._execute = self.database.execute

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    # Each of these three is a transaction of its own.

    def patients(self) -> list[Listed]:
        with self.database.transaction(writing=False):
            charts = self._execute(
                "SELECT id, patient, clock FROM charts ORDER BY patient, id"
            ).fetchall()
            return [
                Listed(
                    patient,
                    stay.name,
                    Clock[clock or "ELAPSED"],
                    *self._extent(stay),
                    bool(stay.discharged),
                )
                for chart, patient, clock in charts
                for stay in self.stays(chart)
            ]

    def discharge(self, patient: str, at: tuple[int, Clock] | None = None) -> None:
        """End the patient's stay at a time, or else just after its last row. Its rows are kept."""
        with self.database.transaction():
            found = self.open_chart(patient)
            stays = [stay for stay in self.stays(found[0]) if not stay.discharged] if found else []
            if not found or not stays:
                raise SlanError(
                    f"{self.database.name} has no admitted patient {patient}; see `slan patients`."
                )
            clock = Clock[found[1] or "ELAPSED"]
            if at:
                clock.shared_with(at[1], f"The discharge and the rows of {patient}")
            for stay in stays:
                last = self._extent(stay)[1]
                end = at[0] if at else stay.since if last is None else last + 1
                stay.until = max(min(stay.until, end), stay.since)
                stay.discharged = True
                stay.model = None
                self.save(stay)
                self._execute("DELETE FROM cursors WHERE stay = ?", [stay.id])
                if stay.place is not None:  # or the next event would open it again
                    self.add_event(stay.chart, Event("discharge", max(stay.until, stay.since + 1)))
            self._execute(
                "UPDATE charts SET closed = ? WHERE id = ?", [clock is Clock.ELAPSED, found[0]]
            )

    def erase(self, patient: str) -> None:
        """Remove every trace of the patient from the file."""
        with self.database.transaction():
            chart = (self.open_chart(patient) or [None])[0]
            if not self._execute(
                "DELETE FROM charts WHERE patient = ? OR id = ?", [patient, chart]
            ).rowcount:
                raise SlanError(
                    f"{self.database.name} has no patient {patient}; see `slan patients`."
                )
        if not self.database.empty_log():
            raise SlanError(
                f"{patient} is out of {self.database.name}, but stays in its -wal file for as long "
                "as another program is reading; close that, and then every user of the store."
            )

    # The rest run inside the caller's.

    def open_chart(self, patient: str) -> tuple[int, str | None] | None:
        """The id and the clock of the patient's chart, or of the one that it was merged into."""
        return self._execute(
            "SELECT id, clock FROM charts WHERE patient = ?1 AND NOT closed UNION ALL "
            "SELECT id, clock FROM aliases JOIN charts ON id = chart WHERE aliases.patient = ?1",
            [patient],
        ).fetchone()

    def chart(self, patient: str, clock: Clock | None) -> int:
        """The patient's open chart, made if need be."""
        name = clock and clock.name
        if not (found := self.open_chart(patient)):
            return self.database.insert("charts (patient, clock)", [patient, name])
        if clock and found[1]:
            Clock[found[1]].shared_with(clock, f"The stored and the new times of patient {patient}")
        elif clock:
            self._execute("UPDATE charts SET clock = ? WHERE id = ?", [name, found[0]])
        return found[0]

    def patient_in(self, chart: int) -> str:
        return self._execute("SELECT patient FROM charts WHERE id = ?", [chart]).fetchone()[0]

    def merge(self, old: int, new: int) -> None:
        """Move all that one chart holds to another. Its stays follow from the events again."""
        for table in ("rows", "events", "issued", "aliases"):
            self._execute(f"UPDATE OR IGNORE {table} SET chart = ? WHERE chart = ?", [new, old])
        self._execute("INSERT INTO aliases SELECT patient, ? FROM charts WHERE id = ?", [new, old])
        self._execute("DELETE FROM charts WHERE id = ?", [old])
        self._execute("UPDATE stays SET model = NULL WHERE chart = ?", [new])

    def add_event(self, chart: int, event: Event) -> bool:
        """Returns whether that may change the chart's stays."""
        # Every message repeats the facts, so each value keeps its latest row only.
        if event.kind in FACTS:
            rivals = self._execute(
                "SELECT value, origin, recorded, rowid FROM events WHERE chart = ? AND kind = ? "
                "AND time = ? AND stay = ? AND name = ? ORDER BY recorded, rowid",
                [chart, *event[:4]],
            ).fetchall()
            for rival in reversed(rivals):
                if rival[:2] == event[4:6]:
                    if later := event.recorded > rival[2]:
                        self._execute(
                            "UPDATE events SET recorded = ? WHERE rowid = ?",
                            [event.recorded, rival[3]],
                        )
                    return later and rival != rivals[-1]
        return bool(
            self._execute(
                "INSERT OR IGNORE INTO events VALUES (?,?,?,?,?,?,?,?)", [chart, *event]
            ).rowcount
        )

    def events(self, chart: int) -> list[Event]:
        query = f"SELECT {', '.join(Event._fields)} FROM events WHERE chart = ? ORDER BY rowid"
        return [*map(Event._make, self._execute(query, [chart]))]

    def add_rows(self, chart: int, rows: Sequence[Observation]) -> tuple[int, int]:
        """Returns how many were new, and how many others are now read as something else."""
        many = self.database.executemany
        added = many(_ADD_ROW, ((chart, *row) for row in rows)).rowcount
        if added == len(rows):
            return added, 0
        return added, many(_REREAD_ROW, ((chart, *row) for row in rows)).rowcount

    def rows(self, stay: Stay, since: int = -NEVER, until: int = NEVER) -> Iterator[Observation]:
        """In time order."""
        query = f"SELECT {_ROW_COLUMNS} {_ROWS_OF_STAY} ORDER BY time"
        return map(Observation._make, self._execute(query, _bounds(stay, since, until)))

    def _extent(self, stay: Stay) -> tuple[int | None, int | None, int]:
        return self._execute(
            f"SELECT min(time), max(time), count(*) {_ROWS_OF_STAY}", _bounds(stay)
        ).fetchone()

    def stays(self, chart: int) -> list[Stay]:
        return [
            Stay(*row)
            for row in self._execute(
                "SELECT * FROM stays WHERE chart = ? ORDER BY since, id", [chart]
            )
        ]

    def save(self, stay: Stay) -> Stay:
        _, *values = vars(stay).values()
        if stay.id is None:
            stay.id = self.database.insert("stays", [None, *values])
        else:
            self._execute(_UPDATE_STAY, [*values, stay.id])
        return stay

    def remove(self, stay: Stay) -> None:
        """Its rows stay in the chart."""
        self._execute("DELETE FROM stays WHERE id = ?", [stay.id])

    def patient_of(self, stay: str) -> str | None:
        """Of the one declared stay with this name."""
        query = (
            "SELECT DISTINCT patient FROM stays JOIN charts ON charts.id = chart "
            "WHERE declared AND name = ?"
        )
        found = self._execute(query, [stay]).fetchall()
        return found[0][0] if len(found) == 1 else None

    def facts(self, stay: Stay) -> list[tuple[str, Value, str, int]]:
        return self._execute(
            "SELECT name, value, unit, revision FROM facts WHERE stay = ? ORDER BY 1, 2, 3, 4",
            [stay.id],
        ).fetchall()

    def add_facts(
        self, stay: Stay, rows: Sequence[Observation], *, declared: bool, only: bool = False
    ) -> None:
        """Declared ones replace those of their names, or with `only` all that were declared."""
        if not rows and not only:
            return
        before, many = self.facts(stay), self.database.executemany
        if declared:
            many(
                "DELETE FROM facts WHERE stay = ? AND declared AND name = ?",
                [(stay.id, name) for name, *_ in (before if only else (row[2:] for row in rows))],
            )
        many(
            "INSERT OR IGNORE INTO facts VALUES (?,?,?,?,?,?)",
            [(stay.id, declared, *row[2:6]) for row in rows],
        )
        if self.facts(stay) != before:
            stay.model = None  # which outdates its cursors
            self.save(stay)


_UPDATE_STAY = "UPDATE stays SET {} WHERE id = ?".format(
    ", ".join(f"{field.name} = ?" for field in dataclasses.fields(Stay)[1:])
)
_ROW_COLUMNS = ", ".join(Observation._fields)
_ADD_ROW = f"INSERT OR IGNORE INTO rows (chart, {_ROW_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?)"
_REREAD_ROW = (
    "UPDATE rows SET name = ?4, unit = ?6 WHERE (chart, time, stay, value, revision, delay, sent) "
    "= (?1, ?2, ?3, ?5, ?7, ?8, ?9) AND (name, unit) != (?4, ?6)"
)
_ROWS_OF_STAY = "FROM rows WHERE chart = ? AND time >= ? AND time < ? AND (NOT ? OR stay IN (?, ?))"


def _bounds(stay: Stay, since: int = -NEVER, until: int = NEVER) -> list[int | str]:
    return [
        stay.chart,
        max(stay.since, since),
        min(stay.until, until),
        stay.by_name,
        stay.name,
        "" if stay.declared else stay.name,
    ]
