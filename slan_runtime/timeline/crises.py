"""The rule on critical vital signs, which raises a high alert whatever the risk is.

One critical reading is most often a loose lead or a flushed line. So a vital sign whose latest
reading is critical is a crisis only if it has lasted, or if another device agrees. It ends with a
reading of that sign that is not critical, and never by the clock.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import describe_marked
from ..clock import MINUTE, NEVER
from ..schema.sensors import Schema
from .forks import Moments, Runs, take_or
from .measurements import Measurements

LASTING = 4 * MINUTE
"""From the first to the latest of an unbroken series of critical readings."""
TOGETHER = 15 * MINUTE
"""The longest time between two devices' critical readings that still corroborate each other."""
NOT_YET = -NEVER
_FROM_ECG_LEADS = {"pulse", "breathing"}


class Vital(NamedTuple):
    """One sensor's readings so far. Each field is a number, or an array with one per moment."""

    safe: Any
    """The time of the latest reading that was not critical, or `NOT_YET`."""
    critical: Any
    """The time of the latest critical reading, or `NOT_YET`."""
    lasting: Any
    """Whether the readings have been critical for `LASTING`."""
    zero: Any
    """Whether the latest critical reading was 0, which is what a lead reads when it is off."""


def corroborate(first: str, second: str) -> bool:
    """Whether two vital signs come from different devices, so that one fault cannot spoil both."""
    return first != second and {first, second} != _FROM_ECG_LEADS


def in_crisis(vitals: Mapping[int, Vital], schema: Schema) -> dict[str, Any]:
    """Tell for each of these sensors, by name, whether it raises the alert."""
    sign = {sensor: schema.inputs[sensor].vital_sign for sensor in vitals}
    sign_of_life = np.max([vital.safe for vital in vitals.values()], axis=0)
    is_critical = {}
    for sensor, vital in vitals.items():
        same_sign = [vitals[other].safe for other in vitals if sign[other] == sign[sensor]]
        superseded = np.max(same_sign, axis=0) > vital.critical
        is_critical[sensor] = (vital.critical > vital.safe) & ~superseded

    found = {}
    for sensor, vital in sorted(vitals.items()):
        lead_is_off = vital.zero & (sign_of_life > vital.critical - LASTING)
        believed = vital.lasting & ~lead_is_off
        for other, other_vital in vitals.items():
            if corroborate(sign[sensor], sign[other]):
                together = abs(vital.critical - other_vital.critical) <= TOGETHER
                believed = believed | (is_critical[other] & together)
        found[schema.names[sensor]] = is_critical[sensor] & believed
    return found


def describe_crisis(names: Iterable[str]) -> str:
    """What is shown beside an alert that these sensors raised; nothing if there are none."""
    listed = ", ".join(names)
    return f"Critical {listed}" if listed else ""


def crises(readings: Measurements, runs: Runs, moments: Moments, schema: Schema) -> np.ndarray:
    """Give the rule's text at each moment, from valid `readings` sorted by run and time."""
    low, high = np.array(schema.crisis_limits, np.float32).T
    too_low = readings.value <= low[readings.sensor]
    is_critical = too_low | (readings.value >= high[readings.sensor])
    found = np.full(len(moments), "", object)
    # Most stays never have a critical reading, and need no closer look.
    concerned = np.zeros(len(runs), bool)
    concerned[runs.trunk[readings.stay[is_critical]]] = True
    concerned = concerned[runs.trunk]
    asked = concerned[moments.stay]
    if not asked.any():
        return found
    kept = concerned[readings.stay] & np.isin(readings.sensor, schema.vital_sensors)
    readings = readings[kept]
    is_critical = is_critical[kept]
    moments = moments[asked]

    def latest_time(rows: Measurements, until: np.ndarray) -> np.ndarray:
        return take_or(rows.time, runs.latest(rows, Moments(moments.stay, until)), NOT_YET)

    vitals = {}
    for sensor in schema.vital_sensors:
        measured = readings.sensor == sensor
        critical_rows = readings[measured & is_critical]
        safe = latest_time(readings[measured & ~is_critical], moments.time)
        critical = latest_time(critical_rows, moments.time)
        vitals[sensor] = Vital(
            safe,
            critical,
            lasting=latest_time(critical_rows, critical - LASTING) > safe,
            zero=latest_time(critical_rows[critical_rows.value == 0], moments.time) == critical,
        )
    found[asked] = describe_marked(in_crisis(vitals, schema), len(moments), describe_crisis)
    return found
