"""Times. They are whole milliseconds throughout, so that a step's edges are exact."""

from __future__ import annotations

import datetime as dt
import enum
import functools

from .errors import SlanError

MINUTE = 60_000
HOUR = 60 * MINUTE
NEVER = 2**52
"""Stands for a time that is not given. It is later than any other, and exact as a float."""


class Clock(enum.Enum):
    """What a time is counted from. Times on different clocks cannot be compared."""

    ELAPSED = "elapsed hours"
    LOCAL = "dates without a time zone"
    UTC = "dates with a time zone"

    def shared_with(self, other: Clock, what: str) -> Clock:
        """This clock, if it is the other too. `what` names the times for the refusal."""
        if other is not self:
            raise SlanError(f"{what} mix {self.value} with {other.value}; use one form for all.")
        return self

    def moment(self, time: int) -> float | dt.datetime:
        """A time as the user gave it: hours, or a datetime."""
        if self is Clock.ELAPSED:
            return time / HOUR
        return self.epoch + dt.timedelta(milliseconds=time)

    @functools.cached_property
    def epoch(self) -> dt.datetime:
        """The moment from which dates are counted."""
        return dt.datetime(1970, 1, 1, tzinfo=self.zone)

    @property
    def zone(self) -> dt.tzinfo | None:
        """The time zone in which dates are shown."""
        return dt.UTC if self is Clock.UTC else None


def common_clock(what: str, first: Clock | None, second: Clock | None) -> Clock | None:
    """The clock of two sets of times, either of which may be empty. They must not differ."""
    return first.shared_with(second, what) if first and second else first or second


def milliseconds(hours: float) -> int:
    """Hours as a time."""
    return round(hours * HOUR)
