"""The training stays as another ward might have charted them, drawn anew for each epoch."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from slan_runtime.arrays import narrowed, ranges, sort_order
from slan_runtime.clock import milliseconds
from slan_runtime.timeline.measurements import Measurements
from slan_runtime.timeline.steps import Steps, build_steps

from ..data.dataset import Dataset
from ..data.sampling import until_next
from ..settings import TrainingSettings

_REPEATS_PER_STEP = 3
_CUTS = 0.1, 0.8
"""The least and the greatest share of the time scale that a joined stay loses."""


class Augmented(NamedTuple):
    """Stays after augmentation."""

    steps: Steps
    usable_from: np.ndarray
    """[stays] the time from which each stay's examples may be learnt from."""


class _Source(NamedTuple):
    """Stays' readings, among which are the repeats that a monitor would send."""

    stays: int
    rows: Measurements
    is_repeat: np.ndarray


class Augmenter:
    """Drops, repeats and shifts readings at random, as the training settings ask."""

    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset = dataset
        self._settings = settings
        self._resolution = milliseconds(dataset.resolution)
        self.plain = self._steps(dataset.readings, dataset.stays)
        """The training stays without any augmentation."""
        self._training = self._with_repeats(dataset.readings, dataset.stays)

    def draw(self, random: np.random.Generator) -> Augmented:
        """Augment the training stays."""
        if not self._settings.augments_readings:
            return Augmented(self.plain, np.zeros(len(self.plain), np.int64))
        return self._augment(self._training, random)

    def draw_from(
        self, readings: Measurements, stays: int, random: np.random.Generator
    ) -> Augmented:
        """Augment other stays in the same way."""
        return self._augment(self._with_repeats(readings, stays), random)

    def _augment(self, source: _Source, random: np.random.Generator) -> Augmented:
        rows = self._drop_some(source, random)
        rows, usable_from = self._move_starts(rows, source.stays, random)
        widest_shift = self._resolution if self._settings.shift_steps else 0
        shift = random.integers(max(widest_shift, 1), size=source.stays)
        steps = self._steps(rows.replace(time=rows.time + shift[rows.stay]), source.stays)
        time = steps.time - np.repeat(shift, steps.lengths)
        return Augmented(dataclasses.replace(steps, time=time), usable_from)

    def _steps(self, readings: Measurements, stays: int) -> Steps:
        return build_steps(readings, stays, self._dataset.schema, self._resolution)

    def _drop_some(self, source: _Source, random: np.random.Generator) -> Measurements:
        """Drop some readings and sensors, and the repeats of stays that are not monitored."""
        settings = self._settings
        stays, rows, is_repeat = source
        inputs = len(self._dataset.schema.inputs)
        series = len(self._dataset.schema.series)
        sensor_is_dropped = random.random((stays, inputs)) < settings.drop_sensors
        keep_chance = np.where(sensor_is_dropped, 0, 1 - settings.drop_readings)
        keep_chance[:, series:] = random.random((stays, inputs - series)) >= settings.drop_static
        monitored = random.random(stays) < settings.monitored
        sent = np.flatnonzero(~is_repeat | monitored[rows.stay])
        kept = (
            random.random(len(sent), np.float32) < keep_chance[rows.stay[sent], rows.sensor[sent]]
        )
        return rows[sent[kept]]

    def _move_starts(
        self, rows: Measurements, stays: int, random: np.random.Generator
    ) -> tuple[Measurements, np.ndarray]:
        """Take from some stays the readings before a cut, and repeat others' before hour 0.

        Each stay's cut is returned too. Only examples after it count, since a repeat would show
        earlier ones their future.
        """
        chance = random.random(stays)
        joined = chance < self._settings.joined
        prolonged = chance > 1 - self._settings.prolonged
        share = np.select([joined, prolonged], [random.uniform(*_CUTS, stays), 1], 0)
        cut = (share * milliseconds(self._dataset.task.time_scale)).astype(np.int64)

        early = rows.time < cut[rows.stay]
        lost = early & joined[rows.stay] & (rows.sensor < len(self._dataset.schema.series))
        repeated = rows[early & prolonged[rows.stay]]
        repeated = repeated.replace(time=repeated.time - cut[repeated.stay])
        both = Measurements.concatenate([repeated, rows[~lost]])
        return both[narrowed(both.stay).argsort(kind="stable")], cut

    def _with_repeats(self, rows: Measurements, stays: int) -> _Source:
        """Add each reading of a frequent sensor again and again, until that sensor's next."""
        if not (self._settings.monitored and self._resolution):
            return _Source(stays, rows, np.zeros(len(rows), bool))
        pause = until_next(rows)
        tick = max(self._resolution // _REPEATS_PER_STEP, 1)
        count = np.where(self._is_frequent[rows.sensor] & (pause > 0), (pause - 1) // tick, 0)
        repeats = rows[np.repeat(np.arange(len(rows)), count)]
        repeats = repeats.replace(time=repeats.time + tick * ranges(np.ones_like(count), count + 1))
        both = Measurements.concatenate([rows, repeats])
        order = sort_order(both.stay, both.time)
        return _Source(stays, both[order], is_repeat=order >= len(rows))

    @functools.cached_property
    def _is_frequent(self) -> np.ndarray:
        """Marks the inputs that a monitor could send: levels that are read every step or two."""
        readings = self._dataset.readings
        inputs = self._dataset.schema.inputs
        pause = until_next(readings)
        usual = pd.Series(pause[pause > 0]).groupby(readings.sensor[pause > 0]).median()
        is_level = np.array([not sensor.static and sensor.merge != "sum" for sensor in inputs])
        return is_level & (usual.reindex(range(len(inputs))).to_numpy() <= 2 * self._resolution)
