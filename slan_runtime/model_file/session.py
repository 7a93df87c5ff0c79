"""Run the exported step, with whichever state tensors its file declares."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..clock import milliseconds
from ..errors import SlanError
from .manifest import SCATTER, Manifest, seal, stated_digest
from .providers import new_session, open_session

TOLERANCE = 1e-5
"""The largest difference in risk from the float64 torch cell that counts as the same."""

State = list[np.ndarray]


class Session:
    """A model file, checked against its digest and opened on a device.

    It holds no patient's state, so any number of patients and threads can share it.
    """

    def __init__(self, content: bytes, name: str, device: str) -> None:
        self._content = content
        self.digest = stated_digest(content, name)
        if seal(content) != content:
            raise SlanError(
                f"{name} does not match its digest: it is damaged or was "
                "altered. Copy or export it again."
            )
        try:
            self.ort, self.device = open_session(content, device)
        except SlanError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise SlanError(
                f"onnxruntime cannot open {name} ({error}); upgrade slan and onnxruntime."
            ) from error
        self.manifest = Manifest.read(self.ort.get_modelmeta().custom_metadata_map, name)
        self.schema = self.manifest.card.schema()
        self.resolution = milliseconds(self.manifest.card.resolution)
        declared = {tensor.name: tensor for tensor in self.ort.get_inputs()}
        self.sensors: int = declared["values"].shape[1]
        self.outputs = len(self.manifest.outputs)
        states = dict(self.manifest.states)
        self._takes_scatter = states.pop(SCATTER, None) is not None
        self._states = list(states)
        self._state_types = [_shape_and_type(declared[name]) for name in states]
        successors = self.manifest.states.values()
        self.results = [t.name for t in self.ort.get_outputs() if t.name not in successors]
        self.output_names = [*self.results, *states.values()]

    def reopened(self, *, capture: bool = False, profile: Path | None = None) -> Any:
        """Open a second onnxruntime session on the same device; see `new_session`."""
        return new_session(self._content, self.device == "cuda", capture=capture, profile=profile)

    def new_state(self, batch: int) -> State:
        """Return the state of `batch` stays before their first step."""
        return [np.zeros((batch, *shape), dtype) for shape, dtype in self._state_types]

    def feed(self, inputs: Sequence[Any], state: Sequence[Any]) -> dict[str, Any]:
        """Name the graph's inputs. `inputs` are `StepInputs`, or their copies on a device."""
        values, mask, dt, static, scatter = inputs
        feed = dict(zip(self._states, state, strict=True))
        feed.update(values=values, mask=mask, dt=dt, static=static)
        if self._takes_scatter:
            feed[SCATTER] = scatter
        return feed

    def step(
        self,
        values: np.ndarray,
        mask: np.ndarray,
        dt: np.ndarray,
        static: np.ndarray,
        scatter: np.ndarray,
        state: State,
    ) -> tuple[list[np.ndarray], State]:
        """Take one step, from the fields of `StepInputs` and the state.

        Return each of `results` as [batch, outputs], with the risk first, and the next state.
        """
        feed = self.feed((values, mask, dt, static, scatter), state)
        outputs = self.ort.run(self.output_names, feed)
        return outputs[: len(self.results)], outputs[len(self.results) :]

    def self_check(self) -> float:
        """Run the embedded stay, and return the largest difference from its expected risks."""
        return float(np.abs(self.embedded_risks() - self.manifest.check.risk).max())

    def embedded_risks(self) -> np.ndarray:
        """Compute the risks [steps, outputs] of the stay that is embedded in the file."""
        state = self.new_state(1)
        risks = []
        for inputs in self.manifest.check.steps():
            (risk, *_), state = self.step(*inputs, state)
            risks.append(risk[0])
        return np.array(risks)


def _shape_and_type(tensor: Any) -> tuple[list[int], type]:
    """Return the shape of one stay's part of a state input, and its NumPy type."""
    return tensor.shape[1:], np.float64 if "double" in tensor.type else np.float32
