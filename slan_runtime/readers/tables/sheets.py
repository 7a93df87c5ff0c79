"""A table whose rows remember their file and line."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...rules.site import Site
from ...schema.sensors import name_key
from .headers import assign_roles, check_columns

# A number in which the mark cannot be a thousands separator.
_SURE_DECIMAL = re.compile(r"-?(?:\d+([.,])(?:\d{1,2}|\d{4,})|(?:0|\d{4,})([.,])\d+)")


@dataclass(frozen=True)
class Sheet:
    """One table as it was read. Its cells are not yet parsed."""

    frame: pd.DataFrame
    """Categorical text from a text file; any types from Parquet or a caller's DataFrame."""
    file: pd.Categorical
    line: np.ndarray
    site: Site
    delimiter: str = ""
    whole_input: bool = True
    """False in a stream or for a store, where no row may change another's meaning."""

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, site: Site) -> Sheet:
        """A typed table, whose rows are counted from 1."""
        if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
            frame = frame.reset_index()
        frame = frame.rename(columns=lambda column: str(column).strip())
        check_columns(name, list(frame.columns))
        rows = np.arange(1, len(frame) + 1, dtype=np.int32)
        return cls(frame, constant(name, len(frame)), rows, site).without_fillers()

    @classmethod
    def join(cls, sheets: Sequence[Sheet]) -> Sheet:
        """Sheets with the same columns, end to end."""
        if len(sheets) == 1:
            return sheets[0]
        return dataclasses.replace(
            sheets[0],
            frame=pd.concat([sheet.frame for sheet in sheets], ignore_index=True),
            file=pd.api.types.union_categoricals([sheet.file for sheet in sheets]),
            line=np.concatenate([sheet.line for sheet in sheets]),
        )

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray) -> Sheet:
        return dataclasses.replace(
            self, frame=self.frame[rows], file=self.file[rows], line=self.line[rows]
        )

    def holding(self, frame: pd.DataFrame) -> Sheet:
        """The same rows with other columns."""
        return dataclasses.replace(self, frame=frame)

    @property
    def name(self) -> str:
        """Its first file's name."""
        return str(self.file.categories[0])

    def where(self, row: int) -> str:
        """A row's file and line, for a message."""
        return f"{self.file[row]}, line {self.line[row]}"

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """The column that plays each role, such as "time" or "patient"."""
        return assign_roles(self.name, list(self.frame.columns), self.site)

    @property
    def others(self) -> list[str]:
        """The columns that play no role, and that the site does not ignore."""
        taken = set(self.roles.values())
        ignored = self.site.ignored
        return [c for c in self.frame.columns if c not in taken and name_key(c) not in ignored]

    @functools.cached_property
    def decimal(self) -> str | None:
        """The decimal mark, which decides what 1,200 and 1.200 are; None if nothing shows it."""
        if self.site.decimal:
            return self.site.decimal
        marks = {
            found[1] or found[2]
            for _, column in self.frame.select_dtypes("category").items()
            for cell in column.cat.categories[:5000]
            if (found := _SURE_DECIMAL.fullmatch(str(cell).strip()))
        }
        return marks.pop() if len(marks) == 1 else None

    def without_fillers(self) -> Sheet:
        """Without the rows that are empty or that repeat the header."""
        filler = np.ones(len(self), bool)
        for name, column in self.frame.items():
            if isinstance(column.array, pd.Categorical):
                cells = column.array.categories.astype("str").str.strip(" \t\xa0\ufeff\x1a-=+")
                filler &= np.append(cells.isin(["", name]), True)[column.array.codes]
            else:
                filler &= (column.isna() | column.isin(["", name])).to_numpy()
            if not filler.any():
                return self
        return self[~filler]


def constant(word: str, rows: int) -> pd.Categorical:
    """A column with one word in every row."""
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), dtype=_only(word), validate=False)


@functools.lru_cache(maxsize=256)
def _only(word: str) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index([word], dtype="str"))
