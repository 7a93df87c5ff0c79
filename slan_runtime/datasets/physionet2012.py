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
_UNITS = {"cardiac": (1, 2), "surgery": (2, 4)}
"""The values of ICUType that make these labels true."""
_SPLIT_SEED = 145469037


class PhysioNet2012(Adapter):
    TASKS: ClassVar = {name: name for name in (_DEATH, "short-stay", *_UNITS)}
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
        return _is_record(sheet) or _is_outcomes(sheet)

    def measurements(self, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        for sheet in sheets:
            if _is_outcomes(sheet):
                self._outcomes += (sheet,)
            else:
                yield _as_long_table(sheet)

    def labels(self, given: Sheet | None, rows: Observations) -> LabelTable | None:
        if not (self._outcomes if given is None else _is_outcomes(given)):
            return super().labels(given, rows)
        outcomes = _with_split(Sheet.join(self._outcomes) if given is None else given)
        record = outcomes.frame["RecordID"]
        observed = (rows.time > 0) | ~rows.name.isin(_DESCRIPTORS)
        readings = np.bincount(rows.patient.codes[observed], minlength=len(rows.patient.categories))
        bare = record.isin(rows.patient.categories[readings == 0]).to_numpy()
        if bare.any():
            self.report.note(
                f"{bare.sum()} stays hold only admission descriptors and get no label."
            )

        days, typed = (
            column_parsing.values(outcomes, "Length_of_stay")[0],
            rows[rows.name == "ICUType"],
        )
        unit = pd.Series(typed.number).groupby(np.asarray(typed.patient)).first().reindex(record)
        derived = {
            name: unit.isin(own).where(unit > 0).to_numpy(float) for name, own in _UNITS.items()
        }
        derived["short-stay"] = np.where(days < 0, np.nan, days < 3)
        table = self.own_labels(outcomes.holding(outcomes.frame.assign(**derived))[~bare])
        return replace(
            table,
            followed=_SHORTEST_STAY,
            auxiliary=_auxiliary_targets(table.sheet),
            lacking=("SpO2",),
            withheld=("ICUType",) * bool(_UNITS.keys() & table.columns),
        )


def _is_record(sheet: Sheet) -> bool:
    return list(sheet.frame) == _RECORD and bool((sheet.frame["Parameter"] == "RecordID").any())


def _is_outcomes(sheet: Sheet) -> bool:
    return list(sheet.frame) == _OUTCOMES


def _as_long_table(sheet: Sheet) -> Sheet:
    """Records name their patient in a RecordID row, count HH:MM, and write −1 for unknown."""
    codes, found = column_parsing.distinct(sheet, "Value")
    value = column_parsing.categorical(codes, ["" if number(v)[0] == -1 else v for v in found])
    naming = (sheet.frame["Parameter"] == "RecordID").to_numpy()
    # Each RecordID row opens a record, so that records which were joined into one file stay apart.
    column_parsing.require(sheet, naming | ~run_starts(sheet.file.codes), "RecordID row above it")
    patient = column_parsing.categorical(np.cumsum(naming) - 1, [word(v) for v in value[naming]])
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
    return sheet.holding(frame)[~naming]


def _with_split(outcomes: Sheet) -> Sheet:
    """That of the SeFT and SLAN papers, if all three sets are there."""
    frame = outcomes.frame.astype("str")
    outcomes = outcomes.holding(frame)[~frame.duplicated().to_numpy()]
    if len(outcomes) != _STAYS:
        return outcomes
    # Sets a, b and c follow each other in RecordID order, which is what the split shuffles.
    order, split = outcomes.frame["RecordID"].argsort().to_numpy(), np.empty(_STAYS, np.int8)
    split[order] = stratified_split(outcomes.frame[_DEATH].to_numpy()[order] == "1", _SPLIT_SEED)
    return outcomes.holding(outcomes.frame.assign(split=[Split(p).name for p in split.tolist()]))


def _auxiliary_targets(outcomes: Sheet) -> np.ndarray:
    """Death within 7, 30 and 365 days, and a stay of over 14 days."""
    survival, stay = (
        column_parsing.values(outcomes, column)[0] for column in ("Survival", "Length_of_stay")
    )
    died = [(survival >= 0) & (survival <= days) for days in (7, 30, 365)]
    return np.stack([*died, np.where(stay < 0, np.nan, stay > 14)], axis=1).astype(np.float32)
