"""Each sensor's history as a few numbers, for models that need a fixed set of features."""

import numpy as np
import pandas as pd

from slan_runtime.arrays import count_up_to
from slan_runtime.clock import HOUR
from slan_runtime.timeline.forks import NOWHERE, take_or
from slan_runtime.timeline.snapshots import Snapshots

_RECENT = 6
"""How many of the latest readings make the recent mean."""
_PER_SENSOR = 10


def summaries(snapshots: Snapshots, sensors: int) -> np.ndarray:
    """Summarise each snapshot's stay up to its step, as [snapshots, features].

    Each sensor has its count, eight statistics and the hours since its latest reading. All but the
    count are NaN until it is measured. The static features follow.
    """
    steps = snapshots.steps
    step = snapshots.step
    stay = steps.stay_of_step[step]
    step_of_row = steps.step_of_row
    stay_of_row = steps.stay_of_row
    width = sensors * _PER_SENSOR
    table = np.full((len(step), width + steps.static.shape[1]), np.nan, np.float32)
    table[:, width:] = steps.static[step]
    bounds = np.bincount(steps.sensor, minlength=sensors).cumsum()[:-1]
    for sensor, rows in enumerate(np.split(steps.by_sensor, bounds)):
        latest = count_up_to(stay_of_row[rows], step_of_row[rows], stay, step) - 1
        measured = take_or(stay_of_row[rows], latest, NOWHERE) == stay
        latest = latest[measured]
        age = steps.time[step[measured]] - steps.time[step_of_row[rows[latest]]]
        columns = table[:, sensor * _PER_SENSOR : (sensor + 1) * _PER_SENSOR]
        columns[~measured, 0] = 0
        columns[measured, :-1] = _so_far(steps.value[rows], stay_of_row[rows])[latest]
        columns[measured, -1] = age / HOUR
    return table


def _so_far(value: np.ndarray, stay: np.ndarray) -> np.ndarray:
    """The count, then statistics of each reading together with its stay's earlier ones."""
    last = pd.Series(value, dtype=float)
    readings = last.groupby(stay)
    count = readings.cumcount() + 1
    total = readings.cumsum()
    mean = total / count
    deviation = ((last**2).groupby(stay).cumsum() / count - mean**2).clip(lower=0) ** 0.5
    recent = (total - total.groupby(stay).shift(_RECENT, fill_value=0)) / count.clip(upper=_RECENT)
    changes = last - readings.transform("first"), readings.diff()
    extremes = readings.cummin(), readings.cummax()
    return np.column_stack([count, last, recent, mean, deviation, *changes, *extremes])
