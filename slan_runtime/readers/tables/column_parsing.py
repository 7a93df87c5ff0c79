"""A sheet's columns to words, numbers and times. Each distinct cell is parsed once."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ...clock import NEVER, Clock, common_clock
from ...errors import SlanError
from ...ingest_report import listing
from ...parsing.numbers import Decimal, value_or_word, with_point, word
from ...parsing.times import (
    COLONS,
    YEAR_LAST,
    TimeStyle,
    join_date_and_time,
    parse_time,
    shown_order,
)
from ...parsing.vocabulary import MISSING
from ...schema.sensors import name_key
from . import bulk
from .headers import time_unit
from .sheets import Sheet, constant

T = TypeVar("T")


def distinct(sheet: Sheet, column: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's index into a column's distinct cells, and those cells."""
    series = sheet.frame[column]
    if isinstance(series.array, pd.Categorical) and not series.hasnans:
        codes = series.array.codes
        cells = series.array.categories
        if np.bincount(codes, minlength=len(cells)).all():
            return codes, cells
    try:
        codes, cells = pd.factorize(series, use_na_sentinel=False)
    except TypeError:
        raise SlanError(
            f"{sheet.name}: the column {column!r} holds lists; give one value per cell."
        ) from None
    return codes, pd.Index(np.asarray(cells)) if isinstance(cells, pd.CategoricalIndex) else cells


def categorical(codes: np.ndarray, texts: Sequence[str]) -> pd.Categorical:
    """The column `texts[codes]`. Some of the texts may be the same."""
    if len(set(texts)) < 2:
        return constant(texts[0] if texts else "", len(codes))
    merged, categories = pd.factorize(pd.Index(list(texts), dtype="str"))
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], categories, validate=False)


def combinations(*columns: pd.Categorical) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each row's index into the distinct combinations of these columns, and those."""
    sizes = [len(c.categories) for c in columns]
    varying = [c for c in columns if len(c.categories) > 1]
    if len(varying) < 2:
        codes = (varying or columns)[0].codes
        flat = np.arange(max(sizes))
    else:
        codes, flat = pd.factorize(
            np.ravel_multi_index([column.codes for column in columns], sizes)
        )
    parts = [
        column.categories[positions].tolist()
        for column, positions in zip(columns, np.unravel_index(flat, sizes), strict=True)
    ]
    return codes, list(zip(*parts, strict=True))


def words(sheet: Sheet, role: str) -> pd.Categorical:
    """The role's column as text, or all empty if there is none."""
    if role not in sheet.roles:
        return constant("", len(sheet))
    codes, cells = distinct(sheet, sheet.roles[role])
    return categorical(codes, [word(cell) for cell in cells.tolist()])


def values(sheet: Sheet, column: str) -> tuple[np.ndarray, pd.Categorical]:
    """Each row's number, or else NaN and its text."""
    series = sheet.frame[column]
    if pd.api.types.is_any_real_numeric_dtype(series):
        return series.to_numpy(np.float64, na_value=np.nan), constant("", len(sheet))
    codes, cells = distinct(sheet, column)
    decimal = _decimal(sheet)
    numbers = bulk.numbers(cells, decimal)
    rest = np.flatnonzero(np.isnan(numbers))
    parsed = [value_or_word(cell, decimal) for cell in cells[rest].tolist()]
    numbers[rest] = [number for number, _ in parsed]
    texts = [text and with_point(text, decimal) for _, text in parsed]
    if len(rest) < len(cells):
        texts.append("")  # for the plain numbers
    place = np.full(len(cells), len(rest), np.int32)
    place[rest] = np.arange(len(rest))
    return numbers[codes], categorical(place[codes], texts)


def _decimal(sheet: Sheet) -> Decimal:
    """How to read the mark in a number such as 1.200, which could be decimal or thousands."""

    def decimal_mark(mark: str) -> str | None:
        # Semicolons separate the cells wherever the comma is the decimal mark.
        alone = sheet.site.decimal or ("." if mark == "." and sheet.delimiter != ";" else None)
        if sheet.whole_input:
            return sheet.decimal or alone
        if sheet.decimal not in (None, alone):
            raise SlanError(
                f"{sheet.name} has a number such as 1{mark}200, which only its other rows show how "
                f'to read, and a store must not guess. Put decimal = "{sheet.decimal}" in the '
                "--site file."
            )
        return alone

    return decimal_mark


def choices(sheet: Sheet, column: str, meanings: Mapping[str, float], what: str) -> np.ndarray:
    """The meaning of each row's word. A word outside `meanings` is refused."""

    def meaning(cell: Any) -> float:
        if (key := name_key(word(cell))) in meanings:
            return meanings[key]
        known = listing((word for word in meanings if word not in MISSING), most=40)
        raise SlanError(f"{word(cell)!r} in column {column!r} is not {what}; use one of: {known}.")

    codes, cells = distinct(sheet, column)
    return np.array(each(sheet, codes, cells, meaning))[codes]


def times(sheet: Sheet, role: str) -> tuple[np.ndarray, Clock | None]:
    """Each row's time in the role's column, or `NEVER`; and their clock, if there are any."""
    if role not in sheet.roles:
        return np.broadcast_to(NEVER, len(sheet)), None
    column = sheet.roles[role]
    site = sheet.site
    codes, cells = distinct(sheet, column)
    if role == "time" and "date" in sheet.roles:
        codes, pairs = combinations(words(sheet, "date"), words(sheet, "time"))
        cells = pd.Index(each(sheet, codes, pairs, lambda pair: join_date_and_time(*pair)))
    style = TimeStyle(
        unit=time_unit(column) or site.time_unit,
        colons_are_elapsed=any(hint in column.casefold() for hint in ("elapsed", "since")),
        day_first=site.date_order and site.date_order == "day-first",
        timezone="UTC" if "utc" in column.casefold() else site.timezone,
        decimal=_decimal(sheet),
    )
    if plain := bulk.times(cells, style):
        plain_times, plain_clock = plain
        return plain_times[codes], plain_clock
    if sheet.whole_input:
        style = _settled(style, codes, cells.tolist())
    clock = None

    def parse(cell: Any) -> int:
        nonlocal clock
        time, its_clock = parse_time(cell, style)
        clock = common_clock("the times", clock, its_clock)
        return time

    return np.array(each(sheet, codes, cells.tolist(), parse), np.int64)[codes], clock


def _settled(style: TimeStyle, codes: np.ndarray, cells: list[Any]) -> TimeStyle:
    """The style with what the column as a whole shows: the order of dates, and what 02:30 is."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    if style.day_first is None:
        orders = (shown_order(parts) for text in texts if (parts := YEAR_LAST.match(text)))
        style = dataclasses.replace(
            style, day_first=next((o for o in orders if o is not None), None)
        )
    if (
        cells
        and not style.colons_are_elapsed
        and len(texts) == len(cells)
        and all(map(COLONS.fullmatch, texts))
    ):
        minutes = np.array(
            [60 * int(text.split(":")[0]) + int(text.split(":")[1]) for text in texts]
        )[codes]
        # No clock shows 25:00. And times that only rise from 00:00 mean the same on a clock.
        elapsed = minutes.max() > 24 * 60 or (minutes[0] == 0 and (np.diff(minutes) >= 0).all())
        style = dataclasses.replace(style, colons_are_elapsed=bool(elapsed))
    return style


def each(
    sheet: Sheet, codes: np.ndarray, cells: Iterable[Any], parse: Callable[[Any], T]
) -> list[T]:
    """`parse` of each distinct cell. A refusal is given the first line that has that cell."""
    parsed: list[T] = []
    try:
        for cell in cells:
            parsed.append(parse(cell))
    except SlanError as error:
        raise SlanError(f"{sheet.where(int(np.argmax(codes == len(parsed))))}: {error}") from None
    return parsed


def require(sheet: Sheet, present: np.ndarray, what: str) -> None:
    """Refuse the first row in which `what` is not `present`."""
    if not present.all():
        raise SlanError(
            f"{sheet.where(int(np.argmin(present)))}: the row has no {what}; "
            "fill it in or delete the row."
        )
