"""A fixed number of stays whose state stays on the device, through onnxruntime's I/O binding."""

import time
from typing import Any

import numpy as np

from .providers import ort
from .session import TOLERANCE, Session

_TIMED_ROUNDS = 5


class BoundBatch:
    """Rows past those given to `step` get an empty mask and zero `dt`, which changes no state.

    Two sets of state buffers take turns, because a captured CUDA graph needs fixed addresses, and
    its first call runs the step several times, so a state cannot be its own successor.
    """

    def __init__(self, session: Session, size: int, *, capture: bool) -> None:
        self.size, self._session, self.captured = size, session, capture
        self._ort = session.reopened(capture=True) if capture else session.ort
        device = session.device.partition(" ")[0]

        def on_device(array: np.ndarray) -> Any:
            return ort.OrtValue.ortvalue_from_numpy(array.copy(), device, 0)

        series, static = (size, session.sensors), (size, len(session.schema.static))
        self._host = [
            np.zeros(series, np.float32),
            np.zeros(series, bool),
            np.zeros(size, np.float32),
            np.zeros(static, np.float32),
            np.zeros(series, np.float32),
        ]
        self._inputs = [on_device(array) for array in self._host]
        self._results = [
            on_device(np.zeros((size, session.outputs), np.float32)) for _ in session.results
        ]
        self._zeros = session.new_state(size)
        self._states = [[on_device(zero) for zero in self._zeros] for _ in range(2)]
        self._turns, self._turn = [], 0
        values, mask, dt, facts, scatter = self._inputs
        for turn, state in enumerate(self._states):
            binding, options = self._ort.io_binding(), ort.RunOptions()
            for name, value in session.feed(values, mask, dt, facts, scatter, state).items():
                binding.bind_ortvalue_input(name, value)
            for name, value in zip(
                session.output_names, self._results + self._states[1 - turn], strict=True
            ):
                binding.bind_ortvalue_output(name, value)
            options.add_run_config_entry("gpu_graph_id", str(turn + 1))
            self._turns.append((binding, options))

    def restart(self) -> None:
        for value, zero in zip(self._states[self._turn], self._zeros, strict=True):
            value.update_inplace(zero)

    def step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """From the first rows' values, mask, dt, static features and scatter, their results."""
        rows = len(inputs[0])
        for value, host, given in zip(self._inputs, self._host, inputs, strict=True):
            host[:rows], host[rows:] = given, 0
            if host.size:
                value.update_inplace(host)
        binding, options = self._turns[self._turn]
        binding.synchronize_inputs()
        self._ort.run_with_iobinding(binding, options)
        self._turn = 1 - self._turn
        return [result.numpy()[:rows].copy() for result in self._results]

    def trial(self) -> tuple[float, float]:
        """The largest difference in risk on the embedded stay in every row, and seconds a step."""
        stay = self._session.manifest.check
        steps = [[array.repeat(self.size, 0) for array in inputs] for inputs in stay.steps()]
        differences, seconds = [], []
        for _ in range(_TIMED_ROUNDS):
            self.restart()
            start = time.perf_counter()
            risks = [self.step(*inputs)[0] for inputs in steps]
            seconds.append((time.perf_counter() - start) / len(steps))
            differences.append(np.abs(np.array(risks) - np.array(stay.risk)[:, None]).max())
        return float(np.max(differences)), min(seconds)


def fastest_binding(session: Session, size: int) -> BoundBatch | None:
    """With or without CUDA graph capture, whichever is right here and measures faster."""
    passed = []
    for capture in (False, True):
        try:
            batch = BoundBatch(session, size, capture=capture)
            difference, seconds = batch.trial()
        except Exception:  # Capture has many conditions, and onnxruntime's errors no common base.
            continue
        if difference <= TOLERANCE:
            passed.append((seconds, capture, batch))
    return min(passed)[2] if passed else None
