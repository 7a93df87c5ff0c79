"""One row per value, not yet matched to any model's sensors; and whose each row is."""

from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Columns, repeated
from ...errors import SlanError
from ...parsing.vocabulary import TOTALS
from . import column_parsing
from .sheets import Sheet, constant

Value = float | str
"""A number, or else a text, which is empty where the value is missing."""


class Observation(NamedTuple):
    """One of `Observations`, as a message gives it and the store keeps it."""

    time: int
    stay: str
    name: str
    value: Value
    unit: str
    revision: int
    delay: int
    sent: str = ""
    """The name, codes and unit that it came under, which no site file changes."""


@dataclass(frozen=True)
class Observations(Columns):
    patient: pd.Categorical
    stay: pd.Categorical
    """Empty where the table names none."""
    time: np.ndarray
    """int64 milliseconds on the table's clock, or `NEVER`, which only a static feature may have."""
    name: pd.Categorical
    number: np.ndarray
    """float64 in `unit`. NaN where the cell is missing or holds `text`."""
    text: pd.Categorical
    unit: pd.Categorical
    revision: np.ndarray
    delay: np.ndarray
    sent: pd.Categorical
    file: pd.Categorical
    line: np.ndarray
    """In a file of messages, the message's number with a minus sign, or zero."""

    def where(self, row: int) -> str:
        file, line = self.file[row], self.line[row]
        return f"{file}, {'line' if line > 0 else 'message'} {abs(line)}" if line else str(file)

    def describe(self, row: int) -> str:
        value = self.text[row] or f"{self.number[row]:g}"
        return f"{self.where(row)}: {self.name[row]} = {value} {self.unit[row]}".strip()


def blank_rows(sheet: Sheet) -> Observations:
    """For each of the sheet's rows, whose it is and where it stands, and no value yet."""
    patient, stay = identifiers(sheet)
    empty, zero = constant("", len(sheet)), repeated(np.int64(0), len(sheet))
    missing, original = repeated(np.float64("nan"), len(sheet)), repeated(np.int8(0), len(sheet))
    return Observations(
        patient,
        stay,
        zero,
        empty,
        missing,
        empty,
        empty,
        original,
        zero,
        empty,
        sheet.file,
        sheet.line,
    )


def identifiers(sheet: Sheet) -> tuple[pd.Categorical, pd.Categorical]:
    """Patient and stay. A stay stands in for a patient column, and the file's name for both."""
    stay = column_parsing.words(sheet, "stay")
    for role in ("patient", "stay"):
        if role in sheet.roles:
            patient = column_parsing.words(sheet, role)
            column_parsing.require(sheet, np.asarray(patient != ""), role)
            if (totals := patient.categories.str.lower().isin(TOTALS)).any():
                row = int(totals[patient.codes].argmax())
                raise SlanError(f"{sheet.where(row)}: this is a row of totals; delete it.")
            return patient, stay
    return sheet.file, stay


def name_patients(rows: Observations, patient: str | None, *, required: bool) -> Observations:
    """Rows that name no patient get `patient`, or else their file's stem where that is distinct."""
    files, patients = set(rows.file.categories), rows.patient.categories.tolist()
    if required and not patient and (nameless := files.intersection(patients)):
        raise SlanError(
            f"{min(nameless)} has no patient column, so a store cannot tell whose rows these are; "
            "add one, or give --patient ID."
        )
    short = [PurePath(p.removesuffix(".gz")).stem if p in files else p for p in patients]
    owners = Counter(s for s, p in zip(short, patients, strict=True) if p in files)
    names = [
        patient if patient and p in files else s if owners[s] < 2 else p
        for s, p in zip(short, patients, strict=True)
    ]
    return rows.replace(patient=column_parsing.categorical(rows.patient.codes, names))
