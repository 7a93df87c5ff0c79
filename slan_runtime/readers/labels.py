"""The labels table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..schema.sensors import name_key
from ..timeline.account import Account, listing
from ..timeline.clock import NEVER
from ..timeline.cohort import Cohort
from ..timeline.labels import Labels
from . import cells
from .rows import identifiers
from .sheets import Sheet
from .stays import find_stays, numbered
from .vocabulary import LABEL_NAMES, MISSING, SPLITS, YES_OR_NO, is_score


@dataclass(frozen=True)
class LabelTable:
    """A row per stay or, for labels that change, per stay and time."""

    sheet: Sheet
    outcome: str
    patient: pd.Categorical
    stay: pd.Categorical
    value: np.ndarray
    """0 or 1."""
    split: np.ndarray | None
    """Each row's `Split`, if the table gives one."""
    followed: int = NEVER
    """Milliseconds for which every stay is known to have gone on."""
    auxiliary: np.ndarray | None = None
    """[rows, targets] related outcomes from 0 to 1, or NaN, that training may learn from too."""
    credit: str = ""
    """For a public data set: who to credit, and what a model's user should know about it."""
    limits: tuple[str, ...] = ()

    def scores(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Existing scores to compare with: these columns, or else the well-known ones.

        Higher is taken as worse, and −1 in a well-known score as unknown.
        """
        if missing := [column for column in columns if column not in self.sheet.others]:
            raise SlanError(
                f"{self.sheet.name} has no column {listing(missing)}; it has "
                f"{listing(self.sheet.others, 20)}."
            )
        chosen = columns or [column for column in self.sheet.others if is_score(column)]
        found = {column: cells.values(self.sheet, column)[0] for column in chosen}
        return {
            column: np.where((score == -1) & is_score(column), np.nan, score)
            for column, score in found.items()
        }

    def match(self, patients: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Each row's position among stays with these patients and names, or −1."""
        stay = find_stays(patients, names, self.patient, self.stay, self.sheet.name)
        if (stay < 0).all():
            raise SlanError(
                f"{self.sheet.name}: no label matches a patient. The labels are for "
                f"{listing(self.patient.unique(), 3)}, and the measurements for "
                f"{listing(patients, 3)}; use the same identifiers in both."
            )
        return stay

    def attach(self, cohort: Cohort, split: np.ndarray, account: Account) -> Labels:
        """The rows that match a stay of the cohort, with times counted from that stay's hour 0."""
        stays, sheet = cohort.stays, self.sheet
        stay = self.match(stays.patient, stays.name)
        if strays := int((stay < 0).sum()):
            account.note(f"{strays:,} labels match no stay with measurements.")
        if unlabelled := len(stays) - len(np.unique(stay[stay >= 0])):
            account.note(f"{unlabelled:,} stays have no label.")

        def since_start(role: str) -> np.ndarray:
            time, clock = cells.times(sheet, role)
            if clock:
                cohort.clock.shared_with(clock, f"The measurements and {role} in {sheet.name}")
            return np.where(time == NEVER, NEVER, time - stays.start[stay])

        time, event = since_start("time"), since_start("event_time")
        followed, row = np.full(len(sheet), self.followed), np.arange(len(sheet))
        labels = Labels(stay, time, event, followed, self.value, split, row)
        if "time" in sheet.roles:
            cells.require(sheet, labels.time != NEVER, "time")
        frame = pd.DataFrame({"stay": stay, "time": labels.time, "value": self.value})
        fresh = (stay >= 0) & ~frame.duplicated().to_numpy()
        if (again := frame[fresh].duplicated(["stay", "time"])).any():
            raise SlanError(
                f"{sheet.where(again.index[again][0])}: an earlier row gives this stay the "
                "opposite label; keep one, or add a time column for a label that changes."
            )
        self._refuse_time_of_end(cohort, labels[fresh])
        return labels[fresh]

    def _refuse_time_of_end(self, cohort: Cohort, labels: Labels) -> None:
        """One label per stay, timed at its record's end, would be judged on the last readings."""
        if (
            not labels.timed
            or len(np.unique(labels.stay)) < len(labels)
            or np.ptp(labels.time) == 0
        ):
            return
        last = np.zeros(len(cohort.stays), np.int64)
        np.maximum.at(last, cohort.measurements.stay, cohort.measurements.time)
        length = cohort.stays.length[labels.stay]
        if (labels.time >= 0.9 * np.where(length == NEVER, last[labels.stay], length)).mean() > 0.5:
            raise SlanError(
                f"{self.sheet.name}: the column {self.sheet.roles['time']!r} would have each stay "
                "judged as its record stops, which gives the outcome away. If it is the stay's "
                "length or end, name it 'end'; if not, add an end column."
            )


def read_label_table(sheet: Sheet, outcome: str | None, expected: str = "") -> LabelTable:
    if not {"patient", "stay"} & sheet.roles.keys():
        raise SlanError(f"{sheet.name}: labels need a patient or stay column; add one.")
    outcome = _outcome_column(sheet, outcome or (expected if expected in sheet.others else None))
    meanings = YES_OR_NO | dict.fromkeys(MISSING, math.nan)
    value = cells.choices(sheet, outcome, meanings, "a yes-or-no label")
    (patient, stay), known = identifiers(sheet), ~np.isnan(value)
    if "start" in sheet.roles and len(sheet):
        names = numbered(
            np.asarray(patient, object), np.asarray(stay, object), cells.times(sheet, "start")[0]
        )
        stay = cells.categorical(np.arange(len(names)), names.tolist())
    sheet, value = sheet[known], value[known]
    if not len(sheet):
        raise SlanError(f"{sheet.name}: the column {outcome!r} holds no label; fill it in.")
    split = None
    if "split" in sheet.roles:
        split = cells.choices(sheet, sheet.roles["split"], SPLITS, "a split").astype(np.int8)
    return LabelTable(sheet, outcome, patient[known], stay[known], value.astype(np.float32), split)


def _outcome_column(sheet: Sheet, outcome: str | None) -> str:
    columns = sheet.others
    if outcome:
        chosen = [column for column in columns if name_key(column) == name_key(outcome)]
    else:
        chosen = [column for column in columns if name_key(column) in LABEL_NAMES]
        chosen = chosen or [column for column in columns if not is_score(column)]
    if len(chosen) != 1:
        problem = (
            f"there is no column {outcome!r}"
            if outcome
            else "it is unclear which column is the label"
        )
        raise SlanError(f"{sheet.name}: {problem}; give --task one of: {listing(columns, 20)}.")
    return chosen[0]
