"""A patient's stays, from the set of all admissions, transfers and discharges so far.

Nothing depends on the order of arrival, so a late or repeated message needs no special case.
"""

import datetime as dt
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...schema.sensors import name_key
from ...timeline.clock import NEVER, Clock
from ..rows import Value
from ..site import Site

Kind = Literal["admit", "transfer", "discharge", "cancel", "fact"]
BORN = "born"
"""The name of the fact from which the age at admission follows."""


class Event(NamedTuple):
    """A movement, the cancellation of one, or a static fact."""

    kind: Kind
    time: int
    """`NEVER` for a fact about the patient rather than one stay. A cancellation's is `recorded`."""
    stay: str = ""
    name: str = ""
    """A movement's ward; the kind of movement that is cancelled; or the fact's name."""
    value: Value = ""
    """A movement's bed, or the fact's value."""
    origin: str = ""
    """The identifier that the patient had in the message, before any merge."""
    recorded: int = 0
    """When it was sent, if known. The latest of a fact's values stands."""


@dataclass
class Admission:
    name: str
    start: int
    end: int = NEVER
    place: str = ""
    facts: dict[str, Value] = field(default_factory=dict)


def admissions(events: Iterable[Event], site: Site) -> list[Admission]:
    """From one patient's events, in order of arrival where `recorded` does not tell them apart."""
    events = sorted(events, key=lambda event: event.recorded)
    stays, own, seen = list[Admission](), list[Event](), set[str]()
    watched = set(map(name_key, site.wards))
    for event in sorted(
        _standing(events), key=lambda e: (e.time, e.kind != "discharge", e.kind, e.stay)
    ):
        current = stays[-1] if stays and stays[-1].end == NEVER else None
        ours = not event.stay or event.stay in {e.stay or event.stay for e in own}
        if event.kind == "discharge" or (watched and name_key(event.name) not in watched):
            # A message that names no ward does not say that the patient has left this one.
            if current and ours and (event.kind == "discharge" or event.name):
                current.end = event.time
            continue
        # Two records that were merged may each have an admission for the same stay.
        repeated = bool(current) and (
            event.time == own[0].time
            or event.stay in seen
            or all(e.origin != event.origin for e in own)
        )
        if (event.kind == "admit" and not repeated) or (watched and not current):
            if current:
                current.end = event.time
            current, own, seen = Admission(event.stay, event.time), [], set()
            stays.append(current)
            if unit := site.category("ICUType", event.name):
                current.facts["ICUType"] = unit
        if current:
            own.append(event)
            seen |= {event.stay} - {""}
            current.place = " ".join(filter(None, (event.name, str(event.value)))) or current.place

    facts = sorted((e for e in events if e.kind == "fact"), key=lambda e: e.time != NEVER)
    for stay in stays:
        given = (e for e in facts if e.time == NEVER or stay.start <= e.time < stay.end)
        stay.facts |= facts_at(given, stay.start)
    return [stay for stay in stays if stay.end > stay.start]


def facts_at(events: Iterable[Event], time: int) -> dict[str, Value]:
    """The last value of each fact, with the date of birth as an age in whole years at `time`."""
    facts: dict[str, Value] = {}
    for event in events:
        if event.name == BORN:
            born, then = (
                dt.date.fromisoformat(str(event.value)),
                Clock.LOCAL.epoch + dt.timedelta(0, 0, 0, time),
            )
            facts["Age"] = float(
                then.year - born.year - ((then.month, then.day) < (born.month, born.day))
            )
        else:
            facts[event.name] = event.value
    return facts


def _standing(events: list[Event]) -> Iterator[Event]:
    """The movements. A cancellation voids the last of its kind and stay that was sent before it."""
    movements = [event for event in events if event.kind not in ("cancel", "fact")]
    for cancel in (event for event in events if event.kind == "cancel"):
        meant = [
            event
            for event in movements
            if event.kind == cancel.name
            and event.recorded <= (cancel.recorded or math.inf)
            and (not cancel.stay or event.stay in (cancel.stay, ""))
        ]
        if meant and cancel.name == "admit" and cancel.stay:  # and with it the whole visit
            gone = cancel.recorded or math.inf
            movements = [e for e in movements if e.stay != cancel.stay or e.recorded > gone]
        movements = [event for event in movements if event not in meant[-1:]]
    return iter(movements)
