"""PhysioNet/CinC Challenge 2012 (Silva et al., ODC-By 1.0), as published."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..schema.sensors import icu_schema
from ..timeline.account import Account
from ..timeline.arrays import run_starts
from ..timeline.clock import HOUR
from ..timeline.splits import Split, stratified_split
from . import cells
from .labels import LabelTable, read_label_table
from .numbers import number, word
from .rows import Rows
from .sheets import Sheet

CREDIT = "PhysioNet/CinC Challenge 2012 (Silva et al.), ODC-By 1.0"
LIMITS = (
    "The training cohort holds only ICU stays of 48 h or more, so early deaths are missing from "
    "it, and the risk assumes that the stay will last that long.",
    "It comes from one hospital; evaluate and calibrate the model on your own patients before use.",
)
OUTCOME = "In-hospital_death"
STAYS = 12_000
SHORTEST_STAY = 48 * HOUR
"""The challenge left out shorter stays, so a record that stops earlier has not ended."""
_RECORD = ["Time", "Parameter", "Value"]
_OUTCOMES = ["RecordID", "SAPS-I", "SOFA", "Length_of_stay", "Survival", OUTCOME]
_DESCRIPTORS = ["Age", "Gender", "Height", "ICUType", "Weight"]
_SPLIT_SEED = 145469037


def is_record(sheet: Sheet) -> bool:
    return list(sheet.frame) == _RECORD and bool((sheet.frame["Parameter"] == "RecordID").any())


def is_outcomes(sheet: Sheet) -> bool:
    return list(sheet.frame) == _OUTCOMES


def as_long_table(sheet: Sheet) -> Sheet:
    """Records name their patient in a RecordID row, count HH:MM, and write −1 for unknown."""
    codes, found = cells.distinct(sheet, "Value")
    value = cells.categorical(codes, ["" if number(v)[0] == -1 else v for v in found])
    naming = (sheet.frame["Parameter"] == "RecordID").to_numpy()
    # Each RecordID row opens a record, so that records which were joined into one file stay apart.
    cells.require(sheet, naming | ~run_starts(sheet.file.codes), "RecordID row above it")
    patient = cells.categorical(np.cumsum(naming) - 1, [word(v) for v in value[naming]])
    # The challenge states its units, so an impossible value is an artefact and not another unit.
    names, parameters = cells.distinct(sheet, "Parameter")
    units = {sensor.name: sensor.unit for sensor in icu_schema().inputs}
    frame = pd.DataFrame(
        {
            "patient": patient,
            "elapsed": sheet.frame["Time"].array,
            "sensor": sheet.frame["Parameter"].array,
            "value": value,
            "unit": cells.categorical(names, [units.get(name, "") for name in parameters]),
        }
    )
    return sheet.holding(frame)[~naming]


def labels(
    sheets: Sequence[Sheet], rows: Rows, outcome: str | None, account: Account
) -> LabelTable:
    """The outcomes, with the split of the SeFT and SLAN papers if all three sets are there."""
    frame = pd.concat([sheet.frame.astype("str") for sheet in sheets], ignore_index=True)
    file = pd.api.types.union_categoricals([sheet.file for sheet in sheets])
    outcomes = Sheet(frame, file, np.concatenate([sheet.line for sheet in sheets]), sheets[0].site)
    outcomes = outcomes[~frame.duplicated().to_numpy()]
    if len(outcomes) == STAYS:
        # Sets a, b and c follow each other in RecordID order, which is what the split shuffles.
        order = outcomes.frame["RecordID"].argsort().to_numpy()
        split = np.empty(STAYS, np.int8)
        split[order] = stratified_split(
            outcomes.frame[OUTCOME].to_numpy()[order] == "1", _SPLIT_SEED
        )
        names = [Split(part).name for part in split.tolist()]
        outcomes = outcomes.holding(outcomes.frame.assign(split=names))

    observed = (rows.time > 0) | ~rows.name.isin(_DESCRIPTORS)
    readings = np.bincount(rows.patient.codes[observed], minlength=len(rows.patient.categories))
    bare = outcomes.frame["RecordID"].isin(rows.patient.categories[readings == 0]).to_numpy()
    if bare.any():
        account.note(f"{bare.sum()} stays hold only admission descriptors and get no label.")
    table = read_label_table(outcomes[~bare], outcome or OUTCOME)
    auxiliary = _auxiliary_targets(table.sheet)
    return replace(table, followed=SHORTEST_STAY, auxiliary=auxiliary, credit=CREDIT, limits=LIMITS)


def _auxiliary_targets(outcomes: Sheet) -> np.ndarray:
    """Death within 7, 30 and 365 days, and a stay of over 14 days."""
    survival, stay = (
        cells.values(outcomes, column)[0] for column in ("Survival", "Length_of_stay")
    )
    died = [(survival >= 0) & (survival <= days) for days in (7, 30, 365)]
    return np.stack([*died, np.where(stay < 0, np.nan, stay > 14)], axis=1).astype(np.float32)
