"""The reader's front door: tables in, a cohort out, for training and scoring alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..schema.sensors import Schema, name_key
from ..timeline.account import Account, listing
from ..timeline.clock import NEVER, Clock
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements, resolve
from ..timeline.splits import Split, SplitRule, split_by_date, split_by_patient
from . import cells, physionet2012
from .files import read_files
from .labels import LabelTable, read_label_table
from .rows import Rows, read_rows, shorten_file_names
from .sheets import Sheet, read_sheets
from .stays import StayTable, read_stay_table
from .values import valid_measurements

Table = pd.DataFrame | Path | str
"""A DataFrame, or the path of a file, folder or archive."""


@dataclass(frozen=True)
class Records:
    """Everything that was read, before it meets a model's sensors."""

    rows: Rows
    owner: np.ndarray
    """Each row's stay in `stays`, or −1."""
    clock: Clock
    stays: StayTable
    labels: LabelTable | None
    credit: str
    """Who to credit, where the data is a public data set."""
    limits: tuple[str, ...]
    """What a model's user should know about that data set."""

    @property
    def dated(self) -> bool:
        return self.clock is not Clock.ELAPSED or self.stays.clock not in (None, Clock.ELAPSED)

    def names(self) -> set[str]:
        tables = [self.rows] if self.stays.static is None else [self.rows, self.stays.static]
        return {name for table in tables for name in table.name.categories}

    def labelled_patients(self) -> np.ndarray:
        """The patient of each label, also where the labels name only stays."""
        labels = self.require_labels()
        stay = labels.match(self.stays.patient, self.stays.name)
        return np.where(stay >= 0, self.stays.patient[stay], np.asarray(labels.patient, object))

    def split(self, rule: SplitRule) -> np.ndarray:
        """The `Split` of each label: by date if asked, else the table's own, else a seeded one.

        If the table names no validation patients, a fifth of its training patients become those.
        """
        labels, patient = self.require_labels(), self.labelled_patients()
        if rule.by == "date":
            return split_by_date(patient, self._admissions())
        if labels.split is None:
            return split_by_patient(patient, labels.value, rule.seed)
        straddles = pd.Series(labels.split).groupby(patient).transform("nunique").to_numpy() > 1
        if straddles.any():
            row = int(np.argmax(straddles))
            raise SlanError(
                f"{labels.sheet.where(row)}: patient {patient[row]} is in two splits; put all of a "
                "patient's stays in one, or remove the split column."
            )
        split = labels.split.copy()
        if not (split == Split.VALIDATION).any():
            training = np.flatnonzero(split == Split.TRAIN)
            fifth = (
                split_by_patient(patient[training], labels.value[training], rule.seed) == Split.TEST
            )
            split[training[fifth]] = Split.VALIDATION
        return split

    def _admissions(self) -> np.ndarray:
        """The start of each label's stay. Labels of no stay are never used, and get the
        earliest.
        """
        if not self.dated:
            raise SlanError("A split by date needs dates; give --stays with each stay's start.")
        start = self.stays.start.copy()
        if (start == NEVER).any():
            np.minimum.at(start, self.owner[self.owner >= 0], self.rows.time[self.owner >= 0])
        stay = self.require_labels().match(self.stays.patient, self.stays.name)
        return np.where(stay >= 0, start[stay], start.min())

    def require_labels(self) -> LabelTable:
        if self.labels is None:
            raise SlanError("There are no labels; give --labels, a table of patient and outcome.")
        return self.labels

    def cohort(self, schema: Schema, account: Account, *, check_spelling: bool = True) -> Cohort:
        """The stays that have a valid measurement, with those of them that lie inside the stay."""
        names = [sensor.name for sensor in schema.inputs]
        rows = valid_measurements(
            self.rows, self.owner, schema, account, check_spelling=check_spelling
        )
        account.leave_out("that belong to no stay", rows.stay < 0, rows.sensor, names)
        rows = rows[rows.stay >= 0]

        table, clock = self.stays, self.clock
        start = np.where(table.start == NEVER, 0, table.start)
        if clock is not Clock.ELAPSED and (table.start == NEVER).all():
            standing = resolve(rows.replace(time=rows.time - rows.time.min(initial=0)), schema)
            start = np.full(len(start), NEVER)
            np.minimum.at(start, standing.stay, standing.time + rows.time.min(initial=0))
        stays = table.stays(start)
        if clock is Clock.ELAPSED and table.clock not in (None, clock):
            clock = table.clock or clock  # The rows count from a start that has a date.
        elif start.any():
            rows = rows.replace(time=rows.time - start[rows.stay])
        outside = (rows.time < 0) | (rows.time >= stays.length[rows.stay])
        account.leave_out("as outside their stay", outside, rows.sensor, names)
        rows = rows[~outside]

        kept = np.bincount(rows.stay, minlength=len(stays)) > 0
        if not (~np.isnan(rows.value) & (rows.sensor < len(schema.series))).any():
            raise SlanError(
                f"{listing(self.rows.file.categories, 3)}: no measurement that the model can use. "
                + " ".join([*account.lines()[1:], f"It takes: {listing(names, 60)}."])
            )
        if not kept.all():
            empty = np.where(stays.name == "", stays.patient, stays.name)[~kept]
            account.notes.append(f"No usable measurement, and so no risk, for: {listing(empty)}.")
        if table.static is not None:
            static = table.static[kept[table.static.time]]
            owner, at_start = static.time.astype(np.int32), static.replace(time=static.time * 0)
            facts = valid_measurements(
                at_start, owner, schema, account, check_spelling=check_spelling
            )
            rows = Measurements.concatenate([rows, facts])
        renumbered = (np.cumsum(kept, dtype=np.int32) - 1)[rows.stay]
        return Cohort(schema, clock, stays[kept], rows.replace(stay=renumbered))


def read_records(
    data: Sequence[Table],
    known: Schema,
    account: Account,
    *,
    stays: Table | None = None,
    labels: Table | None = None,
    outcome: str | None = None,
    expected: str = "",
) -> Records:
    """Read measurements, and the stays and labels tables if any are given.

    Columns beside a long table's sensor and value are read only if `known` has their name.
    The label is the column `outcome`, else the column `expected` if there is one, else the obvious.
    """
    parts, outcomes, credit, limits = [], [], "", tuple[str, ...]()
    clock: Clock | None = None
    for sheet in _sheets(data, skip=[stays, labels]):
        if physionet2012.is_outcomes(sheet):
            outcomes.append(sheet)
            continue
        if physionet2012.is_record(sheet):
            sheet = physionet2012.as_long_table(sheet)
        part, own = read_rows(sheet, known, account)
        clock = cells.common_clock(f"{sheet.name} and the files before it", clock, own)
        parts.append(part)
    if clock is None or not sum(map(len, parts)):
        names = listing(table for table in data if not isinstance(table, pd.DataFrame))
        raise SlanError(f"{names or 'The table'}: there are no measurements; add at least one row.")
    rows = shorten_file_names(Rows.concatenate(parts))

    label_sheets = outcomes if labels is None else list(_sheets([labels]))
    label_table = None
    if label_sheets and all(map(physionet2012.is_outcomes, label_sheets)):
        sheet = physionet2012.as_labels(label_sheets, rows, account)
        credit, limits = physionet2012.CREDIT, physionet2012.LIMITS
        label_table = read_label_table(sheet, outcome or physionet2012.OUTCOME)
        label_table = replace(
            label_table,
            followed=physionet2012.SHORTEST_STAY,
            auxiliary=physionet2012.auxiliary_targets(label_table.sheet),
        )
    elif labels is not None:
        label_table = read_label_table(_only(label_sheets, "--labels"), outcome, expected)

    if stays is not None:
        sheet = _only(list(_sheets([stays])), "--stays")
        label = name_key(label_table.outcome) if label_table else None
        table = read_stay_table(sheet, [c for c in sheet.others if name_key(c) != label])
    elif label_table and {"start", "end"} & label_table.sheet.roles.keys():
        bounds = [
            c
            for r, c in label_table.sheet.roles.items()
            if r in ("patient", "stay", "start", "end")
        ]
        sheet = label_table.sheet
        table = read_stay_table(Sheet(sheet.frame[bounds], sheet.file, sheet.line), [])
    else:
        table, owner = StayTable.implied_by(rows)
        return Records(rows, owner, clock, table, label_table, credit, limits)
    owner = table.assign(rows, clock)
    if (owner < 0).all():
        raise SlanError(
            f"{table.source}: no {'stay' if stays is not None else 'label'} matches a patient. It has "
            f"{listing(table.patient, 3)}, and the measurements have {listing(rows.patient.categories, 3)}; "
            "use the same identifiers in both."
        )
    return Records(rows, owner, clock, table, label_table, credit, limits)


def _sheets(tables: Sequence[Table], skip: Sequence[Table | None] = ()) -> Iterable[Sheet]:
    skipped = [Path(table) for table in skip if isinstance(table, (str, Path))]
    paths = [Path(table) for table in tables if not isinstance(table, pd.DataFrame)]
    yield from read_sheets(read_files(paths, skipped))
    yield from (Sheet.of(table, "table") for table in tables if isinstance(table, pd.DataFrame))


def _only(sheets: list[Sheet], option: str) -> Sheet:
    if len(sheets) != 1:
        raise SlanError(
            f"{option} takes one table, and got {len(sheets)}; join them into one file."
        )
    return sheets[0]
