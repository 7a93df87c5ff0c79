"""Readings merged into the steps that a model takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import narrowed, offsets, ranges, run_starts
from ..clock import HOUR
from ..schema.sensors import Schema
from .measurements import Measurements
from .merging import Merged, merge_readings

Time = TypeVar("Time", int, np.ndarray)


class DenseSteps(NamedTuple):
    """Steps as the graph takes them. Each array is [steps, sensors]."""

    values: np.ndarray
    """NaN where unmeasured."""
    mask: np.ndarray
    scatter: np.ndarray


@dataclass(frozen=True)
class Steps:
    """Many stays without padding: stays hold steps, and steps hold rows in sensor order."""

    stay_bounds: np.ndarray
    """[stays + 1] each stay's range of steps."""
    time: np.ndarray
    """[steps] milliseconds from hour 0 to the step's latest reading."""
    static: np.ndarray
    """[steps, static features] float32 as known at that step, else NaN."""
    step_bounds: np.ndarray
    """[steps + 1] each step's range of rows. It is empty where only a static feature arrived."""
    sensor: np.ndarray
    """[rows] int32 index into `Schema.series`."""
    value: np.ndarray
    """[rows] float32 in the sensor's unit, as is `scatter`."""
    scatter: np.ndarray
    """[rows] see `Merged`."""

    def __len__(self) -> int:
        return len(self.stay_bounds) - 1

    @property
    def lengths(self) -> np.ndarray:
        """[stays] number of steps."""
        return np.diff(self.stay_bounds)

    @property
    def stay_of_step(self) -> np.ndarray:
        """[steps] the stay that each step belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def stay_of_row(self) -> np.ndarray:
        """[rows] the stay that each row belongs to."""
        return np.repeat(
            np.arange(len(self), dtype=np.int32), np.diff(self.step_bounds[self.stay_bounds])
        )

    @property
    def step_of_row(self) -> np.ndarray:
        """[rows] the step that each row belongs to."""
        return np.repeat(np.arange(len(self.time)), np.diff(self.step_bounds))

    @property
    def dt(self) -> np.ndarray:
        """[steps] float32 hours since the stay's previous step; zero at its first."""
        gaps = np.diff(self.time, prepend=0)
        return np.where(run_starts(self.stay_of_step), 0, gaps / HOUR).astype(np.float32)

    @functools.cached_property
    def by_sensor(self) -> np.ndarray:
        """[rows] the row numbers, sorted by sensor."""
        return narrowed(self.sensor).argsort(kind="stable")

    def steps_of(self, stays: np.ndarray) -> np.ndarray:
        """The numbers of all steps of these stays."""
        return ranges(self.stay_bounds[stays], self.stay_bounds[stays + 1])

    def __getitem__(self, stays: np.ndarray) -> Steps:
        lengths = self.stay_bounds[stays + 1] - self.stay_bounds[stays]
        return self.take(self.steps_of(stays), offsets(lengths))

    def take(self, steps: np.ndarray, stay_bounds: np.ndarray) -> Steps:
        """Take these steps, and group them into stays with these bounds."""
        first = self.step_bounds[steps]
        stop = self.step_bounds[steps + 1]
        rows = ranges(first, stop)
        return Steps(
            stay_bounds,
            self.time[steps],
            self.static[steps],
            offsets(stop - first),
            self.sensor[rows],
            self.value[rows],
            self.scatter[rows],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Steps]) -> Steps:
        """Join the stays of all parts, in order."""
        return cls(
            offsets(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.static for part in parts]),
            offsets(np.concatenate([np.diff(part.step_bounds) for part in parts])),
            np.concatenate([part.sensor for part in parts]),
            np.concatenate([part.value for part in parts]),
            np.concatenate([part.scatter for part in parts]),
        )

    def with_every_sensor(self, values: np.ndarray, scatter: np.ndarray) -> Steps:
        """The same steps with a row for every sensor, from arrays that are [steps, sensors]."""
        steps, sensors = values.shape
        return Steps(
            self.stay_bounds,
            self.time,
            self.static,
            np.arange(steps + 1) * sensors,
            np.tile(np.arange(sensors, dtype=np.int32), steps),
            values.ravel(),
            scatter.ravel(),
        )

    def dense(self, steps: np.ndarray, sensors: int) -> DenseSteps:
        """Lay these steps out with a column for each sensor."""
        first = self.step_bounds[steps]
        stop = self.step_bounds[steps + 1]
        rows = ranges(first, stop)
        cells = np.repeat(np.arange(len(steps)), stop - first), self.sensor[rows]
        values = np.full((len(steps), sensors), np.nan, np.float32)
        scatter = np.zeros_like(values)
        values[cells] = self.value[rows]
        scatter[cells] = self.scatter[rows]
        return DenseSteps(values, ~np.isnan(values), scatter)


def step_number(time: Time, resolution: int) -> Time:
    """The step that holds `time`. Step k holds [k·resolution, (k+1)·resolution).

    A resolution of zero keeps exact times.
    """
    return time // max(resolution, 1)


def step_start(time: Time, resolution: int) -> Time:
    """The time at which the step that holds `time` begins."""
    return step_number(time, resolution) * max(resolution, 1)


def build_steps(readings: Measurements, stays: int, schema: Schema, resolution: int) -> Steps:
    """Merge readings, as from `valid_readings`, into the steps of stays 0 to `stays` − 1."""
    opens = run_starts(readings.stay, step_number(readings.time, resolution))
    latest = np.flatnonzero(np.roll(opens, -1))
    step = np.cumsum(opens, dtype=np.int32) - 1
    merged = merge_readings(
        readings.stay, step, readings.time, readings.sensor, readings.value, schema
    )
    lengths = np.bincount(readings.stay[latest], minlength=stays)
    return assemble_steps(merged, lengths, readings.time[latest], schema)


def assemble_steps(merged: Merged, lengths: np.ndarray, time: np.ndarray, schema: Schema) -> Steps:
    """Build `Steps` from merged values, each stay's number of steps, and each step's time."""
    step, sensor, value, scatter = merged
    stay_bounds = offsets(lengths)
    end_of_stay = np.repeat(stay_bounds[1:], lengths)
    static = np.full((len(time), len(schema.static)), np.nan, np.float32)
    for column in range(len(schema.static)):
        rows = np.flatnonzero(sensor == len(schema.series) + column)
        since = step[rows]
        until = np.minimum(np.append(since[1:], len(time)), end_of_stay[since])
        static[ranges(since, until), column] = np.repeat(value[rows], until - since)

    series = sensor < len(schema.series)
    step_bounds = offsets(np.bincount(step[series], minlength=len(time)))
    return Steps(
        stay_bounds, time, static, step_bounds, sensor[series], value[series], scatter[series]
    )
