"""What an explanation needs of some stays, from either engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..schema.sensors import Schema
from ..streaming.stay_history import StayHistory
from ..streaming.step_accumulator import Measurement, StepAccumulator, as_measurements
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements
from ..timeline.merging import Merged
from ..timeline.steps import Steps, assemble_steps, build_steps


class Evidence(NamedTuple):
    """The stays as they are known now."""

    steps: Steps
    readings: Measurements
    """Those that the model was given, or at least each input's last of each step."""

    @classmethod
    def of_cohort(cls, cohort: Cohort, resolution: int) -> Evidence:
        readings = cohort.readings(resolution)
        return cls(build_steps(readings, len(cohort.stays), cohort.schema, resolution), readings)

    @classmethod
    def of_tallies(cls, stays: Sequence[Mapping[int, StepAccumulator]], schema: Schema) -> Evidence:
        """From each stay's tallies by step, which are few however fast its feed was."""
        rows = []
        times: list[int] = []
        lengths = np.zeros(len(stays), np.int64)
        readings = [as_measurements([])]
        for stay, tallies in enumerate(stays):
            charted, latest = StayHistory(), []
            for _, tally in sorted(tallies.items()):
                charted, values = charted.after(tally, schema)
                for time, sensor, value, scatter in sorted(values, key=lambda row: row.sensor):
                    rows.append((len(times), sensor, value, scatter))
                    latest.append(Measurement(time, sensor, tally.inputs[sensor].latest, 0, 0))
                if values:
                    times.append(max(values).time)
                    lengths[stay] += 1
            readings.append(as_measurements(latest, stay))
        table = np.array(rows).reshape(-1, len(Merged._fields)).T
        merged = Merged(*table[:2].astype(np.int32), *table[2:].astype(np.float32))
        steps = assemble_steps(merged, lengths, np.array(times, np.int64), schema)
        return cls(steps, Measurements.concatenate(readings))
