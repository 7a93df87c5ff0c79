"""The one training loop, which `slan train` and every study run."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch

from slan_runtime.evaluation.drift import samples
from slan_runtime.timeline.snapshots import Snapshots
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..model.predictor import Predictor
from ..runs import EpochRecord
from ..scans.scan import predict
from ..settings import Settings
from .batches import Epochs, FillGaps, unfilled
from .distributed import ONE_PROCESS, Processes
from .loop import Fit


class Progress(Protocol):
    """Where training reports how it goes."""

    def note(self, text: str) -> None:
        """Show a line of text."""

    def start(self, total: int, done: int) -> None:
        """Learn the most batches that the fit may take, and how many a resumed one has done."""

    def advance(self) -> None:
        """Count one batch."""


class Silent:
    """A `Progress` that shows nothing."""

    def note(self, text: str) -> None: ...

    def start(self, total: int, done: int) -> None: ...

    def advance(self) -> None: ...


def new_predictor(dataset: Dataset, steps: Steps, settings: Settings) -> Predictor:
    """Make an untrained model, whose scaling comes from the training stays' `steps` alone."""
    torch.manual_seed(settings.training_for(dataset.stays).seed)
    model = Predictor(dataset.schema, dataset.task, settings.model, dataset.auxiliary.shape[1])
    values = samples(steps, model.sensors)
    model.series.fit(values[: model.sensors])
    model.static.scaling.fit(values[model.sensors :])
    return model


class Trainer:
    """A new model, and the fit of each of its members to a data set."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        processes: Processes = ONE_PROCESS,
        fill_gaps: FillGaps = unfilled,
    ) -> None:
        self.dataset = dataset
        self.training = settings.training_for(dataset.stays)
        self._epochs = Epochs(dataset, self.training, fill_gaps)
        self.steps = self._epochs.augmenter.plain
        """The training stays as they were measured: neither augmented nor filled."""
        self.model = new_predictor(dataset, self.steps, settings).to(processes.device)
        self._fits = [
            Fit(self.model, member, dataset, self.training, self._epochs, processes)
            for member in range(len(self.model.members))
        ]

    @property
    def history(self) -> list[EpochRecord]:
        """Every finished epoch of every member."""
        return [record for fit in self._fits for record in fit.history]

    def fit(self, progress: Progress, after_epoch: Callable[[], None] = lambda: None) -> None:
        """Train each member in turn, from where it stands to the end of its schedule."""
        batches = self._epochs.batches
        progress.start(
            len(self._fits) * self.training.epochs * batches, len(self.history) * batches
        )
        for number, fit in enumerate(self._fits, 1):
            member = f"Member {number}. " if len(self._fits) > 1 else ""
            while not fit.finished:
                record = fit.epoch(progress.advance)
                after_epoch()
                progress.note(
                    f"{member}Epoch {record['epoch']}: loss {record['loss']:.4f}, "
                    f"validation AUROC {record['auroc']:.4f}, AUPRC {record['auprc']:.4f}"
                )

    def predict(self, snapshots: Snapshots) -> np.ndarray:
        """Compute the members' mean logits, [snapshots, outputs]."""
        return predict(self.model, self.model.members, snapshots.with_steps(self._epochs.fill_gaps))

    def state_dict(self) -> dict[str, Any]:
        """All that resuming needs."""
        return {"model": self.model.state_dict(), "fits": [fit.state_dict() for fit in self._fits]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a `state_dict`."""
        self.model.load_state_dict(state["model"])
        for fit, fit_state in zip(self._fits, state["fits"], strict=True):
            fit.load_state_dict(fit_state)
