"""The words of vocabulary.toml, keyed as `name_key` keys them."""

import re
import tomllib
from importlib.resources import files

from ..facts import Revision
from ..schema.sensors import name_key

_WORDS = tomllib.loads((files(__package__) / "vocabulary.toml").read_text("utf-8"))


def _meanings(section: str) -> dict[str, str]:
    return {name_key(word): meaning for meaning, words in _WORDS[section].items() for word in words}


MISSING = frozenset(map(name_key, _WORDS["missing"]))
NONE = frozenset(_WORDS["none"])
TOTALS = frozenset(_WORDS["totals"])
FLAGS = frozenset(_WORDS["flags"])
UNCLEAR = frozenset(map(name_key, _WORDS["unclear"]))
BLOOD = frozenset(map(name_key, _WORDS["blood"]))
VENOUS = frozenset(map(name_key, _WORDS["venous"]))
ARTERIAL = frozenset(_WORDS["arterial"])
GENERIC_CODES = frozenset(code for codes in _WORDS["generic_codes"].values() for code in codes)
GENERIC_PRESSURES = frozenset(_WORDS["generic_codes"]["pressure"])
PRESSURE_PANELS = frozenset(_WORDS["pressures"]["panels"])
ALL_ROLES = frozenset(_WORDS["columns"])
ROLES = {
    name_key(name): (role, tier)
    for role, tiers in _WORDS["columns"].items()
    for tier, names in enumerate(tiers)
    for name in names
}
TIME_UNITS = _meanings("time_units")
PAIRS = {name: sensors.split() for name, sensors in _meanings("pairs").items()}
REVISIONS = {word: Revision[name.upper()] for word, name in _meanings("revisions").items()}
SPLIT_NAMES = _meanings("splits")
_DEATHS = frozenset(map(name_key, _WORDS["labels"]["deaths"]))
LABEL_NAMES = frozenset(map(name_key, _WORDS["labels"]["names"])) | _DEATHS
RECORDED = "recorded"
"""The value of an event that has none. It is a word, so that no sensor can take it for a number."""
YES_OR_NO = dict.fromkeys(_WORDS["labels"]["no"], 0.0) | dict.fromkeys(_WORDS["labels"]["yes"], 1.0)


def same_outcome(first: str, second: str) -> bool:
    """Whether two names of labels mean the same, as "death" and "mortality" do."""
    keys = {name_key(first), name_key(second)}
    return len(keys) == 1 or keys <= _DEATHS


def is_intensive_care(ward: str) -> bool:
    """Whether a ward's name shows that it is an intensive care unit, as "MICU2" does."""
    words = re.findall(r"[^\W\d_]+", ward.casefold())
    wards = _WORDS["intensive_care"]
    if any(word in wards["never"] for word in words):
        return False
    return any(word in wards["words"] for word in words) or any(
        part in " ".join(words) for part in wards["parts"]
    )


def is_score(column: str) -> bool:
    """Whether a column is named after a clinical score, such as SOFA."""
    return name_key(column).startswith(tuple(_WORDS["labels"]["scores"]))
