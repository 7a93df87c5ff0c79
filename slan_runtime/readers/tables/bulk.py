"""Many plain cells at once, by Arrow's and pandas' parsers.

They decide nothing: whatever is not plainly a number or an ISO date is left to `number` and
`parse_time`, which also word every refusal.
"""

import contextlib
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa

from ...clock import HOUR, NEVER, Clock
from ...parsing.numbers import Decimal
from ...parsing.times import FIRST_SERIAL_DAY, UNITS, YEARS, TimeStyle

FEWEST = 2000
"""Cells, below which setting up costs more than it saves."""


def numbers(cells: pd.Index, decimal: Decimal) -> np.ndarray:
    """NaN for each cell that is left."""
    found = np.full(len(cells), np.nan)
    if len(cells) >= FEWEST and cells.dtype == "str" and decimal(".") == ".":
        plain = np.asarray(cells.str.fullmatch(r"-?[0-9]+(\.[0-9]+)?"), bool)
        found[plain] = pa.array(cells[plain]).cast(pa.float64())
    return found


def times(cells: pd.Index, style: TimeStyle) -> tuple[np.ndarray, Clock] | None:
    """Milliseconds and their clock, if every cell is plain or empty."""
    if len(cells) < FEWEST:
        return None
    if cells.dtype == "str":
        cells = _typed(cells.where(cells != ""), style)
    if isinstance(cells, pd.DatetimeIndex):
        if not YEARS[0] < cells.min().year <= cells.max().year < YEARS[1]:
            return None
        try:
            zoned = cells if cells.tz else cells.tz_localize(style.timezone)
        except ValueError:  # a time that comes twice or never
            return None
        plain = (zoned.tz_convert(None) if zoned.tz else zoned).round("ms").as_unit("ms")
        moments = np.where(cells.isna(), NEVER, plain.to_numpy().astype(np.int64))
        return moments, Clock.UTC if zoned.tz else Clock.LOCAL
    if cells.dtype.kind in "fi":
        elapsed = cells.to_numpy(np.float64, na_value=np.nan) * UNITS[style.unit or "hours"]
        if np.nanmax(np.abs(elapsed)) < FIRST_SERIAL_DAY * HOUR:
            return np.where(np.isnan(elapsed), NEVER, np.rint(elapsed)).astype(
                np.int64
            ), Clock.ELAPSED
    return None


def _typed(cells: pd.Index, style: TimeStyle) -> pd.Index:
    if (np.isnan(found := numbers(cells, style.decimal)) == cells.isna()).all():
        return pd.Index(found)
    text = pa.array(cells)
    for kind in itertools.starmap(pa.timestamp, itertools.product(("us", "ns"), (None, "UTC"))):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:2].cast(kind)  # since each cell that fails is slow
            return pd.Index(text.cast(kind).to_pandas().dt.as_unit("us"))
    return cells
