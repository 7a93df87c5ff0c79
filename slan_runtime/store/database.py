"""The store's SQLite file: who may read it, its format, and when a write is safe."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from ..errors import SlanError

FORMAT = 2
_APPLICATION = int.from_bytes(b"slan")
_WAIT_SECONDS = 600
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class Database:
    """With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "The store")
        if path:
            _create_private(path)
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
        for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")) if path else ():
            if file.exists() and file.stat().st_mode & 0o077:
                file.chmod(0o600)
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

    def insert(self, table: str, values: Sequence[object]) -> int:
        """The new row's id."""
        cursor = self.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)
        assert cursor.lastrowid is not None
        return cursor.lastrowid

    def empty_log(self) -> bool:
        """So that no earlier state of the file remains in it. A reader may prevent that."""
        with self._explained():
            return not self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def back_up(self, path: Path) -> None:
        """One whole, private file, while others go on writing."""
        if not _create_private(path):
            raise SlanError(f"{path} exists already; choose another name.")
        try:
            with self._explained(), contextlib.closing(sqlite3.connect(path)) as copy:
                self._connection.backup(copy)
        except BaseException:
            path.unlink()
            raise

    def _create_or_check(self) -> None:
        application, version = (
            self.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
        )
        if not application and not self.execute("SELECT 1 FROM sqlite_master").fetchone():
            self._run_script("schema.sql", FORMAT)
            self.execute(f"PRAGMA application_id = {_APPLICATION}")
        elif application != _APPLICATION:
            raise SlanError(
                f"{self.name} is some other program's database; choose another --state."
            )
        elif not 1 <= version <= FORMAT:
            raise SlanError(
                f"{self.name} has format {version}, and this slan reads formats up to {FORMAT}; "
                "upgrade slan."
            )
        else:
            for older in range(version, FORMAT):
                self._run_script(f"from_format_{older}.sql", older + 1)

    def _run_script(self, name: str, version: int) -> None:
        """Statement by statement, since `executescript` would commit the caller's transaction."""
        for statement in (files(__package__) / name).read_text("utf-8").split(";\n"):
            self.execute(statement)
        self.execute(f"PRAGMA user_version = {version}")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            remedy = (
                "It is damaged, or no slan store; use a backup, or another --state."
                if getattr(error, "sqlite_errorname", "").startswith(_DAMAGED)
                else "Nothing of this call was kept, and earlier calls are safe; check that its "
                "disk has room, and send the rows again."
            )
            raise StoreError(f"{self.name}: {error}. {remedy}") from error


def _create_private(path: Path) -> bool:
    """Whether it is new. SQLite gives its log the mode of the file.

    A file that exists is never opened here: closing it would cancel this process's locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        return True
    return False


class StoreError(SlanError):
    """The store, and not the input, is at fault."""
