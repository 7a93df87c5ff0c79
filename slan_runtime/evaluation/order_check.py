"""How often a sicker patient looks safer: real stays, given a crisis or else normal readings."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..model_file.session import TOLERANCE, Session
from ..schema.sensors import Schema, icu_schema, with_order_of
from ..scoring.batches import run_steps
from ..scoring.what_if import Edits, risks_after
from ..timeline.steps import Steps
from .results import Result

_STAYS = 100
_SPANS = {"the last step": 1, "the last three steps": 3, "the whole stay": None}
_TOGETHER = "all together"


class _Crisis(NamedTuple):
    name: str
    sensor: int
    critical: float
    normal: float


def check_order(session: Session, steps: Steps) -> Result | None:
    """Check on a seeded sample of the stays that no crisis scores lower than normal readings.

    The result is None where the outcome is not adverse, or no sensor has a worse side.
    """
    card = session.manifest.card
    crises = _crises(session.schema)
    stays = np.random.default_rng(0).permutation(np.flatnonzero(steps.lengths))[:_STAYS]
    if not (card.adverse and card.task.outcome_kind.can_be_adverse and crises and len(stays)):
        return None
    steps = steps[stays]
    # An edit can change only a row that exists, so each gap becomes a row that holds NaN.
    dense = steps.dense(np.arange(len(steps.time)), session.sensors)
    steps = steps.with_every_sensor(dense.values, dense.scatter)
    sensor = np.array([crisis.sensor for crisis in crises])
    critical = np.array([crisis.critical for crisis in crises])
    normal = np.array([crisis.normal for crisis in crises])
    names = [*(crisis.name for crisis in crises), _TOGETHER]

    cases = []
    for span, length in _SPANS.items():
        first = steps.stay_bounds[:-1]
        if length:
            first = np.maximum(first, steps.stay_bounds[1:] - length)
        in_crisis = _risks(session, steps, first, sensor, critical)
        when_normal = _risks(session, steps, first, sensor, normal)
        shares = (in_crisis - when_normal < -TOLERANCE).mean(0).tolist()
        cases += [
            Result(crisis=name, span=span, share=share)
            for name, share in zip(names, shares, strict=True)
        ]
    return {
        "stays": len(stays),
        "cases": len(cases),
        "share": float(np.mean([case["share"] for case in cases])),
        "worst": max(cases, key=lambda case: case["share"]),
    }


def _crises(schema: Schema) -> list[_Crisis]:
    """One for each side on which each sensor gets worse."""
    crises = []
    for index, as_trained in enumerate(schema.series):
        sensor = with_order_of(icu_schema(), as_trained)
        for side in sensor.sides:
            value = sensor.crisis_value(side)
            crises.append(
                _Crisis(f"{sensor.name} {sensor.show(value)}", index, value, sensor.mid_normal)
            )
    return crises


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
        scatter=np.where(edited, 0, steps.scatter),
    )
    last = run_steps(session, together)["risk"][steps.stay_bounds[1:] - 1, 0]
    return np.column_stack([each.reshape(len(steps), -1), last])
