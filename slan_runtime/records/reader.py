"""The reader's front door: tables in, records out, for training and scoring alike."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from ..clock import Clock
from ..datasets.adapter import Adapter
from ..datasets.known import for_folder, for_sheet
from ..errors import SlanError
from ..ingest_report import IngestReport, listing
from ..outcomes.task import Task
from ..readers.files import STANDARD_INPUT, File, read_files
from ..readers.tables import column_parsing
from ..readers.tables.delimited import read_sheets
from ..readers.tables.label_table import LabelTable, read_label_table
from ..readers.tables.layouts import read_rows
from ..readers.tables.observations import Observations, name_patients
from ..readers.tables.sheets import Sheet
from ..readers.tables.stay_table import StayTable, read_stay_table, with_patients
from ..rules.sensor_mapping import SensorMapper
from ..rules.site import Site
from ..schema.sensors import Schema
from .message_files import Feeds
from .records import Records

Table = pd.DataFrame | Path | str | File
"""A DataFrame, or the path of a file, folder or archive."""
Tables = Table | Sequence[Table]
SiteFile = Site | Path | str | None


class Reader:
    """Columns beside a long table's sensor and value are read only if `known` has their name."""

    def __init__(self, known: Schema, report: IngestReport, site: SiteFile = None) -> None:
        self._report, self._site = report, Site.read(site)
        self.mapper = SensorMapper(self._site, known)
        self.feeds = Feeds(self.mapper, self._site, report)
        self._adapter = self._plain = Adapter(self._site, report, None, None)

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
        """The label is `outcome`, else the `expected` task's if it is there, else the obvious."""
        self._adapter = Adapter(self._site, self._report, outcome, expected)
        rows, clock = self.rows(data, skip=[stays, labels])
        rows = name_patients(rows, patient, required=False)
        given = self._one_table(labels, "--labels")
        adapter = self._adapted(Adapter if given is None else for_sheet(given))
        label_table = adapter.labels(given, rows) if labelled else None
        if table := self.stays(stays, label_table.columns if label_table else ()):
            label_table = label_table and label_table.placed_in(table)
        elif label_table and {"start", "end"} & label_table.sheet.roles.keys():
            sheet = label_table.sheet
            bounds = [
                c for role, c in sheet.roles.items() if role in ("patient", "stay", "start", "end")
            ]
            table = read_stay_table(sheet.holding(sheet.frame[bounds]), [], self.mapper)
        else:
            table, owner = StayTable.implied_by(rows)
            return Records(rows, owner, clock, table, label_table, self.mapper)
        if table.named and pd.Index(table.name).is_unique:
            rows = with_patients(rows, dict(zip(table.name, table.patient, strict=True)).get)
        owner = table.assign(rows, clock)
        if (owner < 0).all():
            raise SlanError(
                f"{table.source}: no {'label' if stays is None else 'stay'} matches a patient. It "
                f"has {listing(table.patient, 3)}, and the measurements have "
                f"{listing(rows.patient.categories, 3)}; use the same identifiers in both."
            )
        return Records(rows, owner, clock, table, label_table, self.mapper)

    def rows(
        self, data: Tables, *, skip: Sequence[Table | None] = (), guess: bool = True
    ) -> tuple[Observations, Clock]:
        """Without `guess`, no cell's meaning depends on which other rows came with it."""
        tables = [data] if isinstance(data, Table) else data
        parts, clock = [], None
        for sheet in filter(len, self._measurements(tables, skip)):
            part, own = read_rows(sheet, self.mapper, self._report, guess=guess)
            clock = column_parsing.common_clock(f"{sheet.name} and the files before it", clock, own)
            parts.append(part)
        parts += self.feeds.rows()
        clock = column_parsing.common_clock(
            "The tables and the messages", clock, self.feeds.message.clock
        )
        if not sum(map(len, parts)):
            names = listing(table for table in tables if isinstance(table, (str, Path)))
            problem = f"{names or 'The table'}: there are no measurements; add at least one row."
            raise NoMeasurements(" ".join([problem, *self._report.lines()[1:]]))
        return Observations.concatenate(parts), clock or Clock.ELAPSED

    def stays(
        self,
        table: Table | None,
        labels: Sequence[str] = (),
        *,
        guess: bool = True,
        with_feeds: bool = True,
    ) -> StayTable | None:
        """That table without the `labels` columns, or else the stays of the data that was read."""
        if (sheet := self._adapter.stays(self._one_table(table, "--stays"))) is None:
            return self.feeds.stays() if with_feeds else None
        features = [column for column in sheet.others if column not in labels]
        return read_stay_table(sheet, features, self.mapper, guess=guess)

    def labels(self, table: Table, outcome: str | None, expected: Task) -> LabelTable:
        """A labels table on its own."""
        sheet = self._one_table(table, "--labels")
        assert sheet is not None, "a table was given"
        return read_label_table(sheet, outcome, expected)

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
        for kind, own in itertools.groupby(_one_ahead(sheets) if on_disk else sheets, for_sheet):
            yield from (self._plain if kind is Adapter else self._adapted(kind)).measurements(own)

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
        yield from read_sheets(self.feeds.without_messages(files), self._site, self._report)
        yield from (Sheet.of(t, "table", self._site) for t in tables if isinstance(t, pd.DataFrame))


class NoMeasurements(SlanError):
    """The input is well formed, and empty."""


def _one_ahead(sheets: Iterator[Sheet]) -> Iterator[Sheet]:
    """The next sheet is unpacked and parsed on another thread while the caller reads this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, sheets, None)
        while (sheet := coming.result()) is not None:
            coming = pool.submit(next, sheets, None)
            yield sheet
