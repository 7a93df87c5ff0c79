"""Columns that no role or sensor claims, but that would change what the others mean."""

import re
from collections.abc import Iterable

from ...errors import SlanError
from ...parsing.numbers import word
from ...parsing.vocabulary import REVISIONS
from ...schema.sensors import icu_schema, name_key, unit_key
from ...timeline.measurements import Revision
from .headers import role_of, time_unit
from .sheets import Sheet

_IDENTIFIER = re.compile(
    r"(?i:patient|subject|person|\b(bed|case|name|csn|nhs|account)\b|(\b|_)(id|no|nr|number)\b)|[a-z](ID|Id|No|Nr)\b"
)
_COUNTS_ROWS = re.compile(
    r"row|line|seq|event|obs|sample|order|result|measure|device", re.IGNORECASE
)
_SAMPLE = 20_000


def refuse_meaningful(sheet: Sheet, columns: Iterable[str], *, guess: bool) -> None:
    """They are told by their cells, so that a column's name may be anything, in any language."""
    for column in columns:
        if name_key(column) not in sheet.site.ignored and (role := _role(sheet, column, guess)):
            raise SlanError(
                f"{sheet.name}: the column {column!r} is not read, but {_HINTS[role]}. Rename it, "
                f"or in the --site file name it as {role} under [columns], or add it to ignore."
            )


_HINTS = {
    "patient": "may tell patients apart",
    "unit": "holds units, which a wide table states in its headers",
    "status": "holds corrections or withdrawals",
    "specimen": "holds specimens",
    "time": "may count the days that the times lack",
}


def _role(sheet: Sheet, column: str, guess: bool) -> str | None:
    roles, sample = sheet.roles, sheet.frame[column].iloc[:: len(sheet) // _SAMPLE + 1]
    cells = {word(cell) for cell in sample.astype("str").unique()} - {""}
    keys, nameless = set(map(name_key, cells)), not roles.keys() & {"patient", "stay"}
    # A part of a stream may happen to hold one patient alone.
    if (
        nameless
        and _IDENTIFIER.search(column)
        and not _COUNTS_ROWS.search(column)
        and len(cells) > guess
    ):
        return "patient"
    if (
        role_of(column) == ("time", 2)
        and time_unit(column) == "days"
        and len(cells) > guess
        and not _has_dates(sheet)
    ):
        return "time"
    if "status" not in roles and any(
        len(key) > 1 and REVISIONS.get(key, 0) > Revision.ORIGINAL for key in keys
    ):
        return "status"
    if "specimen" not in roles and keys & {"urine", "csf"} and roles.keys() & {"value", "number"}:
        return "specimen"
    units = {
        unit_key(unit)
        for sensor in icu_schema().inputs
        for unit in (sensor.unit, *sensor.other_units)
    }
    stated = sum(len(cell) > 1 and unit_key(cell) in units for cell in cells)
    return (
        "unit"
        if 2 * stated > len(cells) and ("unit" not in roles or roles["unit"] == column)
        else None
    )


def _has_dates(sheet: Sheet) -> bool:
    return "date" in sheet.roles or bool(
        re.search(r"\d[-/.]\w+[-/.]\d", str(sheet.frame[sheet.roles["time"]].iloc[0]))
    )
