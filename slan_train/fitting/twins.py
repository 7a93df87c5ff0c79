"""Pairs of stays that differ only in how abnormal one sensor is, from which the order is learnt.

A cohort alone does not teach that sicker is worse. Its few extreme values are mostly artefacts,
and some abnormal ones go with survival by accident, as a high creatinine does with dialysis.
"""

from typing import NamedTuple

import numpy as np

from slan_runtime.arrays import offsets, ranges, sort_order
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.steps import Steps

_LONG_SPANS = 0.5
"""The share of pairs that differ over a long span. The others differ in one to three steps."""
_BOTH_ABNORMAL = 0.3
"""The share of pairs whose better twin is abnormal too."""
_FURTHEST = 1.4
"""How far a value may lie from normal, where its `crisis_value` lies at 1."""
_MARGINS = 0.15, 0.45
"""By how much the logit must rise from normal to a crisis: over a short span, and a long one.

It grows with the square of the distance, so a mild abnormality need add next to nothing.
"""


class Twins(NamedTuple):
    """Stays with the same steps and rows, apart from the values of one sensor."""

    better: Steps
    worse: Steps
    margin: np.ndarray
    """[pairs] by how much the worse one's last logit must exceed the better one's."""


class _Contrasts(NamedTuple):
    """How the twins of each pair differ."""

    sensor: np.ndarray
    better: np.ndarray
    worse: np.ndarray
    distance: np.ndarray
    """How far apart the two values are, where 1 is from normal to a crisis."""


def draw_twins(steps: Steps, schema: Schema, pairs: int, random: np.random.Generator) -> Twins:
    """Make pairs of twins from random stays, each cut at a random step."""
    stay = random.choice(np.flatnonzero(steps.lengths), pairs)
    length = random.integers(steps.lengths[stay]) + 1
    first = steps.stay_bounds[stay]
    cut = steps.take(ranges(first, first + length), offsets(length))
    contrasts = _draw_contrasts(schema, pairs, random)
    sensor = contrasts.sensor

    is_long = random.random(pairs) < _LONG_SPANS
    pair = cut.stay_of_step
    edited = _draw_spans(length, is_long, random)
    kept = ~((cut.sensor == sensor[cut.stay_of_row]) & edited[cut.step_of_row])
    is_last = np.isin(np.arange(len(pair)), cut.stay_bounds[1:] - 1)
    had_reading = np.isin(np.arange(len(pair)), cut.step_of_row[~kept])
    density = random.choice([0, 0.2, 1, 1], pairs)
    measured = is_last | had_reading | (random.random(len(pair)) < density[pair])
    added = np.flatnonzero(edited & measured)

    step = np.append(cut.step_of_row[kept], added)
    sensors = np.append(cut.sensor[kept], sensor[pair[added]]).astype(np.int32)
    order = sort_order(step, sensors)

    def with_values(values: np.ndarray) -> Steps:
        return Steps(
            cut.stay_bounds,
            cut.time,
            cut.static,
            offsets(np.bincount(step, minlength=len(pair))),
            sensors[order],
            np.append(cut.value[kept], values[pair[added]]).astype(np.float32)[order],
            np.append(cut.scatter[kept], np.zeros(len(added), np.float32))[order],
        )

    margin = np.choose(is_long, _MARGINS) * contrasts.distance**2
    return Twins(with_values(contrasts.better), with_values(contrasts.worse), margin)


def _draw_spans(length: np.ndarray, is_long: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Mark each stay's last few steps, or its last many, or all."""
    long = np.where(random.random(len(length)) < 0.5, length, random.integers(length) + 1)
    short = random.integers(1, 4, len(length))
    span = np.where(is_long, long, short)
    return ranges(-length, np.zeros_like(length)) >= -np.repeat(span, length)


def _draw_contrasts(schema: Schema, pairs: int, random: np.random.Generator) -> _Contrasts:
    """Draw for each pair a side of a sensor, and two values on the way from normal to a crisis."""
    sides = []
    for index, sensor in enumerate(schema.series):
        if sensor.normal and sensor.learned:
            low, high = sensor.normal
            for side in sensor.sides:
                edge = high if side == "high" else low
                sides.append((index, low, high, edge, sensor.crisis_value(side), *sensor.range))
    chosen, low, high, edge, crisis, lowest, highest = random.choice(np.array(sides), pairs).T

    far = _FURTHEST * random.triangular(0, 1 / _FURTHEST, 1, pairs)
    near = far * random.random(pairs)
    both_abnormal = random.random(pairs) < _BOTH_ABNORMAL
    near = np.where(both_abnormal, near, 0)
    normal = low + (high - low) * random.uniform(0.2, 0.8, pairs)
    worse = np.clip(edge + far * (crisis - edge), lowest, highest)
    better = np.clip(edge + near * (crisis - edge), lowest, highest)
    distance = ((worse - better) / (crisis - edge)).clip(0, 1)
    return _Contrasts(
        chosen.astype(np.int32), np.where(both_abnormal, better, normal), worse, distance
    )
