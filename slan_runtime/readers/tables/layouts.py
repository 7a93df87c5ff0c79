"""Long and wide sheets to rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...arrays import repeated
from ...clock import NEVER, Clock
from ...errors import SlanError
from ...ingest_report import IngestReport, listing
from ...parsing.numbers import value_or_word
from ...parsing.vocabulary import MISSING, NONE, PAIRS, REVISIONS, YES_OR_NO
from ...rules.sensor_mapping import Label, SensorMapper, part_of, split_pair
from ...schema.sensors import name_key, split_unit
from ...timeline.measurements import Revision
from . import column_parsing
from .headers import role_of
from .observations import Observations, blank_rows
from .sheets import Sheet
from .unmapped_columns import refuse_meaningful

_ROLES = ("patient", "stay", "time", "date", "status", "error", "available")
_LONG_ROLES = ("code", "sensor", "specimen", "number", "value", "unit")


def read_rows(
    sheet: Sheet, mapper: SensorMapper, report: IngestReport, *, guess: bool
) -> tuple[Observations, Clock | None]:
    """A sheet of measurements. It is long if it has sensor and value columns, and else wide."""
    roles = sheet.roles
    if "time" not in roles:
        raise SlanError(
            f"{sheet.name}: no time column among {listing(sheet.frame)}. Measurements need the "
            "columns time, sensor and value, or time and a column per sensor; in the --site "
            'file, [columns] can name yours, as in time = "charted at".'
            " A table of stays or labels goes to --stays or --labels."
        )
    long = bool(roles.keys() & {"value", "number"})
    if long != bool(roles.keys() & {"sensor", "code"}):
        have, lack = ("value", "sensor") if long else ("sensor", "value")
        raise SlanError(
            f"{sheet.name}: there is a {have} column but no {lack} column; name it {lack!r}, or "
            "under [columns] in the --site file."
        )
    time, clock = column_parsing.times(sheet, "time", guess=guess)
    available, available_clock = column_parsing.times(sheet, "available", guess=guess)
    column_parsing.common_clock(f"{sheet.name}: time and available", clock, available_clock)

    rows = blank_rows(sheet).replace(time=time, revision=_revisions(sheet))
    if available_clock:
        rows = rows.replace(delay=np.where(available == NEVER, 0, (available - time).clip(0)))
    beside = [c for c in sheet.others if mapper.knows(c) or not (long or _names_a_role(c))]
    read = {roles.get(role) for role in _ROLES + _LONG_ROLES * long}
    if unread := [column for column in sheet.frame if column not in read and column not in beside]:
        report.note(f"{sheet.name}: did not read the columns {listing(unread)}.")
    refuse_meaningful(
        sheet,
        [c for c in sheet.frame.columns if c not in read and not mapper.knows(c)],
        guess=guess,
    )
    if (
        long
        and name_key(roles.get("patient", "")) == "id"
        and 2 < len(rows.patient.categories) == len(rows)
    ):
        raise SlanError(
            f"{sheet.name}: its column 'id' differs in every row; name the "
            "patients' column 'patient'."
        )
    if not long:
        return melt(sheet, rows, beside, mapper), clock

    codes, labels = column_parsing.combinations(
        *(column_parsing.words(sheet, role) for role in ("code", "sensor", "specimen", "unit"))
    )
    names, units = zip(
        *column_parsing.each(
            sheet, codes, labels, lambda label: mapper(Label(*label), guess=guess)
        ),
        strict=True,
    )
    number, text = _long_values(sheet)
    named = rows.replace(
        name=column_parsing.categorical(codes, names),
        unit=column_parsing.categorical(codes, units),
        sent=column_parsing.categorical(codes, [str(Label(*label)) for label in labels]),
        number=number,
        text=text,
    )
    parts = [_spelt_out(named, mapper, sheet)]
    if beside:  # A result's status says nothing about the age that is repeated next to it.
        parts.append(
            melt(sheet, rows.replace(revision=np.zeros_like(rows.revision)), beside, mapper)
        )
    return Observations.concatenate(parts), clock


def _names_a_role(column: str) -> bool:
    """Such as a second time or identifier column, which is no sensor."""
    return role_of(column) is not None or column.startswith("unnamed column")


def _revisions(sheet: Sheet) -> np.ndarray:
    if not sheet.roles.keys() & {"status", "error"}:
        return repeated(np.int8(Revision.ORIGINAL), len(sheet))
    revision = np.zeros(len(sheet), np.int8)
    if column := sheet.roles.get("status"):
        revision[:] = column_parsing.choices(
            sheet, column, dict.fromkeys(MISSING, 0) | REVISIONS, "a result's status"
        )
    if column := sheet.roles.get("error"):
        flagged = (
            column_parsing.choices(
                sheet, column, dict.fromkeys(MISSING, 0.0) | YES_OR_NO, "yes or no"
            )
            == 1
        )
        revision[flagged & (revision != Revision.WITHDRAWAL)] = Revision.FLAGGED
    return revision


def _long_values(sheet: Sheet) -> tuple[np.ndarray, pd.Categorical]:
    """The numeric column's value where there is one, and else the text column's."""
    (first, first_text), *rest = (
        column_parsing.values(sheet, sheet.roles[r])
        for r in ("number", "value")
        if r in sheet.roles
    )
    if not rest:
        return first, first_text
    second, text = rest[0]
    codes = np.where(np.isnan(first), text.codes, len(text.categories))
    return np.where(np.isnan(first), second, first), column_parsing.categorical(
        codes, [*text.categories, ""]
    )


def melt(
    sheet: Sheet, rows: Observations, columns: Sequence[str], mapper: SensorMapper
) -> Observations:
    """A row for each filled cell of these columns."""
    where: list[np.ndarray] = [np.arange(0)]
    numbers, texts, words = [np.empty(0)], where.copy(), [""]
    for column in columns:
        number, text = column_parsing.values(sheet, column)
        filled = np.flatnonzero(~np.isnan(number) | _says_something(text, rows, column, mapper))
        where.append(filled)
        numbers.append(number[filled])
        texts.append(text.codes[filled].astype(np.int32) + len(words))
        words += text.categories.tolist()
    labels = [Label("", column, "", "") for column in columns]
    names, units = zip(("", ""), *map(mapper, labels), strict=True)
    codes = np.repeat(np.arange(len(where), dtype=np.int32), [len(part) for part in where])
    melted = rows[np.concatenate(where)].replace(
        name=column_parsing.categorical(codes, names),
        unit=column_parsing.categorical(codes, units),
        sent=column_parsing.categorical(codes, ["", *map(str, labels)]),
        number=np.concatenate(numbers),
        text=column_parsing.categorical(np.concatenate(texts), words),
    )
    return _spelt_out(melted, mapper, sheet)


def _says_something(
    text: pd.Categorical, rows: Observations, column: str, mapper: SensorMapper
) -> np.ndarray:
    """An empty cell revises nothing, and neither does "None" where it is no known category."""
    found, said = mapper.known.find(column), (text.categories != "")[text.codes]
    for code in np.flatnonzero(text.categories.str.lower().isin(NONE)).tolist():
        if not found or np.isnan(mapper.known.inputs[found[0]].number(text.categories[code])):
            said &= (text.codes != code) | (rows.revision <= Revision.ORIGINAL)
    return said


def _spelt_out(rows: Observations, mapper: SensorMapper, sheet: Sheet) -> Observations:
    """With pressure pairs as two or three rows, and the site's words for categories translated."""
    translated = {mapper.sensor(name) for name in sheet.site.categories}
    special = [
        n
        for n in rows.name.categories
        if name_key(split_unit(n)[0]) in PAIRS or mapper.sensor(n) in translated
    ]
    if not special:
        return rows
    chosen = np.asarray(rows.name.isin(special))
    own, parts = rows[chosen], []
    for row, (name, value, text, sent) in enumerate(
        zip(own.name, own.number.tolist(), own.text, own.sent, strict=True)
    ):
        cell = text or ("" if value != value else f"{value:.15g}")
        try:
            pairs = split_pair(name, cell) or [(name, mapper.category(name, cell))]
        except SlanError as error:
            raise SlanError(f"{own.where(row)}: {error}") from None
        parts += [
            (row, part, *value_or_word(written), part_of(sent, n))
            for n, (part, written) in enumerate(pairs)
        ]
    if not parts:
        return rows
    source, names, numbers, texts, labels = zip(*parts, strict=True)
    each = np.arange(len(parts))
    spelt = own[np.array(source)].replace(
        name=column_parsing.categorical(each, names),
        number=np.array(numbers),
        text=column_parsing.categorical(each, texts),
        sent=column_parsing.categorical(each, labels),
    )
    return Observations.concatenate([rows[~chosen], spelt])
