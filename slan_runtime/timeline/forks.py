"""A stay as it was known at earlier moments, without running it from the start for each.

A stay's *trunk* is the stay as it is known in the end. At a moment when a result was still on its
way, or a step was not over, the bedside had other readings. Such a moment gets a *fork*: a short
run that shares the trunk's steps up to the first that differs. Trunks and forks are both *runs*.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, count_up_to, ranges, sort_order
from .measurements import Measurements
from .steps import step_start


@dataclass(frozen=True)
class Moments(Columns):
    """Points in stays, or in runs."""

    stay: np.ndarray
    time: np.ndarray
    """int64 milliseconds since hour 0."""


@dataclass(frozen=True)
class Runs(Columns):
    """First each stay's trunk, under the stay's own number, and then the forks."""

    trunk: np.ndarray
    since: np.ndarray
    """The time from which a run has rows of its own. Earlier ones are its trunk's."""

    @classmethod
    def unforked(cls, stays: int) -> Runs:
        return cls(np.arange(stays), np.zeros(stays, np.int64))

    # These two search `rows`, which are sorted by run and time.

    def count(self, rows: Moments | Measurements, moments: Moments) -> np.ndarray:
        """How many rows each moment's run has had by then."""
        return np.sum([stop - first for first, stop in self._spans(rows, moments)], axis=0)

    def latest(self, rows: Moments | Measurements, moments: Moments) -> np.ndarray:
        """The position of the last of them, or −1."""
        position = np.full(len(moments), -1)
        for first, stop in self._spans(rows, moments):
            position = np.where(stop > first, stop - 1, position)
        return position

    def _spans(
        self, rows: Moments | Measurements, moments: Moments
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The range of rows that each moment inherits, and the range that is its run's own."""
        parts = [moments]
        if self.since.any():
            before_fork = np.minimum(moments.time, self.since[moments.stay] - 1)
            parts.insert(0, Moments(self.trunk[moments.stay], before_fork))
        first = np.searchsorted(rows.stay, np.arange(len(self), dtype=rows.stay.dtype))
        return [
            (first[part.stay], count_up_to(rows.stay, rows.time, part.stay, part.time))
            for part in parts
        ]


def fork(
    rows: Measurements, stays: int, moments: Moments, resolution: int
) -> tuple[Runs, Measurements, Moments]:
    """The runs that show each moment what was known then; and the rows and moments, by run."""
    rows = rows[sort_order(rows.stay, rows.time)]
    available = rows.time + rows.delay
    all_available = np.maximum.accumulate(rows.stay + 1j * available).imag
    first_unknown = count_up_to(rows.stay, all_available, moments.stay, moments.time)
    in_same_stay = np.append(rows.stay, -1)[first_unknown] == moments.stay
    since = step_start(np.append(rows.time, 0)[first_unknown], resolution)
    forked = np.flatnonzero(in_same_stay & (since <= moments.time))

    trunk, since, until = moments.stay[forked], since[forked], moments.time[forked]
    run = moments.stay.astype(np.int32)
    run[forked] = stays + np.arange(len(forked))
    first = count_up_to(rows.stay, rows.time, trunk, since - 1)
    stop = count_up_to(rows.stay, rows.time, trunk, until)
    copied, moment = ranges(first, stop), np.repeat(forked, stop - first)
    known = available[copied] <= moments.time[moment]
    copies = rows[copied[known]].replace(stay=run[moment[known]])
    return (
        Runs.concatenate([Runs.unforked(stays), Runs(trunk, since)]),
        Measurements.concatenate([rows, copies]),
        Moments(run, moments.time),
    )
