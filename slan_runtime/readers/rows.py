"""Long and wide sheets to one row per value, not yet matched to any model's sensors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..schema.sensors import Schema
from ..timeline.account import Account, listing
from ..timeline.arrays import Columns
from ..timeline.clock import NEVER, Clock
from . import cells
from .sheets import Sheet, constant
from .vocabulary import REVISIONS

_ROLES = ("patient", "stay", "time", "status", "available")
_LONG_ROLES = ("sensor", "value", "unit")


@dataclass(frozen=True)
class Rows(Columns):
    patient: pd.Categorical
    stay: pd.Categorical
    """Empty where the table names none."""
    time: np.ndarray
    """int64 milliseconds on the table's clock."""
    name: pd.Categorical
    number: np.ndarray
    """float64 in `unit`. NaN where the cell is missing or holds `text`."""
    text: pd.Categorical
    unit: pd.Categorical
    revision: np.ndarray
    delay: np.ndarray
    file: pd.Categorical
    line: np.ndarray

    def where(self, row: int) -> str:
        return f"{self.file[row]}, line {self.line[row]}"

    def describe(self, row: int) -> str:
        value = self.text[row] or f"{self.number[row]:g}"
        return f"{self.where(row)}: {self.name[row]} = {value}"


def read_rows(sheet: Sheet, known: Schema, account: Account) -> tuple[Rows, Clock | None]:
    """A sheet of measurements. It is long if it has sensor and value columns, and else wide."""
    roles = sheet.roles
    if "time" not in roles:
        raise SlanError(
            f"{sheet.name}: no time column among {listing(sheet.frame)}. Measurements need the "
            "columns time, sensor and value, or time and a column per sensor. A table of stays "
            "or labels goes to --stays or --labels."
        )
    if ("sensor" in roles) != ("value" in roles):
        have, lack = ("sensor", "value") if "sensor" in roles else ("value", "sensor")
        raise SlanError(f"{sheet.name}: there is a {have} column but none named {lack!r}; add it.")
    time, clock = cells.times(sheet, "time")
    cells.require(sheet, time != NEVER, "time")
    available, available_clock = cells.times(sheet, "available")
    cells.common_clock(f"{sheet.name}: time and available", clock, available_clock)

    rows = blank_rows(sheet).replace(time=time)
    if available_clock:
        rows = rows.replace(delay=np.where(available == NEVER, 0, (available - time).clip(0)))
    if "status" in roles:
        revision = cells.choices(sheet, roles["status"], REVISIONS, "a result's status")
        rows = rows.replace(revision=revision.astype(np.int8))
    long = "value" in roles
    beside = [column for column in sheet.others if not long or known.find(column)]
    read = {roles.get(role) for role in _ROLES + _LONG_ROLES * long}
    if unread := [column for column in sheet.frame if column not in read and column not in beside]:
        account.notes.append(f"{sheet.name}: did not read the columns {listing(unread)}.")
    if not long:
        return melt(sheet, rows, beside), clock

    number, text = cells.values(sheet, roles["value"])
    name, unit = cells.words(sheet, "sensor"), cells.words(sheet, "unit")
    parts = [rows.replace(name=name, number=number, text=text, unit=unit)]
    if beside:  # A result's status says nothing about the age that is repeated next to it.
        parts.append(melt(sheet, rows.replace(revision=np.zeros_like(rows.revision)), beside))
    return Rows.concatenate(parts), clock


def blank_rows(sheet: Sheet) -> Rows:
    """For each of the sheet's rows, whose it is and where it stands, and no value yet."""
    patient, stay = identifiers(sheet)
    empty, zero = constant("", len(sheet)), np.zeros(len(sheet), np.int64)
    missing, original = np.broadcast_to(np.nan, len(sheet)), np.zeros(len(sheet), np.int8)
    return Rows(
        patient, stay, zero, empty, missing, empty, empty, original, zero, sheet.file, sheet.line
    )


def identifiers(sheet: Sheet) -> tuple[pd.Categorical, pd.Categorical]:
    """Patient and stay. A stay stands in for a patient column, and the file's name for both."""
    stay = cells.words(sheet, "stay")
    for role in ("patient", "stay"):
        if role in sheet.roles:
            patient = cells.words(sheet, role)
            cells.require(sheet, np.asarray(patient != ""), role)
            return patient, stay
    return sheet.file, stay


def melt(sheet: Sheet, rows: Rows, columns: Sequence[str]) -> Rows:
    """A row for each filled cell of these columns."""
    parts = [rows[:0]]
    for column in columns:
        number, text = cells.values(sheet, column)
        filled = rows.replace(name=constant(column, len(sheet)), number=number, text=text)
        parts.append(filled[~np.isnan(number) | np.asarray(text != "")])
    return Rows.concatenate(parts)


def shorten_file_names(rows: Rows) -> Rows:
    """A patient who is named after a file takes its stem, unless that would merge two patients."""
    files, patients = set(rows.file.categories), rows.patient.categories.tolist()
    short = [PurePath(p.removesuffix(".gz")).stem if p in files else p for p in patients]
    owners = Counter(s for s, p in zip(short, patients, strict=True) if p in files)
    names = [s if owners[s] < 2 else p for s, p in zip(short, patients, strict=True)]
    return rows.replace(patient=cells.categorical(rows.patient.codes, names))
