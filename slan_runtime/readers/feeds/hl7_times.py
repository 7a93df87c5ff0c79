"""HL7 version 2's times, which often state no offset."""

import datetime as dt
import re
import zoneinfo

from ...errors import SlanError
from .hl7_segments import Segment
from .message import Message

_TIME = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(?:\.?(\d{1,4}))?)?(?:([+-])(\d\d)(\d\d))?"
)
_DATE = re.compile(r"\d{4,8}([+-]\d{4})?")
_DEVICE_SLACK = dt.timedelta(minutes=5)


class MessageClock:
    """Reads one message's times. One without an offset takes the site's zone, or else MSH-7's."""

    def __init__(self, header: Segment, message: Message) -> None:
        self.header = header
        self._message = message
        self._known: dict[str, int | None] = {"": None}
        self._sent = parse_moment(header[7]) if header[7] else None
        self.sent_at = self.time(header[7]) or 0

    def first_exact(self, *texts: str) -> int | None:
        """The first of these that has a time of day. A date alone would be taken for midnight."""
        return self.time(next((text for text in texts if text and not _DATE.fullmatch(text)), ""))

    def time(self, text: str) -> int | None:
        """In milliseconds, or None for an empty field."""
        if text not in self._known:
            self._known[text] = self._message.time(self._with_offset(parse_moment(text)))
        return self._known[text]

    def _with_offset(self, moment: dt.datetime) -> dt.datetime:
        sent = self._sent
        if moment.tzinfo or not sent or not sent.tzinfo:
            return moment
        if not self._message.site.timezone:
            return moment.replace(tzinfo=sent.tzinfo)
        zone = zoneinfo.ZoneInfo(self._message.site.timezone)
        first, second = (
            moment.replace(tzinfo=zone, fold=fold).astimezone(dt.UTC) for fold in (0, 1)
        )
        if first >= second:
            return moment
        # The hour comes twice, as the clocks go back. A reading is no later than its message.
        return second if second <= sent + _DEVICE_SLACK else first


def parse_moment(text: str) -> dt.datetime:
    """A time such as 20260325140000+0100, of which all after the day may be left out."""
    try:
        if not (parts := _TIME.fullmatch(text)):
            raise ValueError(text)
        *whole, fraction, sign, offset_hours, offset_minutes = parts.groups("0")
        year, month, day, hour, minute, second = map(int, whole)
        offset = dt.timedelta(hours=int(offset_hours), minutes=int(offset_minutes))
        zone = None if sign == "0" else dt.timezone(-offset if sign == "-" else offset)
        microsecond = int(fraction.ljust(6, "0"))
        return dt.datetime(year, month, day, hour, minute, second, microsecond, zone)
    except ValueError:
        raise SlanError(f"{text[:40]!r} is not an HL7 time, such as 20260325140000+0100.") from None
