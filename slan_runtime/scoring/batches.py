"""Many stays through the step, in ragged batches."""

from collections.abc import Iterator
from typing import Protocol, cast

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
_CUDA_BATCH, _FEWEST_TO_BIND = 4096, 256
_WAITING_BATCHES = 8
"""Forks wait until they fill this many batches, so that those of one length can go together."""


class Stepper(Protocol):
    """A `Session`, or anything else that takes the same step."""

    sensors: int
    outputs: int
    results: list[str]
    device: str

    def new_state(self, batch: int) -> State: ...

    def step(
        self,
        values: np.ndarray,
        mask: np.ndarray,
        dt: np.ndarray,
        static: np.ndarray,
        scatter: np.ndarray,
        state: State,
    ) -> tuple[list[np.ndarray], State]: ...


def run_steps(
    session: Stepper,
    steps: Steps,
    batch: int | None = None,
    *,
    origin: np.ndarray | None = None,
    bind: bool | None = None,
) -> dict[str, np.ndarray]:
    """Each of the session's results as [steps, outputs].

    A stay starts from a new state, unless it is a fork: then its `origin` [stays] is not −1 but a
    step of a stay that is no fork, and it goes on from the state after that step.
    With `bind`, which is the default for many stays on CUDA, states stay on the device.
    """
    runner = _Runner(session, steps, np.full(len(steps), -1) if origin is None else origin)
    stays = runner.longest_first(np.flatnonzero(runner.origin < 0))
    on_cuda = session.device == "cuda"
    size = batch or min(runner.most, -(-len(stays) // (1 if on_cuda else core_count()))) or 1
    batches = [stays[i : i + size] for i in range(0, len(stays), size)]

    bind = on_cuda and len(stays) >= _FEWEST_TO_BIND if bind is None else bind
    can_bind = bind and not runner.has_forks and isinstance(session, Session)
    if can_bind and (bound := fastest_binding(cast(Session, session), size)):
        for chosen in batches:  # on this thread, since a CUDA graph belongs to its own
            runner.run_bound(chosen, bound)
    else:
        parallel_map(runner.run, batches, worth=len(batches) > 1 and not on_cuda)
    return dict(zip(session.results, runner.results, strict=True))


class _Runner:
    """Runs stays that are sorted longest first, so that those which end drop off a batch's end."""

    def __init__(self, session: Stepper, steps: Steps, origin: np.ndarray) -> None:
        self._session = session
        self._steps = steps
        self.origin = origin
        self._lengths, self._dt = steps.lengths, steps.dt
        self.results = np.empty((len(session.results), len(steps.time), session.outputs))
        state_values = sum(tensor.size for tensor in session.new_state(1))
        self.most = _CUDA_BATCH if session.device == "cuda" else max(_CPU_VALUES // state_values, 1)

        forks = np.flatnonzero((origin >= 0) & (self._lengths > 0))
        first = steps.stay_bounds[forks]
        self._dt[first] = (steps.time[first] - steps.time[origin[forks]]) / HOUR
        self.has_forks = len(forks) > 0
        self._forks = forks[origin[forks].argsort(kind="stable")]
        self._fork_bounds = offsets(np.bincount(origin[forks], minlength=len(steps.time)))

    def longest_first(self, stays: np.ndarray) -> np.ndarray:
        """Those that have any step."""
        lengths = self._lengths[stays]
        return stays[np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]]

    def run_bound(self, stays: np.ndarray, bound: BoundBatch) -> None:
        bound.restart()
        for now, inputs in self._positions(stays):
            self.results[:, now] = bound.step(*inputs)

    def run(self, stays: np.ndarray, state: State | None = None) -> None:
        """These stays, and the forks that leave them."""
        state = state or self._session.new_state(len(stays))
        waiting, count = [], 0
        for now, inputs in self._positions(stays):
            state = [tensor[: len(now)] for tensor in state]
            self.results[:, now], state = self._session.step(*inputs, state)
            if not self.has_forks:
                continue
            first, stop = self._fork_bounds[now], self._fork_bounds[now + 1]
            if len(rows := np.repeat(np.arange(len(now)), stop - first)):
                waiting.append([self._forks[ranges(first, stop)], *(t[rows] for t in state)])
                count += len(rows)
            if count >= _WAITING_BATCHES * self.most:
                self._run_forks(waiting)
                waiting, count = [], 0
        if waiting:
            self._run_forks(waiting)

    def _run_forks(self, waiting: list[list[np.ndarray]]) -> None:
        """Each part holds some forks, and then the tensors of the states that they start from."""
        forks, *state = map(np.concatenate, zip(*waiting, strict=True))
        order = np.argsort(-self._lengths[forks], kind="stable")
        for start in range(0, len(order), self.most):
            chosen = order[start : start + self.most]
            self.run(forks[chosen], [tensor[chosen] for tensor in state])

    def _positions(self, stays: np.ndarray) -> Iterator[tuple[np.ndarray, StepInputs]]:
        """The stays' first steps with their inputs, then their second ones, and so on."""
        steps, lengths = self._steps, self._lengths[stays]
        first = steps.stay_bounds[stays]
        for position in range(lengths[0]):
            now = first[: np.count_nonzero(lengths > position)] + position
            values, mask, scatter = steps.dense(now, self._session.sensors)
            yield now, (values, mask, self._dt[now], steps.static[now], scatter)
