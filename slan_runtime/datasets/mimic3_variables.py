"""What MIMIC-III's tables and its benchmarks' episodes share: the variables and their words."""

import functools
import math
import re
import tomllib
from importlib.resources import files
from typing import Any

from ..clock import HOUR
from ..parsing.numbers import number, word

CREDIT = "MIMIC-III (Johnson et al.)"
LIMITS = (
    "Its blood pressures pool cuffs and arterial lines, and its SpO2 includes laboratory values.",
    "It comes from one hospital; evaluate and calibrate the model on your own patients before use.",
)
WINDOW = 48 * HOUR
OUTLIERS = 0.00008
"""The share of each variable's values that the SLAN paper removes."""
_NUMBERED = re.compile(r"(\d)(?:\.0)? [A-Za-z]")


@functools.cache
def definitions() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "mimic3.toml").read_text("utf-8"))


def value(sensor: str, cell: Any) -> str:
    """A cell as a plain number, nothing, or a remark. A score may be "3 To speech" or a word."""
    text, words = word(cell), definitions()["variables"][sensor].get("words", {})
    if words and (numbered := _NUMBERED.match(text)):
        return numbered[1]
    meanings = (score for start, score in words.items() if text.casefold().startswith(start))
    given, remark = number(next(meanings, text))
    # Among millions of rows some hold anything, and a remark with digits would stop the reading.
    return f"{given:.7e}" if math.isfinite(given) else remark and "remark"
