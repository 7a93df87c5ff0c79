"""Find a table's header, and the role of each column: patient, time, value and so on."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ... import limits
from ...errors import SlanError
from ...ingest_report import listing
from ...parsing.vocabulary import ROLES, TIME_UNITS
from ...rules.site import Site
from ...schema.sensors import name_key

_TITLE_LINES = 50
"""How far down a header is looked for."""
_ROLES_OF_A_SURE_HEADER = 3
_ELAPSED_TIER = 1
"""The tier of names for a time that counts from the admission."""
_TIME_ROLES = ("time", "available", "start", "end", "event_time")
_WORD = re.compile(r"[^\W_]+")


class Header(NamedTuple):
    """The line that names a table's columns."""

    line: int
    """Counted from 0."""
    delimiter: str
    columns: tuple[str, ...]


class Role(NamedTuple):
    """What a column's name says that the column is for."""

    name: str
    tier: int
    """Of several columns that could play one role, that with the lowest tier does."""


BARE_TIME_UNIT = Role("time", 2)
"""The role of a column that is named only by a unit, such as "hours"."""


class _HeaderCandidate(NamedTuple):
    delimiter: str
    columns: tuple[str, ...]
    roles: int
    """How many of the columns have a role."""


def find_header(content: bytes, site: Site, previous: Header) -> tuple[Header, int]:
    """Return the top line that names the most roles, and the offset of the rows below it.

    The search stops early at a line that equals `previous`, the header of the file before.
    """
    site_columns = tuple(site.columns.values())
    best = Header(0, ",", ())
    best_score = (-1, 0)
    rows_start = start = 0
    for line in range(_TITLE_LINES):
        stop = content.find(b"\n", start) + 1 or len(content)
        delimiter, columns, roles = _as_header(content[start:stop], site_columns)
        named_columns = sum(map(bool, columns)) if roles else 0
        if (roles, named_columns) > best_score:
            best = Header(line, delimiter, columns)
            best_score = (roles, named_columns)
            rows_start = stop
        if roles >= _ROLES_OF_A_SURE_HEADER or stop == len(content) or best == previous:
            break
        start = stop
    return best, rows_start


@functools.lru_cache(maxsize=64)
def _as_header(line: bytes, site_columns: tuple[str, ...]) -> _HeaderCandidate:
    text = line.decode("utf-8-sig").rstrip("\n")
    unquoted = re.sub(r'"[^"]*"', "", text)
    delimiter = max("\t;,|", key=unquoted.count)
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    columns = tuple(cell.strip() for cell in cells)
    roles = sum(column in site_columns or role_of(column) is not None for column in columns)
    return _HeaderCandidate(delimiter, columns, roles)


def is_header(line: bytes, site: Site) -> bool:
    """Whether a line of a stream is a header."""
    text = line.decode(site.encoding or "utf-8", "replace").strip()[:100_000].replace("\r", " ")
    return _as_header(text.encode(), tuple(site.columns.values())).roles > 0


def check_columns(name: str, columns: Sequence[str]) -> None:
    """Refuse a header that is empty, too wide, or has a name twice."""
    if not any(columns):
        raise SlanError(f"{name}: no header and no measurements; the first line names the columns.")
    limits.require_at_most(
        len(columns), limits.SENSORS, f"{name}: the number of columns", "leave some out"
    )
    repeated = [column for column, count in Counter(columns).items() if column and count > 1]
    if repeated:
        raise SlanError(f"{name}: more than one column is named {listing(repeated)}; keep one.")


@functools.lru_cache(maxsize=4096)
def role_of(column: str) -> Role | None:
    """Look up the role of a column's name. A time's name may state a unit, as in "time (min)"."""
    words = _WORD.findall(column.casefold())
    known = ROLES.get(name_key(column)) or ROLES.get("".join(words))
    if known:
        return Role(*known)
    if words[:1] == ["hr"]:  # the heart rate, also as in "HR (min)"
        return None

    other_words = [word for word in words if word not in TIME_UNITS and word not in ("in", "utc")]
    if other_words == words:
        return None
    if not other_words:
        return BARE_TIME_UNIT if len(column) > 2 else None
    rest = "".join(other_words)
    known = ROLES.get(rest) or ROLES.get(f"time{rest}")
    role = Role(*known) if known else None
    return role if role and role.name in _TIME_ROLES else None


def time_unit(column: str) -> str | None:
    """Return the unit of time that a column's name states, if it states one."""
    return next((TIME_UNITS[w] for w in _WORD.findall(column.casefold()) if w in TIME_UNITS), None)


def assign_roles(name: str, columns: Sequence[str], site: Site) -> dict[str, str]:
    """Map each role to the column that plays it. The site file's choices come first."""
    keyed = {name_key(column): column for column in columns if name_key(column) not in site.ignored}
    roles = {role: keyed[name_key(c)] for role, c in site.columns.items() if name_key(c) in keyed}
    free = [c for key, c in keyed.items() if c not in roles.values() and key not in site.meanings]
    candidates = sorted((claim, column) for column in free if (claim := role_of(column)))

    tiers: dict[str, int] = {}
    for (role, tier), column in candidates:
        if role not in roles:
            roles[role] = column
            tiers[role] = tier
        elif tiers.get(role) == tier:
            raise SlanError(
                f"{name}: both {roles[role]!r} and {column!r} could be the {role} column; keep "
                f"one, or name it as {role} under [columns] in the --site file."
            )
    if "date" in roles and "time" not in roles:
        roles["time"] = roles.pop("date")
    elif tiers.get("time") == _ELAPSED_TIER:  # elapsed time needs no date
        roles.pop("date", None)
    if tiers.get("sensor") and not roles.keys() & {"value", "number"}:
        del roles["sensor"]  # with no values beside it, "label" or "name" is something else
    return roles
