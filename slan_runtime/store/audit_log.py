"""The audit log: each risk as a server issued it, whatever was corrected later."""

import functools
from typing import NamedTuple

import msgspec

from ..outcomes.task import Task
from .charts import OF_PATIENT
from .database import Database
from .stays import StoredStay

_COLUMNS = "at, start, time, monitored, risks, status, alert, rule, cautions, silent"
_SELECT = f"SELECT {_COLUMNS}, digest, task FROM issued JOIN models ON models.id = model"
_LATEST = f"{_SELECT} WHERE chart = ? ORDER BY issued.id DESC LIMIT 1"
_INSERT = (
    f"INSERT INTO issued (chart, {_COLUMNS}, model) "
    "SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, id FROM models WHERE digest = ?"
)
_decode_task = functools.lru_cache(msgspec.json.Decoder(Task).decode)


class AuditEntry(NamedTuple):
    """One risk as it was issued. Times are milliseconds since 1970."""

    at: int
    start: int
    """The stay's hour 0."""
    time: int | None
    """Of the newest reading, if there is one."""
    monitored: int | None
    """Of the newest vital sign, or else reading. It tells whether the risk is stale."""
    risks: list[float]
    status: str
    alert: str
    """With `status`, in the words of the release that issued it."""
    rule: str
    cautions: str
    silent: bool
    model: str
    """Its digest."""
    task: Task


class AuditLog:
    """Its methods run inside their caller's transaction."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute

    def register_model(self, digest: str, task: Task) -> None:
        """Make a model known, before it issues any risk."""
        insert = "INSERT OR IGNORE INTO models (digest, task) VALUES (?, ?)"
        self._execute(insert, [digest, msgspec.json.encode(task)])

    def has_been_served(self) -> bool:
        """Whether a server has ever run on the store."""
        return self._execute("SELECT 1 FROM models").fetchone() is not None

    def add(self, stay: StoredStay, entry: AuditEntry) -> None:
        """Record a risk of this stay."""
        times = entry.at, entry.start, entry.time, entry.monitored
        texts = entry.status, entry.alert, entry.rule, entry.cautions
        risks = msgspec.msgpack.encode(entry.risks)
        self._execute(_INSERT, [stay.chart, *times, risks, *texts, entry.silent, entry.model])

    def latest(self, stay: StoredStay) -> AuditEntry | None:
        """The patient's last entry, if it is of this stay."""
        row = self._execute(_LATEST, [stay.chart]).fetchone()
        entry = _entry(row) if row else None
        return entry if entry and entry.start == stay.start else None

    def of_patient(self, patient: int, skip: int = 0, most: int = -1) -> list[AuditEntry]:
        """Oldest first, over all of the patient's charts."""
        query = f"{_SELECT} WHERE {OF_PATIENT} ORDER BY issued.id LIMIT ? OFFSET ?"
        return list(map(_entry, self._execute(query, [patient, most, skip])))

    def latest_task(self) -> Task | None:
        """What the last risk of all was the risk of."""
        row = self._execute(f"{_SELECT} ORDER BY issued.id DESC LIMIT 1").fetchone()
        return _entry(row).task if row else None

    def delete_some(self, chart: int, most: int) -> bool:
        """Delete up to this many of a chart's entries. Returns whether any may be left."""
        delete = "DELETE FROM issued WHERE id IN (SELECT id FROM issued WHERE chart = ? LIMIT ?)"
        return self._execute(delete, [chart, most]).rowcount == most


def _entry(row: tuple) -> AuditEntry:
    at, start, time, monitored, risks, status, alert, rule, cautions, silent, digest, task = row
    times = at, start, time, monitored
    texts = status, alert, rule, cautions
    decoded = msgspec.msgpack.decode(risks)
    return AuditEntry(*times, decoded, *texts, bool(silent), digest, _decode_task(task))
