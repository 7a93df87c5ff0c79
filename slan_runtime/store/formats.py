"""The store's format: making a new store, and bringing an older one up to date."""

import sqlite3
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from ..errors import SlanError
from ..facts import Revision

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"slan")
_KEPT_FROM_FORMAT_1 = {
    "old_rows": f"rows WHERE revision != {Revision.RETRACTION:d}",
    "old_issued": "issued",
    "old_aliases": "merges",
}
"""Each old table whose every row must be found again, and where."""


def safety_copy_of(path: Path) -> Path:
    """Where a store is copied to for as long as it is being migrated."""
    return path.with_name(f"{path.name}.before-migration")


def is_current(connection: sqlite3.Connection) -> bool:
    """Whether the file is a store of today's format."""
    return _header(connection) == (_APPLICATION_ID, FORMAT)


def create_or_migrate(
    connection: sqlite3.Connection, name: str, keep_copy: Callable[[], None]
) -> None:
    """Give the file today's format, inside the caller's transaction, or refuse it."""
    application, version = _header(connection)
    if not application and not _names(connection, "table"):
        _run_script(connection, "schema.sql")
    elif application != _APPLICATION_ID:
        raise SlanError(f"{name} is some other program's database; choose another --state.")
    elif not 1 <= version <= FORMAT:
        raise SlanError(
            f"{name} has format {version}, and this slan reads formats up to {FORMAT}; "
            "upgrade slan."
        )
    elif version == 1:
        keep_copy()
        _migrate_format_1(connection, name)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _migrate_format_1(connection: sqlite3.Connection, name: str) -> None:
    old_tables = _names(connection, "table")
    for index in _names(connection, "index"):
        connection.execute(f'DROP INDEX "{index}"')
    for table in old_tables:
        connection.execute(f'ALTER TABLE "{table}" RENAME TO "old_{table}"')
    _run_script(connection, "schema.sql")
    _run_script(connection, "from_format_1.sql")
    for old, new in _KEPT_FROM_FORMAT_1.items():
        counts = f"SELECT (SELECT count(*) FROM {old}) - (SELECT count(*) FROM {new})"
        if connection.execute(counts).fetchone()[0]:
            raise SlanError(f"{name} could not be migrated whole, and is left as it was.")
    for table in old_tables:
        connection.execute(f'DROP TABLE "old_{table}"')


def _header(connection: sqlite3.Connection) -> tuple[int, int]:
    """The application that the file is for, and its format."""
    return connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()


def _names(connection: sqlite3.Connection, kind: str) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = ? AND name NOT LIKE 'sqlite_%'"
    return [name for (name,) in connection.execute(query, [kind])]


def _run_script(connection: sqlite3.Connection, name: str) -> None:
    """Run it statement by statement, since `executescript` would commit the transaction."""
    for statement in (files(__package__) / name).read_text("utf-8").split(";\n"):
        connection.execute(statement)
