"""Parse a large column of plain numbers or ISO dates at once, with Arrow and pandas.

This is only a fast path. Any other cell is left to `number` and `parse_time`, which also write
the error messages.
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
"""With fewer cells than this, setting up costs more than it saves."""


def numbers(cells: pd.Index, decimal: Decimal) -> np.ndarray:
    """Parse the cells that are plain decimal numbers, and give NaN for the others."""
    values = np.full(len(cells), np.nan)
    if len(cells) >= FEWEST and cells.dtype == "str" and decimal(".") == ".":
        is_plain = np.asarray(cells.str.fullmatch(r"-?[0-9]+(\.[0-9]+)?"), bool)
        values[is_plain] = pa.array(cells[is_plain]).cast(pa.float64())
    return values


def times(cells: pd.Index, style: TimeStyle) -> tuple[np.ndarray, Clock] | None:
    """Parse times to milliseconds and their clock. Return None if any filled cell is not plain."""
    if len(cells) < FEWEST:
        return None
    if cells.dtype == "str":
        cells = _as_numbers_or_dates(cells.where(cells != ""), style)
    if isinstance(cells, pd.DatetimeIndex):
        return _calendar_times(cells, style)
    if cells.dtype.kind in "fi":
        return _elapsed_times(cells, style)
    return None


def _calendar_times(dates: pd.DatetimeIndex, style: TimeStyle) -> tuple[np.ndarray, Clock] | None:
    first_year, last_year = YEARS
    if not first_year < dates.min().year <= dates.max().year < last_year:
        return None
    try:
        zoned = dates if dates.tz else dates.tz_localize(style.timezone)
    except ValueError:  # a time that a change of the clocks repeats or skips
        return None
    naive = zoned.tz_convert(None) if zoned.tz else zoned
    milliseconds = naive.round("ms").as_unit("ms").to_numpy().astype(np.int64)
    return np.where(dates.isna(), NEVER, milliseconds), Clock.UTC if zoned.tz else Clock.LOCAL


def _elapsed_times(cells: pd.Index, style: TimeStyle) -> tuple[np.ndarray, Clock] | None:
    elapsed = cells.to_numpy(np.float64, na_value=np.nan) * UNITS[style.unit or "hours"]
    if not np.nanmax(np.abs(elapsed)) < FIRST_SERIAL_DAY * HOUR:  # may be a spreadsheet's dates
        return None
    milliseconds = np.where(np.isnan(elapsed), NEVER, np.rint(elapsed))
    return milliseconds.astype(np.int64), Clock.ELAPSED


def _as_numbers_or_dates(cells: pd.Index, style: TimeStyle) -> pd.Index:
    """Convert text that is all numbers or all ISO dates, and return other text unchanged."""
    values = numbers(cells, style.decimal)
    if (np.isnan(values) == cells.isna()).all():
        return pd.Index(values)
    text = pa.array(cells)
    for unit, zone in itertools.product(("us", "ns"), (None, "UTC")):
        timestamp = pa.timestamp(unit, zone)
        with contextlib.suppress(pa.ArrowInvalid):
            text[:2].cast(timestamp)  # Fail early, since each cell that fails is slow.
            return pd.Index(text.cast(timestamp).to_pandas().dt.as_unit("us"))
    return cells
