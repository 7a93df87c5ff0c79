"""Why a risk is what it is: the stay is replayed with one input changed at a time.

That needs only the exported step, and works for any cell. Inputs that tell the same story hide
each other, so effects do not add up to the risk, and none is a cause.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, run_starts, sort_order
from ..clock import milliseconds
from ..model_file.card import Card
from ..model_file.session import Session
from ..schema.sensors import Schema, Sensor
from ..timeline.measurements import Measurements
from ..timeline.steps import Steps
from .evidence import Evidence
from .what_if import Edits, risks_after

SMALLEST = 0.0005
"""An effect below this would print as 0.0%."""


@dataclass(frozen=True)
class Attributions(Columns):
    """Sorted by stay, then by falling effect. Each of the three effects is a difference in risk."""

    stay: np.ndarray
    sensor: np.ndarray
    """Index into `Schema.inputs`."""
    value: np.ndarray
    """Of the latest reading, as is `time`."""
    time: np.ndarray
    worst: np.ndarray
    """The value of the step that lay furthest outside the normal range. NaN if none did."""
    worst_time: np.ndarray
    effect: np.ndarray
    """The latest risk, less what it would be with normal values at the same times."""
    measuring: np.ndarray
    """The risk with those normal values, less what it would be had the input not been measured."""
    change: np.ndarray
    """The latest risk, less what it would be had the input not moved in the `recent_hours`."""

    def of_stay(self, stay: int) -> Attributions:
        return self[slice(*np.searchsorted(self.stay, [stay, stay + 1]))]

    def strongest(self, by: str, raising: int, lowering: int) -> Attributions:
        """Those that the effect named `by` shows raising the risk most, then lowering it most."""
        order = np.argsort(-getattr(self, by), kind="stable")
        effect = getattr(self, by)[order]
        up, down = order[effect >= SMALLEST], order[effect <= -SMALLEST][::-1]
        return self[np.append(up[:raising], down[:lowering])]


def recent_hours(card: Card) -> float:
    return card.task.hours[0]


def attribute(session: Session, evidence: Evidence, risks: np.ndarray) -> Attributions:
    """For the leading output of each stay, whose latest `risks` are [stays, outputs]."""
    card, (steps, readings) = session.manifest.card, evidence
    order = sort_order(readings.stay, readings.sensor, readings.time)
    latest = readings[order[np.roll(run_starts(readings.stay[order], readings.sensor[order]), -1)]]
    inputs = _Inputs(steps, latest, session.schema)
    lead = card.task.lead(risks)[latest.stay]
    risk = risks[latest.stay, lead]

    def risk_with(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Had each input's marked rows read its `values` [inputs, n]: the mean over those.

        Infinite values are padding, and an input that has no other keeps the risk as it is.
        """
        step = inputs.first_step(rows)
        driver, choice = np.nonzero(~np.isinf(values) & (step >= 0)[:, None])
        edits = Edits(step[driver], latest.sensor[driver], values[driver, choice])
        after = risks_after(session, steps, rows, edits)
        total = np.bincount(driver, after[np.arange(len(edits)), lead[driver]], len(risk))
        count = np.bincount(driver, minlength=len(risk))
        return np.where(count, total / np.maximum(count, 1), risk)

    every_row = np.ones(len(steps.value), bool)
    with_normal = risk_with(inputs.excess != 0, _references(card)[latest.sensor])
    unmeasured = risk_with(every_row, np.full((len(risk), 1), np.nan))

    ends = steps.time[steps.stay_bounds[1:][steps.stay_of_row] - 1]
    recent = steps.time[steps.step_of_row] > ends - milliseconds(recent_hours(card))
    before = np.append(steps.value, np.inf)[inputs.last_row(~recent)]
    held = risk_with(recent, before[:, None])
    is_new = np.isinf(before) & (latest.sensor < session.sensors)

    worst = inputs.last_row(inputs.excess > 0, by=inputs.excess)
    found = Attributions(
        latest.stay,
        latest.sensor,
        latest.value,
        latest.time,
        np.append(steps.value, np.nan)[worst],
        np.append(steps.time[steps.step_of_row], np.nan)[worst],
        effect=risk - with_normal,
        measuring=with_normal - unmeasured,
        change=risk - np.where(is_new, with_normal, held),
    )
    return found[np.lexsort((-found.effect, found.stay))]


def _references(card: Card) -> np.ndarray:
    """[inputs, n] what each input is compared with, padded with infinity.

    That is the middle of its normal range; else each of its categories; else the training median.
    """
    choices = [
        [sensor.mid_normal]
        if sensor.normal
        else sorted({*sensor.categories.values()}) or profile.quartiles[1:2]
        for sensor, profile in zip(card.sensors, card.profiles, strict=True)
    ]
    width = max(1, *map(len, choices))
    return np.array([[*values, *[np.inf] * (width - len(values))] for values in choices])


def _excess(sensor: Sensor, value: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """On a side that is worse, if the sensor has one: an oxygen level cannot be too good."""
    assert sensor.normal
    low, high = np.array(sensor.normal, np.float32)
    beyond = {"low": low - value, "high": value - high}
    sides = sensor.sides or ("low", "high")
    return (np.max([beyond[side] for side in sides], 0) + scatter).clip(0)


class _Inputs:
    """The rows of some steps, grouped by the stays and inputs of the `latest` readings."""

    def __init__(self, steps: Steps, latest: Measurements, schema: Schema) -> None:
        self._steps, self._latest = steps, latest
        self._is_static = latest.sensor >= len(schema.series)
        self._group = np.searchsorted(
            latest.stay + 1j * latest.sensor, steps.stay_of_row + 1j * steps.sensor
        )
        self.excess = np.full(len(steps.value), np.nan, np.float32)
        """How far each row lies outside the normal range. NaN where there is no such range."""
        for index, sensor in enumerate(schema.series):
            if sensor.normal:
                rows = steps.sensor == index
                self.excess[rows] = _excess(sensor, steps.value[rows], steps.scatter[rows])

    def first_step(self, rows: np.ndarray) -> np.ndarray:
        """Of each group's marked rows, or −1. A static feature has its stay's first step."""
        first = self.last_row(rows, by=-np.arange(len(rows)))
        step = np.append(self._steps.step_of_row, -1)[first]
        return np.where(self._is_static, self._steps.stay_bounds[self._latest.stay], step)

    def last_row(self, rows: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
        """Each group's marked row that is last, in time or else `by` this key; or −1."""
        marked = np.flatnonzero(rows)
        if by is not None:
            marked = marked[by[marked].argsort(kind="stable")]
        last = np.full(len(self._latest), -1)
        np.maximum.at(last, self._group[marked], np.arange(len(marked)))
        return np.append(marked, -1)[last]
