"""Why a risk is what it is: the stay is replayed without each input in turn.

That needs only the exported step, works for any cell, and asks the model something that it was
trained to answer, since a sensor may always be missing. Inputs that tell the same story hide
each other, so effects do not add up to the risk, and none is a cause.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ..timeline.arrays import Columns, offsets, run_starts, sort_order
from ..timeline.measurements import Measurements
from ..timeline.steps import Steps, build_steps
from .batches import run_steps
from .session import Session

_ROWS_AT_ONCE = 2_000_000
_SMALLEST = 0.0005
"""An effect below this would print as 0.0%."""


@dataclass(frozen=True)
class Drivers(Columns):
    """Sorted by stay, then by falling effect."""

    stay: np.ndarray
    sensor: np.ndarray
    """Index into `Schema.inputs`."""
    value: np.ndarray
    """Of the latest reading, as is `time`."""
    time: np.ndarray
    effect: np.ndarray
    """The stay's latest risk, less what it would be had this input never been measured."""

    def strongest(self, stay: int, raising: int, lowering: int) -> "Drivers":
        first, stop = np.searchsorted(self.stay, [stay, stay + 1])
        rows, effect = np.arange(first, stop), self.effect[first:stop]
        return self[
            np.append(
                rows[effect >= _SMALLEST][:raising], rows[effect <= -_SMALLEST][::-1][:lowering]
            )
        ]


def find_drivers(session: Session, readings: Measurements, risks: np.ndarray) -> Drivers:
    """For the leading output of each stay whose latest `risks` [stays, outputs] are numbers."""
    lead = session.manifest.card.task.lead(risks)
    risk = risks[np.arange(len(risks)), lead]
    readings = readings[~np.isnan(risk)[readings.stay]]
    steps = build_steps(readings, len(risk), session.schema, session.resolution)
    order = sort_order(readings.stay, readings.sensor)
    latest = readings[order[np.roll(run_starts(readings.stay[order], readings.sensor[order]), -1)]]
    size = (np.diff(steps.step_bounds[steps.stay_bounds]) + steps.lengths)[latest.stay]
    effect = risk[latest.stay]
    for part in np.split(
        np.arange(len(latest)), np.flatnonzero(np.diff(size.cumsum() // _ROWS_AT_ONCE)) + 1
    ):
        replays = _without(steps[latest.stay[part]], latest.sensor[part], session.sensors)
        ends = replays.stay_bounds[1:] - 1
        effect[part] -= run_steps(session, replays)["risk"][ends, lead[latest.stay[part]]]
    return Drivers(latest.stay, latest.sensor, latest.value, latest.time, effect)[
        np.lexsort((-effect, latest.stay))
    ]


def _without(steps: Steps, dropped: np.ndarray, series: int) -> Steps:
    """Each stay without its `dropped` input. Steps that this empties stay, and change nothing."""
    per_step = np.repeat(dropped, steps.lengths)
    kept = steps.sensor != per_step[steps.step_of_row]
    unknown = per_step[:, None] == series + np.arange(steps.static.shape[1])
    return dataclasses.replace(
        steps,
        static=np.where(unknown, np.float32("nan"), steps.static),
        step_bounds=offsets(kept)[steps.step_bounds],
        sensor=steps.sensor[kept],
        value=steps.value[kept],
    )
