"""Many stays through the step, in ragged batches."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from ..timeline.steps import Steps
from .session import State

_CPU_BATCH, _CUDA_BATCH = 64, 4096


class Stepper(Protocol):
    """A `Session`, or anything else that takes the same step."""

    sensors: int
    outputs: int
    results: list[str]
    device: str

    def new_state(self, batch: int) -> State: ...

    def step(
        self, values: np.ndarray, mask: np.ndarray, dt: np.ndarray, static: np.ndarray, state: State
    ) -> tuple[list[np.ndarray], State]: ...


def run_steps(session: Stepper, steps: Steps, batch: int | None = None) -> dict[str, np.ndarray]:
    """Each of the session's results as [steps, outputs], each stay starting from a new state."""
    on_cuda = session.device == "cuda"
    batch = batch or (_CUDA_BATCH if on_cuda else _CPU_BATCH)
    results = np.empty((len(session.results), len(steps.time), session.outputs))
    lengths, dt = steps.lengths, steps.dt

    def run(stays: np.ndarray) -> None:
        first, state = steps.stay_bounds[stays], session.new_state(len(stays))
        for position in range(lengths[stays[0]]):
            # The longest come first, so those that have ended drop off the batch's end.
            going = np.count_nonzero(lengths[stays] > position)
            now = first[:going] + position
            values, mask = steps.dense(now, session.sensors)
            state = [tensor[:going] for tensor in state]
            results[:, now], state = session.step(values, mask, dt[now], steps.static[now], state)

    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    with ThreadPoolExecutor(1 if on_cuda else _cores()) as pool:
        list(pool.map(run, (order[i : i + batch] for i in range(0, len(order), batch))))
    return dict(zip(session.results, results, strict=True))


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
