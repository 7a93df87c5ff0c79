"""How often a sicker patient looks safer: real stays, given a crisis or else normal readings."""

import dataclasses

import numpy as np

from ..model_file.session import TOLERANCE, Session
from ..schema.sensors import icu_schema, with_order_of
from ..scoring.batches import run_steps
from ..scoring.what_if import Edits, risks_after
from ..timeline.steps import Steps
from .results import Result

_STAYS = 100
_SPANS = {"the last step": 1, "the last three steps": 3, "the whole stay": None}
_TOGETHER = "all together"


def check_order(session: Session, steps: Steps) -> Result | None:
    """On a seeded sample of these stays. None where the outcome or the sensors have no order."""
    card = session.manifest.card
    sensors = [with_order_of(icu_schema(), sensor) for sensor in session.schema.series]
    crises = [
        (index, sensor.crisis_value(side), sensor.mid_normal)
        for index, sensor in enumerate(sensors)
        for side in sensor.sides
    ]
    stays = np.random.default_rng(0).permutation(np.flatnonzero(steps.lengths))[:_STAYS]
    if not (card.adverse and crises and len(stays)) or card.task.exclusive:
        return None
    steps = _with_gaps_as_rows(steps[stays], session.sensors)
    sensor, sick, well = map(np.array, zip(*crises, strict=True))
    names = [f"{sensors[index].name} {sensors[index].show(value)}" for index, value, _ in crises]

    cases = []
    for span, length in _SPANS.items():
        first = np.maximum(
            steps.stay_bounds[:-1], steps.stay_bounds[1:] - (length or len(steps.time))
        )
        change = _risks(session, steps, first, sensor, sick) - _risks(
            session, steps, first, sensor, well
        )
        shares = (change < -TOLERANCE).mean(0).tolist()
        cases += [
            Result(crisis=name, span=span, share=share)
            for name, share in zip([*names, _TOGETHER], shares, strict=True)
        ]
    return {
        "stays": len(stays),
        "cases": len(cases),
        "share": float(np.mean([case["share"] for case in cases])),
        "worst": max(cases, key=lambda case: case["share"]),
    }


def _risks(
    session: Session, steps: Steps, first: np.ndarray, sensor: np.ndarray, value: np.ndarray
) -> np.ndarray:
    """[stays, values + 1]: with each value from each stay's `first` step on, and then with all."""
    edits = Edits(
        first.repeat(len(sensor)), np.tile(sensor, len(steps)), np.tile(value, len(steps))
    )
    each = risks_after(session, steps, np.ones(len(steps.value), bool), edits)[:, 0]

    by_sensor = np.full(session.sensors, np.nan, np.float32)
    by_sensor[sensor] = value  # of a sensor that has two crises, the high one
    edited = (steps.step_of_row >= first[steps.stay_of_row]) & np.isin(steps.sensor, sensor)
    together = dataclasses.replace(
        steps,
        value=np.where(edited, by_sensor[steps.sensor], steps.value),
        scatter=steps.scatter * ~edited,
    )
    last = run_steps(session, together)["risk"][steps.stay_bounds[1:] - 1, 0]
    return np.column_stack([each.reshape(len(steps), -1), last])


def _with_gaps_as_rows(steps: Steps, sensors: int) -> Steps:
    """A row for every sensor in every step, NaN if unmeasured, so that an edit can fill it."""
    count = len(steps.time)
    values, _, scatter = steps.dense(np.arange(count), sensors)
    return dataclasses.replace(
        steps,
        step_bounds=np.arange(count + 1) * sensors,
        sensor=np.tile(np.arange(sensors, dtype=np.int32), count),
        value=values.ravel(),
        scatter=scatter.ravel(),
    )
