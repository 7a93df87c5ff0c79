"""Users' text, made to stay text in a terminal or a spreadsheet."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"^(\s*[=+\-@])")


def printable(text: str) -> str:
    """With the characters spelt out that a terminal would act on."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert(text: str) -> str:
    """For CSV: what a spreadsheet would run as a formula gets a leading apostrophe."""
    return _FORMULA.sub(r"'\1", printable(text))
