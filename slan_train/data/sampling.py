"""How often the training data measures things, and the step length that suits it."""

import numpy as np

from slan_runtime.arrays import narrowed, run_starts
from slan_runtime.clock import HOUR
from slan_runtime.timeline.forks import Moments
from slan_runtime.timeline.measurements import Measurements

_SECONDS = np.array([1, 2, 5, 10, 15, 30])
_ROUND_HOURS = np.concatenate(
    [
        np.array([1, 2, 5, 10, 20, 50, 100, 200, 500]) / HOUR,
        _SECONDS / 3600,
        _SECONDS / 60,
        [1, 2, 3, 4, 6, 12, 24, 48, 168, 720],
    ]
)
_FEWEST_STEPS = 24
_MOST_STEPS = 96


def until_next(readings: Measurements) -> np.ndarray:
    """Milliseconds from each reading to its stay's next of that sensor, or −1."""
    order = narrowed(readings.sensor).argsort(kind="stable")
    last = np.roll(run_starts(readings.sensor[order], readings.stay[order]), -1)
    pause = np.empty(len(order), np.int64)
    pause[order] = np.where(last, -1, np.roll(readings.time[order], -1) - readings.time[order])
    return pause


def usual_pause(pause: np.ndarray) -> float:
    """The median of the positive pauses; infinite if there is none."""
    return float(np.median(pause[pause > 0])) if (pause > 0).any() else np.inf


def default_resolution(readings: Measurements, time_scale: float, asked: Moments | None) -> float:
    """A round number of hours near the usual pause between readings of one sensor.

    Finer steps would let a faster feed than the training data's push the model out of what it
    knows. The bounds keep enough steps to see a trend, and few enough to remember it. No step
    is longer than the usual pause between the moments at which a changing label is `asked` for.
    """
    hours = np.clip(
        usual_pause(until_next(readings)) / HOUR,
        time_scale / _MOST_STEPS,
        time_scale / _FEWEST_STEPS,
    )
    if asked:
        pauses = np.diff(asked.time)[~run_starts(asked.stay)[1:]]
        hours = min(hours, usual_pause(pauses) / HOUR)
    return float(_ROUND_HOURS[np.abs(np.log(_ROUND_HOURS / hours)).argmin()])
