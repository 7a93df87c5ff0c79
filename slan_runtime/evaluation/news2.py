"""NEWS2, the pen-and-paper early warning score, as a yardstick for a model's alerts."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from importlib.resources import files

import msgspec
import numpy as np

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..records.records import Records
from ..schema.sensors import Schema, icu_schema
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments, take_or

THRESHOLDS = (7, 10)
"""The score that calls for an emergency response on a ward, and one that suits an ICU better."""


class _Parameter(msgspec.Struct):
    sensors: list[str]
    up_to: list[float]
    points: list[int]
    optional: bool = False


_PARAMETERS = msgspec.convert(
    tomllib.loads((files(__package__) / "news2.toml").read_text("utf-8")), dict[str, _Parameter]
)


@dataclass(frozen=True)
class News2:
    """The score of the same stays that a model is evaluated on."""

    cohort: Cohort
    shift: np.ndarray
    """[stays] what takes a time of the model's cohort to this one's."""

    @classmethod
    def of(cls, records: Records, beside: Cohort) -> News2 | None:
        """Read the parameters from the records, which may have inputs that the model lacks.

        The result is None if the records lack a parameter that the score needs.
        """
        names = {name for parameter in _PARAMETERS.values() for name in parameter.sensors}
        schema = Schema(sensor for sensor in icu_schema().inputs if sensor.name in names)
        try:
            cohort = records.cohort(schema, IngestReport(), check_spelling=False)
        except SlanError:  # which is what records without any of these sensors get
            return None
        measured = {schema.names[sensor] for sensor in np.unique(cohort.measurements.sensor)}
        needed = [parameter for parameter in _PARAMETERS.values() if not parameter.optional]
        if any(measured.isdisjoint(parameter.sensors) for parameter in needed):
            return None
        return cls(cohort, beside.stays.start - cohort.stays.start)

    def at(self, moments: Moments) -> np.ndarray:
        """Score each moment from the latest available values. A parameter without one adds 0."""
        moments = Moments(moments.stay, moments.time + self.shift[moments.stay])
        runs, readings, in_runs = self.cohort.forked(moments, resolution=0, open_steps=False)
        readings = readings[np.isfinite(readings.value)]
        total = np.zeros(len(moments), int)
        for parameter in _PARAMETERS.values():
            sensors = [self.cohort.schema.names.index(name) for name in parameter.sensors]
            rows = readings[np.isin(readings.sensor, sensors)]
            band = np.searchsorted(np.array(parameter.up_to, np.float32), rows.value)
            total += take_or(np.array(parameter.points)[band], runs.latest(rows, in_runs), 0)
        return total
