"""Many stays through the step, in ragged batches."""

from typing import Protocol

import numpy as np

from ..cores import cores, spread
from ..timeline.steps import Steps
from .bound import fastest_binding
from .session import Session, State

_CPU_VALUES = 160_000
"""State values per batch on the CPU, at which a step's tensors about fill a core's cache."""
_CUDA_BATCH, _FEWEST_TO_BIND = 4096, 256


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


class _HostBatch:
    """Stays that take their steps together. Those that have ended drop off its end."""

    def __init__(self, stepper: Stepper, size: int) -> None:
        self._stepper, self._size = stepper, size

    def restart(self) -> None:
        self._state = self._stepper.new_state(self._size)

    def step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        values, mask, dt, static = inputs
        results, self._state = self._stepper.step(
            values, mask, dt, static, [s[: len(dt)] for s in self._state]
        )
        return results


def run_steps(
    session: Stepper, steps: Steps, batch: int | None = None, *, bind: bool | None = None
) -> dict[str, np.ndarray]:
    """Each of the session's results as [steps, outputs], each stay starting from a new state.

    With `bind`, which is the default for many stays on CUDA, states stay on the device.
    """
    lengths, dt, on_cuda = steps.lengths, steps.dt, session.device == "cuda"
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    state_values = sum(tensor.size for tensor in session.new_state(1))
    most = _CUDA_BATCH if on_cuda else _CPU_VALUES // state_values
    size = batch or min(most, -(-len(order) // (1 if on_cuda else cores()))) or 1
    bind = on_cuda and len(order) >= _FEWEST_TO_BIND if bind is None else bind
    bound = fastest_binding(session, size) if bind and isinstance(session, Session) else None
    results = np.empty((len(session.results), len(steps.time), session.outputs))

    def run(stays: np.ndarray) -> None:
        first, together = steps.stay_bounds[stays], bound or _HostBatch(session, len(stays))
        together.restart()
        for position in range(lengths[stays[0]]):
            now = first[: np.count_nonzero(lengths[stays] > position)] + position
            results[:, now] = together.step(
                *steps.dense(now, session.sensors), dt[now], steps.static[now]
            )

    batches = [order[i : i + size] for i in range(0, len(order), size)]
    # A CUDA graph belongs to the thread that captured it.
    spread(run, batches, worth=len(batches) > 1 and not (on_cuda or bound))
    return dict(zip(session.results, results, strict=True))
