"""Whole stays through the exported file and through the float64 torch cell."""

import copy

import numpy as np
import torch

from slan_runtime.model_file.manifest import SCATTER
from slan_runtime.model_file.session import Session, State
from slan_runtime.scoring.batches import run_steps
from slan_runtime.timeline.steps import Steps
from slan_train.model.predictor import Predictor


class Reference:
    """The torch model in float64, given the same float32 inputs and stepped as a session is."""

    def __init__(self, model: Predictor) -> None:
        self._model = copy.deepcopy(model).double().eval()
        self.sensors, self.outputs, self.device = model.sensors, model.width, "cpu"
        self.results = model.outputs

    def new_state(self, batch: int) -> State:
        state = self._model.new_state(batch)
        return [tensor.numpy() for name, tensor in state.items() if name != SCATTER]

    @torch.no_grad()
    def step(
        self,
        values: np.ndarray,
        mask: np.ndarray,
        dt: np.ndarray,
        static: np.ndarray,
        scatter: np.ndarray,
        state: State,
    ) -> tuple[list[np.ndarray], State]:
        arrays = [values, mask, dt, static, *state]
        if self._model.reads_sides:
            arrays.append(scatter)
        tensors = [torch.tensor(a) if a.dtype == bool else torch.tensor(a).double() for a in arrays]
        outputs = [tensor.numpy() for tensor in self._model(*tensors)]
        return outputs[: len(self.results)], outputs[len(self.results) :][: len(state)]


def differences(session: Session, model: Predictor, steps: Steps) -> dict[str, float]:
    """The largest difference in risk at any step, for each way of running the file."""
    expected = run_steps(Reference(model), steps, batch=16)["risk"]
    ways = {"one stay at a time": (1, False), "in ragged batches": (13, False)}
    if session.device == "cuda":
        ways["with state on the device"] = 13, True
    return {
        way: float(np.abs(run_steps(session, steps, batch, bind=bind)["risk"] - expected).max())
        for way, (batch, bind) in ways.items()
    }
