"""The optimisation of one member's network, an epoch at a time."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from slan_runtime import SlanError
from slan_runtime.timeline.snapshots import Snapshots

from ..data.dataset import Dataset
from ..model.cell import SlanCell
from ..model.predictor import Predictor
from ..runs import EpochRecord
from ..scans.fused import FusedScan
from ..scans.packing import next_size
from ..scans.scan import predict
from ..scans.transfer import Arrays, Replayed, upload
from ..settings import TrainingSettings
from .batches import DROPOUT_MASKS, Epochs
from .distributed import ONE_PROCESS, Processes
from .loss import Loss
from .schedule import Schedule


class Diverged(SlanError):
    """The loss or the logits became NaN or infinite."""


class FitState(TypedDict):
    """What a checkpoint holds of a fit. It is a dict, since only plain data is ever unpickled."""

    moments: dict[int, Any]
    """The optimiser's state."""
    kept: dict[str, Tensor]
    """The weights that the network gets when the fit ends."""
    history: list[EpochRecord]


class Fit:
    """Trains one member of a model.

    Everything that an epoch depends on is in `state_dict`, so a resumed fit ends the same.
    """

    def __init__(
        self,
        model: Predictor,
        member: int,
        dataset: Dataset,
        settings: TrainingSettings,
        epochs: Epochs,
        processes: Processes = ONE_PROCESS,
    ) -> None:
        self._model = model
        self._member = member
        self._network = model.members[member]
        self._dataset = dataset
        self._epochs = epochs
        self._seed = settings.seed
        self._schedule = Schedule(settings)
        self._processes = processes
        device = model.device
        loss = Loss(model, self._network, _dropout_masks(settings, model))
        self._objective = DistributedDataParallel(loss) if processes.count > 1 else loss

        fused = isinstance(loss.scan, FusedScan) and isinstance(self._network.cell, SlanCell)
        self._graphed = fused and device.type == "cuda" and processes.count == 1
        # A replayed CUDA graph sees a new number only if it is put into the tensor that it read.
        self._rate = torch.zeros((), device=device)
        self._loss = torch.zeros((), device=device)
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(),
            self._rate,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self._graphed,
        )
        self._take_step = Replayed(self._step, device) if self._graphed else self._upload_and_step
        self.history: list[EpochRecord] = []
        self._kept = copy.deepcopy(self._network.state_dict())

    @property
    def _scores(self) -> list[float]:
        return [epoch["auprc"] for epoch in self.history]

    @functools.cached_property
    def _validation(self) -> Snapshots:
        return self._dataset.validation_sample.snapshots.with_steps(self._epochs.fill_gaps)

    @property
    def finished(self) -> bool:
        """Whether the schedule asks for no more epochs."""
        return self._schedule.finished(self._scores)

    def epoch(self, advance: Callable[[], None] = lambda: None) -> EpochRecord:
        """Train, validate, and after the last epoch leave the kept weights in the network."""
        number = len(self.history) + 1
        loss = self.train_epoch(advance)
        logits = predict(self._model, [self._network], self._validation)
        if not (math.isfinite(loss) and np.isfinite(logits).all()):
            raise Diverged(
                f"The loss became NaN or infinite in epoch {number}; lower `rate` "
                "under [training] in slan.toml, and train again."
            )
        ranking = self._dataset.validation_sample.ranking(logits, self._dataset.task)
        record = EpochRecord(
            member=self._member,
            epoch=number,
            rate=self._rate.item(),
            loss=loss,
            auroc=ranking["auroc"],
            auprc=ranking["auprc"],
            min_sensitivity_precision=ranking["min_sensitivity_precision"],
        )
        self.history.append(record)
        if self._schedule.keeps_latest(self._scores):
            self._kept = copy.deepcopy(self._network.state_dict())
        if self.finished:
            self._network.load_state_dict(self._kept)
        return record

    def train_epoch(self, advance: Callable[[], None] = lambda: None) -> float:
        """Take an epoch's steps, calling `advance` after each, and return the mean loss."""
        self._loss.zero_()
        scores = self._scores
        random = np.random.default_rng([self._seed, self._member, len(self.history) + 1])
        room = next_size if self._graphed else int
        for done, arrays in enumerate(self._epochs.draw(random, room, self._processes)):
            self._rate.fill_(self._schedule.rate(scores, done / self._epochs.batches))
            self._take_step(arrays)
            advance()
        if self._processes.count > 1:
            torch.distributed.all_reduce(self._loss)
        # Reading the loss is the epoch's only wait for a GPU.
        return self._loss.item() / self._epochs.batches / self._processes.count

    def _upload_and_step(self, arrays: Arrays) -> None:
        self._step(upload(arrays, self._model.device))

    def _step(self, tensors: dict[str, Tensor]) -> None:
        loss = self._objective(**tensors)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._loss += loss.detach()

    def state_dict(self) -> FitState:
        """All that resuming needs, apart from the network's current weights."""
        moments = self._optimiser.state_dict()["state"]
        return FitState(moments=moments, kept=self._kept, history=self.history)

    def load_state_dict(self, state: FitState) -> None:
        """Continue from a `state_dict`."""
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["moments"]})
        self._optimiser.param_groups[0]["lr"] = self._rate  # loading made a copy of it
        self._kept = state["kept"]
        self.history = state["history"]


def _dropout_masks(settings: TrainingSettings, model: Predictor) -> Tensor:
    """[masks, hidden] factors: 0 for a dropped unit, and above 1 for the others."""
    random = np.random.default_rng(settings.seed)
    kept = random.random((DROPOUT_MASKS, model.hidden)) >= settings.dropout
    return torch.tensor(kept / (1 - settings.dropout), dtype=torch.float32, device=model.device)
