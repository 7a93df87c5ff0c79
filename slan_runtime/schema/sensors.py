"""Sensors, and the lookup from the names and units in a file to them."""

from __future__ import annotations

import difflib
import functools
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from ..errors import SlanError
from .codes import CODES, SensorCodes
from .units import NOT_STATED, STATED_UNITS, Rule, possible_keys, same_dimension, unit_key

Merge = Literal["mean", "sum", "min", "max", "last"]
Side = Literal["low", "high"]

# Far enough below float32's limit that sums and differences of readings stay finite.
LARGEST = 1e30
_NAME_AND_UNIT = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")


class Scale(NamedTuple):
    """The way from another unit to a sensor's own: value · factor + offset."""

    factor: float
    offset: float
    unmistakable: bool
    """Whether no number is possible both in this unit and in another."""


class Match(NamedTuple):
    """The input that a name stands for."""

    position: int
    """In `Schema.inputs`."""
    unit: str
    """The one that the name states, as "Temp (°F)" does."""


class Sensor(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One input of a model: a series of readings or, if `static`, a fact about the stay."""

    name: str
    unit: str = ""
    range: tuple[float, float] = (-LARGEST, LARGEST)
    """Outside these inclusive bounds a value is physically impossible, not merely rare."""
    aliases: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    other_units: dict[str, Rule] = {}
    """The factor, or the (factor, offset), that takes another unit to `unit`."""
    categories: dict[str, float] = {}
    """Words and the numbers that stand for them. If there are any, no other number is valid."""
    merge: Merge = "mean"
    static: bool = False
    blood: bool = False
    """Whether it is measured in blood, so that the same name from another specimen is not it."""
    normal: tuple[float, float] | None = None
    """The range of a healthy patient."""
    worse: Literal[Side, "both"] | None = None
    """The side of `normal` on which a patient is sicker."""
    critical: dict[Side, float] = {}
    """The limits at and beyond which life is at risk."""
    vital_sign: str = ""
    """What it shows of the circulation or the breathing. A cuff and a line share "pressure"."""

    learned: bool = True
    """If not, the network never sees it, and it counts only by its critical limits."""

    def __post_init__(self) -> None:
        if self.normal and not self.normal[0] <= self.normal[1]:
            raise ValueError(f"the normal range of {self.name} must be [low, high]")
        if self.worse and (self.static or not self.normal):
            raise ValueError(f"`worse` is for a series with a `normal` range, unlike {self.name}")
        if self.vital_sign and not self.critical:
            raise ValueError(f"{self.name} is a vital sign, so it needs `critical` limits")
        for side, limit in self.critical.items():
            if not self.is_abnormal(limit) or (limit > self.healthiest) != (side == "high"):
                raise ValueError(
                    f"the {side} critical limit of {self.name} must lie beyond its `normal` "
                    "range, on a side that is `worse`"
                )

    @property
    def sides(self) -> tuple[Side, ...]:
        """The sides of normal on which a patient is sicker."""
        if self.worse == "both":
            return "low", "high"
        return (self.worse,) if self.worse else ()

    @property
    def healthiest(self) -> float:
        """The value from which every move towards a worse side is for the worse; else NaN."""
        if not (self.worse and self.normal):
            return math.nan
        low, high = self.normal
        return {"high": low, "low": high, "both": self.mid_normal}[self.worse]

    @property
    def mid_normal(self) -> float:
        """The middle of the normal range, or NaN."""
        return sum(self.normal) / 2 if self.normal else math.nan

    def crisis_value(self, side: Side) -> float:
        """The critical limit; or lacking one, a possible value that is clearly abnormal."""
        assert self.normal, "a sensor with a worse side has a normal range"
        low, high = self.normal
        distance = max(high - low, abs(high) / 2) or 1
        clearly = high + distance if side == "high" else low - distance
        return float(np.clip(self.critical.get(side, clearly), *self.range))

    def is_abnormal(self, value: Any) -> Any:
        """Whether a number, or each of an array, lies beyond normal on a side that is worse."""
        low, high = self.normal or (-math.inf, math.inf)
        too_low = (value < low) & ("low" in self.sides)
        too_high = (value > high) & ("high" in self.sides)
        return too_low | too_high

    def without_order(self) -> Sensor:
        """This sensor, for an outcome that a sicker patient is no more likely to have."""
        return msgspec.structs.replace(self, worse=None, critical={}, vital_sign="")

    def number(self, word: str) -> float:
        """The number that a category's word stands for, or NaN."""
        for category, number in self.categories.items():
            if name_key(category) == name_key(word):
                return number
        return math.nan

    def accepts(self, value: Any) -> Any:
        """Whether a number, or each of an array, is a possible value."""
        if self.categories:
            return np.isin(value, list(self.categories.values()))
        return (self.range[0] <= value) & (value <= self.range[1])

    def show(self, value: float) -> str:
        """A value for people: its category's first word, or the number with its unit."""
        for category, number in self.categories.items():
            if number == value:
                return category
        unit = "" if self.unit in ("pH", "fraction", "points") else self.unit
        rounded = float(f"{value:.4g}")
        return f"{rounded:g} {unit}".strip()

    def show_normal(self) -> str:
        """The normal range for people, or nothing."""
        if not self.normal:
            return ""
        low, high = self.normal
        return self.show(high) if low == high else f"{low:g} to {self.show(high)}"

    def valid_values(self) -> str:
        """The possible values, for people."""
        if self.categories:
            return ", ".join(f"{word} = {number:g}" for word, number in self.categories.items())
        low, high = self.range
        if high == LARGEST:
            return "any number" if low == -LARGEST else f"from {low:g}"
        return f"{low:g} to {high:g}"

    def other_scales(self) -> Iterator[Scale]:
        """How a value converts from each of the sensor's other units."""
        identity = 1.0, 0.0
        conversions = {identity, *map(_factor_and_offset, self.other_units.values())}
        ranges = {
            (factor, offset): sorted((bound - offset) / factor for bound in self.range)
            for factor, offset in conversions
        }
        for conversion in sorted(conversions - {identity}):
            low, high = ranges[conversion]
            overlaps = any(
                other != conversion and other_low <= high and low <= other_high
                for other, (other_low, other_high) in ranges.items()
            )
            yield Scale(*conversion, unmistakable=not overlaps)

    def all_codes(self) -> tuple[str, ...]:
        """Its codes, with any that the package has learnt since a model file was written."""
        packaged = _packaged_twin(self)
        return (*self.codes, *packaged.codes) if packaged else self.codes

    def unit_under(self, codes: Sequence[str], stated: str, default: str = "") -> str:
        """The unit of a value with these codes: the stated one, the codes', or the default."""
        if not self.unit or self.name not in CODES:
            return stated or default
        return CODES[self.name].unit(codes, self.unit, stated, default)

    def knows_unit(self, unit: str) -> bool:
        """Whether values in this unit can be converted."""
        return self._rule(unit) is not None

    def _rule(self, unit: str) -> Rule | None:
        rules = {unit_key(other): rule for other, rule in self.other_units.items()}
        rules[unit_key(self.unit)] = 1.0
        if _packaged_twin(self):
            rules = _packaged_rules(self.name) | rules
        return next((rules[key] for key in possible_keys(unit) if key in rules), None)

    def conversion(self, unit: str) -> tuple[float, float]:
        """The (factor, offset) that takes a value stated in `unit` to this sensor's own."""
        if unit_key(unit) in ("", unit_key(self.unit)):
            return 1.0, 0.0
        rule = self._rule(unit)
        if rule is not None:
            return _factor_and_offset(rule)
        if unit.startswith(NOT_STATED):
            raise SlanError(
                f"{self.name} has no unit, and its code is used with several. State the unit, or "
                "give it under [units] in the --site file."
            )
        known = ", ".join([self.unit or "no unit", *self.other_units])
        raise SlanError(
            f"{self.name} is given in {unit!r}, and the model knows: {known}. Convert it, or say "
            "what it means under [unit_spellings] in the --site file. If it is another sensor, "
            "give it another name under [names] there."
        )


class Schema:
    """A model's inputs in order: the series first, then the static features."""

    def __init__(self, inputs: Iterable[Sensor], lookalikes: Iterable[str] = ()) -> None:
        self._lookalikes = frozenset(map(name_key, lookalikes))
        self.inputs = tuple(sorted(inputs, key=lambda sensor: sensor.static))
        self.names = [sensor.name for sensor in self.inputs]
        self.series = tuple(sensor for sensor in self.inputs if not sensor.static)
        self.static = self.inputs[len(self.series) :]
        self.merges = ["last" if sensor.static else sensor.merge for sensor in self.inputs]
        self.merge_rules = np.array([get_args(Merge).index(rule) for rule in self.merges])
        self.healthiest = [sensor.healthiest for sensor in self.inputs]
        self.follows_latest = [bool(s.worse) and s.merge == "mean" for s in self.inputs]
        """Whether each input's value in a step follows its latest and worst readings too."""
        self.vital_signs = list(dict.fromkeys(s.vital_sign for s in self.series if s.vital_sign))
        self.vital_sensors = [n for n, sensor in enumerate(self.inputs) if sensor.vital_sign]
        self.crisis_limits = [_crisis_limits(sensor) for sensor in self.inputs]
        self._exact = {name: position for position, name in enumerate(self.names)}
        aliases = self._positions(lambda sensor: sensor.aliases)
        names = {name_key(name): position for name, position in self._exact.items()}
        self._words = aliases | names
        # What the model itself says comes later, and so outranks the package's codes.
        self._index = self._positions(Sensor.all_codes)
        self._index |= self._positions(lambda sensor: (*sensor.aliases, *sensor.codes)) | names

    def _positions(self, names_of: Callable[[Sensor], Iterable[str]]) -> dict[str, int]:
        return {
            name_key(name): position
            for position, sensor in enumerate(self.inputs)
            for name in names_of(sensor)
        }

    def find(self, name: str) -> Match | None:
        """The input that a name, an alias or a code stands for, with any unit that it states."""
        if name in self._exact:
            return Match(self._exact[name], "")
        for base, unit in ((name, ""), split_unit(name)):
            if name_key(base) in self._index:
                return Match(self._index[name_key(base)], unit)
        words = re.split(r"[\s_]+", name.strip())
        for count in (1, 2):  # as in "temp_f" or "glucose_mg_dl"
            position = self._index.get(name_key("".join(words[:-count])))
            unit = "/".join(words[-count:])
            if position is not None and self.inputs[position].knows_unit(unit):
                return Match(position, unit)
        return None

    def sensor_named(self, name: str) -> Sensor | None:
        """The input that `find` finds."""
        found = self.find(name)
        return self.inputs[found.position] if found else None

    def is_lookalike(self, name: str) -> bool:
        """Whether the name resembles an input's, and is known to be something else."""
        return name_key(name) in self._lookalikes

    def resembling(self, name: str) -> Sensor | None:
        """The input of which an unknown `name` looks like a misspelling."""
        key = name_key(split_unit(name)[0])
        if not re.search(r"[^\W\d]", key) or re.search(r"\d{4}", key):  # a code is no misspelling
            return None
        close = difflib.get_close_matches(
            key, self._words, n=1, cutoff=0.85 if len(key) > 6 else 0.8
        )
        close += [known for known in self._words if len(known) > 3 and sorted(known) == sorted(key)]
        return self.inputs[self._index[close[0]]] if close else None


def with_order_of(known: Schema, sensor: Sensor) -> Sensor:
    """The sensor with the order of its namesake in the same unit, unless it has its own."""
    namesake = known.sensor_named(sensor.name)
    if not namesake or sensor.static:
        return sensor
    has_its_own = sensor.worse or sensor.normal not in (None, namesake.normal)
    if has_its_own or unit_key(sensor.unit) != unit_key(namesake.unit):
        return sensor
    order = ("normal", "worse", "critical", "vital_sign")
    return msgspec.structs.replace(sensor, **{name: getattr(namesake, name) for name in order})


def _factor_and_offset(rule: Rule) -> tuple[float, float]:
    return rule if isinstance(rule, tuple) else (rule, 0.0)


def _crisis_limits(sensor: Sensor) -> tuple[float, float]:
    """A vital sign's low and high critical limits, rounded as readings are; else infinite."""
    limits = sensor.critical if sensor.vital_sign else {}
    return (
        float(np.float32(limits.get("low", -math.inf))),
        float(np.float32(limits.get("high", math.inf))),
    )


@functools.lru_cache(maxsize=8192)
def split_unit(name: str) -> tuple[str, str]:
    """A name such as "Temp (°F)" as its two parts; any other with an empty unit."""
    parts = _NAME_AND_UNIT.fullmatch(name.strip()[:200])
    return (parts[1], parts[2]) if parts else (name, "")


@functools.lru_cache(maxsize=8192)
def name_key(name: str) -> str:
    """A name without case and spacing. Signs stay: "CD4+" is not "CD4-", nor "Neut %" "Neut #"."""
    return re.sub(
        r"[\s_\u200b\ufeff]|(?<=\w)[-.,](?=\s*[^\W\d])", "", unicodedata.normalize("NFKC", name)
    ).casefold()


@functools.cache
def icu_schema() -> Schema:
    """The sensors that the package knows by name."""
    return Schema(_packaged_sensors().values())


@functools.cache
def _packaged_sensors() -> dict[str, Sensor]:
    table = tomllib.loads((files(__package__) / "icu.toml").read_text("utf-8"))
    return {
        name: msgspec.convert(
            {"name": name, "codes": CODES.get(name, SensorCodes()).all, **fields}, Sensor
        )
        for name, fields in table.items()
    }


def _packaged_twin(sensor: Sensor) -> Sensor | None:
    """The package's sensor of the same name and unit, whose codes and units hold for this one."""
    packaged = _packaged_sensors().get(sensor.name)
    return packaged if packaged and unit_key(packaged.unit) == unit_key(sensor.unit) else None


@functools.cache
def _packaged_rules(name: str) -> dict[str, Rule]:
    """By `unit_key`, how each unit that one of the package's sensors can be stated in converts."""
    sensor = _packaged_sensors()[name]
    listed = {sensor.unit: 1.0, **sensor.other_units, **STATED_UNITS.get(name, {})}
    rules = {unit_key(unit): rule for unit, rule in listed.items()}
    for key, rule in list(rules.items()):
        factor, offset = _factor_and_offset(rule)
        for other, size in same_dimension(key).items():
            rules.setdefault(other, (size * factor, offset))
    return rules
