"""Stays with their measurements, and what was known of them at a given time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, narrowed, offsets, run_starts, sort_order
from ..clock import Clock
from ..ingest_report import IngestReport, Reason
from ..schema.sensors import Schema
from .doubt import trusted
from .forks import Moments, Runs, fork
from .measurements import Measurements, resolve, standing
from .snapshots import Bedside
from .steps import Steps, build_steps, step_number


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
class Cohort:
    schema: Schema
    clock: Clock
    stays: Stays
    measurements: Measurements
    """Every valid row with its revisions, since which one stands depends on when one asks."""

    def readings(self, resolution: int, report: IngestReport | None = None) -> Measurements:
        """Those that a model is given, as everything is known now."""
        readings = standing(self.measurements, self.schema, report)
        return readings[self._trusted(readings, resolution, report)]

    def steps(self, resolution: int, report: IngestReport | None = None) -> Steps:
        """Every stay as it is known now."""
        readings = self.readings(resolution, report)
        return build_steps(readings, len(self.stays), self.schema, resolution)

    def _trusted(
        self, readings: Measurements, resolution: int, report: IngestReport | None
    ) -> np.ndarray:
        used = trusted(readings, Runs.unforked(len(self.stays)), resolution)
        if report:
            switched_off = np.isfinite(readings.value) & ~used
            report.leave_out(Reason.SWITCHED_OFF, switched_off, readings.sensor, self.schema.names)
            report.used -= int(switched_off.sum())
        return used

    def parts(self, rows: int) -> list[tuple[int, Cohort]]:
        """Cohorts of consecutive stays with about this many rows, each with its first stay."""
        measurements = self.measurements
        if len(measurements) <= rows:
            return [(0, self)]
        if (measurements.stay[1:] < measurements.stay[:-1]).any():
            measurements = measurements[narrowed(measurements.stay).argsort(kind="stable")]
        bounds = offsets(np.bincount(measurements.stay, minlength=len(self.stays)))
        firsts = np.flatnonzero(run_starts(bounds[:-1] // rows)).tolist()
        parts = []
        for first, stop in zip(firsts, [*firsts[1:], len(self.stays)], strict=True):
            part = measurements[bounds[first] : bounds[stop]]
            part = part.replace(stay=part.stay - first)
            parts.append((first, Cohort(self.schema, self.clock, self.stays[first:stop], part)))
        return parts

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

    def at(self, moments: Moments, resolution: int) -> Bedside:
        """Exactly what the bedside had at each moment."""
        runs, rows, asked = fork(self.known_by(moments), len(self.stays), moments, resolution)
        return Bedside.of(standing(rows, self.schema), runs, asked, self.schema, resolution)

    def in_one_pass(self, moments: Moments, resolution: int) -> Bedside:
        """As `at`, more quickly and up to a step behind: from `as_arrived`, so with no forks."""
        runs = Runs.unforked(len(self.stays))
        return Bedside.of(self.as_arrived(moments), runs, moments, self.schema, resolution)

    def history(
        self, resolution: int, report: IngestReport | None = None
    ) -> tuple[Moments, Bedside]:
        """In each step, the last moment at which something became known; and what was known."""
        rows = self.measurements
        readings = standing(rows, self.schema, report)
        self._trusted(readings, resolution, report)
        late = rows.delay > 0
        if not late.any():
            moments = _last_in_step(Moments(readings.stay, readings.time), resolution)
            runs = Runs.unforked(len(self.stays))
            return moments, Bedside.of(readings, runs, moments, self.schema, resolution)
        prompt = standing(rows[~late], self.schema)
        arrivals = Moments(
            np.concatenate([prompt.stay, rows.stay[late]]),
            np.concatenate([prompt.time, (rows.time + rows.delay)[late]]),
        )
        moments = _last_in_step(arrivals[sort_order(arrivals.stay, arrivals.time)], resolution)
        return moments, self.at(moments, resolution)


def _last_in_step(moments: Moments, resolution: int) -> Moments:
    return moments[np.roll(run_starts(moments.stay, step_number(moments.time, resolution)), -1)]
