"""Why a risk is what it is: the stay is replayed without each input in turn.

That needs only the exported step, works for any cell, and asks the model something that it was
trained to answer, since a sensor may always be missing. Inputs that tell the same story hide
each other, so effects do not add up to the risk, and none is a cause.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ..timeline.arrays import Columns, offsets, run_starts, sort_order
from ..timeline.steps import Steps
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
    """The latest step's that has one; `time` is that step's."""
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


def find_drivers(session: Session, steps: Steps, stays: np.ndarray, risk: np.ndarray) -> Drivers:
    """For these stays, in ascending order, whose latest risks are given."""
    chosen = steps[stays]
    stay, sensor, value, time = _latest_values(chosen, session.sensors)
    without = np.empty(len(stay))
    size = np.diff(chosen.step_bounds[chosen.stay_bounds])[stay] + chosen.lengths[stay]
    for part in np.split(
        np.arange(len(stay)), np.flatnonzero(np.diff(size.cumsum() // _ROWS_AT_ONCE)) + 1
    ):
        replays = _without(chosen[stay[part]], sensor[part], session.sensors)
        without[part] = run_steps(session, replays)["risk"][replays.stay_bounds[1:] - 1, 0]
    effect = risk[stay] - without
    return Drivers(stays[stay], sensor, value, time, effect)[np.lexsort((-effect, stay))]


def _latest_values(steps: Steps, series: int) -> tuple[np.ndarray, ...]:
    """Stay, input, value and time for each input that a stay has."""
    step = steps.step_of_row
    stay = steps.stay_of_step[step]
    order = sort_order(stay, steps.sensor)
    rows = order[np.roll(run_starts(stay[order], steps.sensor[order]), -1)]
    last = steps.stay_bounds[1:] - 1
    owner, column = np.nonzero(~np.isnan(steps.static[last]))
    return (
        np.append(stay[rows], owner),
        np.append(steps.sensor[rows], series + column),
        np.append(steps.value[rows], steps.static[last[owner], column]),
        np.append(steps.time[step[rows]], steps.time[last[owner]]),
    )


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
