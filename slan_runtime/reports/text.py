"""Escape users' text, so that neither a terminal nor a spreadsheet acts on it."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"^(\s*[=+\-@])")


def printable(text: str) -> str:
    """Replace control characters with their escape sequences."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert(text: str) -> str:
    """Escape a CSV cell: text that a spreadsheet would run as a formula gets an apostrophe."""
    return _FORMULA.sub(r"'\1", printable(text))
