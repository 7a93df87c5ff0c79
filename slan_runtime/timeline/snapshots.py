"""What the bedside had at each of some moments: the steps to run, and what is shown beside."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..arrays import count_up_to, offsets, ranges, run_starts, sort_order
from ..schema.sensors import Schema
from .crises import crises
from .doubt import cautions, trusted
from .forks import NOWHERE, Moments, Runs, take_or
from .measurements import Measurements
from .merging import LOOK_BACK
from .steps import Steps, build_steps


@dataclass(frozen=True)
class Snapshots:
    """Whole stays, and the steps at which their risks are wanted. Every one of those exists."""

    steps: Steps
    step: np.ndarray

    def __post_init__(self) -> None:
        if (self.step < 0).any():
            raise ValueError("A moment before its stay's first reading has no step, and no risk.")

    def with_steps(self, change: Callable[[Steps], Steps]) -> Snapshots:
        """The same snapshots, after a change to what their steps hold."""
        return Snapshots(change(self.steps), self.step)


@dataclass(frozen=True)
class Bedside:
    """What was known at some moments. Each stay of `steps` is a run, as forks.py describes."""

    steps: Steps
    origin: np.ndarray
    """[runs] the trunk's step after which each run goes on, or `NOWHERE` if it starts anew."""
    sensors_seen: np.ndarray
    """[steps] how many different sensors the stay has had so far."""
    step: np.ndarray
    """[moments] the step whose risk stood then, or `NOWHERE`."""
    crisis: np.ndarray
    """[moments] the text of the rule on critical vital signs, or an empty one."""
    caution: np.ndarray
    """[moments] the text that names the inputs in doubt, or an empty one."""

    @classmethod
    def of(
        cls, readings: Measurements, runs: Runs, moments: Moments, schema: Schema, resolution: int
    ) -> Bedside:
        """Build it from the runs' readings as `standing` returns them, and moments in the runs."""
        used = trusted(readings, runs, resolution)
        valid = readings[used]
        steps = _steps_of_runs(valid, runs, schema, resolution)
        ends = Moments(steps.stay_of_step, steps.time)
        origin = runs.latest(ends, Moments(np.arange(len(runs)), runs.since - 1))
        return cls(
            _with_inherited_static(steps, origin),
            origin,
            _sensors_seen(steps, runs, origin),
            runs.latest(ends, moments),
            crises(valid, runs, moments, schema),
            cautions(readings, used, runs, moments, schema, resolution),
        )

    @property
    def has_risk(self) -> np.ndarray:
        """[moments] whether any reading stood then."""
        return self.step != NOWHERE

    def then(self, per_step: np.ndarray, missing: object) -> np.ndarray:
        """Look up a value of each moment's step; it is `missing` where there was no step yet."""
        return take_or(per_step, self.step, missing)

    @property
    def sensors_seen_then(self) -> np.ndarray:
        """[moments] how many different sensors the stay had had."""
        return self.then(self.sensors_seen, 0)

    def select(self, moments: np.ndarray) -> Bedside:
        """Keep only these of the moments."""
        return dataclasses.replace(
            self,
            step=self.step[moments],
            crisis=self.crisis[moments],
            caution=self.caution[moments],
        )

    @property
    def inherited_steps(self) -> np.ndarray:
        """[runs] how many of its trunk's steps come before each run's first."""
        steps = self.steps
        position = np.arange(len(steps.time)) - np.repeat(steps.stay_bounds[:-1], steps.lengths)
        return take_or(position + 1, self.origin, 0)

    def unforked(self) -> Bedside:
        """Make a whole stay of each run that a moment needs, for a scan that starts from zero.

        Each fork gets a copy of its trunk's earlier steps.
        """
        steps = self.steps
        runs = np.unique(steps.stay_of_step[self.step[self.has_risk]])
        after_origin = self.origin[runs] + 1
        # Each run is two ranges of steps: those that it inherits, and then those that it adds.
        first = np.column_stack(
            [after_origin - self.inherited_steps[runs], steps.stay_bounds[runs]]
        )
        stop = np.column_stack([after_origin, steps.stay_bounds[runs + 1]])
        taken = ranges(first.ravel(), stop.ravel())
        bounds = offsets((stop - first).ravel())
        moved_to = np.full(len(steps.time), NOWHERE)
        moved_to[steps.steps_of(runs)] = ranges(bounds[1::2], bounds[2::2])
        return dataclasses.replace(
            self,
            steps=steps.take(taken, bounds[::2]),
            origin=np.full(len(runs), NOWHERE),
            sensors_seen=self.sensors_seen[taken],
            step=self.then(moved_to, NOWHERE),
        )

    def snapshots(self) -> Snapshots:
        """The moments as snapshots of whole stays. Each of them must have a risk."""
        whole = self.unforked()
        return Snapshots(whole.steps, whole.step)


def latest_step(steps: Steps, moments: Moments) -> np.ndarray:
    """Find the stay's last step that ends at or before each moment, or `NOWHERE`."""
    return Runs.unforked(len(steps)).latest(Moments(steps.stay_of_step, steps.time), moments)


def sensors_seen_by(steps: Steps, moments: Moments) -> np.ndarray:
    """Count the different sensors in a stay's steps up to each moment."""
    seen = _sensors_seen(steps, Runs.unforked(len(steps)), np.full(len(steps), NOWHERE))
    return take_or(seen, latest_step(steps, moments), 0)


def _steps_of_runs(readings: Measurements, runs: Runs, schema: Schema, resolution: int) -> Steps:
    """A fork's first step may borrow from its trunk's last minutes, so it is built after those."""
    forks = np.flatnonzero(runs.since)
    if not len(forks):
        return build_steps(readings, len(runs), schema, resolution)
    trunk, since = runs[forks].columns()
    first = count_up_to(readings.stay, readings.time, trunk, since - 2 * LOOK_BACK)
    stop = count_up_to(readings.stay, readings.time, trunk, since - 1)
    borrower = np.repeat(forks, stop - first).astype(np.int32)
    context = readings[ranges(first, stop)].replace(stay=borrower)
    both = Measurements.concatenate([context, readings])
    steps = build_steps(both[sort_order(both.stay)], len(runs), schema, resolution)
    run = steps.stay_of_step
    kept = np.flatnonzero(steps.time >= runs.since[run])
    return steps.take(kept, offsets(np.bincount(run[kept], minlength=len(runs))))


def _with_inherited_static(steps: Steps, origin: np.ndarray) -> Steps:
    """Give each fork the static features that its trunk knew where it left."""
    if (origin == NOWHERE).all():
        return steps
    inherited = take_or(steps.static, np.repeat(origin, steps.lengths), np.nan)
    static = np.where(np.isnan(steps.static), inherited, steps.static)
    return dataclasses.replace(steps, static=static)


def _sensors_seen(steps: Steps, runs: Runs, origin: np.ndarray) -> np.ndarray:
    """[steps] how many different sensors each run has had so far, with those that it inherits."""
    run_of_row = steps.stay_of_row
    order = steps.by_sensor
    first_rows = order[run_starts(steps.sensor[order], run_of_row[order])]
    run = run_of_row[first_rows]
    first_step = np.searchsorted(steps.step_bounds, first_rows, side="right") - 1

    # These keys ascend, and a trunk's number is never above its fork's.
    sensor_key = steps.sensor[first_rows].astype(np.int64) * len(runs)
    key = sensor_key + run
    trunk_key = sensor_key + runs.trunk[run]
    in_trunk = np.searchsorted(key, trunk_key)
    is_inherited = (key[in_trunk] == trunk_key) & (first_step[in_trunk] <= origin[run])

    total = offsets(np.bincount(first_step[~is_inherited], minlength=len(steps.time)))
    seen = total[1:] - np.repeat(total[steps.stay_bounds[:-1]], steps.lengths)
    return seen + np.repeat(take_or(seen, origin, 0), steps.lengths)
