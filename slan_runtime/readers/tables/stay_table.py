"""The stays table, and the assignment of rows to stays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...arrays import count_up_to, sort_order
from ...clock import NEVER, Clock
from ...errors import SlanError
from ...rules.sensor_mapping import SensorMapper
from ...timeline.cohort import Stays
from . import column_parsing
from .layouts import melt
from .observations import Observations, blank_rows
from .sheets import Sheet


@dataclass(frozen=True)
class StayTable:
    patient: np.ndarray
    name: np.ndarray
    start: np.ndarray
    """int64 milliseconds on `clock`, or `NEVER`; `end` likewise."""
    end: np.ndarray
    clock: Clock | None = None
    static: Observations | None = None
    """The table's static features. Their `time` is the number of their stay in the table."""
    source: str = ""
    named: bool = False
    """Whether the table itself names its stays."""

    @classmethod
    def implied_by(cls, rows: Observations) -> tuple[StayTable, np.ndarray]:
        """One stay for each patient, or for each stay that the rows name; and each row's."""
        stays = len(rows.stay.categories)
        owner, pairs = pd.factorize(rows.patient.codes.astype(np.int64) * stays + rows.stay.codes)
        patient = rows.patient.categories.to_numpy(object)[pairs // stays]
        name = rows.stay.categories.to_numpy(object)[pairs % stays]
        shared = pd.Index(patient).duplicated(keep=False) & (name == "")
        if shared.any():
            raise SlanError(
                f"{rows.where(int(np.argmax(shared[owner])))}: this row names no stay but others "
                "of its patient do; give --stays with each stay's start, to assign rows by time."
            )
        unknown = np.full(len(pairs), NEVER)
        return cls(patient, name, unknown, unknown), owner.astype(np.int32)

    def assign(self, rows: Observations, clock: Clock) -> np.ndarray:
        """Each row's stay, or −1: by patient and time if the starts allow it, else by name."""
        if self.clock and clock is not Clock.ELAPSED:
            clock.shared_with(self.clock, f"The measurements and {self.source}")
        named = bool((self.name != "").all() and (rows.stay != "").all())
        timed = self.clock is clock and (self.start != NEVER).all()
        # Elapsed times in rows that name their stay may well restart with each stay.
        if not timed or (named and clock is Clock.ELAPSED):
            return find_stays(self.patient, self.name, rows.patient, rows.stay, str(rows.file[0]))

        patient, names = pd.factorize(self.patient)
        order = sort_order(patient, self.start)
        follows = patient[order][1:] == patient[order][:-1]
        start, end = self.start[order], self.end[order]
        overlaps = follows & (
            (start[1:] == start[:-1]) | ((start[1:] < end[:-1]) & (end[:-1] != NEVER))
        )
        if overlaps.any():
            twice = self.patient[order][np.argmax(overlaps)]
            raise SlanError(f"{self.source}: two stays of patient {twice} overlap; correct them.")
        whose = pd.Index(names).get_indexer(rows.patient.categories)[rows.patient.codes]
        several = np.bincount(patient)[whose] > 1
        if (unplaced := (rows.time == NEVER) & several & (whose >= 0)).any():
            raise SlanError(
                f"{rows.where(int(unplaced.argmax()))}: the row has no time, and its "
                "patient has several stays."
            )
        stay = order[count_up_to(patient[order], start, whose, rows.time) - 1]
        return np.where(patient[stay] == whose, stay, -1).astype(np.int32)

    def stays(self, start: np.ndarray) -> Stays:
        length = np.where(
            self.end == NEVER, NEVER, self.end - np.where(self.start == NEVER, start, self.start)
        )
        return Stays(self.patient, self.name, start, length)


def find_stays(
    patients: np.ndarray,
    names: np.ndarray,
    patient: pd.Categorical,
    stay: pd.Categorical,
    source: str,
) -> np.ndarray:
    """The position, or −1, of each (patient, stay) among `patients` and `names`."""
    if (names != "").all() and (stay != "").all():
        if pd.Index(names).is_unique:
            # Codes are compared, since a text for each of millions of rows takes gigabytes.
            found = pd.Index(names).get_indexer(stay.categories)
            code_of = patient.categories.get_indexer
            agree = patient.codes == code_of(pd.Index(patients[found]))[stay.codes]
            # Where a table has no patient column, its stay ids stand in for it.
            agree |= (patients == names)[found][stay.codes]
            agree |= patient.codes == code_of(stay.categories)[stay.codes]
            return np.where(agree, found[stay.codes], -1).astype(np.int32)
        pairs = pd.MultiIndex.from_arrays([patients, names])
        return pairs.get_indexer(pd.MultiIndex.from_arrays([patient, stay])).astype(np.int32)
    index = pd.Index(patients)
    if not index.is_unique:
        raise SlanError(
            f"{source}: patient {index[index.duplicated()][0]} has several stays, and "
            "nothing says which one a row belongs to; add a stay column, or starts "
            "in the rows' form of time."
        )
    return index.get_indexer(patient.categories)[patient.codes].astype(np.int32)


def read_stay_table(
    sheet: Sheet, features: list[str], mapper: SensorMapper, *, guess: bool = True
) -> StayTable:
    if not len(sheet) or not {"patient", "stay"} & sheet.roles.keys():
        raise SlanError(f"{sheet.name}: a stays table needs a patient column and a row per stay.")
    sheet = sheet[~sheet.frame.duplicated().to_numpy()]
    (start, start_clock), (end, end_clock) = (
        column_parsing.times(sheet, role, guess=guess) for role in ("start", "end")
    )
    clock = column_parsing.common_clock(f"{sheet.name}: start and end", start_clock, end_clock)
    if start_clock:
        column_parsing.require(sheet, start != NEVER, "start")
        column_parsing.require(sheet, end > start, "end that is after its start")
    rows = blank_rows(sheet).replace(time=np.arange(len(sheet)))
    patient, name = np.asarray(rows.patient, object), np.asarray(rows.stay, object)
    twice = pd.MultiIndex.from_arrays([patient, name]).duplicated() & (
        (name != "") | (start == NEVER)
    )
    column_parsing.require(sheet, ~twice, "stay id or start that tells it from an earlier row")
    name = numbered(patient, name, start)
    return StayTable(
        patient,
        name,
        start,
        end,
        clock,
        melt(sheet, rows, features, mapper),
        sheet.name,
        "stay" in sheet.roles,
    )


def numbered(patient: np.ndarray, name: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The stays' names; or, where readmissions have none, their numbers by start."""
    if (name != "").any() or pd.Series(start).groupby(patient).nunique().max() < 2:
        return name
    return pd.Series(start).groupby(patient).rank("dense").astype(int).astype(str).to_numpy(object)


def with_patients(rows: Observations, patient_of: Callable[[str], str | None]) -> Observations:
    """Where a stay's id stands in for a missing patient column, the patient whose stay it is."""
    codes, pairs = column_parsing.combinations(rows.patient, rows.stay)
    names = [(patient == stay and patient_of(stay)) or patient for patient, stay in pairs]
    return rows.replace(patient=column_parsing.categorical(codes, names))
