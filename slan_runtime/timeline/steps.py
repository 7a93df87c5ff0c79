"""Readings merged into the steps that a model takes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

import numpy as np

from ..schema.sensors import Schema
from .arrays import narrowed, offsets, ranges, run_starts, sort_order
from .clock import HOUR
from .measurements import Measurements

Time = TypeVar("Time", int, np.ndarray)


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
    """[rows] float32 in the sensor's unit."""

    @classmethod
    def join(cls, parts: Sequence[Steps]) -> Steps:
        def joined(field: str) -> np.ndarray:
            arrays = [getattr(part, field) for part in parts]
            if field.endswith("bounds"):
                return offsets(np.concatenate([np.diff(bounds) for bounds in arrays]))
            return np.concatenate(arrays)

        return parts[0] if len(parts) == 1 else cls(*(joined(field.name) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.stay_bounds) - 1

    @property
    def lengths(self) -> np.ndarray:
        """[stays] number of steps."""
        return np.diff(self.stay_bounds)

    @property
    def stay_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def stay_of_row(self) -> np.ndarray:
        return np.repeat(
            np.arange(len(self), dtype=np.int32), np.diff(self.step_bounds[self.stay_bounds])
        )

    @property
    def step_of_row(self) -> np.ndarray:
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

    @property
    def previous(self) -> np.ndarray:
        """[rows] the stay's previous row of the same sensor, or −1."""
        stay, order = self.stay_of_row, self.by_sensor
        previous = np.empty_like(order)
        previous[order] = np.where(
            run_starts(self.sensor[order], stay[order]), -1, np.roll(order, 1)
        )
        return previous

    @property
    def sensors_seen(self) -> np.ndarray:
        """[steps] how many different sensors the stay has had so far."""
        total = offsets(self.previous < 0)[self.step_bounds]
        return total[1:] - np.repeat(total[self.stay_bounds[:-1]], self.lengths)

    def steps_of(self, stays: np.ndarray) -> np.ndarray:
        return ranges(self.stay_bounds[stays], self.stay_bounds[stays + 1])

    def __getitem__(self, stays: np.ndarray) -> Steps:
        steps = self.steps_of(stays)
        first, last = self.stay_bounds[stays], self.stay_bounds[stays + 1]
        rows = ranges(self.step_bounds[first], self.step_bounds[last])
        return Steps(
            offsets(last - first),
            self.time[steps],
            self.static[steps],
            offsets(self.step_bounds[steps + 1] - self.step_bounds[steps]),
            self.sensor[rows],
            self.value[rows],
        )

    def dense(self, steps: np.ndarray, sensors: int) -> tuple[np.ndarray, np.ndarray]:
        """The [len(steps), sensors] values, NaN where unmeasured, and mask of these steps."""
        first, last = self.step_bounds[steps], self.step_bounds[steps + 1]
        rows = ranges(first, last)
        values = np.full((len(steps), sensors), np.nan, np.float32)
        values[np.repeat(np.arange(len(steps)), last - first), self.sensor[rows]] = self.value[rows]
        return values, ~np.isnan(values)


def step_number(time: Time, resolution: int) -> Time:
    """Step k holds [k·resolution, (k+1)·resolution). Zero keeps exact times."""
    return time // max(resolution, 1)


def merge_runs(
    step: np.ndarray, sensor: np.ndarray, value: np.ndarray, schema: Schema
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One (step, sensor, value) per pair, by each sensor's rule, from readings in time order."""
    order = sort_order(step, sensor)
    sensor, value = sensor[order], value[order]
    first = run_starts(step, sensor)
    crowded = np.flatnonzero(~(first & np.append(first[1:], True)))
    if not len(crowded):
        return step, sensor, value
    starts, rivals = np.flatnonzero(first[crowded]), value[crowded]
    stops = np.append(starts[1:], len(crowded))
    rule = schema.merge_rules[sensor[crowded[starts]]]
    total = np.add.reduceat(rivals.astype(np.float64), starts)
    value[crowded[starts]] = np.choose(
        rule,
        [  # in the order of `Merge`
            total / (stops - starts),
            total,
            np.minimum.reduceat(rivals, starts),
            np.maximum.reduceat(rivals, starts),
            rivals[stops - 1],
        ],
    )
    return step[first], sensor[first], value[first]


def build_steps(readings: Measurements, stays: int, schema: Schema, resolution: int) -> Steps:
    """Steps of stays 0 to `stays` − 1, from readings as `resolve` returns them."""
    opens = run_starts(readings.stay, step_number(readings.time, resolution))
    latest = np.flatnonzero(np.roll(opens, -1))
    stay_of_step = readings.stay[latest]
    stay_bounds = offsets(np.bincount(stay_of_step, minlength=stays))

    step = np.cumsum(opens, dtype=np.int32) - 1
    step, sensor, value = merge_runs(step, readings.sensor, readings.value, schema)

    static = np.full((len(latest), len(schema.static)), np.nan, np.float32)
    for column in range(len(schema.static)):
        rows = np.flatnonzero(sensor == len(schema.series) + column)
        since = step[rows]
        until = np.minimum(np.append(since[1:], len(latest)), stay_bounds[stay_of_step[since] + 1])
        static[ranges(since, until), column] = np.repeat(value[rows], until - since)

    series = sensor < len(schema.series)
    step_bounds = offsets(np.bincount(step[series], minlength=len(latest)))
    time = readings.time[latest]
    return Steps(stay_bounds, time, static, step_bounds, sensor[series], value[series])
