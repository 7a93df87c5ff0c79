"""Compute what a stay's latest risk would be if one input had other values."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ..arrays import Columns, offsets, ranges, run_starts
from ..model_file.session import Session
from ..timeline.steps import Steps
from .batches import run_steps

_ROWS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Edits(Columns):
    """Changes to try, sorted by stay. Each sets one input from one step to the end of its stay."""

    step: np.ndarray
    sensor: np.ndarray
    """Index into `Schema.inputs`."""
    value: np.ndarray
    """What the input reads instead. NaN means that it was not measured."""


def risks_after(session: Session, steps: Steps, editable: np.ndarray, edits: Edits) -> np.ndarray:
    """Return the stay's latest risks [edits, outputs] after each edit alone.

    Only the rows of `steps` that `editable` marks are changed.
    """
    stay = steps.stay_of_step[edits.step]
    stop = steps.stay_bounds[stay + 1]
    rows_to_replay = steps.step_bounds[stop] - steps.step_bounds[edits.step]
    steps_to_replay = stop - edits.step
    part_number = (rows_to_replay + steps_to_replay).cumsum() // _ROWS_AT_ONCE
    starts = np.flatnonzero(run_starts(part_number))
    risks = np.empty((len(edits), session.outputs))
    for part in map(slice, starts, [*starts[1:], len(edits)]):
        runs, origin = _forks(steps, editable, edits[part], stay[part], session.sensors)
        last_steps = runs.stay_bounds[-len(stay[part]) :] - 1
        risks[part] = run_steps(session, runs, origin=origin)["risk"][last_steps]
    return risks


def _forks(
    steps: Steps, editable: np.ndarray, edits: Edits, stay: np.ndarray, series: int
) -> tuple[Steps, np.ndarray]:
    """Build the stays to run, and their `origin` for `run_steps`.

    The unchanged stays come first. Then each edit has a fork, which starts at the edited step.
    """
    originals, original_of_edit = np.unique(stay, return_inverse=True)
    first = np.append(steps.stay_bounds[originals], edits.step)
    stop = steps.stay_bounds[np.append(originals, stay) + 1]
    taken = ranges(first, stop)
    bounds = offsets(stop - first)
    runs = steps.take(taken, bounds)
    shared_steps = edits.step - steps.stay_bounds[stay]
    fork_origin = np.where(shared_steps, bounds[original_of_edit] + shared_steps - 1, -1)
    origin = np.append(np.full(len(originals), -1), fork_origin)

    edit = np.repeat(np.arange(-len(originals), len(edits)), runs.lengths)  # negative: no edit
    sensor = np.where(edit >= 0, edits.sensor[edit.clip(0)], -1)
    value = edits.value[edit.clip(0)]
    step = runs.step_of_row
    rows = ranges(steps.step_bounds[taken], steps.step_bounds[taken + 1])
    edited = (runs.sensor == sensor[step]) & editable[rows]
    values = np.where(edited, value[step], runs.value).astype(np.float32)
    kept = ~np.isnan(values)
    edited_static = sensor[:, None] == series + np.arange(runs.static.shape[1])
    changed = dataclasses.replace(
        runs,
        static=np.where(edited_static, value[:, None], runs.static).astype(np.float32),
        step_bounds=offsets(kept)[runs.step_bounds],
        sensor=runs.sensor[kept],
        value=values[kept],
        scatter=(runs.scatter * ~edited)[kept],
    )
    return changed, origin
