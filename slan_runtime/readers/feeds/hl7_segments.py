"""The syntax of HL7 version 2: bytes to segments, and an acknowledgement to bytes."""

import datetime as dt
import re
import uuid
from typing import Literal

from ...errors import SlanError

Outcome = Literal["A", "E", "R"]
"""Accepted, in error or rejected."""
_MARKS = "|^~\\&"
_ESCAPES = {ord(mark): f"\\{letter}\\" for mark, letter in zip(_MARKS, "FSRET", strict=True)}


class Unsupported(SlanError):
    """The message is not one that is read here."""


class Segment:
    def __init__(self, line: str, marks: str) -> None:
        """`marks` are those of fields, components, repeats, escapes and subcomponents."""
        self._fields, self._marks = line.split(marks[0]), marks
        self.name = self._fields[0]
        if self.name == "MSH":  # whose first field is the separator itself
            self._fields.insert(1, marks[0])

    def raw(self, field: int) -> str:
        return self._fields[field] if field < len(self._fields) else ""

    def repeats(self, field: int) -> list[list[str]]:
        """Each repeat's components, padded to at least six."""
        raw, component, repeat = self.raw(field), self._marks[1], self._marks[2]
        if not raw or raw.isalnum():
            return [[raw, "", "", "", "", ""]]
        return [[*map(self._text, own.split(component)), *[""] * 5] for own in raw.split(repeat)]

    def __getitem__(self, field: int) -> str:
        """The first component."""
        if not (raw := self.raw(field)) or raw.isalnum():
            return raw
        return self._text(raw.partition(self._marks[2])[0].partition(self._marks[1])[0])

    def _text(self, component: str) -> str:
        text, escape = component.partition(self._marks[4])[0].strip(), self._marks[3]
        if escape in text:
            meanings = dict(zip("FSRET", self._marks, strict=True))
            sequence = f"{re.escape(escape)}([FSRET]){re.escape(escape)}"
            text = re.sub(sequence, lambda found: meanings[found[1]], text)
        return "" if text == '""' else text


NO_SEGMENT = Segment("", _MARKS)


def split(content: bytes, encoding: str | None) -> list[list[Segment]]:
    """Each message's segments. Names are not read, so a stray byte in one does no harm."""
    text = content.decode(encoding or "utf-8", "backslashreplace")
    messages = list[list[Segment]]()
    marks = ""
    for line in re.split("[\r\n\x0b\x1c\ufeff]+", text):
        if (line := line.strip()).startswith("MSH"):
            if len(set(marks := line[3:8])) < 5 or any(map(str.isalnum, marks)):
                raise Unsupported("MSH does not state its separators, as in MSH|^~\\&|.")
            messages.append([])
        if line and line[:3] not in ("FHS", "BHS", "BTS", "FTS"):
            if not messages:
                raise Unsupported("This is not HL7 v2, which starts with MSH.")
            messages[-1].append(Segment(line, marks))
    if not messages:
        raise Unsupported("There is no HL7 message.")
    return messages


def acknowledgement(header: Segment | None, outcome: Outcome, text: str = "") -> bytes:
    """It is a commit acknowledgement if only that was asked for."""
    header = header or NO_SEGMENT
    level = "C" if header[15] == "AL" and header[16] != "AL" else "A"

    def echoed(field: int) -> str:
        return "^".join(map(_escaped, header.repeats(field)[0][:6])).rstrip("^")

    now = dt.datetime.now(dt.UTC).strftime("%Y%m%d%H%M%S%z")
    kind = f"ACK^{_escaped(header.repeats(9)[0][1])}^ACK"
    parties, rest = map(echoed, (5, 6, 3, 4)), (echoed(11) or "P", echoed(12) or "2.5")
    segments = [
        "|".join(["MSH", "^~\\&", *parties, now, "", kind, uuid.uuid4().hex[:20], *rest]),
        "|".join(["MSA", level + outcome, echoed(10), *filter(None, [_escaped(text)])]),
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def _escaped(text: str) -> str:
    return re.sub(r"[\x00-\x1f]", " ", text[:400]).translate(_ESCAPES)
