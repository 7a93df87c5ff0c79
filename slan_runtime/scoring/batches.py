"""Run many stays of different lengths through the exported step, in batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol, cast

import numpy as np

from ..arrays import offsets, ranges
from ..clock import HOUR
from ..model_file.io_binding import BoundBatch, fastest_binding
from ..model_file.manifest import StepInputs
from ..model_file.session import Session, State
from ..parallel import core_count, parallel_map
from ..timeline.steps import Steps

_CPU_VALUES = 160_000
"""State values per batch on the CPU, at which a step's tensors about fill a core's cache."""
_CUDA_BATCH = 4096
_FEWEST_TO_BIND = 256
_WAITING_BATCHES = 8
"""Forks wait until they fill this many batches, so that those of one length can go together."""


class Stepper(Protocol):
    """A `Session`, or anything else that takes the same step."""

    sensors: int
    outputs: int
    results: list[str]
    device: str

    def new_state(self, batch: int) -> State:
        """Return the state of `batch` stays before their first step."""

    def step(
        self,
        values: np.ndarray,
        mask: np.ndarray,
        dt: np.ndarray,
        static: np.ndarray,
        scatter: np.ndarray,
        state: State,
    ) -> tuple[list[np.ndarray], State]:
        """Take one step, and return the results and the next state."""


def run_steps(
    session: Stepper,
    steps: Steps,
    batch: int | None = None,
    *,
    origin: np.ndarray | None = None,
    bind: bool | None = None,
) -> dict[str, np.ndarray]:
    """Run every step of every stay, and return each of the session's results as [steps, outputs].

    A stay starts from a new state if its `origin` [stays] is −1. Otherwise it is a *fork*: it goes
    on from the state after the step `origin`, which belongs to a stay that is not a fork itself.
    With `bind`, which is the default for many stays on CUDA, states stay on the device.
    """
    if origin is None:
        origin = np.full(len(steps), -1)
    runner = _Runner(session, steps, origin)
    stays = runner.longest_first(np.flatnonzero(origin < 0))
    on_cuda = session.device == "cuda"
    per_worker = math.ceil(len(stays) / (1 if on_cuda else core_count()))
    size = batch or min(runner.largest_batch, per_worker) or 1
    batches = [stays[i : i + size] for i in range(0, len(stays), size)]

    if bind is None:
        bind = on_cuda and len(stays) >= _FEWEST_TO_BIND
    can_bind = bind and not runner.has_forks and isinstance(session, Session)
    bound = fastest_binding(cast(Session, session), size) if can_bind else None
    if bound:
        for chosen in batches:  # on this thread, since a CUDA graph belongs to its own
            runner.run_bound(chosen, bound)
    else:
        parallel_map(runner.run, batches, threaded=len(batches) > 1 and not on_cuda)
    return dict(zip(session.results, runner.results, strict=True))


class _Forks(NamedTuple):
    """Stays that wait to be run, and the state that each starts from."""

    stays: np.ndarray
    state: State


class _Runner:
    """Runs stays that are sorted longest first, so that those which end drop off a batch's end."""

    def __init__(self, session: Stepper, steps: Steps, origin: np.ndarray) -> None:
        self._session = session
        self._steps = steps
        self._lengths = steps.lengths
        self._dt = steps.dt
        self.results = np.empty((len(session.results), len(steps.time), session.outputs))
        if session.device == "cuda":
            self.largest_batch = _CUDA_BATCH
        else:
            state_values = sum(tensor.size for tensor in session.new_state(1))
            self.largest_batch = max(_CPU_VALUES // state_values, 1)

        forks = np.flatnonzero((origin >= 0) & (self._lengths > 0))
        first = steps.stay_bounds[forks]
        self._dt[first] = (steps.time[first] - steps.time[origin[forks]]) / HOUR
        self.has_forks = len(forks) > 0
        self._forks = forks[origin[forks].argsort(kind="stable")]
        self._fork_bounds = offsets(np.bincount(origin[forks], minlength=len(steps.time)))

    def longest_first(self, stays: np.ndarray) -> np.ndarray:
        """Sort stays by falling length, and drop those without a step."""
        lengths = self._lengths[stays]
        return stays[np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]]

    def run_bound(self, stays: np.ndarray, bound: BoundBatch) -> None:
        """Run stays that have no forks, keeping their state on the device."""
        bound.restart()
        for now, inputs in self._positions(stays):
            self.results[:, now] = bound.step(inputs)

    def run(self, stays: np.ndarray, state: State | None = None) -> None:
        """Run these stays, and the forks that start from their steps."""
        state = state or self._session.new_state(len(stays))
        waiting: list[_Forks] = []
        waiting_stays = 0
        for now, inputs in self._positions(stays):
            state = [tensor[: len(now)] for tensor in state]
            self.results[:, now], state = self._session.step(*inputs, state)
            if not self.has_forks:
                continue
            first = self._fork_bounds[now]
            stop = self._fork_bounds[now + 1]
            rows = np.repeat(np.arange(len(now)), stop - first)
            if len(rows):
                forks = self._forks[ranges(first, stop)]
                waiting.append(_Forks(forks, [tensor[rows] for tensor in state]))
                waiting_stays += len(forks)
            if waiting_stays >= _WAITING_BATCHES * self.largest_batch:
                self._run_forks(waiting)
                waiting = []
                waiting_stays = 0
        if waiting:
            self._run_forks(waiting)

    def _run_forks(self, waiting: list[_Forks]) -> None:
        forks = np.concatenate([part.stays for part in waiting])
        states = [part.state for part in waiting]
        state = [np.concatenate(tensors) for tensors in zip(*states, strict=True)]
        order = np.argsort(-self._lengths[forks], kind="stable")
        for start in range(0, len(order), self.largest_batch):
            chosen = order[start : start + self.largest_batch]
            self.run(forks[chosen], [tensor[chosen] for tensor in state])

    def _positions(self, stays: np.ndarray) -> Iterator[tuple[np.ndarray, StepInputs]]:
        """Yield the stays' first steps with their inputs, then their second ones, and so on."""
        steps = self._steps
        lengths = self._lengths[stays]
        first = steps.stay_bounds[stays]
        for position in range(lengths[0]):
            now = first[: np.count_nonzero(lengths > position)] + position
            values, mask, scatter = steps.dense(now, self._session.sensors)
            yield now, StepInputs(values, mask, self._dt[now], steps.static[now], scatter)
