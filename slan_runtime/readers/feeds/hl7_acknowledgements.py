"""The answers to an HL7 version 2 message."""

import datetime as dt
import enum
import re
import uuid

from .hl7_segments import Segment, Separators

_ESCAPES = {ord(mark): f"\\{letter}\\" for mark, letter in Separators().escape_letters().items()}


class Outcome(enum.StrEnum):
    """The second letter of an acknowledgement's code."""

    ACCEPTED = "A"
    ERROR = "E"
    REJECTED = "R"


def requested_acknowledgements(header: Segment, outcome: Outcome, text: str) -> list[bytes]:
    """Those that the message asks for in MSH-15 and MSH-16, in the order to send them.

    With both fields empty, that is one application acknowledgement: the original mode.
    """
    if not header[15] and not header[16]:
        return [acknowledgement(header, f"A{outcome}", text)]
    codes = []
    if _is_wanted(header[15], outcome):
        codes.append(f"C{outcome}")
    # A message that the commit acknowledgement refuses never reaches the application.
    if _is_wanted(header[16], outcome) and (outcome is Outcome.ACCEPTED or not codes):
        codes.append(f"A{outcome}")
    return [acknowledgement(header, code, text) for code in codes]


def acknowledgement(header: Segment, code: str, text: str) -> bytes:
    """An ACK with this code, such as AA, for the message with this MSH segment."""

    def echoed(field: int) -> str:
        return "^".join(map(_escaped, header.components(field)[:6])).rstrip("^")

    _, trigger, *_ = header.components(9)
    msh = [
        "MSH",
        "^~\\&",
        *map(echoed, (5, 6, 3, 4)),  # The receiver is now the sender.
        dt.datetime.now(dt.UTC).strftime("%Y%m%d%H%M%S%z"),
        "",
        f"ACK^{_escaped(trigger)}^ACK",
        uuid.uuid4().hex[:20],
        echoed(11) or "P",
        echoed(12) or "2.5",
    ]
    msa = ["MSA", code, echoed(10)]
    if text:
        msa.append(_escaped(text))
    return f"{'|'.join(msh)}\r{'|'.join(msa)}\r".encode()


def _is_wanted(condition: str, outcome: Outcome) -> bool:
    """The conditions are always (AL), never (NE), on an error (ER) and on success (SU)."""
    return condition in ("AL", "SU" if outcome is Outcome.ACCEPTED else "ER")


def _escaped(text: str) -> str:
    return re.sub(r"[\x00-\x1f]", " ", text[:400]).translate(_ESCAPES)
