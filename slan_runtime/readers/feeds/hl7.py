"""HL7 version 2: what results (ORU) and movements (ADT) say."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator

from ...errors import SlanError
from ...parsing.vocabulary import REVISIONS, VENOUS
from ...rules.sensor_mapping import MDC
from ...rules.site import Site
from ...rules.stays import WHOLE_VISIT, Kind
from ...schema.sensors import name_key
from ...timeline.measurements import Revision
from .hl7_segments import NO_SEGMENT, Segment, Unsupported
from .message import Message

_TIME = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.?(\d{1,4}))?)?(?:([+-])(\d\d)(\d\d))?"
)
_DATE = re.compile(r"\d{4,8}([+-]\d{4})?")
_MOVES: dict[str, Kind] = {
    "A01": "admit",
    "A06": "arrive",
    "A02": "transfer",
    "A17": "transfer",
    "A03": "discharge",
    "A07": "discharge",
}
_CANCELS: dict[str, Kind] = {"A11": "admit", "A12": "transfer", "A13": "discharge"}
_MERGES = ("A18", "A30", "A34", "A36", "A40", "A47")
_STATUSES = {
    **dict.fromkeys(["", "F", "V", "B"], Revision.ORIGINAL),
    **dict.fromkeys("PRS", Revision.PRELIMINARY),
    **dict.fromkeys("CA", Revision.CORRECTION),
    **dict.fromkeys("DW", Revision.WITHDRAWAL),
}
_NO_RESULT = ("I", "N", "O", "U", "X")


def parse(segments: list[Segment], message: Message) -> None:
    header, first = segments[0], {s.name: s for s in reversed(segments)}
    kind, trigger, *_ = header.repeats(9)[0]
    if kind not in ("ORU", "ADT"):
        raise Unsupported(f"Messages of type {kind[:20]!r} are not read; send ORU^R01 or ADT.")
    if "PID" not in first:
        raise SlanError("The message has no PID segment, and so names no patient.")
    clock = _Clock(header, message)
    sent = clock.time(header[7]) or 0
    for pid, *rest in _groups(segments, "PID"):
        (patient, authority), born = _patient(pid, 3, message.site), None
        visit = next((s for s in rest if s.name == "PV1"), NO_SEGMENT)
        try:
            born = _moment(pid[7]).date() if pid[7] else None
        except SlanError:
            message.pass_over("PID-7", "as no whole date of birth")
        message.numbered_by(patient, authority)
        message.describe(patient, born, pid[8], sent)
        if kind == "ORU":
            for order in _groups([NO_SEGMENT, *rest], "", "OBR"):
                _results(order, patient, visit[19], clock, sent, message)
            continue
        event = first.get("EVN", NO_SEGMENT)
        recorded, (ward, *bed) = clock.time(event[2]) or sent, visit.repeats(3)[0][:3]
        if move := _MOVES.get(trigger := trigger or event[1]):
            stated = visit[{"A01": 44, "A03": 45}[trigger]] if trigger in ("A01", "A03") else ""
            if (time := clock.first_exact(stated, event[6], event[2], header[7])) is None:
                raise SlanError("The movement has no date with a time of day in PV1, EVN or MSH.")
            message.move(
                patient, move, time, visit[19], (ward, " ".join(filter(None, bed))), recorded
            )
        elif trigger in _CANCELS:
            whole = trigger == "A11" and visit[19] and recorded
            message.cancel(patient, _CANCELS[trigger], visit[19], recorded)
            if whole:
                message.cancel(patient, WHOLE_VISIT, visit[19], recorded)
        elif trigger in _MERGES:
            replaced = next((s for s in rest if s.name == "MRG"), NO_SEGMENT)
            message.merge(_patient(replaced, 1, message.site)[0], patient)
        else:
            message.pass_over(trigger, "of an event of which only the age and the sex are read")


def _results(
    order: list[Segment], patient: str, stay: str, clock: _Clock, sent: int, message: Message
) -> None:
    request, sample = order[0], next((s for s in order if s.name == "SPM"), NO_SEGMENT)
    kind, text, *_ = sample.repeats(4)[0]
    specimen = kind if name_key(kind) in VENOUS else text or kind or request[15]
    reported = clock.time(request[22])
    for result in (segment for segment in order if segment.name == "OBX"):
        code, _, system, other, _, other_system, *_ = [*result.repeats(3)[0], ""]
        unit, _, unit_system, *_ = result.repeats(6)[0]
        codes = [_coded(*pair) for pair in ((code, system), (other, other_system)) if pair[0]]
        name = message.coded_name(codes, specimen, _coded(unit, unit_system))
        status = result[11].upper()
        local, cell = message.site.statuses.get(status), _cell(result)
        revision = _STATUSES.get(status) if local is None else REVISIONS[name_key(local)]
        time = clock.first_exact(result[14], request[7], sample[17]) if cell or revision else None
        if revision is None and status not in _NO_RESULT and message.mapper.knows(name.sensor):
            raise SlanError(
                f"OBX {result[1]}: the status {status!r} is unknown; map it under [statuses] in "
                "the --site file."
            )
        if not cell and (revision is None or revision <= 0):
            continue
        if revision is None:
            message.pass_over(
                name.sensor, f"with the status {status[:9]}, which marks no valid result"
            )
            continue
        if revision <= 0 and any(flag[0] == "INV" for flag in result.repeats(8)):
            message.pass_over(name.sensor, "that their sender flags as invalid")
            continue
        if time is None:
            message.pass_over(name.sensor, "without a time of day in OBX-14 or OBR-7")
            continue
        available = reported or (sent if revision is Revision.CORRECTION else None)
        message.observe(patient, time, name, cell, revision, available, stay)


def _cell(result: Segment) -> str:
    parts = result.repeats(5)[0]
    if result[2] == "SN":  # as in <^0.01 or ^120^/^80
        return "".join(parts[:4]).removeprefix("=")
    return parts[1] or parts[0] if result[2] in ("CE", "CWE", "CNE") else parts[0]


def _coded(code: str, system: str) -> str:
    return MDC + code if system.upper() == "MDC" else code


def _patient(segment: Segment, field: int, site: Site) -> tuple[str, str]:
    """The medical record number, or else the first identifier; and who assigned it."""
    ours = [
        own
        for own in segment.repeats(field)
        if own[3] in (site.authorities or [own[3]]) or not own[3]
    ]
    if not ours:
        raise SlanError(f"{segment.name}-{field} has no identifier of the site's authorities.")
    chosen = next((own for own in ours if own[4] == "MR"), ours[0])
    return chosen[0], chosen[3]


def _groups(segments: list[Segment], *openers: str) -> Iterator[list[Segment]]:
    starts = [n for n, segment in enumerate(segments) if segment.name in openers]
    return (segments[first:stop] for first, stop in zip(starts, [*starts[1:], None], strict=True))


class _Clock:
    """A time without an offset takes the site's zone, or else that of MSH-7."""

    def __init__(self, header: Segment, message: Message) -> None:
        self._message, self._known = message, dict[str, int | None]({"": None})
        self._zone = _moment(header[7]).tzinfo if header[7] and not message.site.timezone else None

    def first_exact(self, *texts: str) -> int | None:
        """The first of these that has a time of day. A date alone would be taken for midnight."""
        return self.time(next((text for text in texts if text and not _DATE.fullmatch(text)), ""))

    def time(self, text: str) -> int | None:
        if text not in self._known:
            moment = _moment(text)
            self._known[text] = self._message.time(
                moment.replace(tzinfo=moment.tzinfo or self._zone)
            )
        return self._known[text]


def _moment(text: str) -> dt.datetime:
    try:
        if not (parts := _TIME.fullmatch(text)):
            raise ValueError(text)
        *whole, fraction, sign, hours, minutes = parts.groups("0")
        offset = dt.timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1)
        year, month, day, hour, minute, second = map(int, whole)
        zone = None if sign == "0" else dt.timezone(offset)
        return dt.datetime(
            year, month, day, hour, minute, second, int(fraction.ljust(6, "0")), zone
        )
    except ValueError:
        raise SlanError(f"{text[:40]!r} is not an HL7 time, such as 20260325140000+0100.") from None
