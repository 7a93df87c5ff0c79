"""The optimisation of one member's network, an epoch at a time."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel

from slan_runtime import SlanError

from ..data.dataset import Dataset
from ..model.cell import SlanCell
from ..model.predictor import Network, Predictor
from ..scans.fused import FusedScan
from ..scans.packing import Packed, next_size
from ..scans.scan import learned_logits, predict, scan_for, with_acuity
from ..scans.transfer import Arrays, Replayed, upload
from ..settings import TrainingSettings
from .batches import DROPOUT_MASKS, Epochs
from .distributed import ALONE, Team
from .schedule import Schedule


class Diverged(SlanError):
    """The fit has left the range of numbers."""


class _Loss(nn.Module):
    """A module whose only parameters are one member's, as DistributedDataParallel needs."""

    def __init__(self, model: Predictor, network: Network, masks: Tensor) -> None:
        super().__init__()
        self.network, self._masks, self.scan = network, masks, scan_for(model.device)
        self._learned = functools.partial(learned_logits, model, network)
        self._with_acuity = functools.partial(with_acuity, model)
        self._outputs = model.width
        self._classes = model.width * model.exclusive

    def forward(
        self,
        target: Tensor,
        weight: Tensor,
        noise: Tensor | None = None,
        masks: Tensor | None = None,
        twins: Tensor | None = None,
        margin: Tensor | None = None,
        twin_weight: Tensor | None = None,
        **fields: Tensor,
    ) -> Tensor:
        def keep(rows: Tensor) -> Tensor:
            assert masks is not None
            return self._masks.index_select(0, masks.index_select(0, rows % len(masks)))

        batch = Packed(**fields)
        learned = self._learned(batch, self.scan, noise, None if masks is None else keep)
        loss = self._on_targets(self._with_acuity(learned, batch), target, weight)
        if twins is None or margin is None or twin_weight is None:
            return loss
        # Without the acuity, or the network would learn that it may fall as far as that rises.
        better, worse = learned.index_select(0, twins)[:, : self._outputs].chunk(2)
        return loss + (twin_weight * (margin[:, None] + better - worse).relu()).sum()

    def _on_targets(self, predicted: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        if not (classes := self._classes):
            return binary_cross_entropy_with_logits(predicted, target, weight, reduction="sum")
        main = (weight * target)[:, :classes] * predicted[:, :classes].log_softmax(1)
        each = binary_cross_entropy_with_logits(predicted, target, weight, reduction="none")
        return each[:, classes:].sum() - main.sum()


class Fit:
    """Everything that an epoch depends on is in `state_dict`, so a resumed fit ends the same."""

    def __init__(
        self,
        model: Predictor,
        member: int,
        dataset: Dataset,
        settings: TrainingSettings,
        epochs: Epochs,
        team: Team = ALONE,
    ) -> None:
        self._model = model
        self._network = model.members[member]
        self._dataset = dataset
        self._epochs = epochs
        self._seed = [settings.seed, member]
        self._schedule = Schedule(settings)
        self._team = team
        device = model.device
        kept = (
            np.random.default_rng(settings.seed).random((DROPOUT_MASKS, model.hidden))
            >= settings.dropout
        )
        loss = _Loss(
            model,
            self._network,
            torch.tensor(kept / (1 - settings.dropout), dtype=torch.float32, device=device),
        )
        self._objective = DistributedDataParallel(loss) if team.size > 1 else loss

        fused = isinstance(loss.scan, FusedScan) and isinstance(self._network.cell, SlanCell)
        self._graphed = fused and device.type == "cuda" and team.size == 1
        # A replayed CUDA graph sees a new number only if it is put into the tensor that it read.
        self._rate, self._loss = torch.zeros((), device=device), torch.zeros((), device=device)
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(),
            self._rate,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self._graphed,
        )
        self._take_step = Replayed(self._step, device) if self._graphed else self._upload_and_step
        self.history: list[dict[str, float]] = []
        self._kept = copy.deepcopy(self._network.state_dict())

    @property
    def _scores(self) -> list[float]:
        return [epoch["auprc"] for epoch in self.history]

    @property
    def finished(self) -> bool:
        return self._schedule.finished(self._scores)

    def epoch(self, advance: Callable[[], None] = lambda: None) -> dict[str, float]:
        """Train, validate, and after the last epoch leave the kept weights in the network."""
        loss, validation = self.train_epoch(advance), self._dataset.validation
        predicted = predict(self._model, [self._network], validation.snapshots)
        if not (math.isfinite(loss) and np.isfinite(predicted).all()):
            raise Diverged(
                f"The loss became NaN or infinite in epoch {len(self.history) + 1}; lower `rate` "
                "under [training] in slan.toml, and train again."
            )
        entry = {
            "member": self._seed[1],
            "epoch": len(self.history) + 1,
            "rate": self._rate.item(),
            "loss": loss,
        }
        self.history.append(entry | validation.headline(predicted, self._dataset.task))
        if self._schedule.keeps_latest(self._scores):
            self._kept = copy.deepcopy(self._network.state_dict())
        if self.finished:
            self._network.load_state_dict(self._kept)
        return self.history[-1]

    def train_epoch(self, advance: Callable[[], None] = lambda: None) -> float:
        """The mean loss. Reading it is the epoch's only wait for a GPU."""
        self._loss.zero_()
        random, scores = np.random.default_rng([*self._seed, len(self.history) + 1]), self._scores
        for done, arrays in enumerate(
            self._epochs.draw(random, next_size if self._graphed else int, self._team)
        ):
            self._rate.fill_(self._schedule.rate(scores, done / self._epochs.batches))
            self._take_step(arrays)
            advance()
        if self._team.size > 1:
            torch.distributed.all_reduce(self._loss)
        return self._loss.item() / self._epochs.batches / self._team.size

    def _upload_and_step(self, arrays: Arrays) -> None:
        self._step(upload(arrays, self._model.device))

    def _step(self, tensors: dict[str, Tensor]) -> None:
        loss = self._objective(**tensors)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._loss += loss.detach()

    def state_dict(self) -> dict[str, Any]:
        """Apart from the network's own weights."""
        return {
            "moments": self._optimiser.state_dict()["state"],
            "kept": self._kept,
            "history": self.history,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["moments"]})
        self._optimiser.param_groups[0]["lr"] = self._rate  # loading made a copy of it
        self._kept, self.history = state["kept"], state["history"]
