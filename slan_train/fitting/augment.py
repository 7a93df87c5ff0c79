"""The training stays as another ward might have charted them, drawn anew for each epoch."""

import dataclasses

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


class Augmenter:
    def __init__(self, dataset: Dataset, settings: TrainingSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self._resolution = milliseconds(dataset.resolution)
        self.plain = build_steps(dataset.readings, dataset.stays, dataset.schema, self._resolution)
        self._rows, self._repeated = dataset.readings, np.zeros(len(dataset.readings), bool)
        if settings.monitored and self._resolution:
            self._add_repeats()

    def draw(self, random: np.random.Generator) -> tuple[Steps, np.ndarray]:
        """With the time from which each stay's examples may be learnt from."""
        dataset, settings = self._dataset, self._settings
        changes = (
            settings.drop_readings,
            settings.drop_sensors,
            settings.drop_static,
            settings.monitored,
            settings.joined,
            settings.prolonged,
            settings.shift_steps,
        )
        if not any(changes):
            return self.plain, np.zeros(dataset.stays, np.int64)
        rows, counts_from = self._retold(self._thinned(random), random)

        shift = random.integers(max(self._resolution * settings.shift_steps, 1), size=dataset.stays)
        steps = build_steps(
            rows.replace(time=rows.time + shift[rows.stay]),
            dataset.stays,
            dataset.schema,
            self._resolution,
        )
        time = steps.time - np.repeat(shift, steps.lengths)
        return dataclasses.replace(steps, time=time), counts_from

    def _thinned(self, random: np.random.Generator) -> Measurements:
        """With some readings and sensors dropped, and with repeats only for monitored stays."""
        dataset, settings, rows = self._dataset, self._settings, self._rows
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
        return rows[kept]

    def _retold(
        self, rows: Measurements, random: np.random.Generator
    ) -> tuple[Measurements, np.ndarray]:
        """Some stays lose the readings before a cut, and others get them again before hour 0.

        Only examples after the cut count, since a repeat would show earlier ones their future.
        """
        dataset, settings = self._dataset, self._settings
        lot = random.random(dataset.stays)
        joined, prolonged = lot < settings.joined, lot > 1 - settings.prolonged
        share = np.select([joined, prolonged], [random.uniform(*_CUTS, dataset.stays), 1], 0)
        cut = (share * milliseconds(dataset.task.time_scale)).astype(np.int64)

        early = rows.time < cut[rows.stay]
        lost = early & joined[rows.stay] & (rows.sensor < len(dataset.schema.series))
        again = rows[early & prolonged[rows.stay]]
        both = Measurements.concatenate(
            [again.replace(time=again.time - cut[again.stay]), rows[~lost]]
        )
        return both[narrowed(both.stay).argsort(kind="stable")], cut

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
