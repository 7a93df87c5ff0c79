"""PhysioNet/CinC Challenge 2012 (Silva et al., ODC-By 1.0), as published."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..clock import HOUR
from ..outcomes.splits import Split, stratified_split
from ..parsing.numbers import number, word
from ..readers.tables import column_parsing
from ..readers.tables.label_table import LabelTable
from ..readers.tables.observations import Observations
from ..readers.tables.sheets import Sheet
from ..schema.sensors import icu_schema
from .adapter import Adapter

_DEATH = "In-hospital_death"
_STAYS = 12_000
_SHORTEST_STAY = 48 * HOUR
"""The challenge left out shorter stays, so a record that stops earlier has not ended."""
_RECORD = ["Time", "Parameter", "Value"]
_OUTCOMES = ["RecordID", "SAPS-I", "SOFA", "Length_of_stay", "Survival", _DEATH]
_DESCRIPTORS = ["Age", "Gender", "Height", "ICUType", "Weight"]
_ICU_TYPES = {"cardiac": (1, 2), "surgery": (2, 4)}
"""The values of ICUType that make these labels true."""
_SPLIT_SEED = 145469037


class PhysioNet2012(Adapter):
    """Reads the challenge's record files, one for each stay, and its files of outcomes."""

    TASKS: ClassVar = {name: name for name in (_DEATH, "short-stay", *_ICU_TYPES)}
    TASKS["four-tasks"] = ",".join(TASKS)
    CREDIT = "PhysioNet/CinC Challenge 2012 (Silva et al.), ODC-By 1.0"
    LIMITS = (
        "The training cohort holds only ICU stays of 48 h or more, so early deaths are missing "
        "from it, and the risk assumes that the stay will last that long.",
        "It comes from one hospital; evaluate and calibrate the model on your own patients "
        "before use.",
    )
    _outcomes: tuple[Sheet, ...] = ()

    @staticmethod
    def claims(sheet: Sheet) -> bool:
        """Recognise a record or a file of outcomes by its columns."""
        return _is_record(sheet) or _is_outcomes(sheet)

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """Yield the records as long tables, and keep the outcomes for `labels`."""
        for sheet in sheets:
            if _is_outcomes(sheet):
                self._outcomes += (sheet,)
            else:
                yield _as_long_table(sheet)

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        """Read the task's labels from the challenge's outcomes, unless the user gives others."""
        if given is None and self._outcomes:
            outcomes = _with_split(Sheet.join(self._outcomes))
        elif given is not None and _is_outcomes(given):
            outcomes = _with_split(given)
        else:
            return super().labels(given, rows)

        is_empty = outcomes.frame["RecordID"].isin(_patients_without_readings(rows)).to_numpy()
        if is_empty.any():
            self.report.note(
                f"{is_empty.sum()} stays hold only admission descriptors and get no label."
            )
        table = self.published_labels(_with_derived_labels(outcomes, rows)[~is_empty])
        predicts_icu_type = bool(_ICU_TYPES.keys() & table.columns)
        return replace(
            table,
            followed=_SHORTEST_STAY,
            auxiliary=_auxiliary_targets(table.sheet),
            lacking=("SpO2",),
            withheld=("ICUType",) if predicts_icu_type else (),
        )


def _patients_without_readings(rows: Observations) -> pd.Index:
    is_reading = (rows.time > 0) | ~rows.name.isin(_DESCRIPTORS)
    patients = rows.patient.categories
    readings = np.bincount(rows.patient.codes[is_reading], minlength=len(patients))
    return patients[readings == 0]


def _with_derived_labels(outcomes: Sheet, rows: Observations) -> Sheet:
    """Add the labels that follow from the type of ICU and from the length of stay."""
    type_rows = rows[rows.name == "ICUType"]
    by_patient = pd.Series(type_rows.number).groupby(np.asarray(type_rows.patient)).first()
    icu_type = by_patient.reindex(outcomes.frame["RecordID"])
    derived = {
        name: icu_type.isin(types).where(icu_type > 0).to_numpy(float)
        for name, types in _ICU_TYPES.items()
    }
    days = column_parsing.values(outcomes, "Length_of_stay")[0]
    derived["short-stay"] = np.where(days < 0, np.nan, days < 3)
    return outcomes.holding(outcomes.frame.assign(**derived))


def _is_record(sheet: Sheet) -> bool:
    return list(sheet.frame) == _RECORD and bool((sheet.frame["Parameter"] == "RecordID").any())


def _is_outcomes(sheet: Sheet) -> bool:
    return list(sheet.frame) == _OUTCOMES


def _as_long_table(sheet: Sheet) -> Sheet:
    """Convert records, which have a RecordID row, times as HH:MM, and −1 for unknown."""
    codes, cells = column_parsing.distinct(sheet, "Value")
    known_cells = ["" if number(cell)[0] == -1 else cell for cell in cells]
    value = column_parsing.categorical(codes, known_cells)
    # Each RecordID row opens a record, so that records which were joined into one file stay apart.
    is_id_row = (sheet.frame["Parameter"] == "RecordID").to_numpy()
    starts_file = run_starts(sheet.file.codes)
    column_parsing.require(sheet, is_id_row | ~starts_file, "RecordID row above it")
    record_ids = [word(cell) for cell in value[is_id_row]]
    patient = column_parsing.categorical(np.cumsum(is_id_row) - 1, record_ids)
    # The challenge states its units, so an impossible value is an artefact and not another unit.
    names, parameters = column_parsing.distinct(sheet, "Parameter")
    units = {sensor.name: sensor.unit for sensor in icu_schema().inputs}
    frame = pd.DataFrame(
        {
            "patient": patient,
            "elapsed": sheet.frame["Time"].array,
            "sensor": sheet.frame["Parameter"].array,
            "value": value,
            "unit": column_parsing.categorical(names, [units.get(name, "") for name in parameters]),
        }
    )
    return sheet.holding(frame)[~is_id_row]


def _with_split(outcomes: Sheet) -> Sheet:
    """Drop repeated rows, and add the split of the SeFT and SLAN papers if no stay is missing."""
    frame = outcomes.frame.astype("str")
    outcomes = outcomes.holding(frame)[~frame.duplicated().to_numpy()]
    if len(outcomes) != _STAYS:
        return outcomes
    # Sets a, b and c follow each other in RecordID order, which is what the split shuffles.
    order = outcomes.frame["RecordID"].argsort().to_numpy()
    split = np.empty(_STAYS, np.int8)
    split[order] = stratified_split(outcomes.frame[_DEATH].to_numpy()[order] == "1", _SPLIT_SEED)
    return outcomes.holding(outcomes.frame.assign(split=[Split(p).name for p in split.tolist()]))


def _auxiliary_targets(outcomes: Sheet) -> np.ndarray:
    """Death within 7, 30 and 365 days, and a stay of over 14 days."""
    survival = column_parsing.values(outcomes, "Survival")[0]
    stay = column_parsing.values(outcomes, "Length_of_stay")[0]

    died = [(survival >= 0) & (survival <= days) for days in (7, 30, 365)]
    return np.stack([*died, np.where(stay < 0, np.nan, stay > 14)], axis=1).astype(np.float32)
