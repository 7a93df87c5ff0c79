"""Times. They are whole milliseconds throughout, so that a step's edges are exact."""

from __future__ import annotations

import datetime as dt
import enum
import functools

import numpy as np
import pandas as pd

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
        if other is not self:
            raise SlanError(f"{what} mix {self.value} with {other.value}; use one form for all.")
        return self

    def column(self, times: np.ndarray) -> pd.Index:
        """Times as the user gave them: hours, or datetimes."""
        if self is Clock.ELAPSED:
            return pd.Index(times / HOUR)
        return pd.DatetimeIndex(times.astype("datetime64[ms]"), tz=self._zone)

    def moment(self, time: int) -> float | dt.datetime:
        if self is Clock.ELAPSED:
            return time / HOUR
        return self.epoch + dt.timedelta(milliseconds=time)

    @functools.cached_property
    def epoch(self) -> dt.datetime:
        return dt.datetime(1970, 1, 1, tzinfo=self._zone)

    @property
    def _zone(self) -> dt.tzinfo | None:
        return dt.UTC if self is Clock.UTC else None


def milliseconds(hours: float) -> int:
    return round(hours * HOUR)
