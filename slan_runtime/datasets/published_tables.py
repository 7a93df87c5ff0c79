"""The CSV tables of a published database, which may be far too large to load at once."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ..errors import SlanError
from ..ingest_report import listing

ColumnTypes = Mapping[str, pa.DataType]
"""The columns to read, named in lower case, and the type of each."""

_BLOCK_BYTES = 1 << 22
_HEADER_BYTES = 1 << 14
_BATCH_ROWS = 500_000
_FIRST_ROW_LINE = 2


@dataclass(frozen=True)
class PublishedTable:
    """A .csv or .csv.gz file whose column names may be in any case."""

    path: Path
    database: str
    """The database's name, for messages."""

    def header(self) -> dict[str, str]:
        """Map each column's lower-case name to its spelling in the file."""
        try:
            with self._open() as stream:
                top = stream.read(_HEADER_BYTES).decode("utf-8-sig", "replace")
            names = next(csv.reader(top.splitlines()), [])
        except (pa.ArrowException, OSError, csv.Error) as error:
            raise self._refusal(error) from error
        return {name.strip().lower(): name for name in names}

    def blocks(self, types: ColumnTypes) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yield a few megabytes of rows at a time, each with the line number of its first row."""
        spelling = self.header()
        if len(spelling) < 2:
            raise self._refusal("its first line is not the columns' names with commas between")
        if missing := [column for column in types if column not in spelling]:
            raise self._refusal(f"it has no column {listing(missing)}")
        spelt = {spelling[column]: kind for column, kind in types.items()}
        line = _FIRST_ROW_LINE
        try:
            with (
                self._open() as stream,
                pa.csv.open_csv(
                    stream,
                    pa.csv.ReadOptions(block_size=_BLOCK_BYTES),
                    pa.csv.ParseOptions(newlines_in_values=True),
                    pa.csv.ConvertOptions(column_types=spelt, include_columns=list(spelt)),
                ) as reader,
            ):
                for block in reader:
                    if len(block):
                        yield line, block.rename_columns(list(types))
                    line += len(block)
        except (pa.ArrowException, OSError) as error:
            raise self._refusal(error) from error

    def whole(self, types: ColumnTypes) -> pd.DataFrame:
        """Read all rows of a small table, indexed by their line numbers."""
        blocks = [block for _, block in self.blocks(types)]
        frame = pa.Table.from_batches(blocks, pa.schema(types)).to_pandas()
        return frame.set_axis(frame.index + _FIRST_ROW_LINE)

    def _open(self) -> pa.NativeFile:
        is_packed = self.path.suffix.lower() == ".gz"
        return pa.input_stream(self.path, compression="gzip" if is_packed else None)

    def _refusal(self, reason: object) -> SlanError:
        return SlanError(
            f"{self.path} is not that table of {self.database} ({reason}); copy it again."
        )


def find_tables(folder: Path, database: str) -> dict[str, PublishedTable]:
    """Find a folder's tables, keyed by lower-case name. An unpacked file wins over its archive."""
    files = sorted(folder.glob("*"))
    return {
        path.name.lower().removesuffix(ending): PublishedTable(path, database)
        for ending in (".csv.gz", ".csv")
        for path in files
        if path.name.lower().endswith(ending) and path.is_file()
    }


def in_batches(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Join small frames into large ones, since each sheet has a fixed cost to read."""
    waiting: list[pd.DataFrame] = []
    for frame in frames:
        waiting.append(frame)
        if sum(map(len, waiting)) >= _BATCH_ROWS:
            yield pd.concat(waiting)
            waiting = []
    if waiting:
        yield pd.concat(waiting)
