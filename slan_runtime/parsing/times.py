"""One cell to a time."""

import datetime as dt
import re
import zoneinfo
from dataclasses import dataclass
from numbers import Real
from typing import Any

import msgspec

from ..clock import HOUR, NEVER, Clock
from ..errors import SlanError
from .numbers import Decimal, number, number_and_unit, point_by_default
from .vocabulary import TIME_UNITS

_MILLISECOND = dt.timedelta(milliseconds=1)
UNITS = {"milliseconds": 1, "seconds": 1000, "minutes": 60_000, "hours": HOUR, "days": 24 * HOUR}
YEARS = 1700, 9000
_LONGEST = 1e6 * HOUR
FIRST_SERIAL_DAY = 20_000
"""From here on a plain number is more likely a spreadsheet's date, or Unix time, than hours."""

COLONS = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_CLOCK_TIME = re.compile(r"\d{1,2}:\d\d(:\d\d)?\s*[ap]\.?m\.?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"\d{4}([-/.]\d{1,2}[-/.]\d{1,2}(?!\d)|\d{4}T\d{4})")
_COMPACT = re.compile(r"(2\d{3}[01]\d[0-3]\d)([0-2]\d[0-5]\d(?:[0-5]\d)?(?:[+-]\d{4})?)")
_END_OF_DAY = re.compile(r"(\d+[-/.]\w+[-/.]\d+)[ T]24:00(?::00)?")
YEAR_LAST = re.compile(
    r"(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})(?P=mark)(?P<year>\d{4}|\d\d)(?![\d/.-])"
)
_MONTH_NAMED = re.compile(
    r"([a-z]+,? )?(\d{1,2}[- .]*[a-z]{3,9}[- .,]*(\d{4}|\d\d)|[a-z]{3,9}\.? \d{1,2},? \d{4})",
    re.IGNORECASE,
)
_DAYS_AND_CLOCK = re.compile(r"(\d+) days?,? ([\d:.]+)")
_COUNT_AND_UNIT = re.compile(r"(\d+) ?(d|h|min|m|s) ?")
_DURATION = re.compile(
    rf"P[\dTDHMS.]+|{_DAYS_AND_CLOCK.pattern}|({_COUNT_AND_UNIT.pattern}){{2,4}}"
)
_UNIX_MILLISECONDS = 1e12, 4e12
"""The years 2001 to 2096, which no stay is as long as."""


@dataclass(frozen=True)
class TimeStyle:
    """What a column's name, its other cells and the site file say about its times."""

    unit: str | None = None
    colons_are_elapsed: bool = False
    day_first: bool | None = None
    timezone: str | None = None
    decimal: Decimal = point_by_default


def parse_time(cell: Any, style: TimeStyle) -> tuple[int, Clock | None]:
    """Milliseconds and their clock; or `NEVER` and None for a missing time."""
    if not isinstance(cell, (float, int, dt.datetime, dt.timedelta, Real)):
        try:
            cell = _from_text(cell, style)
        except (ValueError, OverflowError):
            raise SlanError(
                f"{cell!r} is not a time; give hours, or a date such as 2026-03-25 14:00."
            ) from None
    if cell != cell:
        return NEVER, None
    if isinstance(cell, dt.datetime):
        if cell.tzinfo is None and style.timezone:
            cell = _in_zone(cell, style.timezone)
        clock = Clock.LOCAL if cell.tzinfo is None else Clock.UTC
        if not YEARS[0] < cell.year < YEARS[1]:
            raise SlanError(f"the date {cell} cannot be right; correct it, or leave it empty.")
        return round((cell - clock.epoch) / _MILLISECOND), clock
    if isinstance(cell, dt.timedelta):
        elapsed = cell / _MILLISECOND
    elif style.unit is None and abs(cell) >= FIRST_SERIAL_DAY:
        raise SlanError(
            f"the time {cell:.14g} is too large for hours, and may be a spreadsheet's date. Write "
            "dates as 2026-03-25 14:00, or state the unit in the column's name, as in 'time "
            "(min)', or as time_unit in the --site file."
        )
    else:
        elapsed = float(cell) * UNITS[style.unit or "hours"]
    earliest, latest = _UNIX_MILLISECONDS
    if earliest < elapsed < latest and style.unit in ("seconds", "milliseconds"):
        return round(elapsed), Clock.UTC
    if not abs(elapsed) < _LONGEST:
        raise SlanError(f"the time {cell} is too far from admission; correct it.")
    return round(elapsed), Clock.ELAPSED


def _from_text(cell: Any, style: TimeStyle) -> float | dt.timedelta | dt.datetime:
    text = cell.strip() if isinstance(cell, str) else str(cell)
    if compact := _COMPACT.fullmatch(text):
        text = f"{compact[1]}T{compact[2]}"
    if midnight := _END_OF_DAY.fullmatch(text):
        return _from_text(f"{midnight[1]} 00:00", style) + dt.timedelta(days=1)  # type: ignore[operator]
    if _YEAR_FIRST.match(text):
        try:
            return dt.datetime.fromisoformat(text)
        except ValueError:
            return _date(text, day_first=False)
    colons = COLONS.fullmatch(text)
    if colons and style.colons_are_elapsed:
        return _colon_duration(text)
    value, text = number(cell, style.decimal)
    if not text:
        return value
    if colons or _CLOCK_TIME.fullmatch(text):
        raise SlanError(
            f"{text!r} may be a time of day, and with no date the order across midnight is "
            "unknown; add the date, or name the column 'elapsed' if it counts from admission."
        )
    if parts := YEAR_LAST.match(text):
        return _date(text, _is_day_first(parts, style))
    if _MONTH_NAMED.match(text) and not _DURATION.fullmatch(text):
        return _date(text, day_first=True)
    count, unit = number_and_unit(text) or (0, "")
    if unit.casefold() in TIME_UNITS:
        return count * UNITS[TIME_UNITS[unit.casefold()]] * _MILLISECOND
    if _DURATION.fullmatch(text):
        return _duration(text)
    raise ValueError(text)


def _duration(text: str) -> dt.timedelta:
    """Such as "P1DT2H", "1 days 02:00:00" or "1h 30min"."""
    if text.startswith("P"):
        return msgspec.convert(text, dt.timedelta)
    if on_the_clock := _DAYS_AND_CLOCK.fullmatch(text):
        return dt.timedelta(days=int(on_the_clock[1])) + _colon_duration(on_the_clock[2])
    parts = _COUNT_AND_UNIT.findall(text)
    total = sum(int(count) * UNITS[TIME_UNITS.get(unit, "minutes")] for count, unit in parts)
    return total * _MILLISECOND


def _colon_duration(text: str) -> dt.timedelta:
    if not (parts := COLONS.fullmatch(text)):
        raise ValueError(text)
    hours, minutes, seconds = map(float, parts.groups("0"))
    return dt.timedelta(hours=hours, minutes=minutes, seconds=seconds)


def join_date_and_time(date: str, time: str) -> str:
    """A date column's cell and a time column's, as one."""
    time = re.sub(r"^(1899-12-3.|1900-01-01|1970-01-01)[ T]", "", time)  # a spreadsheet's day zero
    time = re.sub(r"^([01]\d|2[0-4])([0-5]\d)$", r"\1:\2", time)
    if date and COLONS.match(time):
        return f"{date.removesuffix(' 00:00:00')} {time}"
    if date and time and not _YEAR_FIRST.match(time) and not YEAR_LAST.match(time):
        raise SlanError(
            f"{time!r} beside a date is no time of day such as 08:00; write it so or, if it "
            "counts from admission, name its column 'elapsed'."
        )
    return time


def shown_order(parts: re.Match[str]) -> bool | None:
    """Whether a date shows by itself that its day comes first. With dots it always does."""
    if parts["mark"] == "-" and len(parts["year"]) == 2:  # 26-03-25 may have its year first
        return None
    if int(parts["second"]) > 12:
        return False
    return True if int(parts["first"]) > 12 or parts["mark"] == "." else None


def _is_day_first(parts: re.Match[str], style: TimeStyle) -> bool:
    day_first = shown_order(parts) if style.day_first is None else style.day_first
    if day_first is None and int(parts["first"]) != int(parts["second"]):
        raise SlanError(
            f"the date {parts[0]} may have its day or its month first. "
            "Write dates as 2026-03-25, or "
            'put date_order = "day-first" or "month-first" in the --site file.'
        )
    if int(parts["second" if day_first else "first"]) > 12:
        first = "day" if day_first else "month"
        raise SlanError(
            f"the date {parts[0]} is impossible with the {first} first, as the other dates have it."
        )
    return bool(day_first)


def _date(text: str, day_first: bool) -> dt.datetime:
    # The parser would pass over a number that it cannot place, such as the 14 of "14.30".
    if not re.search(r"\d:\d\d", text) and len(re.findall(r"\d+|[a-zA-Z]{3,}", text)) > 3:
        raise ValueError(text)
    import dateutil.parser  # deferred, since ISO 8601 does not need it

    return dateutil.parser.parse(text, dayfirst=day_first, tzinfos=_offset)


def _offset(name: str | None, seconds: int | None) -> dt.tzinfo | None:
    if name and seconds != 0:  # "CST" and "IST" each name several zones
        raise SlanError(
            f"the time zone {name} is unclear; write an offset such as -05:00, or state "
            "timezone in the --site file."
        )
    return None if seconds is None else dt.timezone(dt.timedelta(seconds=seconds))


def _in_zone(local: dt.datetime, zone: str) -> dt.datetime:
    local = dt.datetime.combine(local.date(), local.time(), zoneinfo.ZoneInfo(zone))
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise SlanError(
            f"{local:%Y-%m-%d %H:%M} comes twice or never in {zone}, as the clocks change; write "
            "this date with its offset, such as -05:00."
        )
    return local
