"""Which line of a table is its header, and what each of its columns is for."""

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
_TIME_ROLES = ("time", "available", "start", "end", "event_time")
_WORD = re.compile(r"[^\W_]+")


class Header(NamedTuple):
    line: int
    """Counted from 0."""
    delimiter: str
    columns: tuple[str, ...]


def find_header(content: bytes, site: Site, likely: Header) -> tuple[Header, int]:
    """The first of the top lines that names the most roles; and where the rows below it start.

    The search stops at the `likely` one, which is that of the file before.
    """
    best, start = ((-1, 0), Header(0, ",", ()), 0), 0
    for line in range(_TITLE_LINES):
        stop = content.find(b"\n", start) + 1 or len(content)
        delimiter, columns, roles = _as_header(content[start:stop], tuple(site.columns.values()))
        if (score := (roles, sum(map(bool, columns)) if roles else 0)) > best[0]:
            best = score, Header(line, delimiter, columns), stop
        if roles > 2 or stop == len(content) or best[1] == likely:
            break
        start = stop
    return best[1:]


@functools.lru_cache(maxsize=64)
def _as_header(line: bytes, own: tuple[str, ...]) -> tuple[str, tuple[str, ...], int]:
    text = line.decode("utf-8-sig").rstrip("\n")
    delimiter = max("\t;,|", key=re.sub(r'"[^"]*"', "", text).count)
    columns = tuple(
        cell.strip()
        for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    )
    return (
        delimiter,
        columns,
        sum(column in own or role_of(column) is not None for column in columns),
    )


def names_roles(line: bytes, site: Site) -> bool:
    """Whether a line of a stream is a header."""
    text = line.decode(site.encoding or "utf-8", "replace").strip()[:100_000].replace("\r", " ")
    return _as_header(text.encode(), tuple(site.columns.values()))[2] > 0


def check_columns(name: str, columns: Sequence[str]) -> None:
    if not any(columns):
        raise SlanError(f"{name}: no header and no measurements; the first line names the columns.")
    limits.require_at_most(
        len(columns), limits.SENSORS, f"{name}: the number of columns", "leave some out"
    )
    if repeated := [column for column, n in Counter(columns).items() if column and n > 1]:
        raise SlanError(f"{name}: more than one column is named {listing(repeated)}; keep one.")


@functools.lru_cache(maxsize=4096)
def role_of(column: str) -> tuple[str, int] | None:
    """The role and the tier of a name. That of a time may state a unit, as in "time (min)"."""
    words = _WORD.findall(column.casefold())
    if found := ROLES.get(name_key(column)) or ROLES.get("".join(words)):
        return found
    if words[:1] == ["hr"]:  # the heart rate, also as in "HR (min)"
        return None
    rest = "".join(word for word in words if word not in TIME_UNITS and word not in ("in", "utc"))
    found = ROLES.get(rest) or ROLES.get(f"time{rest}")
    if found and found[0] in _TIME_ROLES and rest != "".join(words) and (rest or len(column) > 2):
        return found if rest else ("time", 2)  # a bare unit, such as "hours", comes last
    return None


def time_unit(column: str) -> str | None:
    return next((TIME_UNITS[w] for w in _WORD.findall(column.casefold()) if w in TIME_UNITS), None)


def assign_roles(name: str, columns: Sequence[str], site: Site) -> dict[str, str]:
    """The column that plays each role."""
    keyed = {name_key(column): column for column in columns if name_key(column) not in site.ignored}
    roles = {role: keyed[name_key(c)] for role, c in site.columns.items() if name_key(c) in keyed}
    free = [c for key, c in keyed.items() if c not in roles.values() and key not in site.meanings]
    claims = sorted(
        (found, column) for column in free if (found := role_of(column)) and found[0] not in roles
    )
    tiers: dict[str, int] = {}
    for (role, tier), column in claims:
        if tiers.setdefault(role, tier) == tier and roles.setdefault(role, column) != column:
            raise SlanError(
                f"{name}: both {roles[role]!r} and {column!r} could be the {role} column; keep "
                f"one, or name it as {role} under [columns] in the --site file."
            )
    if "date" in roles and "time" not in roles:
        roles["time"] = roles.pop("date")
    elif tiers.get("time") == 1:  # elapsed time needs no date
        roles.pop("date", None)
    if tiers.get("sensor") and not roles.keys() & {"value", "number"}:
        del roles["sensor"]  # with no values beside it, "label" or "name" is something else
    return roles
