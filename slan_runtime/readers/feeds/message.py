"""What a message says, whichever format it came in."""

import datetime as dt
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...clock import NEVER, Clock
from ...errors import SlanError
from ...limits import TEXT_CHARACTERS
from ...parsing.numbers import value_or_word
from ...parsing.times import TimeStyle, parse_time
from ...rules.sensor_mapping import Label, SensorMapper, part_of, split_pair
from ...rules.site import Site
from ...rules.stays import Event, Kind
from ...rules.values import refuse_near_miss
from ...timeline.measurements import Revision
from ..tables.observations import Observation, Value

_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}


class Name(NamedTuple):
    """What the site file and the package make of a value's name or codes."""

    sensor: str
    unit: str
    sent: str
    """As in `Observation`."""


class Message:
    """A parser fills it in. A file may put many messages into one."""

    def __init__(self, mapper: SensorMapper, site: Site, *, live: bool) -> None:
        """A `live` message must place each of its times exactly, to be compared with the clock."""
        self.mapper, self.site, self.live = mapper, site, live
        self.rows: list[tuple[str, Observation]] = []
        self.events: list[tuple[str, Event]] = []
        self.merges: list[tuple[str, str]] = []
        """Each patient that is replaced, and the one that remains."""
        self.left_out: list[tuple[str, str]] = []
        """A value's name, and why the parser passed over it."""
        self._corrections: dict[tuple[str, int, str], list[Any]] = {}
        self.clock: Clock | None = None
        self._style = TimeStyle(timezone=site.timezone)

    def time(self, moment: dt.datetime | str) -> int:
        time, clock = parse_time(moment, self._style)
        if clock in (None, Clock.ELAPSED):
            raise SlanError(f"{moment!r} is not a date and time, such as 2026-03-25T14:00:00Z.")
        if self.live and clock is not Clock.UTC:
            raise SlanError(
                f"The time {moment} states no zone; send its offset, or put the sender's timezone "
                "in the --site file."
            )
        assert clock
        self.clock = clock.shared_with(self.clock or clock, "The times")
        return time

    def named(self, name: str) -> Name:
        """For a name that someone typed, which may be a slip."""
        return _named(self.mapper, name, self.live)

    def coded_name(
        self, codes: Sequence[str], specimen: str, unit: str, panel: Sequence[str] = ()
    ) -> Name:
        return _coded(self.mapper, tuple(codes), specimen, unit, tuple(panel))

    def observe(
        self,
        patient: str,
        time: int,
        name: Name,
        cell: Any,
        revision: int = Revision.ORIGINAL,
        available: int | None = None,
        stay: str = "",
    ) -> None:
        delay, (whole, unit, sent) = 0 if available is None else max(available - time, 0), name
        if revision == Revision.CORRECTION and not delay and not self.live:  # as they arrived
            earlier = self._corrections.setdefault((patient, time, whole), [])
            earlier += [cell] * (cell not in earlier)
            delay = earlier.index(cell)
        if isinstance(cell, str):
            cell = self.mapper.category(whole, cell)
        for n, (part, own) in enumerate(split_pair(whole, cell) or [(whole, cell)]):
            value = _short(part), _value(own), _short(unit)
            row = Observation(time, _short(stay), *value, int(revision), delay, part_of(sent, n))
            self.rows.append((identifier(patient), row))

    def move(
        self,
        patient: str,
        kind: Kind,
        time: int,
        stay: str = "",
        place: Sequence[str] = ("", ""),
        recorded: int = 0,
    ) -> None:
        """`place` is the ward and the bed."""
        patient, (ward, bed) = identifier(patient), map(_short, place)
        self.events.append((patient, Event(kind, time, _short(stay), ward, bed, patient, recorded)))

    def cancel(self, patient: str, kind: str, stay: str, recorded: int) -> None:
        self.move(patient, "cancel", 0, stay, (kind, ""), recorded)

    def state(
        self, patient: str, name: str, cell: Any, time: int = NEVER, recorded: int = 0
    ) -> None:
        """A static feature of the stay at `time`, or else of the patient."""
        value = _value(self.mapper.category(name, cell) if isinstance(cell, str) else cell)
        self.events.append(
            (identifier(patient), Event("fact", time, "", _short(name), value, "", recorded))
        )

    def describe(self, patient: str, born: dt.date | None, sex: str, recorded: int) -> None:
        if born:
            event = Event("born", NEVER, "", "", born.isoformat(), "", recorded)
            self.events.append((identifier(patient), event))
        if sex := _SEXES.get(self.mapper.category("Gender", sex).casefold(), ""):
            self.state(patient, "Gender", sex, NEVER, recorded)

    def numbered_by(self, patient: str, authority: str) -> None:
        if authority and not self.site.authorities:
            patient = identifier(patient)
            self.events.append(
                (patient, Event("authority", NEVER, "", "", _short(authority), patient))
            )

    def pass_over(self, name: str, reason: str) -> None:
        self.left_out.append((name[:TEXT_CHARACTERS], reason))

    def merge(self, replaced: str, remaining: str) -> None:
        self.merges.append((identifier(replaced), identifier(remaining)))


# A feed says the same few names again and again.


@functools.lru_cache(maxsize=1024)
def _named(mapper: SensorMapper, name: str, live: bool) -> Name:
    label = Label("", name, "", "")
    found = Name(*mapper(label), str(label))
    if live and not mapper.knows(found.sensor):
        refuse_near_miss(mapper.known, found.sensor)
    return found


@functools.lru_cache(maxsize=1024)
def _coded(
    mapper: SensorMapper, codes: tuple[str, ...], specimen: str, unit: str, panel: tuple[str, ...]
) -> Name:
    sent = Label(" ".join([*panel[:1], *codes]), "", specimen, unit)
    return Name(*mapper.coded(codes, specimen, unit, panel), str(sent)[: 2 * TEXT_CHARACTERS])


def identifier(patient: str) -> str:
    if not (patient := _short(patient.strip())):
        raise SlanError("The message names no patient; add the patient's identifier.")
    return patient


def _short(text: str) -> str:
    if len(text) > TEXT_CHARACTERS:
        raise SlanError(f"A name or identifier is past the limit of {TEXT_CHARACTERS} characters.")
    return text


def _value(cell: Any) -> Value:
    if isinstance(cell, int) and abs(cell) > 2**63:
        raise SlanError("A value is too large a number; correct it.")
    given, text = value_or_word(cell[:TEXT_CHARACTERS] if isinstance(cell, str) else cell)
    return given if given == given else text
