"""The store's SQLite file: who may read it, its format, and when a write is safe."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from ..errors import SlanError

FORMAT = 1
_APPLICATION = int.from_bytes(b"slan")
_WAIT_SECONDS = 600


class Database:
    """With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "The store")
        if path:  # SQLite gives its log the mode of the file.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        with self._explained():
            self._connection = sqlite3.connect(
                path.resolve() if path else ":memory:", _WAIT_SECONDS, isolation_level=None
            )
            self.execute, self.executemany = self._connection.execute, self._connection.executemany
            for pragma in (
                "synchronous = EXTRA",
                "fullfsync = ON",
                "secure_delete = ON",
                "foreign_keys = ON",
            ):
                self.execute(f"PRAGMA {pragma}")
        with self.transaction():
            self._create_or_check()
        if path and path.stat().st_mode & 0o077:
            path.chmod(0o600)
        # With a log, a commit takes one sync and no reader delays it. The switch does not wait
        # for a lock, but the file is as safe without it, and the next to open it tries again.
        with contextlib.suppress(sqlite3.OperationalError):
            self.execute("PRAGMA journal_mode = WAL")

    @property
    def changes(self) -> int:
        """How many rows have been written so far."""
        return self._connection.total_changes

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[None]:
        """On disk when the block ends, or not at all. Other writers wait their turn."""
        with self._explained():
            self.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            try:
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Within a transaction: a block that raises is undone, and the rest goes on."""
        self.execute("SAVEPOINT part")
        try:
            yield
        except sqlite3.DatabaseError:
            raise  # which ends the whole transaction
        except BaseException:
            self.execute("ROLLBACK TO part")
            self.execute("RELEASE part")
            raise
        self.execute("RELEASE part")

    def empty_log(self) -> None:
        """So that no earlier state of the file remains in it."""
        with self._explained():
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _create_or_check(self) -> None:
        application, version = (
            self.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
        )
        if not application and not self.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in (files(__package__) / "schema.sql").read_text("utf-8").split(";\n"):
                self.execute(statement)
            self.execute(f"PRAGMA application_id = {_APPLICATION}")
            self.execute(f"PRAGMA user_version = {FORMAT}")
        elif application != _APPLICATION:
            raise SlanError(
                f"{self.name} is some other program's database; choose another --state."
            )
        elif version != FORMAT:
            raise SlanError(
                f"{self.name} has format {version}, and this slan reads "
                f"format {FORMAT}; upgrade slan."
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"{self.name}: {error}. Nothing of this call was kept, and earlier "
                "calls are safe; check that it is a slan store on a disk with "
                "room, and send the rows again."
            ) from error


class StoreError(SlanError):
    """The store, and not the input, is at fault."""
