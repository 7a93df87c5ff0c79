"""HL7 version 2: what results (ORU, OUL) and movements (ADT) say.

Fields are numbered as in the standard: `result[5]` is OBX-5.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import SlanError
from ...facts import Identifier, Move, Movement, Revision, Setting
from ...ingest_report import Reason
from ...parsing.vocabulary import REVISIONS, VENOUS
from ...rules.identity import is_foreign
from ...rules.site import Site
from ...schema.codes import MDC
from ...schema.sensors import name_key
from .hl7_segments import NO_SEGMENT, Segment, Unsupported
from .hl7_times import MessageClock, parse_moment
from .message import Item, Message, Provenance, identifier

_MOVES = {
    "A01": Move.ADMIT,
    "A06": Move.ARRIVE,
    "A02": Move.TRANSFER,
    "A17": Move.TRANSFER,
    "A03": Move.DISCHARGE,
    "A07": Move.DISCHARGE,
}
_TIME_IN_PV1 = {"A01": 44, "A03": 45}
_CANCELS = {"A11": Move.CANCEL_ADMIT, "A12": Move.CANCEL_TRANSFER, "A13": Move.CANCEL_DISCHARGE}
_MERGES = ("A18", "A30", "A34", "A36", "A40", "A47")
_SETTINGS = dict.fromkeys("OPR", Setting.OUTPATIENT) | {"E": Setting.EMERGENCY}
"""By patient class. P is a preadmission, and R a recurring patient."""
_SPECIMEN_PROPERTIES = ("Temp", "Weight")
"""Under an SPM segment, these describe the specimen."""
_STATUSES = {
    **dict.fromkeys(["", "F", "V", "B"], Revision.ORIGINAL),
    **dict.fromkeys("PRS", Revision.PRELIMINARY),
    **dict.fromkeys("CA", Revision.CORRECTION),
    **dict.fromkeys("DW", Revision.WITHDRAWAL),
}
_STATUSES_WITHOUT_RESULT = ("I", "N", "O", "U", "X")
_NOT_PRODUCTION = ("T", "D")
"""Processing IDs: training and debugging."""
_TEST_FLAGS = frozenset({"DEMO", "TEST", "CAL"})
_INVALID_FLAGS = frozenset({"INV", "NAV"})


class _Order(NamedTuple):
    """An OBR segment with its ORC and its specimen, and its OBX segments."""

    request: Segment
    common: Segment
    specimen: Segment
    results: list[Segment]
    under_specimen: list[Segment]
    """Those of the `results` that follow the SPM segment within this order."""

    def number(self) -> str:
        """The filler's order number, or else the placer's, which are two different series."""
        if filler := self.request.raw(3) or self.common.raw(3):
            return f"filler {filler}"
        placer = self.request.raw(2) or self.common.raw(2)
        return placer and f"placer {placer}"

    def specimen_type(self) -> str:
        """In words; or whichever code or text says venous."""
        code, text, *_ = self.specimen.components(4)
        source_code, source_text, *_ = self.request.subcomponents(15, 0, 1)
        stated = list(filter(None, [text, code, source_code, source_text]))
        venous = [each for each in stated if any(mark in name_key(each) for mark in VENOUS)]
        return next(iter(venous or stated), "")


def parse(segments: list[Segment], message: Message) -> None:
    """Add the facts of one message."""
    header = segments[0]
    kind, trigger, *_ = header.components(9)
    if kind not in ("ORU", "OUL", "ADT"):
        raise Unsupported(f"Messages of type {kind[:20]!r} are not read; send ORU, OUL or ADT.")
    if header[11].upper() in _NOT_PRODUCTION and not message.takes_test_data:
        if message.live:
            raise Unsupported(
                f"MSH-11 is {header[11]}, and only production messages count. On a test server, "
                "put test_data = true in the --site file."
            )
        message.pass_over(f"messages whose MSH-11 is {header[11]}", Reason.TEST_DATA)
        return
    if _first(segments, "PID") is NO_SEGMENT:
        raise SlanError("The message has no PID segment, and so names no patient.")

    message.begin_next()
    clock = MessageClock(header, message)
    event = _first(segments, "EVN")
    for group in _groups(segments, "PID"):
        patient = _Patient(group, clock, message)
        if kind == "ADT":
            patient.read_event(trigger or event[1], event)
        else:
            for order in _orders(group, specimen_first=kind == "OUL" and trigger != "R24"):
                patient.read_order(order)


class _Patient:
    """Reads a PID segment, and what follows it up to the next."""

    def __init__(self, segments: list[Segment], clock: MessageClock, message: Message) -> None:
        self._segments = segments
        self._clock = clock
        self._message = message
        self._pid = segments[0]
        self._pv1 = _first(segments, "PV1")
        self._visit = self._pv1[19]
        self._identifier = _chosen_identifier(self._pid, 3, message.site)
        born = None
        try:
            born = parse_moment(self._pid[7]).date() if self._pid[7] else None
        except SlanError:
            message.pass_over("PID-7", Reason.NO_BIRTH_DATE)
        message.register(self._identifier, born, self._pid[8], clock.sent_at)

    def read_order(self, order: _Order) -> None:
        specimen = order.specimen_type()
        sender = f"{self._clock.header[3]}|{self._clock.header[4]}"
        is_control = order.specimen[11] == "Q" and not self._message.takes_test_data
        request = order.request
        # What is collected over a period, such as urine, is known at its end: OBR-8.
        times = request[8], request[7], order.specimen[17]
        source = Provenance(
            visit=self._visit,
            available=self._clock.time(request[22]),
            sent_at=self._clock.sent_at,
            result_id=order.number() and f"{sender}|{order.number()}",
        )
        for result in order.results:
            item = self._message.coded_item(_codes(result), specimen, _unit(result))
            if is_control:
                self._message.pass_over(item.name, Reason.TEST_DATA)
            elif item.name in _SPECIMEN_PROPERTIES and result in order.under_specimen:
                self._message.pass_over(item.name, Reason.OTHER_FOCUS)
            else:
                self._read_result(result, item, times, source)

    def _read_result(
        self, result: Segment, item: Item, times: tuple[str, ...], order: Provenance
    ) -> None:
        """`times` and `order` are what its order says: possible times, and what results share."""
        message = self._message
        cell = _cell(result)
        revision = self._revision(result, item)
        is_revision = revision is not None and revision > Revision.ORIGINAL
        if not cell and not is_revision:
            return
        if revision is None:
            message.pass_over(item.name, Reason.NO_RESULT, f"status {result[11].upper()[:9]}")
            return
        flags = {flag.upper() for flag, *_ in result.repeats(8)}
        if flags & _TEST_FLAGS and not message.takes_test_data:
            message.pass_over(item.name, Reason.TEST_DATA)
            return
        if flags & _INVALID_FLAGS and revision is Revision.CORRECTION:
            cell = ""  # It still voids what it corrects.
        elif flags & _INVALID_FLAGS and not is_revision:
            message.pass_over(item.name, Reason.FLAGGED_INVALID)
            return
        time = self._clock.first_exact(result[14], *times)
        if time is None and is_revision and message.mapper.knows(item.name):
            raise SlanError(
                f"OBX {result[1]}: a revision needs the time of what it revises; add it."
            )
        if time is None:
            message.pass_over(item.name, Reason.NO_TIME_OF_DAY, "in OBX-14 or OBR-7")
            return
        result_id = order.result_id and f"{order.result_id}|{result[3] or item.name}|{result[4]}"
        source = Provenance(
            revision,
            order.visit,
            order.available,
            revised_at=order.sent_at if revision is Revision.CORRECTION else 0,
            sent_at=order.sent_at,
            result_id=result_id[:400],
            id_may_recur=True,
        )
        message.observe(self._identifier, time, item, cell, source)

    def _revision(self, result: Segment, item: Item) -> Revision | None:
        """What OBX-11 says, or None if it says that there is no valid result."""
        status = result[11].upper()
        if local_meaning := self._message.site.statuses.get(status):
            return REVISIONS[name_key(local_meaning)]
        is_known = status in _STATUSES or status in _STATUSES_WITHOUT_RESULT
        if not is_known and self._message.mapper.knows(item.name):
            raise SlanError(
                f"OBX {result[1]}: the status {status!r} is unknown; map it under [statuses] in "
                "the --site file."
            )
        return _STATUSES.get(status)

    def read_event(self, trigger: str, event: Segment) -> None:
        recorded = self._clock.time(event[2]) or self._clock.sent_at
        merges = [segment for segment in self._segments if segment.name == "MRG"] or [NO_SEGMENT]
        admitted_at = self._clock.first_exact(self._pv1[44]) if trigger == "A08" else None
        if trigger in _MOVES:
            self._read_movement(trigger, event, recorded)
        elif trigger in _CANCELS:
            self._move(self._movement(_CANCELS[trigger], 0, recorded, trigger))
            if trigger == "A11" and self._visit and recorded:
                self._move(Movement(Move.CANCEL_VISIT, 0, self._visit, recorded=recorded))
        elif trigger in _MERGES:
            for merge in merges:
                self._read_merge(merge, recorded)
        elif trigger == "A45":
            for merge in merges:
                self._read_visit_move(merge)
        elif trigger == "A50" and self._visit and merges[0][5]:
            self._move(
                Movement(Move.RENUMBER, 0, self._visit, recorded=recorded, old_visit=merges[0][5])
            )
        elif admitted_at is not None:
            self._move(self._movement(Move.AMEND_ADMIT, admitted_at, recorded, trigger))
        else:
            self._message.pass_over(trigger, Reason.UNREAD_EVENT)

    def _read_movement(self, trigger: str, event: Segment, recorded: int) -> None:
        stated = self._pv1[_TIME_IN_PV1[trigger]] if trigger in _TIME_IN_PV1 else ""
        time = self._clock.first_exact(stated, event[6], event[2], self._clock.header[7])
        if time is None:
            raise SlanError("The movement has no date with a time of day in PV1, EVN or MSH.")
        kind = _MOVES[trigger]
        if kind is Move.DISCHARGE and not event[2]:
            # An engine restamps MSH-7 as it resends, which must not outdo the cancellation.
            recorded = min(recorded, time)
        self._move(self._movement(kind, time, recorded, trigger))

    def _movement(self, kind: Move, time: int, recorded: int, trigger: str) -> Movement:
        # A06 and A07 change the class, so theirs does not say which visit is meant.
        stated_class = "" if trigger in ("A06", "A07") else self._pv1[2].upper()
        setting = _SETTINGS.get(stated_class, Setting.UNSTATED)
        ward, room, bed, *_ = self._pv1.components(3)
        bed = f"{room} {bed}".strip()
        return Movement(kind, time, self._visit, ward, bed, recorded=recorded, setting=setting)

    def _read_merge(self, merge: Segment, recorded: int) -> None:
        replaced = _chosen_identifier(merge, 1, self._message.site)
        # MRG-1 is replaced by the identifier of its own type in PID-3, which may not be ours.
        other_types = {each.type for each in _identifiers(self._pid, 3)} - {self._identifier.type}
        if replaced.type and replaced.type in other_types:
            self._message.pass_over("MRG-1", Reason.UNUSED_IDENTIFIER)
        else:
            self._message.merge(replaced, self._identifier, recorded)

    def _read_visit_move(self, merge: Segment) -> None:
        visit = merge[5] or self._visit
        if not visit or not merge[1]:  # Then it moves between two accounts of one patient.
            self._message.pass_over("A45", Reason.UNREAD_EVENT)
            return
        wrong = _chosen_identifier(merge, 1, self._message.site)
        self._message.move_visit(visit, wrong, self._identifier)

    def _move(self, movement: Movement) -> None:
        self._message.move(self._identifier, movement)


def _orders(segments: list[Segment], *, specimen_first: bool) -> Iterator[_Order]:
    """An SPM segment follows its order in ORU, and comes before its orders in most of OUL."""
    before = {after: segment for segment, after in itertools.pairwise(segments)}
    for sample in _groups([NO_SEGMENT, *segments], "", "SPM") if specimen_first else [segments]:
        for order in _groups([NO_SEGMENT, *sample], "", "OBR"):
            request = _first(order, "OBR")
            # ORC comes just before OBR in ORU, and just after it in OUL.
            beside = order[:2] if specimen_first else [before.get(request, NO_SEGMENT)]
            specimen = _first(sample if specimen_first else order, "SPM")
            results = [segment for segment in order if segment.name == "OBX"]
            under_specimen = (
                order[order.index(specimen) :] if specimen.name and specimen in order else []
            )
            yield _Order(request, _first(beside, "ORC"), specimen, results, under_specimen)


def _codes(result: Segment) -> list[str]:
    """OBX-3's code, and its alternate."""
    code, _, system, alternate, _, alternate_system, *_ = result.components(3)
    stated = (code, system), (alternate, alternate_system)
    return [_with_system(code, system) for code, system in stated if code]


def _unit(result: Segment) -> str:
    code, text, system, alternate, alternate_text, *_ = result.components(6)
    if code.endswith("10") and re.fullmatch(r"\d+\s*/.+", text):  # 10^9/L, with its ^ unescaped
        return f"{code}^{text}"
    return _with_system(code, system) if code else text or alternate or alternate_text


def _with_system(code: str, system: str) -> str:
    return MDC + code if system.upper() == "MDC" else code


def _cell(result: Segment) -> str:
    """OBX-5 as the text that a table's cell would hold."""
    value_type = result[2]
    if value_type == "SN":  # as in <^0.01 or ^120^/^80
        comparator, first, separator, second, *_ = result.components(5)
        return f"{comparator}{first}{separator}{second}".removeprefix("=")
    if value_type in ("CE", "CWE", "CNE"):
        code, text, *_ = result.components(5)
        return text or code
    return result[5]


def _identifiers(segment: Segment, field: int) -> list[Identifier]:
    found = []
    for position, (value, _, _, _, type, *_) in enumerate(segment.repeats(field)):
        issuer, issuer_oid, *_ = segment.subcomponents(field, position, 4)
        found.append(Identifier(value, type, issuer, issuer_oid))
    return [each for each in found if any(each)] or found


def _chosen_identifier(segment: Segment, field: int, site: Site) -> Identifier:
    """The medical record number, or else the first identifier, of the site's own issuers."""
    ours = [each for each in _identifiers(segment, field) if not is_foreign(each, site)]
    if not ours:
        raise SlanError(f"{segment.name}-{field} has no identifier of the site's authorities.")
    return identifier(*next((each for each in ours if each.type == "MR"), ours[0]))


def _first(segments: list[Segment], name: str) -> Segment:
    return next((segment for segment in segments if segment.name == name), NO_SEGMENT)


def _groups(segments: list[Segment], *openers: str) -> Iterator[list[Segment]]:
    """The runs of segments that each begin with one of the `openers`."""
    starts = [position for position, segment in enumerate(segments) if segment.name in openers]
    stops = [*starts[1:], len(segments)]
    return (segments[start:stop] for start, stop in zip(starts, stops, strict=True))
