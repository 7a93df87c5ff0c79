"""The optimisation of one network, an epoch at a time."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from slan_runtime import SlanError
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.timeline.cohort import Snapshots

from ..model.predictor import Predictor
from ..scans.packing import pack
from ..scans.scan import logits, scan_for
from ..settings import TrainingSettings
from .batches import Epochs
from .dataset import Dataset

_PREDICTION_ROWS = 30_000


class Fit:
    """Everything that an epoch depends on is in `state_dict`, so a resumed fit ends the same."""

    def __init__(self, model: Predictor, dataset: Dataset, settings: TrainingSettings, epochs: Epochs) -> None:
        self.model, self._dataset, self._settings, self._epochs = model, dataset, settings, epochs
        self._scan = scan_for(model.device)
        self._optimiser = torch.optim.AdamW(
            model.parameters(), settings.rate, weight_decay=settings.weight_decay, fused=True
        )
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
        group = self._optimiser.param_groups[0]
        figures = ranking(validation.examples.value, predicted)
        self.history.append({"epoch": len(self.history) + 1, "rate": group["lr"], "loss": loss, **figures})
        if self._stale:
            group["lr"] /= 2
        else:
            self.best = copy.deepcopy(self.model.state_dict())
        return self.history[-1]

    def train_epoch(self, advance: Callable[[], None] = lambda: None) -> float:
        """The mean loss. Reading it is the epoch's only wait for a GPU."""
        self.model.train()
        total = torch.zeros((), device=self.model.device)
        for batch in self._epochs.draw(np.random.default_rng([self._settings.seed, len(self.history)])):
            predicted = logits(self.model, batch.packed, self._scan)
            loss = binary_cross_entropy_with_logits(predicted, batch.target, batch.weight, reduction="sum")
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            total += loss.detach()
            advance()
        return total.item() / self._epochs.batches

    def state_dict(self) -> dict[str, Any]:
        model, optimiser = self.model.state_dict(), self._optimiser.state_dict()
        return {"model": model, "optimiser": optimiser, "best": self.best, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])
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
