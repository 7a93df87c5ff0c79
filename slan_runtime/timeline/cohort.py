"""Stays with their measurements, and what was known of them at a given time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, count_up_to, narrowed, offsets, ranges, run_starts, sort_order
from ..clock import Clock
from ..ingest_report import IngestReport, Reason
from ..schema.sensors import Schema
from .doubt import trusted
from .forks import Forked, Moments, Runs, fork
from .measurements import Measurements, standing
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
    """Stays with their measurements, for one set of inputs."""

    schema: Schema
    clock: Clock
    stays: Stays
    measurements: Measurements
    """Every valid row with its revisions, since which one stands depends on when one asks."""

    def readings(self, resolution: int, report: IngestReport | None = None) -> Measurements:
        """The readings that a model is given, as everything is known now."""
        readings = standing(self.measurements, self.schema, report)
        return readings[self._trusted(readings, resolution, report)]

    def steps(self, resolution: int, report: IngestReport | None = None) -> Steps:
        """The steps of every stay, as it is known now."""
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
        """Divide into cohorts of about this many rows, each with the number of its first stay."""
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
        last = np.full(len(self.stays), -1)
        np.maximum.at(last, moments.stay, moments.time)
        rows = self.measurements
        return rows[rows.time + rows.delay <= last[rows.stay]]

    def up_to(self, moments: Moments) -> Cohort:
        """The cohort with only what was available at each stay's last moment."""
        return Cohort(self.schema, self.clock, self.stays, self.known_by(moments))

    def cut_at(self, moments: Moments) -> Cohort:
        """A cohort with a stay for each moment, which holds only what was available then."""
        rows = self.measurements
        order = sort_order(rows.stay)
        bounds = offsets(np.bincount(rows.stay, minlength=len(self.stays)))
        first = bounds[moments.stay]
        stop = bounds[moments.stay + 1]
        copied = order[ranges(first, stop)]
        moment = np.repeat(np.arange(len(moments), dtype=np.int32), stop - first)
        known = rows.time[copied] + rows.delay[copied] <= moments.time[moment]
        copies = rows[copied[known]].replace(stay=moment[known])
        return Cohort(self.schema, self.clock, self.stays[moments.stay], copies)

    def awaits_result(self, moments: Moments) -> np.ndarray:
        """Mark the moments at which a result was on its way: measured, but not yet available.

        Only a result that is available by the stay's last moment counts.
        """
        if not self.measurements.delay.any():
            return np.zeros(len(moments), bool)
        rows = self.known_by(moments)
        late = rows[rows.delay > 0]

        def count_by_then(time: np.ndarray) -> np.ndarray:
            order = sort_order(late.stay, time)
            return count_up_to(late.stay[order], time[order], moments.stay, moments.time)

        return count_by_then(late.time) > count_by_then(late.time + late.delay)

    def forked(self, moments: Moments, resolution: int, *, open_steps: bool = True) -> Forked:
        """The runs that show each moment what was known then, with the readings that stand."""
        known = self.known_by(moments)
        forked = fork(known, len(self.stays), moments, resolution, open_steps=open_steps)
        return forked._replace(rows=standing(forked.rows, self.schema))

    def at(self, moments: Moments, resolution: int, *, open_steps: bool = True) -> Bedside:
        """Reconstruct exactly what the bedside had at each moment.

        Without `open_steps`, a moment in the middle of a step may get the step before, which
        saves most forks. A late result is placed exactly either way.
        """
        runs, readings, in_runs = self.forked(moments, resolution, open_steps=open_steps)
        return Bedside.of(readings, runs, in_runs, self.schema, resolution)

    def bedside_at_each_step(
        self, resolution: int, report: IngestReport | None = None
    ) -> tuple[Moments, Bedside]:
        """Find in each step the last moment at which something became known, and what was."""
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
    """Of sorted moments, the last one in each step of each stay."""
    return moments[np.roll(run_starts(moments.stay, step_number(moments.time, resolution)), -1)]
