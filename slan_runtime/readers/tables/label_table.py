"""The labels table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...clock import NEVER, Clock
from ...errors import SlanError
from ...ingest_report import IngestReport, listing
from ...outcomes.kinds import Kind
from ...outcomes.labels import Labels
from ...outcomes.splits import Split
from ...outcomes.task import Task
from ...parsing.vocabulary import SPLIT_NAMES, is_score, same_outcome
from ...schema.sensors import name_key
from ...timeline.cohort import Cohort
from ...timeline.forks import take_or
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
    """The columns that hold the outcome."""
    outcome: str
    kind: Kind
    parts: tuple[str, ...]
    """The classes, or the several labels, of an outcome that is not binary."""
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
        """Refuse labels that cannot be the task's.

        Its parts may go by other names at another site, but not by each other's.
        """
        given = [name_key(part) for part in self.parts]
        expected = [name_key(part) for part in task.parts]
        misplaced = any(
            name != wanted and name in expected
            for name, wanted in zip(given, expected, strict=False)
        )
        if self.kind != task.kind or len(given) != len(expected) or misplaced:
            raise SlanError(
                f"The model predicts {task.describe()}, which the {self.kind} label "
                f"{self.outcome!r} does not fit; choose the matching one with --task."
            )
        if not same_outcome(self.outcome, task.outcome):
            report.note(f"The label {self.outcome!r} is taken to be the model's {task.outcome!r}.")

    def placed_in(self, stays: StayTable) -> LabelTable:
        """Give each label that has a time, and names no stay, the stay that went on then."""
        time, clock = column_parsing.times(self.sheet, "time")
        can_place = clock is stays.clock and all(stays.name)
        if "stay" in self.sheet.roles or not clock or not can_place:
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
        scores = {}
        for column in chosen:
            score, *_ = column_parsing.values(self.sheet, column)
            scores[column] = np.where(score == -1, np.nan, score) if is_score(column) else score
        return scores

    def match(self, patients: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Find each row's position among stays with these patients and names, or −1."""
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
        stay = self.match(cohort.stays.patient, cohort.stays.name)
        self._note_unused(stay, len(cohort.stays), report)
        start = take_or(cohort.stays.start, stay, 0)
        labels = Labels(
            stay=stay,
            time=self._times_since(start, "time", cohort.clock),
            event=self._times_since(start, "event_time", cohort.clock),
            followed=np.full(len(self.sheet), self.followed),
            value=self.value,
            split=split,
            row=np.arange(len(self.sheet)),
        )
        if "time" in self.sheet.roles:
            column_parsing.require(self.sheet, labels.time != NEVER, "time")
        labels = self._without_repeats(labels[stay >= 0])
        self._refuse_time_of_end(cohort, labels)
        return labels

    def _note_unused(self, stay: np.ndarray, stays: int, report: IngestReport) -> None:
        if unmatched := int((stay < 0).sum()):
            report.note(f"{unmatched:,} labels match no stay with measurements.")
        if self.incomplete:
            report.note(
                f"{self.incomplete:,} rows of {self.sheet.name} lack a label, or what it derives "
                "from."
            )
        if unlabelled := stays - len(np.unique(stay[stay >= 0])):
            report.note(f"{unlabelled:,} stays have no label.")

    def _times_since(self, start: np.ndarray, role: str, cohort_clock: Clock) -> np.ndarray:
        time, clock = column_parsing.times(self.sheet, role)
        if clock:
            cohort_clock.shared_with(clock, f"The measurements and {role} in {self.sheet.name}")
        return np.where(time == NEVER, NEVER, time - start)

    def _without_repeats(self, labels: Labels) -> Labels:
        """Drop a label that repeats an earlier one, and refuse one that contradicts it."""
        frame = pd.DataFrame(labels.value).assign(stay=labels.stay, time=labels.time)
        is_first = ~frame.duplicated().to_numpy()
        labels = labels[is_first]
        contradicts = frame[is_first].duplicated(["stay", "time"]).to_numpy()
        if contradicts.any():
            raise SlanError(
                f"{self.sheet.where(labels.row[contradicts.argmax()])}: an earlier row gives this "
                "stay the opposite label; keep one, or add a time column for a label that changes."
            )
        return labels

    def _refuse_time_of_end(self, cohort: Cohort, labels: Labels) -> None:
        """One label per stay, timed at its record's end, would be asked of the last readings."""
        one_per_stay = len(np.unique(labels.stay)) == len(labels)
        if not (labels.timed and one_per_stay and np.ptp(labels.time) > 0):
            return
        last_reading = np.zeros(len(cohort.stays), np.int64)
        np.maximum.at(last_reading, cohort.measurements.stay, cohort.measurements.time)
        length = cohort.stays.length[labels.stay]
        end = np.where(length == NEVER, last_reading[labels.stay], length)
        if (labels.time >= 0.9 * end).mean() > 0.5:
            raise SlanError(
                f"{self.sheet.name}: the column {self.sheet.roles['time']!r} would have each stay "
                "judged as its record stops, which gives the outcome away. If it is the stay's "
                "length or end, name it 'end'; if not, add an end column."
            )


def read_label_table(sheet: Sheet, outcome: str | None, expected: Task | None = None) -> LabelTable:
    """Read the labels in the columns that `outcome` names, or else those of the `expected` task."""
    if not {"patient", "stay"} & sheet.roles.keys():
        raise SlanError(f"{sheet.name}: labels need a patient or stay column; add one.")
    columns = outcome_columns(sheet, outcome, expected)
    name = ",".join(columns)
    found = read_outcome(sheet, columns, expected)
    patient, stay = identifiers(sheet)
    if "start" in sheet.roles and len(sheet):
        start, _ = column_parsing.times(sheet, "start")
        names = numbered(np.asarray(patient, object), np.asarray(stay, object), start)
        stay = column_parsing.categorical(np.arange(len(names)), names.tolist())

    labelled = ~np.isnan(found.value).any(1)
    sheet = sheet[labelled]
    if not len(sheet):
        raise SlanError(f"{sheet.name}: the column {name!r} holds no label; fill it in.")
    split = None
    if "split" in sheet.roles:
        split = column_parsing.choices(sheet, sheet.roles["split"], SPLITS, "a split")
        split = split.astype(np.int8)
    return LabelTable(
        sheet=sheet,
        columns=columns,
        outcome=name,
        kind=found.kind,
        parts=found.parts,
        patient=patient[labelled],
        stay=stay[labelled],
        value=found.value[labelled].astype(np.float32),
        split=split,
        incomplete=int(np.sum(~labelled)),
    )
