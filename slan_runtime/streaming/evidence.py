"""What an explanation needs of stays that the streaming engine holds."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..rules.values import Measurement
from ..schema.sensors import Schema
from ..scoring.evidence import Evidence
from ..timeline.measurements import Measurements
from ..timeline.merging import Merged
from ..timeline.steps import assemble_steps
from .stay_history import StayHistory, StepValue
from .step_accumulator import StepAccumulator


def evidence_of(stays: Sequence[Mapping[int, StepAccumulator]], schema: Schema) -> Evidence:
    """From each stay's steps by number, which are few however fast its feed was."""
    values: list[StepValue] = []
    step_of_value: list[int] = []
    step_times: list[int] = []
    lengths = np.zeros(len(stays), np.int64)
    readings = [Measurements.of([])]
    for stay, steps in enumerate(stays):
        history = StayHistory()
        latest_readings = []
        for _, step in sorted(steps.items()):
            history, step_values = history.after(step, schema)
            for value in sorted(step_values, key=lambda value: value.sensor):
                values.append(value)
                step_of_value.append(len(step_times))
                latest = step.sensors[value.sensor].latest
                latest_readings.append(Measurement(value.time, value.sensor, latest))
            if step_values:
                step_times.append(max(step_values).time)
                lengths[stay] += 1
        readings.append(Measurements.of(latest_readings, stay))
    merged = Merged(
        np.array(step_of_value, np.int32),
        np.array([value.sensor for value in values], np.int32),
        np.array([value.value for value in values], np.float32),
        np.array([value.scatter for value in values], np.float32),
    )
    all_steps = assemble_steps(merged, lengths, np.array(step_times, np.int64), schema)
    return Evidence(all_steps, Measurements.concatenate(readings))
