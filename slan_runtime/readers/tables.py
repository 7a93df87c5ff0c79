"""The reader's front door: tables in, records out, for training and scoring alike."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from ..errors import SlanError
from ..schema.sensors import Schema, name_key
from ..timeline.account import Account, listing
from ..timeline.clock import Clock
from . import cells, physionet2012
from .delimited import read_sheets
from .files import STANDARD_INPUT, File, read_files
from .labels import LabelTable, read_label_table
from .layouts import read_rows
from .naming import Namer
from .records import Records
from .rows import Rows, name_patients
from .sheets import Sheet
from .site import Site
from .stays import StayTable, read_stay_table, with_patients

Table = pd.DataFrame | Path | str | File
"""A DataFrame, or the path of a file, folder or archive."""
Tables = Table | Sequence[Table]
SiteFile = Site | Path | str | None


class Reader:
    """Columns beside a long table's sensor and value are read only if `known` has their name."""

    def __init__(self, known: Schema, account: Account, site: SiteFile = None) -> None:
        self._account, self._site = account, Site.read(site)
        self.namer = Namer(self._site, known)
        self._outcomes: list[Sheet] = []

    def records(
        self,
        data: Tables,
        *,
        stays: Table | None = None,
        labels: Table | None = None,
        outcome: str | None = None,
        expected: str = "",
        patient: str | None = None,
    ) -> Records:
        """The label is the column `outcome`, else `expected` if there is one, else the obvious."""
        rows, clock = self.rows(data, skip=[stays, labels])
        rows = name_patients(rows, patient, required=False)
        label_table = self._labels(labels, rows, outcome, expected)
        if stays is not None:
            table = self.stays(stays, label_table.outcome if label_table else "")
        elif label_table and {"start", "end"} & label_table.sheet.roles.keys():
            sheet = label_table.sheet
            bounds = [
                c for role, c in sheet.roles.items() if role in ("patient", "stay", "start", "end")
            ]
            table = read_stay_table(sheet.holding(sheet.frame[bounds]), [], self.namer)
        else:
            table, owner = StayTable.implied_by(rows)
            return Records(rows, owner, clock, table, label_table, self.namer)
        if table.named and pd.Index(table.name).is_unique:
            rows = with_patients(rows, dict(zip(table.name, table.patient, strict=True)).get)
        owner = table.assign(rows, clock)
        if (owner < 0).all():
            raise SlanError(
                f"{table.source}: no {'label' if stays is None else 'stay'} matches a patient. It "
                f"has {listing(table.patient, 3)}, and the measurements have "
                f"{listing(rows.patient.categories, 3)}; use the same identifiers in both."
            )
        return Records(rows, owner, clock, table, label_table, self.namer)

    def rows(
        self, data: Tables, *, skip: Sequence[Table | None] = (), guess: bool = True
    ) -> tuple[Rows, Clock]:
        """Without `guess`, no cell's meaning depends on which other rows came with it."""
        tables = [data] if isinstance(data, Table) else data
        parts, clock = [], None
        sheets = self._sheets(tables, skip)
        # A thread that waits for standard input could not be stopped with Ctrl-C.
        on_disk = all(isinstance(t, (str, Path)) and Path(t) != STANDARD_INPUT for t in tables)
        for sheet in _one_ahead(sheets) if on_disk else sheets:
            if physionet2012.is_outcomes(sheet):
                self._outcomes.append(sheet)
            elif len(sheet):
                sheet = (
                    physionet2012.as_long_table(sheet) if physionet2012.is_record(sheet) else sheet
                )
                part, own = read_rows(sheet, self.namer, self._account, guess=guess)
                clock = cells.common_clock(f"{sheet.name} and the files before it", clock, own)
                parts.append(part)
        if not sum(map(len, parts)):
            names = listing(table for table in tables if isinstance(table, (str, Path)))
            raise NoMeasurements(
                f"{names or 'The table'}: there are no measurements; add at least one row."
            )
        return Rows.concatenate(parts), clock or Clock.ELAPSED

    def stays(self, table: Table, label: str = "", *, guess: bool = True) -> StayTable:
        sheet = _only(list(self._sheets([table])), "--stays")
        features = [column for column in sheet.others if name_key(column) != name_key(label)]
        return read_stay_table(sheet, features, self.namer, guess=guess)

    def _labels(
        self, table: Table | None, rows: Rows, outcome: str | None, expected: str
    ) -> LabelTable | None:
        sheets = self._outcomes if table is None else list(self._sheets([table]))
        if sheets and all(map(physionet2012.is_outcomes, sheets)):
            return physionet2012.labels(sheets, rows, outcome, self._account)
        return (
            None
            if table is None
            else read_label_table(_only(sheets, "--labels"), outcome, expected)
        )

    def _sheets(
        self, tables: Sequence[Table], skip: Sequence[Table | None] = ()
    ) -> Iterator[Sheet]:
        skipped = [Path(table) for table in skip if isinstance(table, (str, Path))]
        paths = [Path(table) for table in tables if isinstance(table, (str, Path))]
        yield from read_sheets(read_files(paths, skipped), self._site, self._account)
        yield from read_sheets(
            (t for t in tables if isinstance(t, File)), self._site, self._account
        )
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


def _only(sheets: list[Sheet], option: str) -> Sheet:
    if len(sheets) != 1:
        raise SlanError(
            f"{option} takes one table, and got {len(sheets)}; join them into one file."
        )
    return sheets[0]
