"""The syntax of HL7 version 2: bytes to segments, fields and components."""

import functools
import re
from typing import NamedTuple

from ...errors import SlanError

_BATCH_SEGMENTS = ("FHS", "BHS", "BTS", "FTS")
_FEWEST_COMPONENTS = 6
_LONGEST_REMEMBERED = 200
_CHARACTER_SET = re.compile(rb"MSH(.)(?:(?:(?!\1)[^\r\n])*\1){16}8859/(\d{1,2})", re.DOTALL)
"""Finds the part of ISO 8859 that MSH-18 names."""


Repeats = tuple[tuple[str, ...], ...]


class Unsupported(SlanError):
    """The message is not one that is read here."""


class Separators(NamedTuple):
    """The five characters that follow MSH."""

    field: str = "|"
    component: str = "^"
    repeat: str = "~"
    escape: str = "\\"
    subcomponent: str = "&"

    def escape_letters(self) -> dict[str, str]:
        """The letter that stands for each separator in an escape sequence."""
        return dict(zip(self, "FSRET", strict=True))


class Segment:
    """One line of a message. What it lacks reads as empty text."""

    def __init__(self, line: str, separators: Separators) -> None:
        self._separators = separators
        self._fields = line.split(separators.field)
        self.name = self._fields[0]
        if self.name == "MSH":  # whose first field is the separator itself
            self._fields.insert(1, separators.field)

    def __getitem__(self, field: int) -> str:
        """A field's first component."""
        raw = self._fields[field] if field < len(self._fields) else ""
        if not raw or raw.isalnum():
            return raw
        first_repeat = raw.partition(self._separators.repeat)[0]
        return _text(first_repeat.partition(self._separators.component)[0], self._separators)

    def raw(self, field: int) -> str:
        """A field as it was sent."""
        return self._fields[field] if field < len(self._fields) else ""

    def repeats(self, field: int) -> Repeats:
        """The components of each of a field's repeats, padded to at least six."""
        return _split_field(self.raw(field), self._separators)

    def components(self, field: int) -> tuple[str, ...]:
        """Those of a field's first repeat."""
        return _split_field(self.raw(field), self._separators)[0]

    def subcomponents(self, field: int, repeat: int, component: int) -> list[str]:
        """At least two. Repeats count from 0, and components from 1 as the standard's do."""
        chosen = self.raw(field).split(self._separators.repeat)[repeat]
        components = chosen.split(self._separators.component)
        raw = components[component - 1] if component <= len(components) else ""
        parts = raw.split(self._separators.subcomponent)
        return [*(_text(part, self._separators) for part in parts), ""]


NO_SEGMENT = Segment("", Separators())


def split(content: bytes, encoding: str | None) -> list[list[Segment]]:
    """Each message's segments. They are in the character set of MSH-18, or else in `encoding`."""
    messages: list[list[Segment]] = []
    separators = Separators()
    for line in _lines(content, encoding):
        if line.startswith("MSH"):
            marks = line[3:8]
            if len(set(marks)) < len(Separators._fields) or any(map(str.isalnum, marks)):
                raise Unsupported("MSH does not state its separators, as in MSH|^~\\&|.")
            separators = Separators(*marks)
            messages.append([])
        if line and line[:3] not in _BATCH_SEGMENTS:
            if not messages:
                raise Unsupported("This is not HL7 v2, which starts with MSH.")
            messages[-1].append(Segment(line, separators))
    if not messages:
        raise Unsupported("There is no HL7 message.")
    return messages


def _split_field(raw: str, separators: Separators) -> Repeats:
    split_it = _split_short_field if len(raw) <= _LONGEST_REMEMBERED else _split_any_field
    return split_it(raw, separators)


def _split_any_field(raw: str, separators: Separators) -> Repeats:
    padding = [""] * (_FEWEST_COMPONENTS - 1)
    return tuple(
        (*(_text(part, separators) for part in repeat.split(separators.component)), *padding)
        for repeat in raw.split(separators.repeat)
    )


# A feed sends the same few codes and units again and again.
_split_short_field = functools.lru_cache(maxsize=2048)(_split_any_field)


def _text(component: str, separators: Separators) -> str:
    """A component's first subcomponent, unescaped."""
    text = component.partition(separators.subcomponent)[0].strip()
    if separators.escape in text:
        meanings = {letter: mark for mark, letter in separators.escape_letters().items()}
        escape = re.escape(separators.escape)
        text = re.sub(f"{escape}([FSRET]){escape}", lambda found: meanings[found[1]], text)
    return "" if text == '""' else text


def _lines(content: bytes, encoding: str | None) -> list[str]:
    lines: list[str] = []
    for part in re.split(rb"[\r\n\x0b](?=MSH)", content):
        stated = _CHARACTER_SET.match(part)
        codec = f"iso8859-{int(stated[2])}" if stated else encoding or "utf-8"
        try:  # Names are not read, so a stray byte in one does no harm.
            text = part.decode(codec, "backslashreplace")
        except LookupError:
            raise Unsupported(f"MSH-18 names {codec}, which does not exist.") from None
        lines += map(str.strip, re.split("[\r\n\x0b\x1c\ufeff]+", text))
    return lines
