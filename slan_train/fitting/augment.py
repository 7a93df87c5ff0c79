"""The training stays as another ward might have charted them, drawn anew for each epoch."""

import dataclasses

import numpy as np
import pandas as pd

from slan_runtime.timeline.arrays import ranges, sort_order
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.measurements import Measurements
from slan_runtime.timeline.steps import Steps, build_steps

from ..settings import TrainingSettings
from .dataset import Dataset
from .sampling import until_next

_REPEATS_PER_STEP = 3


class Recharting:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self._resolution = milliseconds(dataset.resolution)
        self.plain = build_steps(dataset.readings, dataset.stays, dataset.schema, self._resolution)
        self._rows, self._repeated = dataset.readings, np.zeros(len(dataset.readings), bool)
        if settings.monitored and self._resolution:
            self._add_repeats()

    def draw(self, random: np.random.Generator) -> Steps:
        dataset, settings, rows = self._dataset, self._settings, self._rows
        changes = (
            settings.drop_readings,
            settings.drop_sensors,
            settings.drop_static,
            settings.monitored,
        )
        if not any(changes) and not settings.shift_steps:
            return self.plain
        inputs, series = len(dataset.schema.inputs), len(dataset.schema.series)
        chance = np.where(
            random.random((dataset.stays, inputs)) < settings.drop_sensors,
            0,
            1 - settings.drop_readings,
        )
        chance[:, series:] = random.random((dataset.stays, inputs - series)) >= settings.drop_static
        monitored = random.random(dataset.stays) < settings.monitored
        kept = np.flatnonzero(~self._repeated | monitored[rows.stay])
        kept = kept[
            random.random(len(kept), np.float32) < chance[rows.stay[kept], rows.sensor[kept]]
        ]
        rows = rows[kept]

        shift = random.integers(max(self._resolution * settings.shift_steps, 1), size=dataset.stays)
        steps = build_steps(
            rows.replace(time=rows.time + shift[rows.stay]),
            dataset.stays,
            dataset.schema,
            self._resolution,
        )
        return dataclasses.replace(steps, time=steps.time - np.repeat(shift, steps.lengths))

    def _add_repeats(self) -> None:
        """Each reading of a frequent sensor, again and again until that sensor's next."""
        rows, schema = self._rows, self._dataset.schema
        pause = until_next(rows)
        usual = (
            pd.Series(pause[pause > 0])
            .groupby(rows.sensor[pause > 0])
            .median()
            .reindex(range(len(schema.inputs)))
        )
        steady = np.array([not sensor.static and sensor.merge != "sum" for sensor in schema.inputs])
        frequent = steady & (usual.to_numpy() <= 2 * self._resolution)
        tick = max(self._resolution // _REPEATS_PER_STEP, 1)
        count = np.where(frequent[rows.sensor] & (pause > 0), (pause - 1) // tick, 0)
        repeats = rows[np.repeat(np.arange(len(rows)), count)]
        repeats = repeats.replace(time=repeats.time + tick * ranges(np.ones_like(count), count + 1))
        both = Measurements.concatenate([rows, repeats])
        order = sort_order(both.stay, both.time)
        self._rows, self._repeated = both[order], order >= len(rows)
