"""A fixed number of stays whose state stays on the device, through onnxruntime's I/O binding."""

import time
from typing import Any, NamedTuple

import numpy as np

from .manifest import StepInputs
from .providers import ort
from .session import TOLERANCE, Session

_TIMED_ROUNDS = 5


class SelfCheck(NamedTuple):
    """How a bound batch did on the stay that is embedded in the model file."""

    difference: float
    """The largest difference from the expected risks."""
    seconds_per_step: float


class BoundBatch:
    """Steps up to `size` stays at once, and keeps their state on the device between steps.

    Two sets of state buffers take turns, because a captured CUDA graph needs fixed addresses, and
    its first call runs the step several times, so a state cannot be its own successor.
    """

    def __init__(self, session: Session, size: int, *, capture: bool) -> None:
        self.size = size
        self.captured = capture
        self._session = session
        self._ort = session.reopened(capture=True) if capture else session.ort
        self._host_inputs = StepInputs(
            values=np.zeros((size, session.sensors), np.float32),
            mask=np.zeros((size, session.sensors), bool),
            dt=np.zeros(size, np.float32),
            static=np.zeros((size, len(session.schema.static)), np.float32),
            scatter=np.zeros((size, session.sensors), np.float32),
        )
        self._inputs = [self._on_device(array) for array in self._host_inputs]
        result = np.zeros((size, session.outputs), np.float32)
        self._results = [self._on_device(result) for _ in session.results]
        self._zeros = session.new_state(size)
        self._states = [[self._on_device(zero) for zero in self._zeros] for _ in range(2)]
        self._bindings = [self._bind(turn) for turn in range(2)]
        self._turn = 0

    def restart(self) -> None:
        """Reset every row to the state of a new stay."""
        for value, zero in zip(self._states[self._turn], self._zeros, strict=True):
            value.update_inplace(zero)

    def step(self, inputs: StepInputs) -> list[np.ndarray]:
        """Step as many of the first rows as `inputs` has, and return their results.

        The other rows get an empty mask and zero `dt`, which changes no state.
        """
        rows = len(inputs.values)
        for value, host, given in zip(self._inputs, self._host_inputs, inputs, strict=True):
            host[:rows] = given
            host[rows:] = 0
            if host.size:
                value.update_inplace(host)
        binding, options = self._bindings[self._turn]
        binding.synchronize_inputs()
        self._ort.run_with_iobinding(binding, options)
        self._turn = 1 - self._turn
        return [result.numpy()[:rows].copy() for result in self._results]

    def self_check(self) -> SelfCheck:
        """Run the embedded stay in every row a few times, comparing and timing it."""
        stay = self._session.manifest.check
        expected = np.array(stay.risk)[:, None]
        steps = [
            StepInputs(*(array.repeat(self.size, 0) for array in inputs)) for inputs in stay.steps()
        ]
        differences = []
        seconds = []
        for _ in range(_TIMED_ROUNDS):
            self.restart()
            start = time.perf_counter()
            results = [self.step(inputs) for inputs in steps]
            seconds.append((time.perf_counter() - start) / len(steps))
            risks = np.array([risk for risk, *_ in results])
            differences.append(np.abs(risks - expected).max())
        return SelfCheck(float(np.max(differences)), min(seconds))

    def _on_device(self, array: np.ndarray) -> Any:
        device, _, _ = self._session.device.partition(" ")
        return ort.OrtValue.ortvalue_from_numpy(array.copy(), device, 0)

    def _bind(self, turn: int) -> tuple[Any, Any]:
        """Make the binding and run options that read this turn's state and write the other's."""
        binding = self._ort.io_binding()
        for name, value in self._session.feed(self._inputs, self._states[turn]).items():
            binding.bind_ortvalue_input(name, value)
        outputs = self._results + self._states[1 - turn]
        for name, value in zip(self._session.output_names, outputs, strict=True):
            binding.bind_ortvalue_output(name, value)
        options = ort.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(turn + 1))
        return binding, options


def fastest_binding(session: Session, size: int) -> BoundBatch | None:
    """Try a batch with and without CUDA graph capture, and return the faster that is right."""
    seconds: dict[BoundBatch, float] = {}
    for capture in (False, True):
        try:
            batch = BoundBatch(session, size, capture=capture)
            check = batch.self_check()
        except Exception:  # Capture has many conditions, and onnxruntime's errors no common base.
            continue
        if check.difference <= TOLERANCE:
            seconds[batch] = check.seconds_per_step
    return min(seconds, key=seconds.__getitem__, default=None)
