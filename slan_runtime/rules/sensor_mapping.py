"""From what a source calls a value to the sensor and unit that a model knows it by.

A code outranks a name, and the site file outranks the package.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import SlanError
from ..ingest_report import listing
from ..parsing.numbers import word
from ..parsing.vocabulary import (
    ARTERIAL,
    BLOOD,
    GENERIC_CODES,
    GENERIC_PRESSURES,
    PAIRS,
    PRESSURE_PANELS,
    UNCLEAR,
    VENOUS,
)
from ..schema.codes import LOINC, MDC, is_standard
from ..schema.sensors import Schema, Sensor, icu_schema, name_key, split_unit
from .site import Meaning, Site

IGNORED = "(ignored) "
"""Put before a name that is known to be no input, whatever it resembles."""
_PAIR = re.compile(r"([^/()]*)/([^/()]*?)\s*(?:\((.*)\))?\s*(?:mm ?Hg)?", re.IGNORECASE)


class Label(NamedTuple):
    """How a row says what its value is."""

    code: str = ""
    name: str = ""
    specimen: str = ""
    unit: str = ""

    def __str__(self) -> str:
        return "|".join(self)


class Mapped(NamedTuple):
    """The name and the unit under which a value is read."""

    name: str
    unit: str = ""


class SensorMapper:
    """Maps the labels of one site's data to the sensors of the `known` schema."""

    def __init__(self, site: Site, known: Schema) -> None:
        self.site = site
        self.known = known
        self.read_as: dict[str, str] = {}
        """Each name so far that was taken for a known sensor's, without the site file."""
        self._default_units = {self.sensor_key(name): unit for name, unit in site.units.items()}
        self._mapped_by_site = {self.sensor_key(each.sensor) for each in site.meanings.values()}
        self._categories = {
            (self.sensor_key(sensor), name_key(local)): category
            for sensor, words in site.categories.items()
            for local, category in words.items()
        }
        self._codes_under_name: defaultdict[str, set[str]] = defaultdict(set)

    def map_label(self, label: Label, *, whole_input: bool = True) -> Mapped:
        """Map a table's code, name, specimen and unit to a sensor and unit.

        `whole_input` is false for a part of a stream, which never shows all of a name's codes.
        """
        bare_name, unit_in_name = split_unit(label.name)
        for text in (label.code, f"{label.name}|{label.specimen}", label.name, bare_name):
            if not text:
                continue
            key = name_key(text)
            if key in self.site.ignored:
                return Mapped(IGNORED + (label.name or label.code))
            if meaning := self.site.meanings.get(key):
                stated = label.unit or (unit_in_name if key == name_key(bare_name) else "")
                return self._with_unit(meaning, stated, [label.code, bare_name])
            if key == name_key(label.code) and (sensor := self.known.sensor_named(label.code)):
                # Brackets after a name may hold something other than a unit.
                stated = label.unit or (unit_in_name if sensor.knows_unit(unit_in_name) else "")
                return self.map_codes([label.code], label.specimen or "blood", stated)
        if not label.name:
            return Mapped(label.code, self.site.spelling(label.unit))
        return self._map_name(label, whole_input)

    def map_codes(
        self, codes: Sequence[str], specimen: str, unit: str, panel: Sequence[str] = ()
    ) -> Mapped:
        """Map a coded HL7 or FHIR value to its sensor and unit. Display texts play no part."""
        codes = _most_exact(codes, panel)
        for code in codes:
            for key in map(name_key, (f"{code}|{specimen}", code, code.removeprefix(MDC))):
                if key in self.site.ignored:
                    return Mapped(IGNORED + code)
                if meaning := self.site.meanings.get(key):
                    return self._with_unit(meaning, unit, codes)
        has_exact_code = any(map(_is_exact, codes))
        standard_first = sorted(codes, key=lambda code: not is_standard(code))
        for code, schema in itertools.product(standard_first, (self.known, icu_schema())):
            found = schema.find(code)
            if found is None:
                continue
            sensor = schema.inputs[found.position]
            its_codes = sensor.all_codes()
            if has_exact_code and its_codes and not is_standard(code) and code not in its_codes:
                # A local code spells the sensor's name, but the standard one says otherwise.
                return Mapped(IGNORED + " ".join(codes))
            if not _is_right_specimen(sensor, code, name_key(specimen)):
                return Mapped(f"{IGNORED}{code}|{specimen}".rstrip("|"))
            return self._with_unit(Meaning(sensor.name), unit or found.unit, codes)
        return Mapped(next(iter(codes), ""), self.site.spelling(unit))

    def standard_name(self, name: str) -> str:
        """The sensor's own name, if this is one of its aliases."""
        found = self.known.find(name)
        return self.known.names[found.position] if found and not found.unit else name

    def sensor_key(self, name: str) -> str:
        """A key that all names of one sensor share."""
        sensor = self.known.sensor_named(name)
        return sensor.name if sensor else name_key(name)

    def knows(self, name: str) -> bool:
        """Whether the name stands for a sensor, or for a pair of pressures."""
        key = name_key(name)
        return bool(self.known.find(name)) or key in self.site.meanings or key in PAIRS

    def category(self, name: str, local_word: str) -> str:
        """The site's translation of a word that the named sensor reads; else that word."""
        if not self._categories:
            return local_word
        return self._categories.get((self.sensor_key(name), name_key(local_word)), local_word)

    def require_one_meaning(self, schema: Schema) -> None:
        """Refuse an input's name that has come with several codes or specimens."""
        for name, codes in self._codes_under_name.items():
            if len(codes) > 1 and schema.find(name):
                raise SlanError(
                    f"The name {name!r} covers several codes or specimens "
                    f"({listing(sorted(codes))}); map the right ones under [names] in the --site "
                    "file."
                )

    def _map_name(self, label: Label, whole_input: bool) -> Mapped:
        """For a label whose code, if it has one, neither the site nor the package knows."""
        sensor = self.known.sensor_named(label.name)
        if sensor and label.code and sensor.name in self._mapped_by_site:
            # The site has listed this sensor's codes, and this is none of them.
            return Mapped(f"{IGNORED}{label.name} {label.code}")
        if sensor:
            _require_same_test(label, sensor, whole_input)
            self.read_as[label.name] = sensor.name
        specimen = "" if name_key(label.specimen) in BLOOD else label.specimen
        if code := f"{label.code} {specimen}".strip():
            self._codes_under_name[sensor.name if sensor else label.name].add(code)
        found = self.known.find(label.name)
        bare_name, _ = split_unit(label.name)  # which may itself be a code
        if found and found.unit and not label.unit:
            meaning = Meaning(self.known.names[found.position])
            return self._with_unit(meaning, found.unit, [bare_name])
        return self._with_unit(Meaning(label.name), label.unit, [bare_name])

    def _with_unit(self, meaning: Meaning, stated: str, codes: Sequence[str]) -> Mapped:
        """Choose among the site's unit for the name, the stated one, the codes' and a default."""
        stated = meaning.unit or self.site.spelling(stated)
        default = self._default_units.get(self.sensor_key(meaning.sensor), "")
        sensor = self.known.sensor_named(meaning.sensor)
        unit = sensor.unit_under(codes, stated, default) if sensor else stated or default
        return Mapped(meaning.sensor, unit)


@functools.lru_cache(maxsize=4096)
def refuse_near_miss(schema: Schema, name: str) -> None:
    """Refuse a name that is no input but may be meant as one, since its values would be lost."""
    if name.startswith(IGNORED) or schema.is_lookalike(name) or icu_schema().find(name):
        return
    meant = schema.resembling(name)
    if meant or name_key(name) in UNCLEAR:
        raise SlanError(
            f"{name!r} is no name of an input, but may mean {meant.name if meant else 'one'}. "
            "Correct it or, in the --site file, map it under [names] or add it to ignore."
        )


def split_pair(name: str, cell: Any) -> list[tuple[str, str]] | None:
    """The names and values in a pressure such as NIBP = "118/64 (82)"; None for other names."""
    bare_name, unit = split_unit(name)
    sensors = PAIRS.get(name_key(bare_name))
    if not sensors:
        return None
    text = word(cell)
    parts = _PAIR.fullmatch(text[:100])
    if not parts and any(map(str.isdigit, text)):
        raise SlanError(
            f"{name} = {text!r} is not a pair such as 118/64; correct it, or name its sensor."
        )
    values = parts.groups() if parts else [text] * len(sensors)
    return [
        (f"{sensor} ({unit})" if unit else sensor, value)
        for sensor, value in zip(sensors, values, strict=True)
        if value is not None
    ]


def label_of_part(label: str, position: int) -> str:
    """The label of one value of a pair, which tells it from the others."""
    return f"{label}#{position}" if position else label


def _require_same_test(label: Label, sensor: Sensor, whole_input: bool) -> None:
    """Refuse a sensor's name whose specimen or code shows that it may be another test."""
    if sensor.blood and name_key(label.specimen) not in BLOOD:
        raise SlanError(
            f"{label.name!r} is from {label.specimen} here, and not from blood. In the --site "
            f'file, add "{label.name}|{label.specimen}" to ignore, or map it under [names].'
        )
    is_other_standard_code = LOINC.fullmatch(label.code) and sensor.all_codes()
    if label.code and (is_other_standard_code or not whole_input):
        raise SlanError(
            f"{label.name!r} has the code {label.code}, which is not one of the model's for "
            f"{sensor.name}. In the --site file, add the code to ignore, or map it under [names]."
        )


def _most_exact(codes: Sequence[str], panel: Sequence[str]) -> Sequence[str]:
    """The codes without generic ones that a more exact code, or a pressure's panel, overrules.

    FHIR has every temperature carry the code for body temperature, even that of a ventilator's gas.
    """
    if any(map(_is_exact, codes)):
        return [code for code in codes if code not in GENERIC_CODES]
    standard_panels = list(filter(is_standard, panel))
    is_other_panel = standard_panels and PRESSURE_PANELS.isdisjoint(standard_panels)
    if is_other_panel and not GENERIC_PRESSURES.isdisjoint(codes):
        return [f"{standard_panels[0]}/{code}" for code in codes]
    return codes


def _is_exact(code: str) -> bool:
    return is_standard(code) and code not in GENERIC_CODES


def _is_right_specimen(sensor: Sensor, code: str, specimen: str) -> bool:
    """A standard code says that it is blood, though not always which. A local one says nothing."""
    if any(venous in specimen for venous in VENOUS):
        return sensor.name not in ARTERIAL
    return not sensor.blood or code in sensor.all_codes() or specimen in BLOOD - {""}
