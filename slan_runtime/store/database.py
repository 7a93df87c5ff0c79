"""The store's SQLite file: who may read it, when a write is safe, and copies of it."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import SlanError
from . import formats

WAIT_SECONDS = 600
"""For another writer to finish, or for a reader that holds up an erasure."""
_LOG_BYTES = 4_000_000
"""Beyond this size, the write-ahead log is copied into the file."""
_NEARLY_EMPTY_LOG = 5_000
"""The bytes of a log that holds one page."""
_PAUSE_SECONDS = 0.025
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


TransactionFailure = sqlite3.DatabaseError
"""Inside a transaction, it ends the whole. Outside, it has become a `StoreError`."""


class StoreError(SlanError):
    """The store, and not the input, is at fault."""


class Database:
    """An open store. With no path it lives in memory."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "The store")
        self._path = path.resolve() if path else None
        self._lock_holder: sqlite3.Connection | None = None
        if self._path:
            _create_private(self._path)
        self._files: dict[Path, os.stat_result] = {}
        """The store and its log, as they were opened."""
        with self._explained():
            self._connection = self._connect()
        self.execute = self._connection.execute
        self.executemany = self._connection.executemany
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @property
    def changes(self) -> int:
        """How many rows have been written so far."""
        return self._connection.total_changes

    def close(self) -> None:
        """Close the file."""
        if self._lock_holder:
            self._lock_holder.close()
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[None]:
        """A block that is on disk when it ends, or not at all. It may be part of another."""
        if self._connection.in_transaction:
            yield
            return
        with self._explained():
            self.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            try:
                yield
                self._require_file()
                self._connection.commit()
            finally:
                self._connection.rollback()
        if writing and self._log_size() > _LOG_BYTES:
            with contextlib.suppress(sqlite3.OperationalError):  # The commit itself is safe.
                self._checkpoint()

    @contextlib.contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        """A block within a transaction that is undone if it raises, or if it is not to be kept."""
        self.execute("SAVEPOINT part")
        try:
            yield
        except sqlite3.DatabaseError:
            raise  # which ends the whole transaction
        except BaseException:
            self._end_savepoint(keep=False)
            raise
        self._end_savepoint(keep)

    def let_others_write(self) -> None:
        """Pause between the transactions of a long job, since SQLite keeps no queue of writers."""
        if not self._connection.in_transaction:
            time.sleep(_PAUSE_SECONDS)

    def empty_log(self) -> bool:
        """Leave no earlier state of the file in its log. False if a reader prevents that."""
        deadline = time.monotonic() + WAIT_SECONDS
        with self._explained():
            # The first write after a whole checkpoint starts the log afresh, and then cuts it.
            self.execute("PRAGMA journal_size_limit = 0")
            while self._log_size() > _NEARLY_EMPTY_LOG and time.monotonic() < deadline:
                self.let_others_write()
                self._checkpoint()
                self.execute(f"PRAGMA user_version = {formats.FORMAT}")
            is_empty = time.monotonic() < deadline or self._log_size() <= _NEARLY_EMPTY_LOG
            self.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        return is_empty

    def back_up(self, path: Path) -> None:
        """Copy the store to a new private file, while others go on writing.

        The file appears only once it is whole and has passed SQLite's integrity check.
        """
        if path.exists():
            raise SlanError(f"{path} exists already; choose another name.")
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            _create_private(partial)
            with (
                self._explained(),
                contextlib.closing(self._connect()) as source,
                contextlib.closing(sqlite3.connect(partial)) as copy,
            ):
                source.backup(copy)
                (verdict,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise StoreError(f"{self.name} is damaged, so it was not copied: {verdict}")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path or ":memory:", WAIT_SECONDS, isolation_level=None)

    def _prepare(self) -> None:
        with self._explained():
            for setting in ("synchronous = EXTRA", "fullfsync = ON", "secure_delete = ON"):
                self.execute(f"PRAGMA {setting}")
            self.execute("PRAGMA wal_autocheckpoint = 0")
            self.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            if not formats.is_current(self._connection):
                with self.transaction():
                    formats.create_or_migrate(self._connection, self.name, self._keep_copy)
            self.execute("PRAGMA foreign_keys = ON")
        if not self._path:
            return
        # A copy that outlived its migration would keep patients who are erased later.
        formats.safety_copy_of(self._path).unlink(missing_ok=True)
        for file in (self._path, Path(f"{self._path}-wal"), Path(f"{self._path}-shm")):
            if file.exists() and file.stat().st_mode & 0o077:
                file.chmod(0o600)
        # With a log, a commit takes one sync and no reader delays it. The switch does not wait
        # for a lock, but the file is as safe without it, and the next to open it tries again.
        with contextlib.suppress(sqlite3.OperationalError):
            self.execute("PRAGMA journal_mode = WAL")
            formats.is_current(self._connection)  # The first read makes the log.
        files = self._path, Path(f"{self._path}-wal")
        self._files = {file: file.stat() for file in files if file.exists()}

    def _keep_copy(self) -> None:
        assert self._path, "a store in memory is always new"
        copy = formats.safety_copy_of(self._path)
        copy.unlink(missing_ok=True)
        self.back_up(copy)

    def _checkpoint(self) -> None:
        """Copy the log into the file, as far as readers allow, while no one can write.

        In SQLite up to 3.51.2, a checkpoint that races with a write which restarts the log can lose
        transactions: its "WAL-reset bug". A second connection holds the write lock against that.
        """
        self._lock_holder = self._lock_holder or self._connect()
        self._lock_holder.execute("BEGIN IMMEDIATE")
        try:
            self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            self._lock_holder.rollback()

    def _log_size(self) -> int:
        try:
            return os.path.getsize(f"{self._path}-wal") if self._path else 0  # noqa: PTH202
        except FileNotFoundError:
            return 0

    def _require_file(self) -> None:
        """SQLite would go on writing to a deleted file, and all of that would be lost."""
        with contextlib.suppress(FileNotFoundError):
            if all(os.path.samestat(file.stat(), known) for file, known in self._files.items()):
                return
        raise StoreError(
            f"{self.name} or its log was deleted or replaced, so nothing more can be kept; "
            "restore it from a backup, and start again."
        )

    def _end_savepoint(self, keep: bool) -> None:
        if not keep:
            self.execute("ROLLBACK TO part")
        self.execute("RELEASE part")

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


def _create_private(path: Path) -> None:
    """Make the file, if it is new, so that only its owner can read it or its log.

    A file that exists is never opened here: closing it would cancel this process's locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
