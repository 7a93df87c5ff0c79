"""Whether a value is valid, and what it is in its sensor's unit.

The answer depends only on the value, its name and unit, and the model. No other row changes it.
"""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import SlanError
from ..facts import UNDATED, Observation, Revision, Version
from ..ingest_report import LeftOut, Reason
from ..parsing.numbers import number_and_unit
from ..parsing.vocabulary import FLAGS, NONE, RECORDED
from ..schema.sensors import Schema, Sensor, name_key, split_unit
from ..schema.units import AS, unit_key

# A doubtful value is one of these two numbers, so it can be corrected or withdrawn like any other.
OTHER_UNIT = math.inf
"""It is impossible as it stands, but would fit another unit."""
UNCLEAR_VALUE = -math.inf
"""Its unit is unknown, or its text is not one clear number."""
DOUBTS = {OTHER_UNIT: Reason.OTHER_UNIT, UNCLEAR_VALUE: Reason.UNCLEAR}


class Measurement(NamedTuple):
    """An `Observation` as one of a model's inputs."""

    time: int
    sensor: int
    """Index into `Schema.inputs`."""
    value: float
    """In the sensor's unit, or one of `DOUBTS`. NaN in a revision that gives no valid value."""
    revision: int = Revision.ORIGINAL
    delay: int = 0
    version: Version = UNDATED

    def at(self, time: int) -> Measurement:
        """This measurement with its time counted from another zero."""
        return Measurement(time, self.sensor, self.value, self.revision, self.delay, self.version)


class Converted(NamedTuple):
    """A value in its sensor's unit. If it is NaN or one of `DOUBTS`, the rest says why."""

    value: float
    problem: Reason | None = None
    detail: str = ""


@dataclass(frozen=True, eq=False)
class Converter:
    """Reads the values that come under one name and unit."""

    index: int
    sensor: Sensor
    stated_unit: str = ""
    factor: float = 1
    offset: float = 0
    unit_problem: str = ""
    """Why no number that comes in this unit can be read, if so."""
    substance: str = ""
    """What was measured, if it is not quite the sensor's substance, as urea is not its nitrogen."""

    @classmethod
    def for_unit(cls, index: int, sensor: Sensor, unit: str) -> Converter:
        """For values of the input at `index` that are stated in `unit`, which may be empty."""
        _, _, substance = unit.partition(AS)
        try:
            factor, offset = sensor.conversion(unit)
        except SlanError as unknown_unit:
            return cls(index, sensor, unit_problem=str(unknown_unit), substance=substance)
        return cls(index, sensor, unit_key(unit), factor, offset, substance=substance)

    def numbers(self, given: Any) -> Any:
        """A number, or each of an array, in the sensor's unit; NaN if impossible; or a doubt."""
        if self.unit_problem:
            return np.where(np.isnan(given), np.nan, UNCLEAR_VALUE)
        value = given * self.factor + self.offset
        possible = self.sensor.accepts(value)
        if possible is True:
            return value
        value = np.where(possible, value, np.nan)
        if self.stated_unit:
            return value
        for other in self.sensor.other_scales():
            in_other_unit = given * other.factor + other.offset
            fits = ~np.isfinite(value) & self.sensor.accepts(in_other_unit)
            value = np.where(fits, in_other_unit if other.unmistakable else OTHER_UNIT, value)
        return value

    def number(self, given: float) -> Converted:
        """One number."""
        value = float(self.numbers(given))
        if math.isfinite(value):
            return Converted(value)
        return Converted(value, DOUBTS.get(value, Reason.IMPOSSIBLE), self.unit_problem)

    def text(self, given: str) -> Converted:
        """A category, a number with its unit, a remark, or nothing."""
        sensor = self.sensor
        if sensor.categories:
            if not math.isnan(value := sensor.number(given)):
                return Converted(value)
        elif stated := number_and_unit(given):
            number, unit = stated
            return _converter_for_suffix(self, unit).number(number)
        elif re.search(r"\d", given):
            detail = (
                f"{sensor.name} = {given!r} is not one clear number. Correct it or, if its mark "
                'could be decimal or thousands, put decimal = "." or "," in the --site file.'
            )
            return Converted(UNCLEAR_VALUE, Reason.UNCLEAR, detail)
        says_nothing = not given or name_key(given) in NONE or given == RECORDED
        return Converted(math.nan, Reason.MISSING if says_nothing else Reason.UNKNOWN_WORD)


@functools.lru_cache(maxsize=1024)
def _converter_for_suffix(converter: Converter, suffix: str) -> Converter:
    """The converter for a number that is followed by its unit, or by a laboratory's flag."""
    if suffix.casefold() in FLAGS and not converter.sensor.knows_unit(suffix):
        return converter
    unit = f"{suffix}{AS}{converter.substance}" if converter.substance else suffix
    return Converter.for_unit(converter.index, converter.sensor, unit)


@functools.lru_cache(maxsize=4096)
def find_converter(schema: Schema, name: str, unit: str = "") -> Converter | None:
    """For values with this name and unit, or None if the name is no input of the model."""
    found = schema.find(name)
    if found is None:
        return None
    sensor = schema.inputs[found.position]
    if unit and found.unit and unit_key(unit) != unit_key(found.unit):
        problem = f"{name!r} is given in {unit!r}; state one unit."
        return Converter(found.position, sensor, unit_problem=problem)
    code, _ = split_unit(name)  # a code may serve as a name
    return Converter.for_unit(found.position, sensor, sensor.unit_under([code], unit or found.unit))


def takes_effect(value: Any, revision: Any, is_impossible: Any) -> Any:
    """Whether a converted value becomes a measurement. It takes numbers, or arrays of them.

    A correction without a valid value still voids what it corrects. A withdrawal of an impossible
    number names a result that never counted.
    """
    withdraws = (revision >= Revision.WITHDRAWAL) & np.logical_not(is_impossible)
    return (value == value) | (revision == Revision.CORRECTION) | withdraws


def measure(schema: Schema, observation: Observation) -> tuple[Measurement | None, LeftOut | None]:
    """One observation as a measurement, if it takes effect; and what is wrong with it, if anything.

    `records.conversion.convert` does the same for whole columns.
    """
    time, _, name, given, unit, revision, delay, version, _ = observation
    converter = find_converter(schema, name, unit)
    if converter is None:
        return None, LeftOut(name, Reason.UNKNOWN_NAME)
    value, problem, detail = (
        converter.text(given) if isinstance(given, str) else converter.number(given)
    )
    # Rounded as arrays hold it, so that both engines see the same side of a limit.
    rounded = float(np.float32(value))
    measurement = Measurement(time, converter.index, rounded, revision, delay, version)
    if problem is None:
        return measurement, None
    if not takes_effect(value, revision, problem is Reason.IMPOSSIBLE):
        return None, LeftOut(name, problem, detail)
    if revision >= Revision.WITHDRAWAL:
        return measurement, None
    return measurement, LeftOut(name, problem, detail)
