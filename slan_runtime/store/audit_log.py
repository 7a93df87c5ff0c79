"""The audit trail: each risk as it was issued, whatever was corrected later."""

import functools
from typing import NamedTuple

import msgspec

from ..model_file.session import Session
from ..outcomes.task import Task
from .store import Stay, Store


class AuditEntry(NamedTuple):
    """A row of the table `issued`, with its model. Times are milliseconds since 1970."""

    at: int
    start: int
    time: int | None
    risks: list[float]
    status: str
    alert: str
    rule: str
    cautions: str
    silent: bool
    model: str
    task: Task


_COLUMNS = ", ".join(AuditEntry._fields[:-2])
_SELECT = (
    f"SELECT {_COLUMNS}, digest, task FROM issued JOIN models ON models.id = model WHERE chart = ?"
)
_INSERT = f"INSERT INTO issued (chart, {_COLUMNS}, model) VALUES (?,?,?,?,?,?,?,?,?,?,?)"


class AuditLog:
    """Inside its caller's transaction."""

    def __init__(self, store: Store, session: Session) -> None:
        self._execute = store.database.execute
        described = session.digest, msgspec.json.encode(session.manifest.card.task)
        self._execute("INSERT OR IGNORE INTO models (digest, task) VALUES (?, ?)", described)
        self._model = self._execute(
            "SELECT id FROM models WHERE digest = ?", described[:1]
        ).fetchone()[0]

    def add(self, stay: Stay, issue: AuditEntry) -> None:
        at, start, time, risks, *rest, _, _ = issue
        row = stay.chart, at, start, time, msgspec.msgpack.encode(risks), *rest, self._model
        self._execute(_INSERT, row)

    def latest(self, stay: Stay) -> AuditEntry | None:
        found = self._execute(f"{_SELECT} ORDER BY issued.id DESC LIMIT 1", [stay.chart]).fetchone()
        return _issue(found) if found and found[1] == stay.start else None

    def of_chart(self, chart: int, skip: int, most: int) -> list[AuditEntry]:
        found = self._execute(f"{_SELECT} ORDER BY issued.id LIMIT ? OFFSET ?", [chart, most, skip])
        return [*map(_issue, found)]


_decode_task = functools.lru_cache(msgspec.json.Decoder(Task).decode)


def _issue(row: tuple) -> AuditEntry:
    issue = AuditEntry(*row)
    return issue._replace(
        risks=msgspec.msgpack.decode(row[3]), silent=bool(issue.silent), task=_decode_task(row[-1])
    )
