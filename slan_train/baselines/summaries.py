"""Each sensor's history as a few numbers, for models that need a fixed set of features."""

import numpy as np
import pandas as pd

from slan_runtime.arrays import count_up_to
from slan_runtime.clock import HOUR
from slan_runtime.timeline.snapshots import Snapshots

_RECENT = 6
"""Readings."""
_PER_SENSOR = 10


def summaries(snapshots: Snapshots, sensors: int) -> np.ndarray:
    """[snapshots, features] from the steps up to each one's own; NaN where nothing was measured."""
    steps, at = snapshots.steps, snapshots.step
    stay_at, step_of_row, stay_of_row = steps.stay_of_step[at], steps.step_of_row, steps.stay_of_row
    table = np.full((len(at), sensors * _PER_SENSOR + steps.static.shape[1]), np.nan, np.float32)
    table[:, sensors * _PER_SENSOR :] = steps.static[at]
    bounds = np.bincount(steps.sensor, minlength=sensors).cumsum()[:-1]
    for sensor, rows in enumerate(np.split(steps.by_sensor, bounds)):
        own, stay = table[:, sensor * _PER_SENSOR : (sensor + 1) * _PER_SENSOR], stay_of_row[rows]
        latest = count_up_to(stay, step_of_row[rows], stay_at, at) - 1
        known = np.append(stay, -1)[latest] == stay_at
        own[:, 0] = 0
        own[known, :-1] = _so_far(steps.value[rows], stay)[latest[known]]
        own[known, -1] = (
            steps.time[at[known]] - steps.time[step_of_row[rows[latest[known]]]]
        ) / HOUR
    return table


def _so_far(value: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """The count, then statistics of each reading together with its stay's earlier ones."""
    last = pd.Series(value, dtype=float)
    readings = last.groupby(stay)
    count, total = readings.cumcount() + 1, readings.cumsum()
    mean = total / count
    deviation = ((last**2).groupby(stay).cumsum() / count - mean**2).clip(lower=0) ** 0.5
    recent = (total - total.groupby(stay).shift(_RECENT, fill_value=0)) / count.clip(upper=_RECENT)
    changes = last - readings.transform("first"), readings.diff()
    extremes = readings.cummin(), readings.cummax()
    return np.column_stack([count, last, recent, mean, deviation, *changes, *extremes])
