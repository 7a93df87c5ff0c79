"""From what a site calls a value to the sensor and unit that a model knows it by."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import SlanError
from ..ingest_report import listing
from ..parsing.numbers import number, number_and_unit, word
from ..parsing.vocabulary import ARTERIAL, BLOOD, GENERIC_PRESSURES, PAIRS, PRESSURE_PANELS, VENOUS
from ..schema.sensors import Schema, Sensor, icu_schema, name_key, split_unit
from .site import Meaning, Site

IGNORED = "(ignored) "
"""Put before a name that is known to be no input, whatever it resembles."""
MDC = "MDC:"
"""Put before a monitor's numeric code, which a site's own numbers could otherwise be taken for."""
_LOINC = re.compile(r"\d{1,7}-\d")
_PAIR = re.compile(r"([^/()]*)/([^/()]*?)\s*(?:\((.*)\))?\s*(?:mm ?Hg)?", re.IGNORECASE)


class Label(NamedTuple):
    """How a row says what its value is."""

    code: str
    name: str
    specimen: str
    unit: str

    def __str__(self) -> str:
        return "|".join(self)


class SensorMapper:
    """A code outranks a name, and the site file outranks the package."""

    def __init__(self, site: Site, known: Schema) -> None:
        self._site, self.known = site, known
        self._units = {self.sensor(sensor): unit for sensor, unit in site.units.items()}
        self._mapped = {self.sensor(meaning.sensor) for meaning in site.meanings.values()}
        self._categories = {
            (self.sensor(sensor), name_key(local)): category
            for sensor, words in site.categories.items()
            for local, category in words.items()
        }
        self._covered: defaultdict[str, set[str]] = defaultdict(set)
        self.read_as: dict[str, str] = {}
        """Each name so far that was taken for a known sensor's, without the site file."""

    def __call__(self, label: Label, *, guess: bool = True) -> tuple[str, str]:
        """The name and the unit to read the row under."""
        site, (name, named_unit) = self._site, split_unit(label.name)
        keys = [
            name_key(key)
            for key in (label.code, f"{label.name}|{label.specimen}", label.name, name)
            if key
        ]
        for key in keys:
            if key in site.ignored:
                return IGNORED + (label.name or label.code), ""
            if meaning := site.meanings.get(key):
                return self._with_unit(
                    meaning, label.unit or (named_unit if key == keys[-1] else "")
                )
            if key == name_key(label.code) and self.known.find(label.code):
                return self.coded([label.code], label.specimen or "blood", label.unit)
        if not label.name:
            return label.code, site.spelling(label.unit)

        found = self.known.find(label.name)
        sensor = self.known.inputs[found[0]] if found else None
        if sensor and label.code and sensor.name in self._mapped:
            # The site has listed this sensor's codes, and this is none of them.
            return IGNORED + f"{label.name} {label.code}", ""
        if sensor and sensor.blood and name_key(label.specimen) not in BLOOD:
            raise SlanError(
                f"{label.name!r} is from {label.specimen} here, and not from blood. In the --site "
                f'file, add "{label.name}|{label.specimen}" to ignore, or map it under [names].'
            )
        # A stream never shows all the codes that a name covers.
        if sensor and label.code and (not guess or (_LOINC.fullmatch(label.code) and sensor.codes)):
            raise SlanError(
                f"{label.name!r} has the code {label.code}, which is not one of the "
                f"model's for {sensor.name}. In the --site file, add the code to "
                "ignore, or map it under [names]."
            )
        if sensor:
            self.read_as[label.name] = sensor.name
        specimen = "" if name_key(label.specimen) in BLOOD else label.specimen
        self._covered[sensor.name if sensor else label.name].add(f"{label.code} {specimen}".strip())
        if found and found[1] and not label.unit:
            return self._with_unit(Meaning(self.known.names[found[0]]), found[1])
        return self._with_unit(Meaning(label.name), label.unit)

    def coded(
        self, codes: Sequence[str], specimen: str, unit: str, panel: Sequence[str] = ()
    ) -> tuple[str, str]:
        """As a call, for a message's value. Codes alone decide, since displays are free text."""
        site, codes = self._site, _most_exact(codes, panel)
        for code in codes:
            for key in map(name_key, (f"{code}|{specimen}", code, code.removeprefix(MDC))):
                if key in site.ignored:
                    return IGNORED + code, ""
                if meaning := site.meanings.get(key):
                    return self._with_unit(meaning, unit)
        for code, schema in itertools.product(codes, (self.known, icu_schema())):
            if found := schema.find(code):
                sensor = schema.inputs[found[0]]
                if not _is_right_specimen(sensor, code, name_key(specimen)):
                    return f"{IGNORED}{code}|{specimen}".rstrip("|"), ""
                return self._with_unit(Meaning(sensor.name), unit or found[1])
        return next(iter(codes), ""), site.spelling(unit)

    def standard(self, name: str) -> str:
        """The sensor's own name, if it is known."""
        found = self.known.find(name)
        return self.known.names[found[0]] if found and not found[1] else name

    def knows(self, column: str) -> bool:
        return (
            bool(self.known.find(column))
            or name_key(column) in self._site.meanings
            or name_key(column) in PAIRS
        )

    def category(self, name: str, word: str) -> str:
        return (
            self._categories.get((self.sensor(name), name_key(word)), word)
            if self._categories
            else word
        )

    def require_known_targets(self, schema: Schema) -> None:
        """A misspelt sensor, unit or category in the site file would cost readings later."""
        site = self._site
        units = [*site.units.items(), *((m.sensor, m.unit) for m in site.meanings.values())]
        for name in (*site.categories, *(name for name, _ in units)):
            if not (_definitions(name, schema) or name_key(name) in PAIRS.keys() | site.ignored):
                raise SlanError(
                    f"The --site file names {name!r}, which is no input of the model; "
                    "correct it, or add it to ignore."
                )
        for name, unit in units:
            known = _definitions(name, schema)
            if unit and known and not any(sensor.knows_unit(unit) for sensor in known):
                raise SlanError(
                    f"The --site file gives {name} in {unit!r}; use one of: "
                    f"{listing([known[0].unit or 'no unit', *known[0].other_units])}."
                )
        for name, words in site.categories.items():
            # A user's own sensor may have a category that its training patients lacked.
            known = _definitions(name, schema) if icu_schema().find(name) else []
            for own in words.values():
                is_word = number(own)[1] and not number_and_unit(own)
                if is_word and known and all(math.isnan(sensor.number(own)) for sensor in known):
                    raise SlanError(
                        f"The --site file gives {name} the category {own!r}; it takes: "
                        f"{known[0].valid_values()}."
                    )

    def require_one_meaning(self, schema: Schema) -> None:
        for name, kinds in self._covered.items():
            if len(kinds - {""}) > 1 and schema.find(name):
                raise SlanError(
                    f"The name {name!r} covers several codes or specimens "
                    f"({listing(sorted(kinds - {''}))}); map the right ones under "
                    "[names] in the --site file."
                )

    def _with_unit(self, meaning: Meaning, stated: str) -> tuple[str, str]:
        unit = meaning.unit or self._site.spelling(stated)
        return meaning.sensor, unit or self._units.get(self.sensor(meaning.sensor), "")

    def sensor(self, name: str) -> str:
        found = self.known.find(name)
        return self.known.inputs[found[0]].name if found else name_key(name)


def _definitions(name: str, schema: Schema) -> list[Sensor]:
    """The model's and the package's, since one site file serves any model."""
    return [own.inputs[found[0]] for own in (schema, icu_schema()) if (found := own.find(name))]


def _most_exact(codes: Sequence[str], panel: Sequence[str]) -> Sequence[str]:
    """Without a generic pressure that something else may place in the lung or the heart."""
    if GENERIC_PRESSURES.isdisjoint(codes):
        return codes
    others = [code for code in codes if code not in GENERIC_PRESSURES]
    if any(map(_is_standard, others)):
        return others
    if (standard := [*filter(_is_standard, panel)]) and PRESSURE_PANELS.isdisjoint(standard):
        return [f"{standard[0]}/{code}" for code in codes]
    return codes


def _is_standard(code: str) -> bool:
    return code.startswith(MDC) or bool(_LOINC.fullmatch(code))


def _is_right_specimen(sensor: Sensor, code: str, specimen: str) -> bool:
    """A standard code says that it is blood, though not always which. A local one says nothing."""
    if any(own in specimen for own in VENOUS):
        return sensor.name not in ARTERIAL
    return not sensor.blood or code in sensor.codes or specimen in BLOOD - {""}


def part_of(sent: str, number: int) -> str:
    """Tells the values of one pair apart."""
    return f"{sent}#{number}" if number else sent


def split_pair(name: str, cell: Any) -> list[tuple[str, str]] | None:
    """The sensors and values of a pressure such as NIBP = "118/64 (82)"; None for other names."""
    base, unit = split_unit(name)
    if not (sensors := PAIRS.get(name_key(base))):
        return None
    text = word(cell)
    if not (parts := _PAIR.fullmatch(text[:100])) and any(map(str.isdigit, text)):
        raise SlanError(
            f"{name} = {text!r} is not a pair such as 118/64; correct it, or name its sensor."
        )
    values = parts.groups() if parts else (text,) * 3
    return [
        (f"{s} ({unit})" if unit else s, v)
        for s, v in zip(sensors, values, strict=True)
        if v is not None
    ]
