"""Stays with their measurements, and what was known of them at a given time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..cores import MANY_ROWS, cores, spread
from ..schema.sensors import Schema
from .account import Account
from .arrays import Columns, count_up_to, ranges, sort_order
from .clock import Clock
from .measurements import Measurements, resolve
from .steps import Steps, build_steps


@dataclass(frozen=True)
class Stays(Columns):
    """A stay is what gets a state and a risk."""

    patient: np.ndarray
    """Identifier, as text."""
    name: np.ndarray
    """The stay's own identifier as text, or empty."""
    start: np.ndarray
    """int64 milliseconds of hour 0 on the cohort's clock."""
    length: np.ndarray
    """int64 milliseconds from hour 0 to the stay's end, or `NEVER` where none is given."""


@dataclass(frozen=True)
class Moments(Columns):
    """Points at which a risk is asked for."""

    stay: np.ndarray
    time: np.ndarray
    """int64 milliseconds since hour 0."""


@dataclass(frozen=True)
class Snapshots:
    """Steps to run, and for each of some moments the step whose risk stood then."""

    steps: Steps
    step: np.ndarray


@dataclass(frozen=True)
class Cohort:
    schema: Schema
    clock: Clock
    stays: Stays
    measurements: Measurements
    """Every valid row with its revisions, since which one stands depends on when one asks."""

    def steps(self, resolution: int, account: Account | None = None) -> Steps:
        """Every stay as it is known now. Many rows, if in order of stay, share the cores."""
        rows, threads = self.measurements, min(cores(), len(self.measurements) // MANY_ROWS)
        in_order = threads > 1 and (rows.stay[1:] >= rows.stay[:-1]).all()
        cuts = rows.stay[np.arange(1, threads) * len(rows) // threads].tolist() if in_order else []
        stays = [0, *cuts, len(self.stays)]
        bounds = [0, *rows.stay.searchsorted(np.array(cuts, rows.stay.dtype)), len(rows)]
        accounts = [Account() for _ in stays[1:]]

        def part(n: int) -> Steps:
            readings = resolve(
                rows[bounds[n] : bounds[n + 1]], self.schema, account and accounts[n]
            )
            readings = readings.replace(stay=readings.stay - stays[n])
            return build_steps(readings, stays[n + 1] - stays[n], self.schema, resolution)

        steps = Steps.join(spread(part, range(len(accounts)), worth=bool(cuts)))
        if account:
            account.add_counts(accounts)
        return steps

    def known_by(self, moments: Moments) -> Measurements:
        """The rows that were available at their stay's last moment."""
        last, rows = np.full(len(self.stays), -1), self.measurements
        np.maximum.at(last, moments.stay, moments.time)
        return rows[rows.time + rows.delay <= last[rows.stay]]

    def as_arrived(self, moments: Moments) -> Measurements:
        """The readings that stand at each stay's last moment, each moved to when it was available.

        One pass over them serves any number of moments, and never shows a result early.
        """
        rows = resolve(self.known_by(moments), self.schema)
        if not rows.delay.any():
            return rows
        rows = rows.replace(time=rows.time + rows.delay, delay=np.zeros_like(rows.delay))
        return rows[sort_order(rows.stay, rows.time, rows.sensor)]

    def snapshots(self, moments: Moments, resolution: int) -> Snapshots:
        """Exactly what the bedside had at each moment. The step is −1 where it had nothing.

        A stay is run once, as known at its last moment. An earlier moment gets a run of its own
        only if it would see the future there: a result still on its way, or the rest of a step.
        """
        rows = self.known_by(moments)
        rows = rows[sort_order(rows.stay, rows.time)]
        known = rows.time + rows.delay
        arrival = sort_order(rows.stay, known)

        taken = count_up_to(rows.stay, rows.time, moments.stay, moments.time)
        awaited = taken > count_up_to(rows.stay, known[arrival], moments.stay, moments.time)
        following = np.minimum(taken, len(rows) - 1)
        size = max(resolution, 1)
        unfinished = (
            (taken < len(rows))
            & (rows.stay[following] == moments.stay)
            & (rows.time[following] // size == moments.time // size)
        )
        apart = np.flatnonzero(awaited | unfinished)

        run = moments.stay.copy()
        run[apart] = len(self.stays) + np.arange(len(apart))
        first = np.searchsorted(rows.stay, moments.stay[apart])
        copied, moment = ranges(first, taken[apart]), np.repeat(apart, taken[apart] - first)
        copies = rows[copied].replace(stay=run[moment].astype(np.int32))
        rows = Measurements.concatenate([rows, copies[known[copied] <= moments.time[moment]]])
        runs = len(self.stays) + len(apart)
        steps = build_steps(resolve(rows, self.schema), runs, self.schema, resolution)
        return Snapshots(steps, latest_step(steps, Moments(run, moments.time)))


def latest_step(steps: Steps, moments: Moments) -> np.ndarray:
    """The stay's last step at or before each moment, or −1."""
    step = count_up_to(steps.stay_of_step, steps.time, moments.stay, moments.time) - 1
    return np.where(step >= steps.stay_bounds[moments.stay], step, -1)
