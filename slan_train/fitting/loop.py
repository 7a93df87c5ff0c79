"""The optimisation of one network, an epoch at a time."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from slan_runtime import SlanError
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.timeline.cohort import Snapshots

from ..model.predictor import Predictor
from ..scans.fused import FusedScan
from ..scans.packing import Packed, next_size, pack
from ..scans.scan import logits, scan_for
from ..scans.transfer import Arrays, Replayed, upload
from ..settings import TrainingSettings
from .batches import Epochs
from .dataset import Dataset

_PREDICTION_ROWS = 30_000


class Fit:
    """Everything that an epoch depends on is in `state_dict`, so a resumed fit ends the same."""

    def __init__(self, model: Predictor, dataset: Dataset, settings: TrainingSettings, epochs: Epochs) -> None:
        self.model, self._dataset, self._settings, self._epochs = model, dataset, settings, epochs
        self._scan = scan_for(model.device)
        self._graphed = model.device.type == "cuda" and isinstance(self._scan, FusedScan)
        # A replayed CUDA graph sees a new number only if it is put into the tensor that it read.
        self._rate, self._loss = torch.zeros(2, device=model.device)
        self._optimiser = torch.optim.AdamW(
            model.parameters(), self._rate, weight_decay=settings.weight_decay, fused=True, capturable=self._graphed
        )
        self._take_step = Replayed(self._step, model.device) if self._graphed else self._upload_and_step
        self.history: list[dict[str, float]] = []
        self.best = copy.deepcopy(model.state_dict())

    @property
    def finished(self) -> bool:
        return len(self.history) >= self._settings.epochs or self._stale >= self._settings.patience

    @property
    def _stale(self) -> int:
        """Epochs since the best one."""
        scores = [epoch["auprc"] for epoch in self.history]
        return len(scores) - 1 - int(np.argmax(scores)) if scores else 0

    def epoch(self, advance: Callable[[], None] = lambda: None) -> dict[str, float]:
        loss = self.train_epoch(advance)
        validation = self._dataset.validation
        predicted = predict(self.model, validation.snapshots)
        if not (math.isfinite(loss) and np.isfinite(predicted).all()):
            raise SlanError(
                f"The loss became NaN or infinite in epoch {len(self.history) + 1}; lower `rate` "
                "under [training] in slan.toml, and train again."
            )
        figures = ranking(validation.examples.value, predicted)
        self.history.append({"epoch": len(self.history) + 1, "rate": self._rate.item(), "loss": loss, **figures})
        if not self._stale:
            self.best = copy.deepcopy(self.model.state_dict())
        return self.history[-1]

    def train_epoch(self, advance: Callable[[], None] = lambda: None) -> float:
        """The mean loss. Reading it is the epoch's only wait for a GPU."""
        self.model.train()
        self._loss.zero_()
        scores = np.array([epoch["auprc"] for epoch in self.history])
        self._rate.fill_(self._settings.rate / 2 ** (scores[1:] <= np.maximum.accumulate(scores)[:-1]).sum())
        random = np.random.default_rng([self._settings.seed, len(self.history)])
        for arrays in self._epochs.draw(random, next_size if self._graphed else int):
            self._take_step(arrays)
            advance()
        return self._loss.item() / self._epochs.batches

    def _upload_and_step(self, arrays: Arrays) -> None:
        self._step(upload(arrays, self.model.device))

    def _step(self, tensors: dict[str, Tensor]) -> None:
        target, weight = tensors.pop("target"), tensors.pop("weight")
        predicted = logits(self.model, Packed(**tensors), self._scan)
        loss = binary_cross_entropy_with_logits(predicted, target, weight, reduction="sum")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._loss += loss.detach()

    def state_dict(self) -> dict[str, Any]:
        model, moments = self.model.state_dict(), self._optimiser.state_dict()["state"]
        return {"model": model, "moments": moments, "best": self.best, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["moments"]})
        self._optimiser.param_groups[0]["lr"] = self._rate  # loading made a copy of it
        self.best, self.history = state["best"], state["history"]


@torch.no_grad()
def predict(model: Predictor, snapshots: Snapshots) -> np.ndarray:
    """The raw logit at each snapshot."""
    model.eval()
    steps, scan = snapshots.steps, scan_for(model.device)
    wanted = np.zeros(len(steps.time), bool)
    wanted[snapshots.step] = True
    stays = np.flatnonzero(steps.lengths)
    part = steps.step_bounds[steps.stay_bounds[stays]] // _PREDICTION_ROWS
    results = []
    for chosen in np.split(stays, np.flatnonzero(np.diff(part)) + 1):
        read = np.flatnonzero(wanted[steps.steps_of(chosen)])
        results.append(logits(model, pack(steps[chosen], read, model.sensors, model.device), scan)[:, 0])
    return torch.cat(results).cpu().numpy()[np.cumsum(wanted)[snapshots.step] - 1]
