"""What the bedside had at each of some moments: the steps to run, and what is shown beside."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..arrays import count_up_to, offsets, ranges, run_starts, sort_order
from ..schema.sensors import Schema
from .crises import crises
from .doubt import cautions, trusted
from .forks import Moments, Runs
from .measurements import Measurements
from .merging import LOOK_BACK
from .steps import Steps, build_steps


@dataclass(frozen=True)
class Snapshots:
    """Steps to run, and for each moment the step whose risk stood then, or −1."""

    steps: Steps
    step: np.ndarray


@dataclass(frozen=True)
class Bedside:
    """`Snapshots` in which each stay of `steps` is a run, as forks.py describes."""

    steps: Steps
    origin: np.ndarray
    """[runs] the trunk's step after which each run goes on, or −1 where it starts anew."""
    sensors_seen: np.ndarray
    """[steps] how many different sensors the stay has had so far."""
    step: np.ndarray
    """[moments], as are the next two."""
    crisis: np.ndarray
    caution: np.ndarray

    @classmethod
    def of(
        cls, readings: Measurements, runs: Runs, moments: Moments, schema: Schema, resolution: int
    ) -> Bedside:
        """From the runs' readings as `standing` returns them, and moments in those runs."""
        used = trusted(readings, runs, resolution)
        valid = readings[used]
        steps = _steps_of_runs(valid, runs, schema, resolution)
        ends = Moments(steps.stay_of_step, steps.time)
        origin = runs.latest(ends, Moments(np.arange(len(runs)), runs.since - 1))
        return cls(
            _with_inherited_static(steps, origin),
            origin,
            sensors_seen(steps, runs, origin),
            runs.latest(ends, moments),
            crises(valid, runs, moments, schema),
            cautions(readings, used, runs, moments, schema, resolution),
        )

    @property
    def sensors_seen_then(self) -> np.ndarray:
        """[moments]"""
        return np.append(self.sensors_seen, 0)[self.step]

    def unforked(self) -> Snapshots:
        """With a copy of its trunk's steps before each fork, for a scan that starts from zero."""
        steps, origin = self.steps, self.origin
        trunk = np.append(steps.stay_of_step, 0)[origin]
        inherited_from = np.where(origin >= 0, steps.stay_bounds[trunk], 0)
        first = np.column_stack([inherited_from, steps.stay_bounds[:-1]]).ravel()
        stop = np.column_stack([origin + 1, steps.stay_bounds[1:]]).ravel()
        bounds = offsets(stop - first)
        moved = ranges(bounds[1::2], bounds[2::2])
        whole = steps.take(ranges(first, stop), bounds[::2])
        return Snapshots(whole, np.append(moved, -1)[self.step])


def latest_step(steps: Steps, moments: Moments) -> np.ndarray:
    """The stay's last step at or before each moment, or −1."""
    return Runs.unforked(len(steps)).latest(Moments(steps.stay_of_step, steps.time), moments)


def _steps_of_runs(readings: Measurements, runs: Runs, schema: Schema, resolution: int) -> Steps:
    """A fork's first step may borrow from its trunk's last minutes, so it is built after those."""
    forks = np.flatnonzero(runs.since)
    if not len(forks):
        return build_steps(readings, len(runs), schema, resolution)
    trunk, since = runs.trunk[forks], runs.since[forks]
    first = count_up_to(readings.stay, readings.time, trunk, since - 2 * LOOK_BACK)
    stop = count_up_to(readings.stay, readings.time, trunk, since - 1)
    context = readings[ranges(first, stop)].replace(
        stay=np.repeat(forks, stop - first).astype(np.int32)
    )
    both = Measurements.concatenate([context, readings])
    steps = build_steps(both[sort_order(both.stay)], len(runs), schema, resolution)
    run = steps.stay_of_step
    kept = np.flatnonzero(steps.time >= runs.since[run])
    return steps.take(kept, offsets(np.bincount(run[kept], minlength=len(runs))))


def _with_inherited_static(steps: Steps, origin: np.ndarray) -> Steps:
    inherited = np.repeat(origin, steps.lengths)
    unknown = np.isnan(steps.static) & (inherited >= 0)[:, None]
    return dataclasses.replace(
        steps, static=np.where(unknown, steps.static[inherited], steps.static)
    )


def sensors_seen(steps: Steps, runs: Runs, origin: np.ndarray) -> np.ndarray:
    """As in `Bedside`."""
    run, order = steps.stay_of_row, steps.by_sensor
    firsts = order[run_starts(steps.sensor[order], run[order])]
    step = np.searchsorted(steps.step_bounds, firsts, side="right") - 1
    run, sensor = run[firsts], steps.sensor[firsts].astype(np.int64)
    first_step = pd.Series(step, sensor * len(runs) + run)
    in_trunk = first_step.reindex(sensor * len(runs) + runs.trunk[run]).to_numpy()
    is_new = ~(in_trunk <= origin[run])
    total = offsets(np.bincount(step[is_new], minlength=len(steps.time)))
    seen = total[1:] - np.repeat(total[steps.stay_bounds[:-1]], steps.lengths)
    return seen + np.repeat(np.append(seen, 0)[origin], steps.lengths)
