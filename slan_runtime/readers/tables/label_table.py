"""The labels table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...clock import NEVER
from ...errors import SlanError
from ...ingest_report import IngestReport, listing
from ...outcomes.splits import Split
from ...outcomes.task import Kind, Labels, Task
from ...parsing.vocabulary import SPLIT_NAMES, is_score, same_outcome
from ...schema.sensors import name_key
from ...timeline.cohort import Cohort
from . import column_parsing
from .observations import blank_rows, identifiers
from .outcome_columns import outcome_columns, read_outcome
from .sheets import Sheet
from .stay_table import StayTable, find_stays, numbered

SPLITS = {word: Split[name.upper()] for word, name in SPLIT_NAMES.items()}


@dataclass(frozen=True)
class LabelTable:
    """A row per stay or, for labels that change, per stay and time."""

    sheet: Sheet
    columns: tuple[str, ...]
    outcome: str
    kind: Kind
    parts: tuple[str, ...]
    """With the two before it, as in `Task`."""
    patient: pd.Categorical
    stay: pd.Categorical
    value: np.ndarray
    """[rows, outputs] 0 or 1."""
    split: np.ndarray | None
    """Each row's `Split`, if the table gives one."""
    incomplete: int
    """Rows that were left out for lacking a label."""

    # What the adapter of a public data set may add.
    followed: int = NEVER
    """Milliseconds for which every stay is known to have gone on."""
    auxiliary: np.ndarray | None = None
    """[rows, targets] related outcomes from 0 to 1, or NaN, that training may learn from too."""
    gain: np.ndarray | None = None
    """[rows] what a warning earns over silence, under the data set's utility score."""
    withheld: tuple[str, ...] = ()
    """Inputs from which the label derives."""
    lacking: tuple[str, ...] = ()
    """Vital signs that every monitor sends, and that the data set left out."""
    outliers: float = 0
    """The share of each sensor's values that the published recipe removes."""
    credit: str = ""
    limits: tuple[str, ...] = ()
    """What a model's user should know about the data."""

    def require_fits(self, task: Task, report: IngestReport) -> None:
        """Labels may go by other names at another site, but not by each other's."""
        own, theirs = ([*map(name_key, parts)] for parts in (self.parts, task.parts))
        misplaced = any(a != b and a in theirs for a, b in zip(own, theirs, strict=False))
        if (self.kind, len(own)) != (task.kind, len(theirs)) or misplaced:
            raise SlanError(
                f"The model predicts {task.describe()}, which the {self.kind} label "
                f"{self.outcome!r} does not fit; choose the matching one with --task."
            )
        if not same_outcome(self.outcome, task.outcome):
            report.note(f"The label {self.outcome!r} is taken to be the model's {task.outcome!r}.")

    def placed_in(self, stays: StayTable) -> LabelTable:
        """A label that has a time and names no stay belongs to the stay that went on then."""
        time, clock = column_parsing.times(self.sheet, "time")
        if (
            "stay" in self.sheet.roles
            or not clock
            or clock is not stays.clock
            or not all(stays.name)
        ):
            return self
        owner = stays.assign(blank_rows(self.sheet).replace(time=time), clock)
        return replace(self, stay=column_parsing.categorical(owner + 1, ["(none)", *stays.name]))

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
        found = {column: column_parsing.values(self.sheet, column)[0] for column in chosen}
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

    def attach(self, cohort: Cohort, split: np.ndarray, report: IngestReport) -> Labels:
        """The rows that match a stay of the cohort, with times counted from that stay's hour 0."""
        stays, sheet = cohort.stays, self.sheet
        stay = self.match(stays.patient, stays.name)
        if strays := int((stay < 0).sum()):
            report.note(f"{strays:,} labels match no stay with measurements.")
        if self.incomplete:
            report.note(
                f"{self.incomplete:,} rows of {sheet.name} lack a label, or what it derives from."
            )
        if unlabelled := len(stays) - len(np.unique(stay[stay >= 0])):
            report.note(f"{unlabelled:,} stays have no label.")

        def since_start(role: str) -> np.ndarray:
            time, clock = column_parsing.times(sheet, role)
            if clock:
                cohort.clock.shared_with(clock, f"The measurements and {role} in {sheet.name}")
            return np.where(time == NEVER, NEVER, time - stays.start[stay])

        time, event = since_start("time"), since_start("event_time")
        followed, row = np.full(len(sheet), self.followed), np.arange(len(sheet))
        labels = Labels(stay, time, event, followed, self.value, split, row)
        if "time" in sheet.roles:
            column_parsing.require(sheet, labels.time != NEVER, "time")
        frame = pd.DataFrame(self.value).assign(stay=stay, time=labels.time)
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


def read_label_table(sheet: Sheet, outcome: str | None, expected: Task | None = None) -> LabelTable:
    if not {"patient", "stay"} & sheet.roles.keys():
        raise SlanError(f"{sheet.name}: labels need a patient or stay column; add one.")
    columns = outcome_columns(sheet, outcome, expected)
    (kind, parts, value), outcome = read_outcome(sheet, columns, expected), ",".join(columns)
    (patient, stay), known = identifiers(sheet), ~np.isnan(value).any(1)
    if "start" in sheet.roles and len(sheet):
        names = numbered(
            np.asarray(patient, object),
            np.asarray(stay, object),
            column_parsing.times(sheet, "start")[0],
        )
        stay = column_parsing.categorical(np.arange(len(names)), names.tolist())
    sheet, value = sheet[known], value[known]
    if not len(sheet):
        raise SlanError(f"{sheet.name}: the column {outcome!r} holds no label; fill it in.")
    split = None
    if "split" in sheet.roles:
        split = column_parsing.choices(sheet, sheet.roles["split"], SPLITS, "a split").astype(
            np.int8
        )
    return LabelTable(
        sheet,
        columns,
        outcome,
        kind,
        parts,
        patient[known],
        stay[known],
        value.astype(np.float32),
        split,
        int(np.sum(~known)),
    )
