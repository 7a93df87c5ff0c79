"""The benchmark variables of MIMIC-III, shared by the adapters for its tables and episodes."""

import functools
import math
import re
from importlib.resources import files
from typing import Any

import msgspec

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


class Variable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where and how one of the 17 variables is charted."""

    column: str
    """Its column in an episode's time series."""
    items: dict[str, tuple[int, ...]]
    """Its ITEMIDs, by their unit. The first unit is that of the episodes."""
    words: dict[str, int] = {}
    """The score of a text that starts with each of these."""


class Definitions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of mimic3.toml."""

    variables: dict[str, Variable]
    groups: dict[str, tuple[str, str]]
    """The first and the last ICD-9 code of each group of diagnoses, cut to three characters."""


@functools.cache
def definitions() -> Definitions:
    """Load mimic3.toml."""
    return msgspec.toml.decode((files(__package__) / "mimic3.toml").read_bytes(), type=Definitions)


def plain_value(sensor: str, cell: Any) -> str:
    """Rewrite a cell as a number, an empty text or "remark". "3 To speech" gives the score 3."""
    text = word(cell)
    scores = definitions().variables[sensor].words
    numbered = _NUMBERED.match(text)
    if scores and numbered:
        return numbered[1]
    matches = (score for start, score in scores.items() if text.casefold().startswith(start))
    value, remark = number(next(matches, text))
    if math.isfinite(value):
        return f"{value:.7e}"
    # Among millions of rows some hold anything, and a remark with digits would stop the reading.
    return "remark" if remark else ""
