"""The spellings and sizes of units, as units.toml gives them."""

import functools
import re
import tomllib
import unicodedata
from importlib.resources import files

import msgspec

Rule = float | tuple[float, float]
"""The factor, or the (factor, offset), that takes one unit to another."""

NOT_STATED = "(not stated)"
"""Stands for the unit of a value that has none, where none may be assumed."""
AS = " as "
"""Joins a unit to what was weighed, if that is not the sensor's substance: "mg/dL as urea"."""

_ANNOTATION = re.compile(r"\{[^{}]*\}")
_INVERSE = re.compile(r"(?:^|\.)([a-z]+)-1$")
# Normalisation turns 10⁹ into 109, so the usual exponents need no sign.
_POWER_OF_TEN = re.compile(r"[x×*]?10(?:\^|\*\*?|e\+?|(?=(?:3|6|9|12)\D*$))(\d{1,2})(?:cells)?")


class _Units(msgspec.Struct, forbid_unknown_fields=True):
    spellings: dict[str, list[str]]
    terms: dict[str, list[str]]
    per_litre: dict[str, int]
    with_case: dict[str, str]
    sizes: dict[str, dict[str, float]]
    stated: dict[str, dict[str, Rule]]


_UNITS = msgspec.convert(
    tomllib.loads((files(__package__) / "units.toml").read_text("utf-8")), _Units
)
_SPELLINGS = {other: unit for unit, others in _UNITS.spellings.items() for other in others}
_TERMS = {other: term for term, others in _UNITS.terms.items() for other in others}
STATED_UNITS = _UNITS.stated
"""By sensor, the units that a value is never suspected of having, but may state."""


@functools.lru_cache(maxsize=1024)
def unit_key(unit: str) -> str:
    """One spelling for all the ways in which a unit is written.

    >>> unit_key("x10E3/uL"), unit_key("{H.B.}/min"), unit_key("[IU]/L")
    ('10^9/l', '/min', 'u/l')
    """
    amount, _, substance = unit.partition(AS)
    key = _spell(amount)
    # Only a mass depends on what was weighed.
    return f"{key}{AS}{substance}" if substance and not _counts_particles(key) else key


def possible_keys(unit: str) -> list[str]:
    """The keys that a unit may have: the one that its case suggests, then that of any case."""
    with_case = _UNITS.with_case.get(unit.strip())
    return [unit_key(with_case), unit_key(unit)] if with_case else [unit_key(unit)]


def is_molar(unit: str) -> bool:
    """Whether a unit is a concentration in moles or in equivalents."""
    return any(map(_counts_particles, possible_keys(unit)))


def same_dimension(key: str) -> dict[str, float]:
    """The keys of the units that differ from this one only in size, with their sizes in it."""
    for sizes in _UNITS.sizes.values():
        if key in sizes:
            return {other: size / sizes[key] for other, size in sizes.items()}
    return {}


def _counts_particles(key: str) -> bool:
    return key.endswith(("mol/l", "eq/l"))


def _spell(unit: str) -> str:
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold().replace("μ", "u")
    text = re.sub(r"[\s\[\]]", "", re.sub(r"\bper\s", "/", text))
    if _ANNOTATION.fullmatch(text):
        # UCUM makes this the number 1, but a sender of {percent} does not mean that.
        word = text.strip("{}")
        return word if word in _UNITS.spellings else _SPELLINGS.get(word, _SPELLINGS["1"])
    text = _INVERSE.sub(r"/\1", _ANNOTATION.sub("", text)) or text
    if text.count("/") == 1:
        text = _spell_ratio(*(_TERMS.get(term, term) for term in text.split("/")))
    return _SPELLINGS.get(text, text)


def _spell_ratio(numerator: str, denominator: str) -> str:
    """The ratio, with a count in any volume written as a power of ten per litre."""
    power = _POWER_OF_TEN.fullmatch(numerator)
    if denominator in _UNITS.per_litre and (power or not numerator):
        exponent = int(power[1]) if power else 0
        return f"10^{exponent + _UNITS.per_litre[denominator]}/l"
    return f"{numerator}/{denominator}"
