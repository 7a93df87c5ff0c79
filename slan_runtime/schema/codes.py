"""The standard codes of codes.toml, and what they say about a value's unit."""

import re
import tomllib
from collections.abc import Sequence
from importlib.resources import files

import msgspec

from .units import AS, NOT_STATED, is_molar

MDC = "MDC:"
"""Put before a monitor's numeric code, which a site's own numbers could otherwise be taken for."""
LOINC = re.compile(r"\d{1,7}-\d")


class _Concentration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    unit: str = ""
    codes: tuple[str, ...] = ()


class _Substance(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    codes: tuple[str, ...] = ()


class SensorCodes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One sensor's entry in codes.toml, which explains the fields."""

    codes: tuple[str, ...] = ()
    mass: _Concentration = _Concentration()
    molar: _Concentration = _Concentration()
    needs_unit: tuple[str, ...] = ()
    substance: _Substance = _Substance()

    @property
    def all(self) -> tuple[str, ...]:
        """Every code of the sensor."""
        return (*self.codes, *self.mass.codes, *self.molar.codes, *self.needs_unit)

    def unit(self, codes: Sequence[str], sensor_unit: str, stated: str, default: str = "") -> str:
        """The unit of a value that has these codes; empty if a bare value would have none either.

        `stated` is the value's unit, if any, and `default` the site's for values that have none.
        """
        unit = stated or self._unstated_unit(set(codes), sensor_unit, default)
        if unit and AS not in unit and not set(codes).isdisjoint(self.substance.codes):
            return f"{unit}{AS}{self.substance.name}"
        return unit

    def _unstated_unit(self, codes: set[str], sensor_unit: str, default: str) -> str:
        if not codes.isdisjoint(self.needs_unit) and codes.isdisjoint(self.molar.codes):
            return default or NOT_STATED
        kinds = [kind for kind in (self.mass, self.molar) if not codes.isdisjoint(kind.codes)]
        if not kinds:
            return default
        if len(kinds) > 1:
            return default or NOT_STATED
        usual = kinds[0].unit
        if default and is_molar(default) == is_molar(usual):
            return default
        # A value of the sensor's kind stays bare, so that an impossible one is still doubted.
        return default if is_molar(usual) == is_molar(sensor_unit) else usual


CODES = msgspec.convert(
    tomllib.loads((files(__package__) / "codes.toml").read_text("utf-8")), dict[str, SensorCodes]
)
"""By the sensor's name."""


def is_standard(code: str) -> bool:
    """Whether a code is from LOINC or MDC, and so means the same at every site."""
    return code.startswith(MDC) or bool(LOINC.fullmatch(code))
