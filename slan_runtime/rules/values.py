"""Rows to valid measurements of a model's sensors. A row's fate depends on that row alone."""

import functools
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..clock import NEVER
from ..errors import SlanError
from ..ingest_report import IngestReport
from ..parallel import MANY_ROWS, parallel_map
from ..parsing.numbers import number_and_unit
from ..parsing.vocabulary import FLAGS, NONE, RECORDED, UNCLEAR
from ..readers.tables.observations import Observations, Value
from ..schema.sensors import Schema, Sensor, icu_schema, name_key, unit_key
from ..timeline.measurements import DOUBTS, OTHER_UNIT, UNCLEAR_VALUE, Measurements, Revision
from .sensor_mapping import IGNORED

UNKNOWN = "as no input of the model"
MISSING = "as missing"
UNREADABLE = "as words that the model does not know"
IMPOSSIBLE = "as impossible"
LARGEST_LOSS = 0.25
"""Of a sensor's values across a cohort, beyond which training and evaluation stop."""


@dataclass(frozen=True)
class Source:
    """How to read the values that come under one name and unit."""

    index: int
    sensor: Sensor
    unit: str = ""
    factor: float = 1
    offset: float = 0
    doubt: str = ""
    """Why no value that comes this way can be read, if so."""

    @classmethod
    def of(cls, index: int, sensor: Sensor, unit: str) -> Self:
        try:
            return cls(index, sensor, unit_key(unit), *sensor.conversion(unit))
        except SlanError as unknown_unit:
            return cls(index, sensor, doubt=str(unknown_unit))

    def value(self, number: Any) -> Any:
        """In the sensor's unit; NaN if impossible; or one of `DOUBTS`."""
        if self.doubt:
            return np.where(np.isnan(number), np.nan, UNCLEAR_VALUE)
        sensor, value = self.sensor, number * self.factor + self.offset
        possible = sensor.accepts(value)
        if possible is True:
            return value
        value = np.where(possible, value, np.nan)
        for factor, offset, distinct in () if self.unit else sensor.alternatives():
            other = number * factor + offset
            value = np.where(
                ~np.isfinite(value) & sensor.accepts(other),
                other if distinct else OTHER_UNIT,
                value,
            )
        return value

    def word(self, text: str) -> tuple[float, str]:
        """The value of a category, or of a number with its unit; NaN for a remark.

        With it comes the reason, if that value is `UNCLEAR_VALUE`.
        """
        sensor = self.sensor
        if sensor.categories:
            return sensor.number(text), ""
        if stated := number_and_unit(text):
            number, unit = stated
            is_flag = unit.casefold() in FLAGS and not sensor.knows_unit(unit)
            found = self if is_flag else Source.of(self.index, sensor, unit)
            return float(found.value(number)), found.doubt
        if re.search(r"\d", text):
            return UNCLEAR_VALUE, (
                f"{sensor.name} = {text!r} is not one clear number. Correct it or, if its mark "
                'could be decimal or thousands, put decimal = "." or "," in the --site file.'
            )
        return math.nan, ""


@functools.lru_cache(maxsize=4096)
def source(schema: Schema, name: str, unit: str = "") -> Source | None:
    found = schema.find(name)
    if found is None:
        return None
    index, named_unit = found
    sensor = schema.inputs[index]
    if unit and named_unit and unit_key(unit) != unit_key(named_unit):
        return Source(index, sensor, doubt=f"{name!r} is given in {unit!r}; state one unit.")
    return Source.of(index, sensor, unit or named_unit)


def interpret(
    schema: Schema, name: str, given: Value, unit: str = ""
) -> tuple[int, float, str] | None:
    """One value's input, its number, and why that is not valid, if so. None for an unknown name."""
    if (found := source(schema, name, unit)) is None:
        return None
    if isinstance(given, str):
        value, doubt = found.word(given) if given else (math.nan, "")
        fault = MISSING if not given or name_key(given) in NONE else UNREADABLE
    else:
        value, doubt = float(found.value(given)), found.doubt
        fault = IMPOSSIBLE
    if math.isinf(value):
        return found.index, value, f"{DOUBTS[value]}: {doubt[:-1]}" if doubt else DOUBTS[value]
    return found.index, value, fault if value != value else ""


@functools.lru_cache(maxsize=4096)
def refuse_near_miss(schema: Schema, name: str) -> None:
    """For a name that is no input. Scoring without a sensor that was meant would be wrong."""
    if name.startswith(IGNORED) or schema.is_lookalike(name) or icu_schema().find(name):
        return
    meant = schema.resembling(name)
    if meant or name_key(name) in UNCLEAR:
        raise SlanError(
            f"{name!r} is no name of an input, but may mean {meant.name if meant else 'one'}. "
            "Correct it or, in the --site file, map it under [names] or add it to ignore."
        )


def valid_measurements(
    rows: Observations,
    owner: np.ndarray,
    schema: Schema,
    report: IngestReport,
    *,
    check_spelling: bool,
) -> Measurements:
    """The rows that count, with `owner` as their stay and their times still on the file's clock."""
    sensor, value = np.full(len(rows), -1, np.int32), np.full(len(rows), np.nan, np.float32)
    worded = (rows.text.categories != "")[rows.text.codes]
    unclear: dict[int, str] = {}

    def convert(group: np.ndarray) -> tuple[str, int]:
        """Fills in one name and unit's rows. Returns their conversion, and how many it changed."""
        at = group[0]
        try:
            if (found := source(schema, rows.name[at], rows.unit[at])) is None:
                if check_spelling:
                    refuse_near_miss(schema, rows.name[at])
                return "", 0
            if found.index < len(schema.series) and (rows.time[group] == NEVER).any():
                at = group[np.argmax(rows.time[group] == NEVER)]
                raise SlanError("the row has no time; fill it in or delete the row.")
            given = rows.number[group]
            with np.errstate(all="ignore"):
                numbers = found.value(given)
            converted = int(np.count_nonzero(np.isfinite(numbers) & (numbers != given)))
            if found.doubt and np.isinf(numbers).any():
                unclear[group[np.isinf(numbers).argmax()]] = found.doubt
            texts = np.flatnonzero(worded[group])
            for same in groups(rows.text[group[texts]]) if len(texts) else ():
                at = group[texts[same[0]]]
                numbers[texts[same]], doubt = found.word(rows.text[at])
                if doubt:
                    unclear[at] = doubt
        except SlanError as error:
            raise SlanError(f"{rows.where(at)}: {error}") from None
        sensor[group], value[group] = found.index, numbers
        return f"{found.sensor.name} from {found.unit or 'the only unit that fits'}", converted

    for how, count in parallel_map(
        convert, groups(rows.name, rows.unit), worth=len(rows) > MANY_ROWS
    ):
        report.converted += Counter({how: count})

    # A revision without a valid value still voids the reading that it revises.
    value[rows.revision == Revision.WITHDRAWAL] = np.nan
    known, numeric = sensor >= 0, ~np.isnan(rows.number)
    invalid = known & np.isnan(value) & (rows.revision <= Revision.ORIGINAL)
    worded &= ~rows.text.categories.map(name_key).isin([RECORDED, *NONE])[rows.text.codes]
    names, inputs = rows.name.categories.tolist(), [s.name for s in schema.inputs]
    report.read += len(rows)
    report.leave_out(UNKNOWN, ~known, rows.name.codes, names)
    report.leave_out(MISSING, invalid & ~numeric & ~worded, sensor, inputs)
    report.leave_out(UNREADABLE, invalid & worded, sensor, inputs, rows.describe)
    report.leave_out(IMPOSSIBLE, invalid & numeric, sensor, inputs, rows.describe)
    for row in np.flatnonzero(value == OTHER_UNIT)[:1]:
        report.illustrate(DOUBTS[OTHER_UNIT], value == OTHER_UNIT, rows.describe)
        report.note(
            f"If {inputs[sensor[row]]} is in another unit, state it in the data, or under [units] "
            "in the --site file."
        )
    for row, doubt in sorted(unclear.items()):
        report.note(f"{rows.where(row)}: {doubt}")
    measurements = Measurements(owner, rows.time, sensor, value, rows.revision, rows.delay)
    return measurements[known & ~invalid]


def refuse_heavy_losses(readings: Measurements, schema: Schema, report: IngestReport) -> None:
    """A few impossible values are artefacts. Many mean that a whole sensor is being misread."""
    used = np.bincount(readings.sensor, minlength=len(schema.inputs))
    for sensor, count in zip(schema.inputs, used, strict=True):
        lost = sum(
            report.left_out.get(reason, Counter())[sensor.name]
            for reason in (UNREADABLE, IMPOSSIBLE, *DOUBTS.values())
        )
        only_marks_presence = len({*sensor.categories.values()}) == 1
        if lost >= 10 and lost > LARGEST_LOSS * (lost + count) and not only_marks_presence:
            raise SlanError(
                f"{sensor.name} loses {lost:,} of its {lost + count:,} values as impossible "
                f"or unreadable; it takes {f'{sensor.valid_values()} {sensor.unit}'.strip()}. In "
                "the --site file, state its unit under [units] or its words under "
                "[categories], or add it to ignore."
                + "".join(f" {note}" for note in report.notes if f": {sensor.name} " in note)
            )


def groups(*keys: pd.Categorical) -> list[np.ndarray]:
    """The row numbers of each combination that occurs."""
    code = keys[0].codes.astype(np.min_scalar_type(math.prod(len(key.categories) for key in keys)))
    for key in keys[1:]:  # NumPy sorts 16 bits or fewer by radix
        code = code * len(key.categories) + key.codes.astype(code.dtype)
    order = code.argsort(kind="stable")
    return np.split(order, np.flatnonzero(run_starts(code[order])))[1:]
