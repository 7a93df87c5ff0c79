"""The stored stays, and the cache of each one's steps. All of it follows from the facts."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..clock import NEVER
from ..rules.stays import Stay
from .database import Database


@dataclass
class StoredStay(Stay):
    """A stay with its place in the store, and with the state of its cache."""

    chart: int = 0
    """The patient's owning chart."""
    features: bytes = b""
    """Its static features, as a MessagePack list of `Demographic`."""
    hour_zero: int | None = None
    model: str | None = None
    """The digest of the model that made the cache, or None if the cache is outdated."""
    backlog_since: int = 0
    backlog_until: int = 0
    """The span, from hour 0, whose observations are not yet in the cached steps."""
    issued: bool = False
    """Whether the audit log's last entry for the patient is this stay's current risk."""
    id: int | None = None

    @property
    def is_open(self) -> bool:
        """Whether an admission began it, and nothing has ended it."""
        return self.start != NEVER and self.until == NEVER


class CachedStep(NamedTuple):
    """A row of the table `steps`."""

    number: int
    assessment: bytes | None
    """None if no reading stands in the step, or the model has not reached it."""
    accumulator: bytes


class CachedCheckpoint(NamedTuple):
    """A row of the table `checkpoints`."""

    number: int
    lasting: bool
    content: bytes


_FIELDS = [field.name for field in dataclasses.fields(StoredStay)]
_SELECT = f"SELECT {', '.join(f'stays.{name}' for name in _FIELDS)} FROM stays"
_INSERT = f"INSERT INTO stays ({', '.join(_FIELDS)}) VALUES ({', '.join('?' * len(_FIELDS))})"
_UPDATE = f"UPDATE stays SET {', '.join(f'{name} = ?' for name in _FIELDS[:-1])} WHERE id = ?"


class StoredStays:
    """Its methods run inside their caller's transaction."""

    def __init__(self, database: Database) -> None:
        self._execute = database.execute
        self._executemany = database.executemany

    def of_patient(self, patient: int) -> list[StoredStay]:
        """In order of time."""
        rows = self._execute(f"{_SELECT} WHERE chart = ? ORDER BY since, id", [patient])
        return [StoredStay(*row) for row in rows]

    def with_id(self, id: int | None) -> StoredStay | None:
        """The stay as it is now, if it still exists."""
        row = self._execute(f"{_SELECT} WHERE id = ?", [id]).fetchone()
        return StoredStay(*row) if row else None

    def on_ward(self) -> list[StoredStay]:
        """The open stays whose times are dates with a zone, as a server's are."""
        query = f"{_SELECT} JOIN charts ON charts.id = chart WHERE until = ? AND clock = 'UTC'"
        stays = (StoredStay(*row) for row in self._execute(query, [NEVER]))
        return [stay for stay in stays if stay.is_open]

    def save(self, stay: StoredStay) -> None:
        """Store a new stay, or the changes to one."""
        values = list(vars(stay).values())
        if stay.id is None:
            stay.id = self._execute(_INSERT, values).lastrowid
        else:
            self._execute(_UPDATE, values)

    def remove(self, stay: StoredStay) -> None:
        """Remove a stay and its cache. Its facts remain."""
        self._execute("DELETE FROM stays WHERE id = ?", [stay.id])

    def accumulators(
        self, stay: StoredStay, first: int = 0, stop: int = NEVER, most: int = -1
    ) -> dict[int, bytes]:
        """By number, the first `most` steps from number `first` up to `stop`."""
        query = (
            "SELECT number, accumulator FROM steps WHERE stay = ? AND number >= ? AND number < ? "
            "ORDER BY number LIMIT ?"
        )
        return dict(self._execute(query, [stay.id, first, stop, most]))

    def assessments(self, stay: StoredStay, first: int, most: int = -1) -> list[bytes]:
        """Those of the last `most` steps from number `first` on, in order."""
        rows = self._execute(
            "SELECT assessment FROM steps WHERE stay = ? AND number >= ? AND assessment NOT NULL "
            "ORDER BY number DESC LIMIT ?",
            [stay.id, first, most],
        )
        return [assessment for (assessment,) in rows][::-1]

    def put_steps(self, stay: StoredStay, steps: Iterable[CachedStep]) -> None:
        """Add steps, or replace those with their numbers."""
        insert = "INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?)"
        self._executemany(insert, ((stay.id, *step) for step in steps))

    def drop_steps(self, stay: StoredStay, first: int, stop: int) -> None:
        """Delete the steps from number `first` up to `stop`."""
        delete = "DELETE FROM steps WHERE stay = ? AND number >= ? AND number < ?"
        self._execute(delete, [stay.id, first, stop])

    def last_checkpoint(self, stay: StoredStay) -> bytes | None:
        """The content of the stay's latest checkpoint."""
        query = "SELECT content FROM checkpoints WHERE stay = ? ORDER BY number DESC LIMIT 1"
        row = self._execute(query, [stay.id]).fetchone()
        return row[0] if row else None

    def put_checkpoints(self, stay: StoredStay, checkpoints: Iterable[CachedCheckpoint]) -> None:
        """Add checkpoints, in the place of earlier ones that are not lasting."""
        self._execute("DELETE FROM checkpoints WHERE stay = ? AND NOT lasting", [stay.id])
        insert = "INSERT INTO checkpoints VALUES (?, ?, ?, ?)"
        self._executemany(insert, ((stay.id, *checkpoint) for checkpoint in checkpoints))

    def drop_checkpoints(self, stay: StoredStay, first: int) -> None:
        """Delete the checkpoints from step number `first` on."""
        self._execute("DELETE FROM checkpoints WHERE stay = ? AND number >= ?", [stay.id, first])
