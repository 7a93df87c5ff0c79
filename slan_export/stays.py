"""Synthetic stays that exercise every input of a model, for checks that need no patient data."""

import dataclasses

import numpy as np

from slan_runtime.arrays import offsets
from slan_runtime.clock import milliseconds
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.steps import Steps
from slan_train.model.predictor import Predictor
from slan_train.model.scaling import Scaling


def embedded_stay(model: Predictor, schema: Schema) -> Steps:
    """Make six steps that measure every sensor twice. Static features start unknown."""
    mask = np.arange(6)[:, None] % 3 == np.arange(model.sensors) % 3
    return _random_steps(model, schema, np.array([6]), mask, np.random.default_rng(0))


def ragged_stays(model: Predictor, schema: Schema, count: int = 24) -> Steps:
    """Make stays of 1 to 200 steps, sparse and dense, some of them past the window."""
    random = np.random.default_rng(1)
    lengths = np.geomspace(1, 200, count).round().astype(int)
    density = np.repeat(random.uniform(0.03, 0.6, count), lengths)
    mask = random.random((lengths.sum(), model.sensors)) < density[:, None]
    steps = _random_steps(model, schema, lengths, mask, random)
    straddles = np.array(schema.follows_latest)[steps.sensor] & (random.random(mask.sum()) < 0.1)
    return dataclasses.replace(steps, scatter=np.float32(0.05) * np.abs(steps.value) * straddles)


def _random_steps(
    model: Predictor,
    schema: Schema,
    lengths: np.ndarray,
    mask: np.ndarray,
    random: np.random.Generator,
) -> Steps:
    """Draw times and values for stays of these lengths, measuring what `mask` marks."""
    bounds = offsets(lengths)
    spans = milliseconds(model.time_scale) * random.uniform(0.5, 1.5, len(lengths))
    time = np.concatenate(
        [np.sort(random.uniform(0, s, n)) for s, n in zip(spans, lengths, strict=True)]
    )
    static = np.repeat(_typical_values(model.static.scaling, len(lengths), random), lengths, axis=0)
    for column, sensor in enumerate(schema.static):
        if sensor.categories:
            static[:, column] = np.repeat(
                random.choice([*sensor.categories.values()], len(lengths)), lengths
            )
    static[bounds[:-1]] = np.nan
    values = _typical_values(model.series.scaling, len(mask), random)
    values += np.array([0 if sensor.learned else sensor.mid_normal for sensor in schema.series])
    _, sensors = mask.nonzero()
    return Steps(
        stay_bounds=bounds,
        time=time.astype(np.int64),
        static=static,
        step_bounds=offsets(mask.sum(1)),
        sensor=sensors.astype(np.int32),
        value=values[mask],
        scatter=np.zeros(len(sensors), np.float32),
    )


def _typical_values(scaling: Scaling, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw values [count, inputs] whose scores are about normal, with a few beyond the knots."""
    values = np.empty((count, len(scaling.base)), np.float32)
    for index, base in enumerate(scaling.base.numpy()):
        left, width, rise = scaling.segments[index].numpy()

        used = max(int(np.count_nonzero(rise)), 1)
        knots = np.append(left[:used], left[used - 1] + width[used - 1])
        scores = base + np.append(0, rise[:used].cumsum())
        beyond = (random.random(count) < 0.02) * random.normal(0, knots[-1] - knots[0], count)
        values[:, index] = np.interp(random.normal(size=count), scores, knots) + beyond
    return values
