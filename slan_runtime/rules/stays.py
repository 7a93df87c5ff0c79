"""A patient's stays, from the set of all admissions, transfers and discharges so far.

Nothing depends on the order of arrival, so a late or repeated message needs no special case.
"""

import datetime as dt
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..clock import HOUR, NEVER, Clock
from ..errors import SlanError
from ..readers.tables.observations import Value
from ..schema.sensors import name_key
from .site import Site

Kind = Literal["admit", "arrive", "transfer", "discharge", "cancel", "born", "authority", "fact"]
"""To arrive is to be admitted, unless one is already. The last three are not movements."""
FACTS = ("born", "authority", "fact")
WHOLE_VISIT = "visit"
"""What a cancellation names to void all that was said of a visit before."""
_SAME_ARRIVAL = 24 * HOUR
"""Within this, the admissions of two records that were merged are one."""


class Event(NamedTuple):
    kind: Kind
    time: int
    """`NEVER` for a fact about the patient rather than one stay."""
    stay: str = ""
    name: str = ""
    """A movement's ward; the kind of movement that is cancelled; or the fact's name."""
    value: Value = ""
    """A movement's bed, or the fact's value."""
    origin: str = ""
    """The identifier that the patient had in the message, before any merge."""
    recorded: int = 0
    """When it was sent, if known."""


@dataclass
class Admission:
    name: str
    start: int
    end: int = NEVER
    place: str = ""
    facts: dict[str, Value] = field(default_factory=dict)
    movements: list[Event] = field(default_factory=list)

    def continues_with(self, admission: Event) -> bool:
        merged = all(own.origin != admission.origin for own in self.movements)
        return admission.time - self.start <= _SAME_ARRIVAL * merged or any(
            own.stay == admission.stay != "" for own in self.movements
        )

    def ends_with(self, leaving: Event, patient: str) -> bool:
        """After a merge, closing the duplicate record does not end the stay of the `patient`."""
        own = [event for event in self.movements if event.origin == patient]
        if not own and leaving.origin == patient:
            return True
        own = own or self.movements
        if leaving.stay and any(event.stay for event in own):
            return any(event.stay == leaving.stay for event in own)
        return leaving.origin in ("", *(event.origin for event in own))


def admissions(patient: str, events: Iterable[Event], site: Site) -> list[Admission]:
    """From the patient's events, in order of arrival where `recorded` does not tell them apart."""
    events, stays = sorted(events, key=lambda event: event.recorded), list[Admission]()
    watched = set(map(name_key, site.wards))
    for event in sorted(_standing(events), key=lambda e: (e.time, e.kind != "discharge", e.kind)):
        current = stays[-1] if stays and stays[-1].end == NEVER else None
        if event.kind == "discharge" or (watched and name_key(event.name) not in watched):
            # A message that names no ward does not say that the patient has left this one.
            if (
                current
                and (event.kind == "discharge" or event.name)
                and current.ends_with(event, patient)
            ):
                current.end = event.time
            continue
        if current and event.kind == "admit" and not current.continues_with(event):
            current.end, current = event.time, None
        if not current and (watched or event.kind != "transfer"):
            stays.append(current := Admission(event.stay, event.time))
            if unit := site.category("ICUType", event.name):
                current.facts["ICUType"] = unit
        if current:
            current.movements.append(event)
            current.place = " ".join(filter(None, (event.name, str(event.value)))) or current.place

    facts = sorted((e for e in events if e.kind in FACTS), key=lambda e: e.time != NEVER)
    for stay in stays:
        given = (e for e in facts if e.time == NEVER or stay.start <= e.time < stay.end)
        stay.facts |= facts_at(given, stay.start)
    return [stay for stay in stays if stay.end > stay.start]


def facts_at(events: Iterable[Event], time: int) -> dict[str, Value]:
    """The last value of each fact, with the date of birth as an age in whole years at `time`."""
    facts, then = dict[str, Value](), Clock.LOCAL.epoch + dt.timedelta(milliseconds=time)
    for event in events:
        if event.kind == "born":
            born = dt.date.fromisoformat(str(event.value))
            facts["Age"] = float(
                then.year - born.year - ((then.month, then.day) < (born.month, born.day))
            )
        elif event.kind == "fact":
            facts[event.name] = event.value
    return facts


def require_one_authority(events: Iterable[Event]) -> None:
    """Two hospitals, or two kinds of number, may give one number to two people."""
    seen: dict[str, Value] = {}
    for event in events:
        if event.kind == "authority" and seen.setdefault(event.origin, event.value) != event.value:
            raise SlanError(
                f"The identifier {event.origin} comes from both {seen[event.origin]} and "
                f"{event.value}, and may be two people's. List those whose numbers are this "
                "hospital's under authorities in the --site file."
            )


def _standing(events: list[Event]) -> Iterator[Event]:
    """The movements. A cancellation voids the last of its kind and visit sent before it."""
    movements: list[Event] = []
    for event in events:
        if event.kind == "cancel" and event.name == WHOLE_VISIT:
            movements = [
                e for e in movements if e.stay != event.stay or e.recorded == event.recorded
            ]
        elif event.kind == "cancel":
            kinds = (event.name, "arrive") if event.name == "admit" else (event.name,)
            meant = [
                e[:-1]
                for e in movements
                if e.kind in kinds and (not event.stay or e.stay in (event.stay, ""))
            ]
            movements = [e for e in movements if e[:-1] not in meant[-1:]]
        elif event.kind not in FACTS:
            movements.append(event)
    return iter(movements)
