"""The stays table, and the assignment of rows to stays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...arrays import count_up_to, sort_order
from ...clock import NEVER, Clock, common_clock
from ...errors import SlanError
from ...facts import Move, Movement
from ...rules.sensor_mapping import SensorMapper
from ...rules.stays import Stay, goes_by_name, half_named
from ...timeline.cohort import Stays
from . import column_parsing
from .layouts import melt
from .observations import Observations, blank_rows
from .sheets import Sheet


@dataclass(frozen=True)
class StayTable:
    """The stays of one input: those of a stays table or of messages, or those that rows imply."""

    patient: np.ndarray
    name: np.ndarray
    start: np.ndarray
    """int64 milliseconds on `clock`, or `NEVER`, as is `end`."""
    end: np.ndarray
    clock: Clock | None = None
    static: Observations | None = None
    """The static features. Their `time` is the number of their stay in the table."""
    source: str = ""
    named: bool = False
    """Whether the table itself names its stays."""

    @classmethod
    def of(cls, stays: Sequence[tuple[str, Stay]], clock: Clock | None, source: str) -> StayTable:
        """From stays that movements gave, each with its patient."""
        patient = np.array([patient for patient, _ in stays], object)
        name = np.array([stay.name for _, stay in stays], object)
        start = np.array([stay.since for _, stay in stays])
        end = np.array([stay.until for _, stay in stays])
        if not all(name) or pd.MultiIndex.from_arrays([patient, name]).has_duplicates:
            name = numbered(patient, np.full(len(name), "", object), start)
        return cls(patient, name, start, end, clock, source=source)

    @classmethod
    def implied_by(cls, rows: Observations) -> tuple[StayTable, np.ndarray]:
        """One stay for each patient, or for each stay that the rows name; and each row's stay."""
        names = len(rows.stay.categories)
        stay_of_row, pairs = pd.factorize(
            rows.patient.codes.astype(np.int64) * names + rows.stay.codes
        )
        patient = rows.patient.categories.to_numpy(object)[pairs // names]
        name = rows.stay.categories.to_numpy(object)[pairs % names]
        shared = pd.Index(patient).duplicated(keep=False) & (name == "")
        if shared.any():
            raise half_named(rows.where(int(np.argmax(shared[stay_of_row]))))
        unknown = np.full(len(pairs), NEVER)
        return cls(patient, name, unknown, unknown), stay_of_row.astype(np.int32)

    @property
    def has_starts(self) -> bool:
        """Whether it gives every stay's start."""
        return bool((self.start != NEVER).all())

    def movements(self) -> list[Movement]:
        """Each row as the fact that a store keeps."""
        by_name = self.named and goes_by_name(self.clock, self.has_starts, has_names=True)
        kind = Move.LISTED_BY_NAME if by_name else Move.LISTED
        starts = np.where(self.start == NEVER, -NEVER, self.start).tolist()
        rows = zip(starts, self.name, self.end.tolist(), strict=True)
        return [Movement(kind, start, name, until=end) for start, name, end in rows]

    def assign(self, rows: Observations, clock: Clock) -> np.ndarray:
        """Each row's stay, or −1. One that goes by time gets the last stay to begin before it.

        This is the search for a candidate. `rules.stays.is_within` then says if the row is in it.
        """
        if self.clock and clock is not Clock.ELAPSED:
            clock.shared_with(self.clock, f"The measurements and {self.source}")
        has_names = bool((self.name != "").all() and (rows.stay != "").all())
        if goes_by_name(clock, self.clock is clock and self.has_starts, has_names):
            return find_stays(self.patient, self.name, rows.patient, rows.stay, str(rows.file[0]))

        self.require_no_overlap()
        patient, names = pd.factorize(self.patient)
        whose = pd.Index(names).get_indexer(rows.patient.categories)[rows.patient.codes]
        has_several = (np.bincount(patient)[whose] > 1) & (whose >= 0)
        unplaced = (rows.time == NEVER) & has_several
        if unplaced.any():
            raise SlanError(
                f"{rows.where(int(unplaced.argmax()))}: the row has no time, and its patient has "
                "several stays."
            )
        order = sort_order(patient, self.start)
        stay = order[count_up_to(patient[order], self.start[order], whose, rows.time) - 1]
        return np.where(patient[stay] == whose, stay, -1).astype(np.int32)

    def require_no_overlap(self) -> None:
        """Refuse a table in which one patient is in two stays at once."""
        patient, _ = pd.factorize(self.patient)
        order = sort_order(patient, self.start)
        earlier = order[:-1]
        later = order[1:]
        starts_within = (self.start[later] < self.end[earlier]) & (self.end[earlier] != NEVER)
        starts_together = self.start[later] == self.start[earlier]
        overlaps = (patient[later] == patient[earlier]) & (starts_together | starts_within)
        if overlaps.any():
            twice = self.patient[later[overlaps.argmax()]]
            raise SlanError(f"{self.source}: two stays of patient {twice} overlap; correct them.")

    def stays(self, hour_zero: np.ndarray) -> Stays:
        """As a cohort holds them, once each one's hour 0 is known."""
        start = np.where(self.start == NEVER, hour_zero, self.start)
        length = np.where(self.end == NEVER, NEVER, self.end - start)
        return Stays(self.patient, self.name, hour_zero, length)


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


def read_stay_table(sheet: Sheet, features: list[str], mapper: SensorMapper) -> StayTable:
    """A sheet with a row per stay, whose static features are in the columns `features`."""
    if not len(sheet) or not {"patient", "stay"} & sheet.roles.keys():
        raise SlanError(f"{sheet.name}: a stays table needs a patient column and a row per stay.")
    sheet = sheet[~sheet.frame.duplicated().to_numpy()]
    start, start_clock = column_parsing.times(sheet, "start")
    end, end_clock = column_parsing.times(sheet, "end")
    clock = common_clock(f"{sheet.name}: start and end", start_clock, end_clock)
    if start_clock:
        column_parsing.require(sheet, start != NEVER, "start")
        column_parsing.require(sheet, end > start, "end that is after its start")
    rows = blank_rows(sheet).replace(time=np.arange(len(sheet)))
    patient = np.asarray(rows.patient, object)
    name = np.asarray(rows.stay, object)
    repeated = pd.MultiIndex.from_arrays([patient, name]).duplicated()
    twice = repeated & ((name != "") | (start == NEVER))
    column_parsing.require(sheet, ~twice, "stay id or start that tells it from an earlier row")
    return StayTable(
        patient,
        numbered(patient, name, start),
        start,
        end,
        clock,
        static=melt(sheet, rows, features, mapper),
        source=sheet.name,
        named="stay" in sheet.roles,
    )


def numbered(patient: np.ndarray, name: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The stays' names; or, where readmissions have none, their numbers by start."""
    if (name != "").any() or pd.Series(start).groupby(patient).nunique().max() < 2:
        return name
    return pd.Series(start).groupby(patient).rank("dense").astype(int).astype(str).to_numpy(object)


def with_patients(rows: Observations, patient_of: Callable[[str], str | None]) -> Observations:
    """The rows with their real patient, where a stay's id stood in for a missing patient column."""
    codes, pairs = column_parsing.combinations(rows.patient, rows.stay)
    names = [(patient_of(stay) if patient == stay else None) or patient for patient, stay in pairs]
    return rows.replace(patient=column_parsing.categorical(codes, names))
