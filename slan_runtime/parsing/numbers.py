"""One cell to a word or a number."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..schema.sensors import name_key
from .vocabulary import MISSING, NONE

Decimal = Callable[[str], str | None]
"""Given the mark in a number such as 1,200, it names the table's decimal mark if that is known."""

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TO_ASCII = {ord("−"): "-"} | {
    wide: chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)
}  # full width
_BOUND = re.compile(r"^(?:[<>]=?|[≤≥~']|(?:less|greater|more) than)\s*", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.*?\d)\s*((?:[^\d\s.,:/+-]|/\D|10[*^]|(?<=\s)x10).*)")


def point_by_default(mark: str) -> str | None:
    return "." if mark == "." else None


def word(cell: Any) -> str:
    """A cell as text. Whole floats lose their ".0": pandas makes floats of ids with a gap."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip()
    if pd.isna(cell) is True:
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


def number_and_unit(text: str) -> tuple[float, str] | None:
    """For a cell such as "98.6 °F" or "40%"."""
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
