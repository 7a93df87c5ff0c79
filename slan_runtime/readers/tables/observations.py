"""Observations as columns, and whose each row of a sheet is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Columns, object_column, repeated
from ...errors import SlanError
from ...facts import UNDATED, Observation
from ...parsing.vocabulary import TOTALS
from . import column_parsing
from .sheets import Sheet, constant


@dataclass(frozen=True)
class Observations(Columns):
    """A row for each `Observation`, with its patient and with where it stands in its file."""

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
    version: np.ndarray
    label: pd.Categorical
    file: pd.Categorical
    line: np.ndarray
    """In a file of messages, the message's number with a minus sign, or zero."""

    @classmethod
    def of(
        cls,
        observations: Sequence[Observation],
        patients: Iterable[str],
        files: Iterable[str],
        messages: Sequence[int],
    ) -> Observations:
        """From observations one by one, with the patient, file and message number of each."""

        def words(texts: Iterable[str]) -> pd.Categorical:
            return column_parsing.categorical(np.arange(len(observations)), list(texts))

        values = [each.value for each in observations]
        return cls(
            words(patients),
            words(each.visit for each in observations),
            np.array([each.time for each in observations], np.int64),
            words(each.name for each in observations),
            np.array([np.nan if isinstance(value, str) else value for value in values], float),
            words(value if isinstance(value, str) else "" for value in values),
            words(each.unit for each in observations),
            np.array([each.revision for each in observations], np.int8),
            np.array([each.delay for each in observations], np.int64),
            object_column([each.version for each in observations]),
            words(each.label for each in observations),
            words(files),
            -np.array(messages, np.int32),
        )

    def as_list(self) -> list[Observation]:
        """The rows one by one, without their patient."""
        numbers_and_texts = zip(self.number.tolist(), self.text.tolist(), strict=True)
        return list(
            map(
                Observation,
                self.time.tolist(),
                self.stay.tolist(),
                self.name.tolist(),
                [number if number == number else text for number, text in numbers_and_texts],
                self.unit.tolist(),
                self.revision.tolist(),
                self.delay.tolist(),
                self.version.tolist(),
                self.label.tolist(),
            )
        )

    def where(self, row: int) -> str:
        """A row's file, and its line or message."""
        line = self.line[row]
        if not line:
            return str(self.file[row])
        return f"{self.file[row]}, {'line' if line > 0 else 'message'} {abs(line)}"

    def describe(self, row: int) -> str:
        """A row's place, name, value and unit."""
        value = self.text[row] or f"{self.number[row]:g}"
        return f"{self.where(row)}: {self.name[row]} = {value} {self.unit[row]}".strip()

    @staticmethod
    def _join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], pd.Categorical):
            return pd.api.types.union_categoricals(list(parts))
        return Columns._join(parts)


def blank_rows(sheet: Sheet) -> Observations:
    """For each of the sheet's rows, whose it is and where it stands, and no value yet."""
    patient, stay = identifiers(sheet)
    empty = constant("", len(sheet))
    zero = repeated(np.int64(0), len(sheet))
    return Observations(
        patient=patient,
        stay=stay,
        time=zero,
        name=empty,
        number=repeated(np.nan, len(sheet)),
        text=empty,
        unit=empty,
        revision=repeated(np.int8(0), len(sheet)),
        delay=zero,
        version=repeated(UNDATED, len(sheet)),
        label=empty,
        file=sheet.file,
        line=sheet.line,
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
    patients = rows.patient.categories.tolist()
    nameless = set(rows.file.categories).intersection(patients)
    if required and nameless and not patient:
        raise SlanError(
            f"{min(nameless)} has no patient column, so a store cannot tell whose rows these are; "
            "add one, or give --patient ID."
        )
    stems = {file: PurePath(file.removesuffix(".gz")).stem for file in nameless}
    counts = Counter(stems.values())
    names = {file: patient or (stem if counts[stem] == 1 else file) for file, stem in stems.items()}
    return renamed_patients(rows, names)


def renamed_patients(rows: Observations, names: Mapping[str, str]) -> Observations:
    """The rows with new names for some of their patients."""
    if not names:
        return rows
    renamed = [names.get(patient, patient) for patient in rows.patient.categories.tolist()]
    return rows.replace(patient=column_parsing.categorical(rows.patient.codes, renamed))
