"""Cells to words, numbers and times. Each distinct cell of a column is parsed once."""

import datetime as dt
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..schema.sensors import name_key
from ..timeline.account import listing
from ..timeline.clock import HOUR, NEVER, Clock, milliseconds
from .sheets import Sheet, constant
from .vocabulary import MISSING

_LONGEST_HOURS = 1e6
_HOURS_MINUTES = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d))?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MILLISECOND = dt.timedelta(milliseconds=1)


def word(cell: Any) -> str:
    """A cell as text. Whole floats lose their ".0": pandas makes floats of ids with a gap."""
    if isinstance(cell, str):
        return cell.strip()
    if pd.isna(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def number(cell: Any) -> tuple[float, str]:
    """A value as (number, ""), or as (NaN, its text) if it is none. Missing is (NaN, "")."""
    if isinstance(cell, (float, int, np.number, np.bool_)):
        return float(cell), ""
    text = word(cell)
    if _NUMBER.fullmatch(text):
        return float(text), ""
    return math.nan, "" if text.casefold() in MISSING else text


def time(cell: Any, colons_are_elapsed: bool = False) -> tuple[int, Clock | None]:
    """Milliseconds and their clock, from hours, a duration, a datetime or ISO 8601 text."""
    if not isinstance(cell, (numbers.Real, dt.timedelta, dt.datetime)):
        cell = _typed_time(cell, colons_are_elapsed)
    if cell is pd.NaT or cell != cell:
        return NEVER, None
    if isinstance(cell, dt.datetime):
        clock = Clock.LOCAL if cell.tzinfo is None else Clock.UTC
        return round((cell - clock.epoch) / _MILLISECOND), clock
    hours = cell / _MILLISECOND / HOUR if isinstance(cell, dt.timedelta) else float(cell)
    if abs(hours) > _LONGEST_HOURS:
        raise SlanError(f"the time {cell} is too large to be hours; give hours or ISO dates.")
    return milliseconds(hours), Clock.ELAPSED


def _typed_time(cell: Any, colons_are_elapsed: bool) -> float | dt.timedelta | dt.datetime:
    value, text = number(cell)
    if not text:
        return value
    if parts := _HOURS_MINUTES.fullmatch(text):
        if not colons_are_elapsed:
            raise SlanError(
                f"{text!r} may be a time of day, and with no date the order across midnight is "
                "unknown; add the date, or name the column 'elapsed' if it counts from admission."
            )
        hours, minutes, seconds = map(int, parts.groups("0"))
        return dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    try:
        if _ISO_DATE.fullmatch(text):
            return dt.datetime.fromisoformat(text)
    except ValueError:
        pass
    raise SlanError(f"{text!r} is not a time; give hours, or a date such as 2026-03-25 14:00.")


def distinct(sheet: Sheet, column: str) -> tuple[np.ndarray, list[Any]]:
    """A column's distinct cells, and each row's index into them."""
    series = sheet.frame[column]
    if isinstance(series.array, pd.Categorical) and not series.hasnans:
        codes, cells = series.array.codes, series.array.categories
        present = np.bincount(codes, minlength=len(cells)) > 0
        if present.all():
            return codes, cells.tolist()
    codes, cells = pd.factorize(series, use_na_sentinel=False)
    return codes, cells.tolist()


def categorical(codes: np.ndarray, texts: list[str]) -> pd.Categorical:
    merged, categories = pd.factorize(pd.Index(texts or [""], dtype="str"))
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], categories, validate=False)


def words(sheet: Sheet, role: str) -> pd.Categorical:
    """The role's column as text, or all empty if there is none."""
    if role not in sheet.roles:
        return constant("", len(sheet))
    codes, cells = distinct(sheet, sheet.roles[role])
    return categorical(codes, [word(cell) for cell in cells])


def values(sheet: Sheet, column: str) -> tuple[np.ndarray, pd.Categorical]:
    """`number` of each row."""
    series = sheet.frame[column]
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(np.float64, na_value=np.nan), constant("", len(sheet))
    codes, cells = distinct(sheet, column)
    parsed = [number(cell) for cell in cells]
    return np.array([n for n, _ in parsed])[codes], categorical(codes, [t for _, t in parsed])


def choices(sheet: Sheet, column: str, meanings: Mapping[str, float], what: str) -> np.ndarray:
    """The meaning of each row's word. A word outside `meanings` is refused."""
    codes, cells = distinct(sheet, column)
    keys = [name_key(word(cell)) for cell in cells]
    for code, key in enumerate(keys):
        if key not in meanings:
            known = listing((word for word in meanings if word not in MISSING), most=20)
            raise SlanError(
                f"{sheet.where(int(np.argmax(codes == code)))}: {word(cells[code])!r} in column "
                f"{column!r} is not {what}; use one of: {known}."
            )
    return np.array([meanings[key] for key in keys])[codes]


def times(sheet: Sheet, role: str) -> tuple[np.ndarray, Clock | None]:
    """`time` of each row, `NEVER` where it is missing. The clock is None if all are."""
    if role not in sheet.roles:
        return np.broadcast_to(NEVER, len(sheet)), None
    column = sheet.roles[role]
    codes, cells = distinct(sheet, column)
    elapsed = "elapsed" in column.casefold()
    parsed, clock = np.empty(len(cells), np.int64), None
    for code, cell in enumerate(cells):
        try:
            parsed[code], own = time(cell, elapsed)
            clock = common_clock("the times", clock, own)
        except SlanError as error:
            raise SlanError(f"{sheet.where(int(np.argmax(codes == code)))}: {error}") from None
    return parsed[codes], clock


def common_clock(what: str, first: Clock | None, second: Clock | None) -> Clock | None:
    return first.shared_with(second, what) if first and second else first or second


def require(sheet: Sheet, present: np.ndarray, what: str) -> None:
    if not present.all():
        raise SlanError(
            f"{sheet.where(int(np.argmin(present)))}: the row has no {what}; fill it in or delete "
            "the row."
        )
