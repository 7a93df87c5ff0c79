"""Delimited text to sheets: tables whose rows remember their file and line."""

from __future__ import annotations

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ..errors import SlanError
from ..schema.sensors import name_key
from ..timeline.account import listing
from ..timeline.arrays import ranges
from .files import File
from .vocabulary import FALLBACK_ROLES, ROLES

_FIRST_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|$)")
_BYTES_PER_SHEET = 16_000_000


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame
    """Categorical text from a file; any types from a caller's own DataFrame."""
    file: pd.Categorical
    line: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str) -> Sheet:
        """A caller's DataFrame, in which a row's line is its position."""
        if any(frame.index.names):
            frame = frame.reset_index()
        _check_header(name, [str(column) for column in frame.columns])
        rows = np.arange(len(frame), dtype=np.int32)
        return cls(frame.rename(columns=str), constant(name, len(frame)), rows)._without_blanks()

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray) -> Sheet:
        return Sheet(self.frame[rows], self.file[rows], self.line[rows])

    @property
    def name(self) -> str:
        return str(self.file.categories[0])

    def where(self, row: int) -> str:
        return f"{self.file[row]}, line {self.line[row]}"

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """The column that plays each role, such as "time" or "patient"."""
        roles: dict[str, str] = {}
        for column in self.frame:
            if role := ROLES.get(name_key(str(column))):
                if role in roles:
                    raise SlanError(
                        f"{self.name}: both {roles[role]!r} and {column!r} could be the {role} "
                        "column; keep one of them."
                    )
                roles[role] = str(column)
        for column in self.frame:
            role = FALLBACK_ROLES.get(name_key(str(column)))
            if role and (role != "sensor" or "value" in roles):
                roles.setdefault(role, str(column))
        return roles

    @property
    def others(self) -> list[str]:
        """The columns that play no role."""
        return [str(column) for column in self.frame if column not in self.roles.values()]

    def _without_blanks(self) -> Sheet:
        blank = np.ones(len(self), bool)
        for _, column in self.frame.items():
            blank &= (column.isna() | column.isin([""])).to_numpy()
            if not blank.any():
                return self
        return self[~blank]


def constant(word: str, rows: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), pd.Index([word], dtype="str"))


def read_sheets(files: Iterable[File]) -> Iterator[Sheet]:
    """Neighbouring files with one header are parsed together: a file per patient is common."""
    header, bodies, size = b"", list[File](), 0
    for file in files:
        first = _FIRST_LINE.match(file.content)
        assert first, "the pattern matches any text"
        if bodies and (first[1] != header or size > _BYTES_PER_SHEET):
            yield from _parse_together(header, bodies)
            bodies, size = [], 0
        body = file.content[first.end() :].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        bodies.append(File(file.name, body if body.endswith(b"\n") else body + b"\n"))
        header, size = first[1], size + len(body)
    if bodies:
        yield from _parse_together(header, bodies)


def _parse_together(header: bytes, bodies: list[File]) -> Iterator[Sheet]:
    # A quoted cell may hold a line break, and then lines no longer tell which file a row is from.
    quoted = [body for body in bodies if b'"' in body.content]
    plain = [body for body in bodies if b'"' not in body.content]
    if plain:
        yield _parse(header, plain)
    for body in quoted:
        yield _parse(header, [body])


def _parse(header: bytes, bodies: list[File]) -> Sheet:
    name = bodies[0].name
    lines = np.array([body.content.count(b"\n") for body in bodies])
    file = np.repeat(np.arange(len(bodies), dtype=np.int32), lines)
    line = ranges(np.full(len(bodies), 2), lines + 2).astype(np.int32)
    content = b"".join(body.content for body in bodies)
    try:
        title = header.decode("utf-8-sig")
        delimiter = max(",;\t|", key=title.count)
        columns = [column.strip() for column in next(csv.reader([title], delimiter=delimiter))]
        _check_header(name, columns)
        columns = [column or f"column {i + 1}" for i, column in enumerate(columns)]
        table = pa.csv.read_csv(
            pa.BufferReader(content),
            # On one thread, a malformed row comes with its number.
            pa.csv.ReadOptions(column_names=columns, use_threads=False, block_size=1 << 24),
            pa.csv.ParseOptions(
                delimiter=delimiter, ignore_empty_lines=False, newlines_in_values=True
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.dictionary(pa.int32(), pa.string()))
            ),
        )
    except (UnicodeDecodeError, csv.Error, pa.ArrowInvalid) as error:
        cause = str(error)
        if number := re.search(r"Row #(\d+): (.*)", cause):
            row = min(int(number[1]), len(line)) - 1
            name, cause = f"{bodies[file[row]].name}, line {line[row]}", number[2]
        raise SlanError(
            f"{name}: {cause[:200]!r}. Save it as a UTF-8 table with its header in the first line "
            "and the same number of cells in each."
        ) from error
    codes, names = pd.factorize(pd.Index([body.name for body in bodies], dtype="str"))
    origin = pd.Categorical.from_codes(codes[file[: len(table)]], names)
    return Sheet(table.to_pandas(), origin, line[: len(table)])._without_blanks()


def _check_header(name: str, columns: list[str]) -> None:
    if not any(columns):
        raise SlanError(f"{name}: no header and no measurements; the first line names the columns.")
    if repeated := [column for column, n in Counter(columns).items() if column and n > 1]:
        raise SlanError(f"{name}: more than one column is named {listing(repeated)}; keep one.")
