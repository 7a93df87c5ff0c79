"""Compare the exported file with the float64 torch cell on whole stays."""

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
        self.sensors = model.sensors
        self.outputs = model.width
        self.device = "cpu"
        self.results = model.outputs

    def new_state(self, batch: int) -> State:
        """Return the state of `batch` stays before their first step."""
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
        """Take one step, as `Session.step` does."""
        arrays = [values, mask, dt, static, *state]
        if self._model.reads_sides:
            arrays.append(scatter)
        tensors = [torch.tensor(a) if a.dtype == bool else torch.tensor(a).double() for a in arrays]
        outputs = [tensor.numpy() for tensor in self._model(*tensors)]
        results = outputs[: len(self.results)]
        successors = outputs[len(self.results) :]
        return results, successors[: len(state)]  # without the successor of the scatter


def differences(session: Session, model: Predictor, steps: Steps) -> dict[str, float]:
    """Return the largest difference in risk at any step, for each way of running the file."""
    expected = run_steps(Reference(model), steps, batch=16)["risk"]

    def difference(batch: int, *, bind: bool = False) -> float:
        risk = run_steps(session, steps, batch, bind=bind)["risk"]
        return float(np.abs(risk - expected).max())

    by_way = {"one stay at a time": difference(1), "in ragged batches": difference(13)}
    if session.device == "cuda":
        by_way["with state on the device"] = difference(13, bind=True)
    return by_way
