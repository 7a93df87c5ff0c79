"""One cell to a word or a number."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..schema.sensors import name_key
from .vocabulary import MISSING, NONE

Decimal = Callable[[str], str | None]
"""Given the mark in a number such as 1,200, it names the table's decimal mark if that is known."""

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_DIGITS = re.compile(r"[0-9]+(\.[0-9]+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_FULL_WIDTH = {wide: chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)}
_TO_ASCII = _FULL_WIDTH | {ord("−"): "-"}
_BOUND = re.compile(r"^(?:[<>]=?|[≤≥~']|(?:less|greater|more) than)\s*", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.*?\d)\s*((?:[^\d\s.,:/+-]|/\D|10[*^]|(?<=\s)x10).*)")


def point_by_default(mark: str) -> str | None:
    """The `Decimal` of text that says nothing more: 1.200 is 1.2, and 1,200 is unclear."""
    return "." if mark == "." else None


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, or NumPy's or pandas' mark for a gap, which differs from itself."""
    equals_itself = cell == cell
    # pandas' NA answers every comparison with NA.
    is_na = equals_itself is cell and not isinstance(cell, (bool, np.bool_))
    return cell is None or is_na or equals_itself is False or equals_itself is np.False_


def word(cell: Any) -> str:
    """A cell as text. Whole floats lose their ".0": pandas makes floats of ids with a gap."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip()
    if is_missing(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def number(cell: Any, decimal: Decimal = point_by_default) -> tuple[float, str]:
    """A value as (number, ""), or as (NaN, its text) if it is none. Missing is (NaN, "").

    A bound, as in "<0.01", is taken as the value.
    """
    if isinstance(cell, (float, int, np.floating, np.integer, np.bool_)):
        return float(cell), ""
    text = word(cell)
    bare = _BOUND.sub("", text).translate(_TO_ASCII)
    if either := _EITHER_WAY.fullmatch(bare):
        if not (mark := decimal(either[1])):
            return math.nan, text
        bare = bare if mark == either[1] else bare.replace(either[1], "")
    elif grouped := _GROUPED.fullmatch(bare):
        bare = bare.replace(grouped[1], "")
    if _PLAIN.fullmatch(bare):
        return float(bare.replace(",", ".")), ""
    return math.nan, "" if name_key(text) in MISSING else text


def value_or_word(cell: Any, decimal: Decimal = point_by_default) -> tuple[float, str]:
    """As `number`, but "None" stays a word, since among words it is a category."""
    value, text = number(cell, decimal)
    return value, cell.strip() if isinstance(cell, str) and name_key(cell) in NONE else text


def as_value(cell: Any) -> float | str:
    """A cell as a number or, failing that, as its text, which is empty for a gap."""
    is_plain = type(cell) in (float, int) or (type(cell) is str and _DIGITS.fullmatch(cell))
    if is_plain and cell == cell:  # as nearly every cell of a feed is
        return float(cell)
    value, text = value_or_word(cell)
    return text if math.isnan(value) else value


def number_and_unit(text: str) -> tuple[float, str] | None:
    """The two parts of a cell such as "98.6 °F" or "40%", or None if it is not like that."""
    parts = _WITH_UNIT.fullmatch(text[:100])
    if parts and not math.isnan(value := number(parts[1])[0]):
        return value, parts[2]
    return None


def with_point(text: str, decimal: Decimal) -> str:
    """A cell such as "1.200 mL" with its number spelt out, or marked "?" if it could be either."""
    parts = _WITH_UNIT.fullmatch(text[:100])
    if not parts or not _EITHER_WAY.fullmatch(_BOUND.sub("", parts[1])):
        return text
    value = number(parts[1], decimal)[0]
    return f"?{text}" if math.isnan(value) else f"{value:.4f} {parts[2]}"
