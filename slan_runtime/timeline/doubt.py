"""Doubt costs a value or a sensor, and never the risk.

A doubtful value is left out. Where most of a sensor's values so far fit only another unit, its
possible-looking ones are likely in that unit too, so the sensor is switched off. Only earlier steps
count towards that, and nothing that was used is taken back, so no later row changes an earlier risk
or ends an alert.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import worded
from ..ingest_report import listing
from ..schema.sensors import Schema
from .forks import Moments, Runs
from .measurements import OTHER_UNIT, Measurements
from .steps import step_start

SWITCHED_OFF = "as most of that sensor's earlier values were in another unit"


def is_switched_off(valid: Any, in_other_unit: Any) -> Any:
    """From the counts of a sensor's readings in earlier steps: numbers, or arrays of them."""
    return in_other_unit > valid


def caution(names: Iterable[str]) -> str:
    """What is shown beside a risk whose latest readings of these inputs were left out."""
    listed = listing(names)
    return listed and f"Without the latest {listed}: value or unit in doubt"


def trusted(readings: Measurements, runs: Runs, resolution: int) -> np.ndarray:
    """Marks the standing `readings`, sorted by run and time, that a model is given."""
    used = np.isfinite(readings.value)
    for sensor in np.unique(readings.sensor[readings.value == OTHER_UNIT]):
        valid = (readings.sensor == sensor) & used
        in_other_unit = (readings.sensor == sensor) & (readings.value == OTHER_UNIT)
        before = Moments(readings.stay[valid], step_start(readings.time[valid], resolution) - 1)
        used[valid] = ~is_switched_off(
            runs.count(readings[valid], before), runs.count(readings[in_other_unit], before)
        )
    return used


def cautions(
    readings: Measurements,
    used: np.ndarray,
    runs: Runs,
    moments: Moments,
    schema: Schema,
    resolution: int,
) -> np.ndarray:
    """At each moment, the `caution` about inputs that lost a reading in their latest step."""
    in_doubt = {}
    for sensor in np.unique(readings.sensor[~used]):
        latest_step = []
        for kind in (~used, used):
            rows = readings[kind & (readings.sensor == sensor)]
            starts = np.append(step_start(rows.time, resolution), -1)
            latest_step.append(starts[runs.latest(rows, moments)])
        lost, kept = latest_step
        in_doubt[schema.names[sensor]] = (lost >= 0) & (lost >= kept)
    return worded(in_doubt, len(moments), caution)
