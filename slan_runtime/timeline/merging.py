"""One sensor's readings in one step, as the value that a model is given.

A mean hides a collapse late in the hour, and the single worst reading is often a loose lead. So a
sensor that has a worse side gets the average of three views: the mean, the latest and the worst.
The last two are taken from *samples*, the first reading of each minute, and need two samples that
agree: the latest is the median of the last three, and the worst is the second most extreme.

Each view is measured above and below the sensor's healthiest value separately, so that a pulse of
30 cannot cancel one of 130. Moving any reading away from that value then never shrinks a view.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import narrowed, run_starts
from ..clock import MINUTE
from ..schema.sensors import Schema

LOOK_BACK = 10 * MINUTE
"""A step with under three samples fills up with those of this long before its last one."""


class Merged(NamedTuple):
    """A row for each step and sensor, in that order."""

    step: np.ndarray
    sensor: np.ndarray
    value: np.ndarray
    scatter: np.ndarray
    """How much the readings above and below the healthiest value cancel in `value`."""


def positive_part(number: Any) -> Any:
    """Compute max(number, 0), for a number or for each in an array."""
    return (number + abs(number)) / 2


def three_views(mean: Any, latest: Any, worst: Any) -> Any:
    """How far a step lies on one side of the healthiest value, from each view's distance."""
    return (mean + positive_part(latest) + positive_part(worst)) / 3


def merge_readings(
    stay: np.ndarray,
    step: np.ndarray,
    time: np.ndarray,
    sensor: np.ndarray,
    value: np.ndarray,
    schema: Schema,
) -> Merged:
    """Merge each sensor's readings in each step.

    The readings must be sorted by stay, time, sensor and value.
    """
    order = narrowed(sensor).argsort(kind="stable")
    stay, step, time, sensor, value = (
        column.take(order) for column in (stay, step, time, sensor, value)
    )
    opens = run_starts(sensor, step)
    first = np.flatnonzero(opens)
    count = np.diff(first, append=len(value))
    merged = value[first]
    scatter = np.zeros(len(first), np.float32)

    # Most steps hold one reading of a sensor, with none just before it. That is then their value.
    follows_closely = ~run_starts(sensor, stay) & (np.diff(time, prepend=0) <= LOOK_BACK)
    busy = (count > 1) | follows_closely[first]
    busy[:-1] |= follows_closely[first[1:]]
    if busy.any():
        rows = np.flatnonzero(np.repeat(busy, count))
        groups = _Groups(sensor[rows], stay[rows], time[rows], value[rows], count[busy])
        merged[busy], scatter[busy] = groups.merged(schema)

    order = step[first].argsort(kind="stable")
    first = first.take(order)
    return Merged(step.take(first), sensor.take(first), merged.take(order), scatter.take(order))


class _Groups:
    """Readings in order of sensor, stay and time. A group is one sensor's in one step."""

    def __init__(
        self,
        sensor: np.ndarray,
        stay: np.ndarray,
        time: np.ndarray,
        value: np.ndarray,
        count: np.ndarray,
    ) -> None:
        self.time = time
        self.value = value.astype(np.float64)
        self.count = count
        self.first = count.cumsum() - count
        self.sensor = sensor[self.first]
        self.series = run_starts(sensor, stay).cumsum()

    def merged(self, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        """Each group's value and scatter."""
        value = self.value
        first = self.first
        total = np.add.reduceat(value, first)
        by_rule = np.choose(
            schema.merge_rules[self.sensor],
            [  # in the order of `Merge`
                total / self.count,
                total,
                np.minimum.reduceat(value, first),
                np.maximum.reduceat(value, first),
                value[first + self.count - 1],
            ],
        )
        follows_latest = np.array(schema.follows_latest)[self.sensor]
        if not follows_latest.any():
            return by_rule, np.zeros(len(first))
        healthiest = np.nan_to_num(schema.healthiest)[self.sensor]
        above, below = self._distances(value - np.repeat(healthiest, self.count))
        return (
            np.where(follows_latest, healthiest + above - below, by_rule),
            np.where(follows_latest, np.minimum(above, below), 0),
        )

    def _distances(self, offset: np.ndarray) -> list[np.ndarray]:
        """How far each group lies above and below zero, from its readings' signed offsets."""
        is_sample = run_starts(self.time // MINUTE)
        is_sample[self.first] = True
        samples = np.flatnonzero(is_sample)
        sample_count = np.add.reduceat(is_sample, self.first, dtype=np.int64)
        sample_stop = sample_count.cumsum()
        oldest, middle, newest = (samples[(sample_stop - n).clip(0)] for n in (3, 2, 1))
        has_three = (sample_count >= 3) | (
            (sample_stop >= 3)
            & (self.series[oldest] == self.series[newest])
            & (self.time[newest] - self.time[oldest] <= LOOK_BACK)
        )
        borrows_oldest = has_three & (sample_count < 3)
        borrows_middle = has_three & (sample_count < 2)
        latest = _median_of_three(offset[oldest], offset[middle], offset[newest])

        distances = []
        for sign in (1, -1):
            beyond = positive_part(sign * offset)
            total = np.add.reduceat(beyond, self.first)
            total += borrows_oldest * beyond[oldest] + borrows_middle * beyond[middle]
            mean = total / (self.count + borrows_oldest + borrows_middle)
            worst = np.where(
                sample_count > 3, _second_largest(beyond[samples], sample_count), sign * latest
            )
            distances.append(np.where(has_three, three_views(mean, sign * latest, worst), mean))
        return distances


def _median_of_three(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def _second_largest(value: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The second largest in each run of `count` values, none of which is negative."""
    first = count.cumsum() - count
    largest = np.maximum.reduceat(value, first)
    is_largest = value == np.repeat(largest, count)
    tied = np.add.reduceat(is_largest, first, dtype=np.int64) > 1
    return np.where(tied, largest, np.maximum.reduceat(value * ~is_largest, first))
