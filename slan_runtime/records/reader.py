"""Reading an input into records, for training, evaluation and scoring alike."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from ..clock import Clock, common_clock
from ..datasets.adapter import Adapter
from ..datasets.known import for_folder, for_sheet
from ..errors import SlanError
from ..ingest_report import IngestReport, listing
from ..outcomes.task import Task
from ..readers.files import STANDARD_INPUT, File, read_files
from ..readers.tables.delimited import read_sheets
from ..readers.tables.label_table import LabelTable, read_label_table
from ..readers.tables.layouts import read_rows
from ..readers.tables.observations import Observations, name_patients, renamed_patients
from ..readers.tables.sheets import Sheet
from ..readers.tables.stay_table import StayTable, read_stay_table, with_patients
from ..rules.sensor_mapping import SensorMapper
from ..rules.site import Site, SiteFile
from ..schema.sensors import Schema
from .message_files import FilePatients, MessageFiles
from .records import Records

Table = pd.DataFrame | Path | str | File
"""A DataFrame, or the path of a file, folder or archive."""
Tables = Table | Sequence[Table]


class NoMeasurements(SlanError):
    """The input is well formed, and empty."""


class Reader:
    """Reads one input: any number of tables and files of messages, with their stays and labels."""

    def __init__(
        self,
        known: Schema,
        report: IngestReport,
        site: SiteFile = None,
        *,
        whole_input: bool = True,
    ) -> None:
        """Columns beside a long table's sensor and value are read only if `known` has their name.

        Without `whole_input`, no cell's meaning depends on which other rows came with it.
        """
        self._report = report
        self._site = Site.read(site)
        self._whole_input = whole_input
        self._adapter = self._plain = Adapter(self._site, report, None, None)
        self.mapper = SensorMapper(self._site, known)
        self.messages = MessageFiles(self.mapper, report)

    def records(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        labels: Table | None = None,
        outcome: str | None = None,
        expected: Task | None = None,
        patient: str | None = None,
        labelled: bool = True,
    ) -> Records:
        """Read everything, and give each row its patient and its stay.

        The label is the column `outcome`, else the `expected` task's, else the obvious one.
        """
        self._adapter = Adapter(self._site, self._report, outcome, expected)
        parts, clock = self.tables(data, skip=[stays, labels], patient=patient)
        if not parts:
            self.messages.read_again_as_tests()
            clock = self.messages.facts.clock or clock
        patients = None
        if self.messages.facts.identifiers():
            in_tables = [name for part in parts for name in part.patient.categories]
            patients = FilePatients(self.messages, in_tables, self.mapper)
            parts = [renamed_patients(part, patients.names) for part in parts]
            parts.append(patients.observations())
        if not any(map(len, parts)):
            raise self.nothing_in(data)
        rows = Observations.concatenate(list(filter(len, parts)))

        given = self._one_table(labels, "--labels")
        adapter = self._adapted(Adapter if given is None else for_sheet(given))
        label_table = adapter.labels(given, rows) if labelled else None
        table = self.stays(stays, label_table.columns if label_table else ())
        if not table and patients:
            table = patients.stay_table()
        if table and label_table:
            label_table = label_table.placed_in(table)
        elif label_table:
            table = self._stays_in_labels(label_table)

        if table:
            rows, stay_of_row = _assigned(rows, clock, table, "label" if stays is None else "stay")
        else:
            table, stay_of_row = StayTable.implied_by(rows)
        demographics = patients.features(table) if patients else []
        return Records(rows, stay_of_row, clock, table, label_table, self.mapper, demographics)

    def tables(
        self,
        data: Tables,
        *,
        skip: Sequence[Table | None] = (),
        patient: str | None = None,
        needs_patient: bool = False,
    ) -> tuple[list[Observations], Clock]:
        """The observations of the tables in `data`, if any, and the clock of the whole input.

        The facts of any messages go to `self.messages`. Rows that name no patient get `patient`.
        """
        parts = []
        clock = None
        for sheet in filter(len, self._measurements(_as_list(data), skip)):
            part, its_clock = read_rows(self._scoped(sheet), self.mapper, self._report)
            clock = common_clock(f"{sheet.name} and the files before it", clock, its_clock)
            parts.append(part)
        clock = common_clock("The tables and the messages", clock, self.messages.facts.clock)
        if parts:
            parts = [
                name_patients(Observations.concatenate(parts), patient, required=needs_patient)
            ]
        return parts, clock or Clock.ELAPSED

    def nothing_in(self, data: Tables) -> NoMeasurements:
        """The refusal of an input that held nothing."""
        names = listing(table for table in _as_list(data) if isinstance(table, (str, Path)))
        problem = f"{names or 'The table'}: there are no measurements; add at least one row."
        return NoMeasurements(" ".join([problem, *self._report.remarks()]))

    def stays(self, table: Table | None, labels: Sequence[str] = ()) -> StayTable | None:
        """That stays table without its `labels` columns, or else the data set's own, if any."""
        sheet = self._adapter.stays(self._one_table(table, "--stays"))
        if sheet is None:
            return None
        features = [column for column in sheet.others if column not in labels]
        return read_stay_table(self._scoped(sheet), features, self.mapper)

    def labels(self, table: Table, outcome: str | None, expected: Task) -> LabelTable:
        """A labels table on its own."""
        sheet = self._one_table(table, "--labels")
        assert sheet is not None, "a table was given"
        return read_label_table(sheet, outcome, expected)

    def _scoped(self, sheet: Sheet) -> Sheet:
        return sheet if self._whole_input else dataclasses.replace(sheet, whole_input=False)

    def _stays_in_labels(self, labels: LabelTable) -> StayTable | None:
        """The stays of a labels table that gives their starts or ends."""
        roles = labels.sheet.roles
        if not {"start", "end"} & roles.keys():
            return None
        columns = [roles[role] for role in ("patient", "stay", "start", "end") if role in roles]
        return read_stay_table(labels.sheet.holding(labels.sheet.frame[columns]), [], self.mapper)

    def _measurements(
        self, tables: Sequence[Table], skip: Sequence[Table | None]
    ) -> Iterator[Sheet]:
        others = []
        for table in tables:
            if isinstance(table, (str, Path)) and (kind := for_folder(Path(table))):
                yield from self._adapted(kind).read(Path(table))
            else:
                others.append(table)
        sheets = self._sheets(others, skip)
        # A thread that waits for standard input could not be stopped with Ctrl-C.
        on_disk = all(isinstance(t, (str, Path)) and Path(t) != STANDARD_INPUT for t in others)
        for kind, alike in itertools.groupby(_one_ahead(sheets) if on_disk else sheets, for_sheet):
            yield from (self._plain if kind is Adapter else self._adapted(kind)).measurements(alike)

    def _adapted(self, kind: type[Adapter]) -> Adapter:
        """One adapter serves a reading, since it collects the labels. Plain tables may join."""
        if not isinstance(self._adapter, kind):
            if type(self._adapter) is not Adapter:
                raise SlanError(
                    f"The input mixes the data sets {type(self._adapter).__name__} and "
                    f"{kind.__name__}; give one at a time."
                )
            self._adapter = kind(
                self._site, self._report, self._adapter.chosen, self._adapter.expected
            )
        return self._adapter

    def _one_table(self, table: Table | None, option: str) -> Sheet | None:
        if table is None:
            return None
        sheets = list(self._sheets([table]))
        if len({tuple(sheet.frame) for sheet in sheets}) != 1:
            raise SlanError(
                f"{option} takes one table, and got {len(sheets)} that differ; join them into one."
            )
        return Sheet.join(sheets)

    def _sheets(
        self, tables: Sequence[Table], skip: Sequence[Table | None] = ()
    ) -> Iterator[Sheet]:
        skipped = [Path(table) for table in skip if isinstance(table, (str, Path))]
        paths = [Path(table) for table in tables if isinstance(table, (str, Path))]
        files = itertools.chain(
            read_files(paths, skipped), (t for t in tables if isinstance(t, File))
        )
        yield from read_sheets(self.messages.without_messages(files), self._site, self._report)
        yield from (Sheet.of(t, "table", self._site) for t in tables if isinstance(t, pd.DataFrame))


def _as_list(data: Tables) -> Sequence[Table]:
    return [data] if isinstance(data, Table) else data


def _assigned(
    rows: Observations, clock: Clock, table: StayTable, what: str
) -> tuple[Observations, np.ndarray]:
    """The rows with their real patients, and each row's stay in the table, which lists `what`."""
    if table.named and pd.Index(table.name).is_unique:
        rows = with_patients(rows, dict(zip(table.name, table.patient, strict=True)).get)
    stay_of_row = table.assign(rows, clock)
    if (stay_of_row < 0).all():
        raise SlanError(
            f"{table.source}: no {what} matches a patient. It has {listing(table.patient, 3)}, and "
            f"the measurements have {listing(rows.patient.categories, 3)}; use the same "
            "identifiers in both."
        )
    return rows, stay_of_row


def _one_ahead(sheets: Iterator[Sheet]) -> Iterator[Sheet]:
    """The next sheet is unpacked and parsed on another thread while the caller reads this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, sheets, None)
        while (sheet := coming.result()) is not None:
            coming = pool.submit(next, sheets, None)
            yield sheet
