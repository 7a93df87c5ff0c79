"""Long and wide sheets to observations."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...arrays import object_column, repeated
from ...clock import NEVER, Clock, common_clock
from ...errors import SlanError
from ...facts import DATED, UNDATED, Revision
from ...ingest_report import IngestReport, listing
from ...parsing.numbers import value_or_word
from ...parsing.vocabulary import MISSING, NONE, PAIRS, REVISIONS, YES_OR_NO
from ...rules.sensor_mapping import Label, Mapped, SensorMapper, label_of_part, split_pair
from ...schema.sensors import name_key, split_unit
from . import column_parsing
from .column_parsing import categorical
from .headers import role_of
from .observations import Observations, blank_rows
from .sheets import Sheet
from .unmapped_columns import refuse_unread_roles

_ROLES = ("patient", "stay", "time", "date", "status", "error", "available")
_LONG_ROLES = ("code", "sensor", "specimen", "number", "value", "unit")


def read_rows(
    sheet: Sheet, mapper: SensorMapper, report: IngestReport
) -> tuple[Observations, Clock | None]:
    """A sheet's observations and their clock.

    The sheet is long if it has sensor and value columns, and else wide, with a column per sensor.
    """
    is_long = _is_long(sheet)
    rows, clock = _timed_rows(sheet)
    sensor_columns = _sensor_columns(sheet, is_long, mapper, report)
    if not is_long:
        return melt(sheet, rows, sensor_columns, mapper), clock

    _refuse_row_numbers_as_patients(sheet, rows)
    parts = [_long_rows(sheet, rows, mapper)]
    if sensor_columns:  # A result's status says nothing about the age that is repeated next to it.
        unrevised = rows.replace(revision=np.zeros_like(rows.revision))
        parts.append(melt(sheet, unrevised, sensor_columns, mapper))
    return Observations.concatenate(parts), clock


def melt(
    sheet: Sheet, rows: Observations, columns: Sequence[str], mapper: SensorMapper
) -> Observations:
    """An observation for each filled cell of these columns, which `rows` gives the rest of."""
    # Each list starts with an empty part, for a sheet that has no such column.
    filled_rows = [np.arange(0)]
    numbers = [np.empty(0)]
    text_codes: list[np.ndarray] = [np.arange(0)]
    texts = [""]
    for column in columns:
        number, text = column_parsing.values(sheet, column)
        filled = np.flatnonzero(~np.isnan(number) | _says_something(text, rows, column, mapper))
        filled_rows.append(filled)
        numbers.append(number[filled])
        text_codes.append(text.codes[filled].astype(np.int32) + len(texts))
        texts += text.categories.tolist()

    labels = [Label(name=column) for column in columns]
    mapped = [Mapped(""), *map(mapper.map_label, labels)]
    counts = [len(part) for part in filled_rows]
    column_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    melted = rows[np.concatenate(filled_rows)].replace(
        name=categorical(column_of, [each.name for each in mapped]),
        unit=categorical(column_of, [each.unit for each in mapped]),
        label=categorical(column_of, ["", *map(str, labels)]),
        number=np.concatenate(numbers),
        text=categorical(np.concatenate(text_codes), texts),
    )
    return _with_pairs_and_categories(melted, mapper)


def _is_long(sheet: Sheet) -> bool:
    roles = sheet.roles.keys()
    if "time" not in roles:
        raise SlanError(
            f"{sheet.name}: no time column among {listing(sheet.frame)}. Measurements need the "
            "columns time, sensor and value, or time and a column per sensor; in the --site "
            'file, [columns] can name yours, as in time = "charted at".'
            " A table of stays or labels goes to --stays or --labels."
        )
    has_values = bool(roles & {"value", "number"})
    if has_values != bool(roles & {"sensor", "code"}):
        present, absent = ("value", "sensor") if has_values else ("sensor", "value")
        raise SlanError(
            f"{sheet.name}: there is a {present} column but no {absent} column; name it "
            f"{absent!r}, or under [columns] in the --site file."
        )
    return has_values


def _timed_rows(sheet: Sheet) -> tuple[Observations, Clock | None]:
    """Each row's patient, time and revision, and when it became available."""
    time, clock = column_parsing.times(sheet, "time")
    available, available_clock = column_parsing.times(sheet, "available")
    common_clock(f"{sheet.name}: time and available", clock, available_clock)
    rows = blank_rows(sheet).replace(time=time, revision=_revisions(sheet))
    if not available_clock:
        return rows, clock
    is_dated = available != NEVER
    rows = rows.replace(delay=np.where(is_dated, (available - time).clip(0), 0))
    if is_dated.all():
        return rows.replace(version=repeated(DATED, len(rows))), clock
    return rows.replace(version=object_column([UNDATED, DATED])[is_dated.view(np.int8)]), clock


def _revisions(sheet: Sheet) -> np.ndarray:
    if not sheet.roles.keys() & {"status", "error"}:
        return repeated(np.int8(Revision.ORIGINAL), len(sheet))
    revision = np.zeros(len(sheet), np.int8)
    if column := sheet.roles.get("status"):
        meanings = dict.fromkeys(MISSING, 0) | REVISIONS
        revision[:] = column_parsing.choices(sheet, column, meanings, "a result's status")
    if column := sheet.roles.get("error"):
        answers = dict.fromkeys(MISSING, 0.0) | YES_OR_NO
        flagged = column_parsing.choices(sheet, column, answers, "yes or no") == 1
        revision[flagged & (revision != Revision.WITHDRAWAL)] = Revision.FLAGGED
    return revision


def _sensor_columns(
    sheet: Sheet, is_long: bool, mapper: SensorMapper, report: IngestReport
) -> list[str]:
    """The columns that hold one sensor each. Any that is neither that nor a role's is named."""
    sensors = [
        column
        for column in sheet.others
        if mapper.knows(column) or not (is_long or _names_a_role(column))
    ]
    used_roles = _ROLES + _LONG_ROLES if is_long else _ROLES
    role_columns = set(map(sheet.roles.get, used_roles))
    without_role = [column for column in sheet.frame.columns if column not in role_columns]
    if unread := [column for column in without_role if column not in sensors]:
        report.note(f"{sheet.name}: did not read the columns {listing(unread)}.")
    unknown = [column for column in without_role if not mapper.knows(column)]
    refuse_unread_roles(sheet, unknown, whole_input=sheet.whole_input)
    return sensors


def _names_a_role(column: str) -> bool:
    """Whether it is, for instance, a second time or identifier column, and so no sensor."""
    return role_of(column) is not None or column.startswith("unnamed column")


def _refuse_row_numbers_as_patients(sheet: Sheet, rows: Observations) -> None:
    is_plain_id = name_key(sheet.roles.get("patient", "")) == "id"
    if is_plain_id and 2 < len(rows.patient.categories) == len(rows):
        raise SlanError(
            f"{sheet.name}: its column 'id' differs in every row; name the patients' column "
            "'patient'."
        )


def _long_rows(sheet: Sheet, rows: Observations, mapper: SensorMapper) -> Observations:
    parts = (column_parsing.words(sheet, role) for role in ("code", "sensor", "specimen", "unit"))
    label_of, combinations = column_parsing.combinations(*parts)
    labels = list(map(Label._make, combinations))

    def map_label(label: Label) -> Mapped:
        return mapper.map_label(label, whole_input=sheet.whole_input)

    mapped = column_parsing.each(sheet, label_of, labels, map_label)
    number, text = _long_values(sheet)
    named = rows.replace(
        name=categorical(label_of, [each.name for each in mapped]),
        unit=categorical(label_of, [each.unit for each in mapped]),
        label=categorical(label_of, list(map(str, labels))),
        number=number,
        text=text,
    )
    return _with_pairs_and_categories(named, mapper)


def _long_values(sheet: Sheet) -> tuple[np.ndarray, pd.Categorical]:
    """The numeric column's value where there is one, and else the text column's."""
    columns = [sheet.roles[role] for role in ("number", "value") if role in sheet.roles]
    number, text = column_parsing.values(sheet, columns[0])
    if len(columns) == 1:
        return number, text
    fallback, text = column_parsing.values(sheet, columns[1])
    is_gap = np.isnan(number)
    text_codes = np.where(is_gap, text.codes, len(text.categories))
    return np.where(is_gap, fallback, number), categorical(text_codes, [*text.categories, ""])


def _says_something(
    text: pd.Categorical, rows: Observations, column: str, mapper: SensorMapper
) -> np.ndarray:
    """An empty cell revises nothing, and neither does "None" where it is no known category."""
    sensor = mapper.known.sensor_named(column)
    said = (text.categories != "")[text.codes]
    for code in np.flatnonzero(text.categories.str.lower().isin(NONE)).tolist():
        if not sensor or math.isnan(sensor.number(text.categories[code])):
            said &= (text.codes != code) | (rows.revision <= Revision.ORIGINAL)
    return said


def _with_pairs_and_categories(rows: Observations, mapper: SensorMapper) -> Observations:
    """With pressure pairs as two or three rows, and the site's words for categories translated."""
    translated = set(map(mapper.sensor_key, mapper.site.categories))
    special_names = [
        name
        for name in rows.name.categories
        if name_key(split_unit(name)[0]) in PAIRS or mapper.sensor_key(name) in translated
    ]
    if not special_names:
        return rows
    is_special = np.asarray(rows.name.isin(special_names))
    special = rows[is_special]

    parts = []
    cells = zip(special.name, special.number.tolist(), special.text, special.label, strict=True)
    for row, (name, number, text, label) in enumerate(cells):
        cell = text or ("" if math.isnan(number) else f"{number:.15g}")
        try:
            values = split_pair(name, cell) or [(name, mapper.category(name, cell))]
        except SlanError as error:
            raise SlanError(f"{special.where(row)}: {error}") from None
        for position, (part, value) in enumerate(values):
            parts.append((row, part, *value_or_word(value), label_of_part(label, position)))
    if not parts:
        return rows
    source_rows, names, numbers, texts, labels = zip(*parts, strict=True)
    one_each = np.arange(len(parts))
    rewritten = special[np.array(source_rows)].replace(
        name=categorical(one_each, names),
        number=np.array(numbers),
        text=categorical(one_each, texts),
        label=categorical(one_each, labels),
    )
    return Observations.concatenate([rows[~is_special], rewritten])
