"""Columns that no role or sensor claims, but that would change what the others mean."""

import re
from collections.abc import Iterable

from ...errors import SlanError
from ...parsing.numbers import word
from ...parsing.vocabulary import REVISIONS
from ...schema.sensors import icu_schema, name_key
from ...schema.units import unit_key
from ...timeline.measurements import Revision
from .headers import BARE_TIME_UNIT, role_of, time_unit
from .sheets import Sheet

_IDENTIFIER = re.compile(
    r"(?i:patient|subject|person|\b(bed|case|name|csn|nhs|account)\b|(\b|_)(id|no|nr|number)\b)"
    r"|[a-z](ID|Id|No|Nr)\b"
)
_COUNTS_ROWS = re.compile(
    r"row|line|seq|event|obs|sample|order|result|measure|device", re.IGNORECASE
)
_DATE = re.compile(r"\d[-/.]\w+[-/.]\d")
_SAMPLE_ROWS = 20_000
_HINTS = {
    "patient": "may tell patients apart",
    "unit": "holds units, which a wide table states in its headers",
    "status": "holds corrections or withdrawals",
    "specimen": "holds specimens",
    "time": "may count the days that the times lack",
}


def refuse_unread_roles(sheet: Sheet, columns: Iterable[str], *, whole_input: bool) -> None:
    """Refuse a sheet if one of these unread columns seems to have a role.

    Most roles are recognised by the cells, so a column's name may be in any language. `whole_input`
    says that the sheet is a whole table and not a part of a stream.
    """
    for column in columns:
        if name_key(column) in sheet.site.ignored:
            continue
        if role := _likely_role(sheet, column, is_whole_table=whole_input):
            raise SlanError(
                f"{sheet.name}: the column {column!r} is not read, but {_HINTS[role]}. Rename it, "
                f"or in the --site file name it as {role} under [columns], or add it to ignore."
            )


def _likely_role(sheet: Sheet, column: str, *, is_whole_table: bool) -> str | None:
    roles = sheet.roles
    sample = sheet.frame[column].iloc[:: len(sheet) // _SAMPLE_ROWS + 1]
    cells = {word(cell) for cell in sample.astype("str").unique()} - {""}
    keys = set(map(name_key, cells))

    # A part of a stream may happen to hold just one patient or one day.
    may_vary = len(cells) > 1 if is_whole_table else bool(cells)
    if may_vary and not roles.keys() & {"patient", "stay"} and _names_a_person(column):
        return "patient"
    if may_vary and _counts_days(column) and not _has_dates(sheet):
        return "time"
    if "status" not in roles and any(map(_is_revision, keys)):
        return "status"
    if "specimen" not in roles and keys & {"urine", "csf"} and roles.keys() & {"value", "number"}:
        return "specimen"
    has_other_unit_column = roles.get("unit", column) != column
    if not has_other_unit_column and _are_mostly_units(cells):
        return "unit"
    return None


def _names_a_person(column: str) -> bool:
    return bool(_IDENTIFIER.search(column)) and not _COUNTS_ROWS.search(column)


def _counts_days(column: str) -> bool:
    return role_of(column) == BARE_TIME_UNIT and time_unit(column) == "days"


def _is_revision(key: str) -> bool:
    """Whether a word marks a correction or a withdrawal. A single letter could mean anything."""
    return len(key) > 1 and REVISIONS.get(key, Revision.ORIGINAL) > Revision.ORIGINAL


def _are_mostly_units(cells: set[str]) -> bool:
    units = {
        unit_key(unit)
        for sensor in icu_schema().inputs
        for unit in (sensor.unit, *sensor.other_units)
    }
    count = sum(len(cell) > 1 and unit_key(cell) in units for cell in cells)
    return count > len(cells) / 2


def _has_dates(sheet: Sheet) -> bool:
    if "date" in sheet.roles:
        return True
    first_time = sheet.frame[sheet.roles["time"]].iloc[0]
    return bool(_DATE.search(str(first_time)))
