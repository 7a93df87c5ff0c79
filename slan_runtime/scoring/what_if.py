"""A stay's latest risk, had one input's values been others."""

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
    """Each changes one input from one step to the end of that step's stay. Sorted by stay."""

    step: np.ndarray
    sensor: np.ndarray
    """Index into `Schema.inputs`."""
    value: np.ndarray
    """What the input reads instead. NaN means that it was not measured."""


def risks_after(session: Session, steps: Steps, editable: np.ndarray, edits: Edits) -> np.ndarray:
    """[edits, outputs]. Only the rows of `steps` that `editable` marks are changed."""
    stay = steps.stay_of_step[edits.step]
    stop = steps.stay_bounds[stay + 1]
    size = steps.step_bounds[stop] - steps.step_bounds[edits.step] + stop - edits.step
    starts = np.flatnonzero(run_starts(size.cumsum() // _ROWS_AT_ONCE))
    risks = np.empty((len(edits), session.outputs))
    for part in map(slice, starts, [*starts[1:], len(edits)]):
        runs, origin = _forks(steps, editable, edits[part], stay[part], session.sensors)
        ends = runs.stay_bounds[-len(stay[part]) :] - 1
        risks[part] = run_steps(session, runs, origin=origin)["risk"][ends]
    return risks


def _forks(
    steps: Steps, editable: np.ndarray, edits: Edits, stay: np.ndarray, series: int
) -> tuple[Steps, np.ndarray]:
    """The stays as they were, then a fork for each edit; and the origin of each."""
    trunks, trunk = np.unique(stay, return_inverse=True)
    first = np.append(steps.stay_bounds[trunks], edits.step)
    stop = steps.stay_bounds[np.append(trunks, stay) + 1]
    taken, bounds = ranges(first, stop), offsets(stop - first)
    runs = steps.take(taken, bounds)
    shared = edits.step - steps.stay_bounds[stay]
    origin = np.append(np.full(len(trunks), -1), np.where(shared, bounds[trunk] + shared - 1, -1))

    edit = np.repeat(np.arange(-len(trunks), len(edits)), runs.lengths)
    sensor = np.where(edit >= 0, edits.sensor[edit.clip(0)], -1)
    value, step = edits.value[edit.clip(0)], runs.step_of_row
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
