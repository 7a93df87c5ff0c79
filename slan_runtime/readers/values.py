"""Rows to valid measurements of a model's sensors. A row's fate depends on that row alone."""

import functools
import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import SlanError
from ..schema.sensors import Schema, Sensor, unit_key
from ..timeline.account import Account
from ..timeline.arrays import narrowed, run_starts
from ..timeline.measurements import Measurements, Revision
from .rows import Rows

UNKNOWN = "that are no input of the model"
MISSING = "as missing"
UNREADABLE = "as words that the model does not know"
IMPOSSIBLE = "as impossible"


@dataclass(frozen=True)
class Source:
    """How to read the values that come under one name and unit."""

    index: int
    sensor: Sensor
    factor: float
    offset: float


@functools.lru_cache(maxsize=4096)
def source(schema: Schema, name: str, unit: str = "") -> Source | None:
    found = schema.find(name)
    if found is None:
        return None
    index, named_unit = found
    if unit and named_unit and unit_key(unit) != unit_key(named_unit):
        raise SlanError(f"{name!r} is given in {unit!r}; state one unit.")
    return Source(index, schema.inputs[index], *schema.inputs[index].conversion(unit or named_unit))


def word_value(sensor: Sensor, text: str) -> float:
    """A category's number, or NaN for a remark such as "hemolysed"."""
    if sensor.categories:
        return sensor.number(text)
    if re.search(r"\d", text):  # "<0.01", "37,5" or "118/64": leaving it out would change the risk
        raise SlanError(
            f"{sensor.name} = {text!r} is not a plain number; write one number, with a decimal "
            "point and no other sign."
        )
    return math.nan


def valid_measurements(
    rows: Rows, owner: np.ndarray, schema: Schema, account: Account, *, check_spelling: bool
) -> Measurements:
    """The rows that count, with `owner` as their stay and their times still on the file's clock."""
    sensor = np.full(len(rows), -1, np.int32)
    value = np.full(len(rows), np.nan, np.float32)
    worded = np.asarray(rows.text != "")
    names = rows.name.categories.tolist()
    for group in groups(rows.name, rows.unit):
        at = group[0]
        try:
            found = source(schema, rows.name[at], rows.unit[at])
            if found is None:
                if check_spelling and (meant := schema.resembling(rows.name[at])):
                    raise SlanError(
                        f"{rows.name[at]!r} looks like {meant.name} but is not one of its names; "
                        "correct it, or rename it if it is something else."
                    )
                continue
            numbers = rows.number[group] * found.factor + found.offset
            if len(texts := np.flatnonzero(worded[group])):
                for same in groups(rows.text[group[texts]]):
                    at = group[texts[same[0]]]
                    numbers[texts[same]] = word_value(found.sensor, rows.text[at])
        except SlanError as error:
            raise SlanError(f"{rows.where(at)}: {error}") from None
        sensor[group] = found.index
        value[group] = np.where(found.sensor.accepts(numbers), numbers, np.nan)
        if (found.factor, found.offset) != (1, 0):
            stated = f"{rows.name[at]} {rows.unit[at]}".strip()
            account.notes.append(f"Converted {len(group):,} of {stated} to {found.sensor.unit}.")

    # A revision without a valid value still voids the reading that it revises.
    value[rows.revision == Revision.WITHDRAWAL] = np.nan
    known = sensor >= 0
    invalid = known & np.isnan(value) & (rows.revision == Revision.ORIGINAL)
    numeric = ~np.isnan(rows.number)
    codes = rows.name.codes
    account.read += len(rows)
    account.leave_out(UNKNOWN, ~known, codes, names)
    account.leave_out(MISSING, invalid & ~numeric & ~worded, codes, names)
    account.leave_out(UNREADABLE, invalid & worded, codes, names, rows.describe)
    account.leave_out(IMPOSSIBLE, invalid & numeric, codes, names, rows.describe)
    return Measurements(owner, rows.time, sensor, value, rows.revision, rows.delay)[
        known & ~invalid
    ]


def groups(*keys: pd.Categorical) -> list[np.ndarray]:
    """The row numbers of each combination that occurs."""
    code = np.ravel_multi_index([k.codes for k in keys], [len(k.categories) for k in keys])
    code = narrowed(code)
    order = code.argsort(kind="stable")
    return np.split(order, np.flatnonzero(run_starts(code[order])))[1:]
