"""What a parser fills in: the facts of a message, whichever format it came in."""

import datetime as dt
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...clock import NEVER, Clock
from ...errors import SlanError
from ...facts import (
    BIRTH_DATE,
    Demographic,
    Facts,
    Identifier,
    Merge,
    Movement,
    Observation,
    Revision,
    Value,
    Version,
    VisitMove,
)
from ...ingest_report import LeftOut, Reason
from ...limits import TEXT_CHARACTERS
from ...parsing.numbers import as_value
from ...parsing.times import TimeStyle, parse_time
from ...rules.sensor_mapping import Label, SensorMapper, label_of_part, refuse_near_miss, split_pair

_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}


class Item(NamedTuple):
    """What was measured: the `name`, `unit` and `label` of an `Observation`."""

    name: str
    unit: str
    label: str


class Provenance(NamedTuple):
    """What a message says about a value, apart from what it is and when it was measured."""

    revision: Revision = Revision.ORIGINAL
    visit: str = ""
    available: int | None = None
    """When it was issued, if it says so itself."""
    revised_at: int = 0
    """When a revision that does not say so became known, by its time stamp; or 0."""
    sent_at: int = 0
    result_id: str = ""
    id_may_recur: bool = False


class Message:
    """The facts of one message, or of all the messages in some files."""

    def __init__(self, mapper: SensorMapper, *, live: bool) -> None:
        """A `live` message must place each of its times exactly, to be compared with the clock."""
        self.mapper = mapper
        self.site = mapper.site
        self.live = live
        self.takes_test_data = self.site.test_data
        self.facts = Facts()
        self.left_out: list[LeftOut] = []
        """What the parser passed over."""
        self._time_style = TimeStyle(timezone=self.site.timezone)
        self._arrival = 0

    def begin_next(self) -> None:
        """Mark what follows as having arrived after all before, as a file's next message has."""
        self._arrival += 1

    def time(self, moment: dt.datetime | str) -> int:
        """A date and time as milliseconds. All of a message's times must be on one clock."""
        time, clock = parse_time(moment, self._time_style)
        if clock is None or clock is Clock.ELAPSED:
            raise SlanError(f"{moment!r} is not a date and time, such as 2026-03-25T14:00:00Z.")
        if self.live and clock is not Clock.UTC:
            raise SlanError(
                f"The time {moment} states no zone; send its offset, or put the sender's timezone "
                "in the --site file."
            )
        self.facts.clock = clock.shared_with(self.facts.clock or clock, "The times")
        return time

    def named_item(self, name: str) -> Item:
        """The item for a name that someone typed."""
        return _named_item(self.mapper, name, self.live)

    def coded_item(
        self, codes: Sequence[str], specimen: str, unit: str, panel: Sequence[str] = ()
    ) -> Item:
        """The item for a value's codes, which may be a component of a `panel`."""
        return _coded_item(self.mapper, tuple(codes), specimen, unit, tuple(panel))

    def observe(
        self, patient: Identifier, time: int, item: Item, cell: Any, source: Provenance
    ) -> None:
        """Add a value; or two or three, for a pair of pressures."""
        known_at = source.available or source.revised_at or time
        delay = max(known_at - time, 0)
        dated = source.available is not None
        visit = _bounded(source.visit)
        unit = _bounded(item.unit)
        if isinstance(cell, str):
            cell = self.mapper.category(item.name, cell)
        parts = split_pair(item.name, cell) or [(item.name, cell)]
        for position, (name, value) in enumerate(parts):
            result_id = source.result_id and label_of_part(source.result_id, position)
            version = Version(result_id, source.id_may_recur, dated, source.sent_at, self._arrival)
            label = label_of_part(item.label, position)
            observation = Observation(
                time, visit, _bounded(name), _value(value), unit, int(source.revision), delay,
                version, label,
            )  # fmt: skip
            self.facts.observations.append((patient, observation))

    def move(self, patient: Identifier, movement: Movement) -> None:
        """Add an admission, a transfer or a discharge, or a change to one."""
        for text in (
            movement.visit,
            movement.ward,
            movement.bed,
            movement.part,
            movement.old_visit,
        ):
            _bounded(text)
        self.facts.movements.append((patient, movement._replace(sent_under=patient.value)))

    def describe(
        self, patient: Identifier, item: Item, cell: Any, time: int = NEVER, recorded: int = 0
    ) -> None:
        """Add a static feature of the stay that went on at `time`, or else of the patient."""
        if isinstance(cell, str):
            cell = self.mapper.category(item.name, cell)
        name = _bounded(self.mapper.standard_name(item.name))
        feature = Demographic(name, _value(cell), item.unit, time, recorded=recorded)
        self.facts.demographics.append((patient, feature))

    def register(self, patient: Identifier, born: dt.date | None, sex: str, recorded: int) -> None:
        """Add a patient's date of birth and sex, as far as they are known."""
        if born:
            birth = Demographic(BIRTH_DATE, born.isoformat(), recorded=recorded)
            self.facts.demographics.append((patient, birth))
        if gender := _SEXES.get(self.mapper.category("Gender", sex).casefold()):
            self.describe(patient, Item("Gender", "", ""), gender, recorded=recorded)

    def merge(self, replaced: Identifier, remaining: Identifier, recorded: int = 0) -> None:
        """Add that two identifiers are one patient."""
        self.facts.merges.append(Merge(replaced, remaining, recorded))

    def move_visit(self, visit: str, wrong: Identifier, right: Identifier) -> None:
        """Add that a visit belongs to another patient."""
        self.facts.visit_moves.append(VisitMove(_bounded(visit), wrong, right, self._arrival))

    def pass_over(self, name: str, reason: Reason, detail: str = "") -> None:
        """Account for something that gives no fact."""
        self.left_out.append(LeftOut(name[:TEXT_CHARACTERS], reason, detail))


def identifier(value: str, type: str = "", issuer: str = "", issuer_oid: str = "") -> Identifier:
    """A patient's identifier, which must have a value and be of a sane length."""
    if not value.strip():
        raise SlanError("The message names no patient; add the patient's identifier.")
    return Identifier(*map(_bounded, (value.strip(), type, issuer, issuer_oid)))


# A feed says the same few names again and again, so these two remember them.


@functools.lru_cache(maxsize=1024)
def _named_item(mapper: SensorMapper, name: str, live: bool) -> Item:
    label = Label(name=name)
    mapped = mapper.map_label(label)
    if live and not mapper.knows(mapped.name):
        refuse_near_miss(mapper.known, mapped.name)
    return Item(mapped.name, mapped.unit, str(label))


@functools.lru_cache(maxsize=1024)
def _coded_item(
    mapper: SensorMapper, codes: tuple[str, ...], specimen: str, unit: str, panel: tuple[str, ...]
) -> Item:
    label = Label(code=" ".join([*panel[:1], *codes]), specimen=specimen, unit=unit)
    mapped = mapper.map_codes(codes, specimen, unit, panel)
    return Item(mapped.name, mapped.unit, str(label)[: 2 * TEXT_CHARACTERS])


def _bounded(text: str) -> str:
    if len(text) > TEXT_CHARACTERS:
        raise SlanError(f"A name or identifier is past the limit of {TEXT_CHARACTERS} characters.")
    return text


def _value(cell: Any) -> Value:
    if isinstance(cell, int) and abs(cell) > 2**63:
        raise SlanError("A value is too large a number; correct it.")
    return as_value(cell[:TEXT_CHARACTERS] if isinstance(cell, str) else cell)
