"""The words of vocabulary.toml, keyed as `name_key` keys them."""

import tomllib
from importlib.resources import files

from ..schema.sensors import name_key
from ..timeline.measurements import Revision
from ..timeline.splits import Split

_WORDS = tomllib.loads((files(__package__) / "vocabulary.toml").read_text("utf-8"))


def _meanings(section: str) -> dict[str, str]:
    return {name_key(word): meaning for meaning, words in _WORDS[section].items() for word in words}


MISSING = frozenset(_WORDS["missing"])
ROLES = _meanings("columns")
FALLBACK_ROLES = _meanings("fallback_columns")
REVISIONS = {word: Revision[name.upper()] for word, name in _meanings("revisions").items()}
SPLITS = {word: Split[name.upper()] for word, name in _meanings("splits").items()}
LABEL_NAMES = frozenset(map(name_key, _WORDS["labels"]["names"]))
LABEL_VALUES = dict.fromkeys(_WORDS["labels"]["no"], 0.0) | dict.fromkeys(
    _WORDS["labels"]["yes"], 1.0
)


def is_score(column: str) -> bool:
    return name_key(column).startswith(tuple(_WORDS["labels"]["scores"]))
