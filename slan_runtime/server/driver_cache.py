"""The ward page's drivers. Each takes a replay per input, so they are renewed at leisure."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from . import views

_REST = 4
"""After explaining one patient, the server rests this many times as long."""


class _StayKey(NamedTuple):
    patient: str
    admitted: object


@dataclass
class _Explained:
    risk: float | None
    at: float
    drivers: list[views.Driver]


_NEVER_EXPLAINED = _Explained(None, 0, [])


class DriverCache:
    """The latest drivers of the patients that the page last showed."""

    def __init__(self, explain: Callable[[str], Awaitable[views.Detailed | None]]) -> None:
        self._explain = explain
        self._shown: dict[_StayKey, views.Listed] = {}
        self._known: dict[_StayKey, _Explained] = {}

    def fill_in(self, listed: list[views.Listed]) -> None:
        """Give these patients the drivers that are known, and make them the ones to renew."""
        self._shown = {
            _StayKey(each.patient, each.admitted): each for each in listed if each.risk is not None
        }
        self._known = {key: known for key, known in self._known.items() if key in self._shown}
        for key, known in self._known.items():
            self._shown[key].drivers = known.drivers
            self._shown[key].drivers_age_seconds = time.monotonic() - known.at

    async def renew(self, seconds: float) -> None:
        """Explain for about this long: the oldest first, and among the new the highest risk."""
        shown = self._shown
        deadline = time.monotonic() + seconds

        def priority(key: _StayKey) -> tuple[float, float]:
            return self._known.get(key, _NEVER_EXPLAINED).at, -(shown[key].risk or 0)

        for key in sorted(shown, key=priority):
            start = time.monotonic()
            if start > deadline:
                return
            known = self._known.get(key)
            if known and known.risk == shown[key].risk:
                known.at = start
                continue
            if detailed := await self._explain(key.patient):
                self._known[key] = _Explained(detailed.risk, start, detailed.drivers)
            await asyncio.sleep(_REST * (time.monotonic() - start))
