"""Doubt costs a value or a sensor, and never the risk.

A doubtful value is left out. Where most of a sensor's values so far fit only another unit, its
possible-looking ones are likely in that unit too, so the sensor is switched off. Only earlier steps
count towards that, and nothing that was used is taken back, so no later row changes an earlier risk
or ends an alert.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import describe_marked
from ..ingest_report import listing
from ..rules.values import OTHER_UNIT
from ..schema.sensors import Schema
from .forks import Moments, Runs
from .measurements import Measurements
from .steps import step_start


def is_switched_off(valid: Any, in_other_unit: Any) -> Any:
    """Whether a sensor is off, from the counts of its earlier readings. It takes arrays too."""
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

    def latest_step_with(marked: np.ndarray) -> np.ndarray:
        rows = readings[marked]
        starts = np.append(step_start(rows.time, resolution), -1)
        return starts[runs.latest(rows, moments)]

    in_doubt = {}
    for sensor in np.unique(readings.sensor[~used]):
        lost = latest_step_with(~used & (readings.sensor == sensor))
        kept = latest_step_with(used & (readings.sensor == sensor))
        in_doubt[schema.names[sensor]] = (lost >= 0) & (lost >= kept)
    return describe_marked(in_doubt, len(moments), caution)
