"""The ward page's drivers. Each takes a replay per input, so they are renewed at leisure."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from . import views

_REST = 4
"""After explaining one patient, the server rests this many times as long."""

Key = tuple[str, object]
"""A patient, and when the stay began."""


@dataclass
class _Explained:
    risk: float | None
    at: float
    drivers: list[views.Driver]


class DriverCache:
    def __init__(self, explain: Callable[[str], Awaitable[views.Detailed | None]]) -> None:
        self._explain = explain
        self._shown: dict[Key, views.Listed] = {}
        self._known: dict[Key, _Explained] = {}

    def fill_in(self, listed: list[views.Listed]) -> None:
        """Give these patients the drivers that are known, and make them the ones to renew."""
        self._shown = {(own.patient, own.admitted): own for own in listed if own.risk is not None}
        self._known = {key: own for key, own in self._known.items() if key in self._shown}
        for key, known in self._known.items():
            own = self._shown[key]
            own.drivers, own.drivers_age_seconds = known.drivers, time.monotonic() - known.at

    async def renew(self, seconds: float) -> None:
        """The oldest first, and among those never explained the highest risk."""
        shown, until, unseen = self._shown, time.monotonic() + seconds, _Explained(None, 0, [])
        for key in sorted(
            shown, key=lambda k: (self._known.get(k, unseen).at, -(shown[k].risk or 0))
        ):
            if (start := time.monotonic()) > until:
                return
            if (known := self._known.get(key, unseen)).risk == shown[key].risk:
                known.at = start
                continue
            if detailed := await self._explain(key[0]):
                self._known[key] = _Explained(detailed.risk, start, detailed.drivers)
            await asyncio.sleep(_REST * (time.monotonic() - start))
