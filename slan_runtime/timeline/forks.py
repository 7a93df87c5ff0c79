"""A stay as it was known at earlier moments, without running it from the start for each.

A stay's *trunk* is the stay as it is known in the end. At a moment when a result was still on its
way, or a step was not over, the bedside had other readings. Such a moment gets a *fork*: a short
run that shares the trunk's steps up to the first that differs. Trunks and forks are both *runs*.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Columns, count_up_to, ranges, sort_order
from ..clock import NEVER
from .measurements import Measurements
from .steps import step_start

NOWHERE = -1
"""Stands for the position of a row or step that does not exist. Look it up with `take_or`."""


def take_or(values: np.ndarray, position: np.ndarray, missing: object) -> np.ndarray:
    """Take the values at these positions, and `missing` where a position is `NOWHERE`.

    Plain indexing would take the last value there, which is some other patient's.
    """
    filler = np.full((1, *values.shape[1:]), missing, values.dtype)
    return np.concatenate([values, filler])[position]


@dataclass(frozen=True)
class Moments(Columns):
    """Points in stays, or in runs."""

    stay: np.ndarray
    time: np.ndarray
    """int64 milliseconds since hour 0."""


@dataclass(frozen=True)
class Runs(Columns):
    """First each stay's trunk, under the stay's own number, and then the forks.

    The methods search `rows` that are sorted by run and time.
    """

    trunk: np.ndarray
    since: np.ndarray
    """The time from which a run has rows of its own. Earlier ones are its trunk's."""

    @classmethod
    def unforked(cls, stays: int) -> Runs:
        """The runs of this many stays, none of which has a fork."""
        return cls(np.arange(stays), np.zeros(stays, np.int64))

    def count(self, rows: Moments | Measurements, moments: Moments) -> np.ndarray:
        """Count the rows that each moment's run has had by then."""
        return np.sum([stop - first for first, stop in self._spans(rows, moments)], axis=0)

    def latest(self, rows: Moments | Measurements, moments: Moments) -> np.ndarray:
        """Find the last row that each moment's run has had by then, or `NOWHERE`."""
        position = np.full(len(moments), NOWHERE)
        for first, stop in self._spans(rows, moments):
            position = np.where(stop > first, stop - 1, position)
        return position

    def _spans(
        self, rows: Moments | Measurements, moments: Moments
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The range of rows that each moment inherits, and the range that its run adds."""
        parts = [moments]
        if self.since.any():
            before_fork = np.minimum(moments.time, self.since[moments.stay] - 1)
            parts.insert(0, Moments(self.trunk[moments.stay], before_fork))
        first = np.searchsorted(rows.stay, np.arange(len(self), dtype=rows.stay.dtype))
        return [
            (first[part.stay], count_up_to(rows.stay, rows.time, part.stay, part.time))
            for part in parts
        ]


class Forked(NamedTuple):
    """Runs, with rows and moments whose `stay` is the number of a run."""

    runs: Runs
    rows: Measurements
    moments: Moments


def fork(
    rows: Measurements, stays: int, moments: Moments, resolution: int, *, open_steps: bool = True
) -> Forked:
    """Make the runs that show each moment what was known then.

    Without `open_steps`, only a result that is on its way makes a fork, and a step that is not
    over does not.
    """
    if not open_steps and not rows.delay.any():
        return Forked(Runs.unforked(stays), rows, moments)
    rows = rows[sort_order(rows.stay, rows.time)]
    available = rows.time + rows.delay
    # Complex numbers compare by their real part first, so this maximum restarts in each stay.
    all_available = np.maximum.accumulate(rows.stay + 1j * available).imag
    first_unknown = count_up_to(rows.stay, all_available, moments.stay, moments.time)
    first_unknown[first_unknown == len(rows)] = NOWHERE
    in_same_stay = take_or(rows.stay, first_unknown, NOWHERE) == moments.stay
    unknown_from = take_or(rows.time, first_unknown, NEVER)
    since = step_start(unknown_from, resolution)
    differs_from = since if open_steps else unknown_from
    forked = np.flatnonzero(in_same_stay & (differs_from <= moments.time))

    forks = Runs(moments.stay[forked], since[forked])
    run = moments.stay.astype(np.int32)
    run[forked] = stays + np.arange(len(forked))
    first = count_up_to(rows.stay, rows.time, forks.trunk, forks.since - 1)
    stop = count_up_to(rows.stay, rows.time, forks.trunk, moments.time[forked])
    copied = ranges(first, stop)
    moment = np.repeat(forked, stop - first)
    known = available[copied] <= moments.time[moment]
    copies = rows[copied[known]].replace(stay=run[moment[known]])
    return Forked(
        Runs.concatenate([Runs.unforked(stays), forks]),
        Measurements.concatenate([rows, copies]),
        Moments(run, moments.time),
    )
