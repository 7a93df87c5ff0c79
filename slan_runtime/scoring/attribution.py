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
    """How much each input of each stay moves its risk, in three ways.

    Rows are sorted by stay, then by falling `effect`. Each of the three is a difference in risk.
    """

    stay: np.ndarray
    sensor: np.ndarray
    """Index into `Schema.inputs`."""
    value: np.ndarray
    """The value of the latest reading. `time` is when it was measured."""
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
        """Select the rows of one stay."""
        first, stop = np.searchsorted(self.stay, [stay, stay + 1])
        return self[first:stop]

    def strongest(self, by: str, raising: int, lowering: int) -> Attributions:
        """Select the `raising` rows that raise the risk most, then the `lowering` that lower it.

        `by` names the column that is compared: "effect", "measuring" or "change".
        """
        order = np.argsort(-getattr(self, by), kind="stable")
        effect = getattr(self, by)[order]
        up = order[effect >= SMALLEST]
        down = order[effect <= -SMALLEST][::-1]
        return self[np.append(up[:raising], down[:lowering])]


def recent_hours(card: Card) -> float:
    """Return how many hours back the `change` of an attribution looks."""
    return card.task.hours[0]


def attribute(session: Session, evidence: Evidence, risks: np.ndarray) -> Attributions:
    """Attribute each stay's latest risk to its inputs.

    `risks` is [stays, outputs]. Where there are several outputs, the leading one is explained.
    """
    card = session.manifest.card
    steps = evidence.steps
    latest = _latest_readings(evidence.readings)
    inputs = _RowsByInput(steps, latest, session.schema)
    output = card.task.lead(risks)[latest.stay]
    risk = risks[latest.stay, output]

    def risk_with(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Replay with one input's marked rows set to each of its `values` [inputs, n]; average.

        Infinite values are padding, and an input that has no other keeps the risk as it is.
        """
        step = inputs.first_step(rows)
        driver, choice = np.nonzero(~np.isinf(values) & (step >= 0)[:, None])
        edits = Edits(step[driver], latest.sensor[driver], values[driver, choice])
        after = risks_after(session, steps, rows, edits)
        total = np.bincount(driver, after[np.arange(len(edits)), output[driver]], len(risk))
        count = np.bincount(driver, minlength=len(risk))
        return np.where(count, total / np.maximum(count, 1), risk)

    every_row = np.ones(len(steps.value), bool)
    with_normal = risk_with(inputs.excess != 0, _reference_values(card)[latest.sensor])
    unmeasured = risk_with(every_row, np.full((len(risk), 1), np.nan))

    last_step = steps.stay_bounds[steps.stay_of_row + 1] - 1
    recent_from = steps.time[last_step] - milliseconds(recent_hours(card))
    is_recent = steps.time[steps.step_of_row] > recent_from
    # Row −1, which stands for none, picks the value that is appended.
    earlier_value = np.append(steps.value, np.inf)[inputs.last_row(~is_recent)]
    unmoved = risk_with(is_recent, earlier_value[:, None])
    is_new = np.isinf(earlier_value) & (latest.sensor < session.sensors)

    worst = inputs.last_row(inputs.excess > 0, by=inputs.excess)
    attributions = Attributions(
        stay=latest.stay,
        sensor=latest.sensor,
        value=latest.value,
        time=latest.time,
        worst=np.append(steps.value, np.nan)[worst],
        worst_time=np.append(steps.time[steps.step_of_row], np.nan)[worst],
        effect=risk - with_normal,
        measuring=with_normal - unmeasured,
        change=risk - np.where(is_new, with_normal, unmoved),
    )
    return attributions[np.lexsort((-attributions.effect, attributions.stay))]


def _latest_readings(readings: Measurements) -> Measurements:
    """Select each stay's last reading of each input, sorted by stay and input."""
    order = sort_order(readings.stay, readings.sensor, readings.time)
    is_first = run_starts(readings.stay[order], readings.sensor[order])
    is_last = np.roll(is_first, -1)
    return readings[order[is_last]]


def _reference_values(card: Card) -> np.ndarray:
    """Return the values [inputs, n] that each input is compared with, padded with infinity."""
    choices: list[list[float]] = []
    for sensor, profile in zip(card.sensors, card.profiles, strict=True):
        if sensor.normal:
            choices.append([sensor.mid_normal])
        elif sensor.categories:
            choices.append(sorted(set(sensor.categories.values())))
        elif profile.quartiles:
            _, median, _ = profile.quartiles
            choices.append([median])
        else:
            choices.append([])
    padded = np.full((len(choices), max(1, *map(len, choices))), np.inf)
    for row, values in zip(padded, choices, strict=True):
        row[: len(values)] = values
    return padded


def _beyond_normal(sensor: Sensor, value: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Measure how far values lie outside the normal range.

    If only one side of the range is worse, only that counts: an oxygen level cannot be too good.
    """
    assert sensor.normal
    low, high = np.array(sensor.normal, np.float32)
    beyond = {"low": low - value, "high": value - high}
    sides = sensor.sides or ("low", "high")
    return (np.max([beyond[side] for side in sides], 0) + scatter).clip(0)


class _RowsByInput:
    """The rows of some steps, grouped by the stays and inputs of the `latest` readings."""

    def __init__(self, steps: Steps, latest: Measurements, schema: Schema) -> None:
        self._steps = steps
        self._latest = latest
        self._is_static = latest.sensor >= len(schema.series)
        # Complex numbers sort by their real part first, so this searches by stay and then sensor.
        self._group = np.searchsorted(
            latest.stay + 1j * latest.sensor, steps.stay_of_row + 1j * steps.sensor
        )
        self.excess = np.full(len(steps.value), np.nan, np.float32)
        """How far each row lies outside the normal range. NaN where there is no such range."""
        for index, sensor in enumerate(schema.series):
            if sensor.normal:
                rows = steps.sensor == index
                self.excess[rows] = _beyond_normal(sensor, steps.value[rows], steps.scatter[rows])

    def first_step(self, rows: np.ndarray) -> np.ndarray:
        """Find the step of each group's first marked row, or −1 if it has none.

        A static feature gets its stay's first step.
        """
        first = self.last_row(rows, by=-np.arange(len(rows)))
        step = np.append(self._steps.step_of_row, -1)[first]
        return np.where(self._is_static, self._steps.stay_bounds[self._latest.stay], step)

    def last_row(self, rows: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
        """Find each group's last marked row, in time or else by the key `by`; or −1 for none."""
        marked = np.flatnonzero(rows)
        if by is not None:
            marked = marked[by[marked].argsort(kind="stable")]
        last = np.full(len(self._latest), -1)
        np.maximum.at(last, self._group[marked], np.arange(len(marked)))
        return np.append(marked, -1)[last]
