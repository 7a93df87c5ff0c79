"""The stored observations."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..clock import NEVER
from ..facts import Observation, Revision, Version
from .charts import OF_PATIENT
from .database import Database

_KEY = "chart, time, visit, label, value, revision, delay, result_id, dated, sent_at"
_COLUMNS = f"{_KEY}, name, unit, id_may_recur, arrival"
_RENEW = (
    f"SET name = ?11, unit = ?12 WHERE ({_KEY}) = (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) "
    "AND (name, unit) != (?11, ?12) "
    "AND ?13 NOT NULL AND ?14 NOT NULL"  # always true; a statement must use all its parameters
)
_IN_SPAN = f"{OF_PATIENT} AND time >= ? AND time < ?"
_SENT = f"revision != {Revision.RETRACTION:d}"
_LATEST_VERSIONS = 20
"""No more are compared, so that a result which is updated every minute stays cheap."""


class Added(NamedTuple):
    """What storing some observations changed."""

    new: int
    renamed: int
    """Those that were there, and that another site file now reads as something else."""


class Extent(NamedTuple):
    """The times of the first and the last of some observations, and their number."""

    first: int | None
    last: int | None
    total: int


class StoredObservations:
    """The table `rows`, or `untimed_rows`. Its methods run inside their caller's transaction.

    A `patient` is the id of the owning chart, and a span includes `since` but not `until`.
    """

    def __init__(self, database: Database, table: str) -> None:
        self._database = database
        self._execute = database.execute
        self._table = table
        self._insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * 14)})"
        self._select = f"SELECT {_COLUMNS} FROM {table}"

    def add(self, chart: int, observations: Sequence[Observation], arrival: int) -> Added:
        """Store those that are no resends. Their own arrivals count from `arrival`."""
        rows = [_row(chart, observation, arrival) for observation in observations]
        new = self._database.executemany(self._insert, rows).rowcount
        if new == len(rows):
            return Added(new, 0)
        renamed = self._database.executemany(f"UPDATE {self._table} {_RENEW}", rows).rowcount
        return Added(new, renamed)

    def between(
        self, patient: int, since: int = -NEVER, until: int = NEVER
    ) -> Iterator[Observation]:
        """The patient's observations in order of time, read only as far as they are used."""
        charts = self._execute("SELECT id FROM charts WHERE owner = ?", [patient]).fetchall()
        query = f"{self._select} WHERE chart = ? AND time >= ? AND time < ? ORDER BY time"
        each = [map(_observation, self._execute(query, [id, since, until])) for (id,) in charts]
        return each[0] if len(each) == 1 else heapq.merge(*each, key=lambda found: found.time)

    def has_more_than(self, count: int, patient: int) -> bool:
        """Whether the patient has more observations than this."""
        query = f"SELECT 1 FROM {self._table} WHERE {OF_PATIENT} LIMIT 1 OFFSET ?"
        return self._execute(query, [patient, count]).fetchone() is not None

    def extents(self, patient: int, since: int, until: int) -> dict[str, Extent]:
        """For each visit that the observations of a span name, and for the empty one."""
        rows = self._execute(
            f"SELECT visit, min(time), max(time), count(*) FROM {self._table} "
            f"WHERE {_IN_SPAN} AND {_SENT} GROUP BY visit ORDER BY 2, 1",
            [patient, since, until],
        )
        return {visit: Extent(*extent) for visit, *extent in rows}

    def is_revised(self, result_id: str) -> bool:
        """Whether a correction or a withdrawal has this identity."""
        query = (
            f"SELECT 1 FROM {self._table} INDEXED BY revised_results "
            "WHERE result_id = ? AND result_id != '' AND revision > 0"
        )
        return self._execute(query, [result_id]).fetchone() is not None

    def versions(self, result_id: str) -> list[tuple[int, Observation]]:
        """The latest observations with this identity, each with its chart."""
        rows = self._execute(
            f"{self._select} "
            f"WHERE result_id = ? AND result_id != '' AND {_SENT} ORDER BY arrival DESC LIMIT ?",
            [result_id, _LATEST_VERSIONS],
        )
        return [(chart, _observation([chart, *rest])) for chart, *rest in rows]

    def refile(self, patient: int, visit: str, since: int, until: int, chart: int) -> int:
        """Move the patient's observations that name this visit to another chart, and count them."""
        return self._execute(
            f"UPDATE OR REPLACE {self._table} SET chart = ? WHERE {_IN_SPAN} AND visit = ?",
            [chart, patient, since, until, visit],
        ).rowcount

    def delete_some(self, chart: int, most: int) -> bool:
        """Delete about this many of a chart's earliest. Returns whether any may be left."""
        query = f"SELECT time FROM {self._table} WHERE chart = ? ORDER BY time LIMIT 1 OFFSET ?"
        last = self._execute(query, [chart, most]).fetchone()
        if last:
            self._execute(
                f"DELETE FROM {self._table} WHERE chart = ? AND time <= ?", [chart, *last]
            )
        return last is not None


def _row(chart: int, observation: Observation, arrival: int) -> tuple:
    time, visit, name, value, unit, revision, delay, version, label = observation
    key = chart, time, visit, label, value, revision, delay
    issue = version.result_id, version.dated, version.sent_at
    return *key, *issue, name, unit, version.id_may_recur, arrival + version.arrival


def _observation(row: Sequence) -> Observation:
    _, time, visit, label, value, revision, delay, *issue, name, unit, id_may_recur, arrival = row
    result_id, dated, sent_at = issue
    version = Version(result_id, id_may_recur, dated, sent_at, arrival)
    return Observation(time, visit, name, value, unit, revision, delay, version, label)
