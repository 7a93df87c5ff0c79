"""A run from start to finish: read, fit, calibrate, measure."""

import datetime as dt
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from slan_runtime import SlanError
from slan_runtime.evaluation.calibration import fit_calibration, sigmoid
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.inference.manifest import Card, Provenance
from slan_runtime.readers.records import Records, read_records
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.account import Account
from slan_runtime.timeline.arrays import narrowed
from slan_runtime.timeline.steps import Steps

from ..model.predictor import Predictor
from ..runs import Run
from ..settings import Settings
from .batches import Epochs
from .dataset import Dataset, make_dataset
from .devices import training_device
from .inputs import known_sensors
from .loop import Fit, predict

SIMULATED_STAYS = 2000


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def start(self, total: int, done: int) -> None:
        """The number of batches in the whole fit, at most, and how many a resumed one has done."""

    def advance(self) -> None: ...


def train(settings: Settings, out: Path | None, progress: Progress, device: str = "auto") -> Run:
    """Start a run. Its folder appears only once the data has been accepted."""
    if out:
        Run.require_unused(out)
    with training_device(device) as chosen:
        dataset = load_dataset(settings, progress)
        return _complete(Run.start(out, settings), dataset, progress, chosen)


def resume(run: Run, progress: Progress, device: str = "auto") -> Run:
    """Continue from the last finished epoch, to the result that an unbroken run would reach."""
    if run.finished:
        raise SlanError(f"{run.folder} has finished; there is nothing to resume.")
    with training_device(device) as chosen:
        return _complete(run, load_dataset(run.settings, progress), progress, chosen)


def load_dataset(settings: Settings, progress: Progress) -> Dataset:
    account = Account()
    dataset = make_dataset(_read(settings, account), settings, account)
    for line in [*account.lines(), f"Task: {dataset.task.describe()}.", *dataset.summary.lines()]:
        progress.note(line)
    return dataset


def new_predictor(dataset: Dataset, steps: Steps, settings: Settings) -> Predictor:
    """An untrained model whose scaling comes from the training stays alone."""
    torch.manual_seed(settings.training.seed)
    model = Predictor(dataset.schema, dataset.task.window, settings.model)
    order = narrowed(steps.sensor).argsort(kind="stable")
    ends = np.bincount(steps.sensor, minlength=model.sensors).cumsum()
    model.series.scaling.fit(np.split(steps.value[order], ends[:-1]))
    facts = steps.static[steps.stay_bounds[1:] - 1]
    model.static.scaling.fit([column[~np.isnan(column)] for column in facts.T])
    return model


def _read(settings: Settings, account: Account) -> Records:
    sources, known, task = settings.sources, known_sensors(settings.data), settings.data.task
    if sources.data:
        return read_records(sources.data, known, account, stays=sources.stays, labels=sources.labels, outcome=task)
    if sources.stays or sources.labels:
        raise SlanError("--labels and --stays need DATA; name the measurements that they belong to.")
    account.notes.append("No DATA was given, so this is a SIMULATED cohort: good for trying things out only.")
    measurements, stays = simulate(SIMULATED_STAYS, seed=0)
    return read_records([measurements], known, account, labels=stays, outcome=task)


def _complete(run: Run, dataset: Dataset, progress: Progress, device: torch.device) -> Run:
    settings, digest = run.settings, dataset.digest()
    epochs = Epochs(dataset, settings.training)
    model = new_predictor(dataset, epochs.steps, settings).to(device)
    fit = Fit(model, dataset, settings.training, epochs)
    if checkpoint := run.checkpoint():
        if checkpoint["data"] != digest:
            raise SlanError(f"The data has changed since {run.folder} started; start a new run.")
        fit.load_state_dict(checkpoint)
    progress.note(f"Training {run.folder} on {device.type}, recipe {settings.recipe}.")
    progress.start(settings.training.epochs * epochs.batches, len(fit.history) * epochs.batches)
    while not fit.finished:
        figures = fit.epoch(progress.advance)
        run.save_checkpoint(fit.state_dict() | {"data": digest})
        progress.note("Epoch {epoch}: loss {loss:.4f}, validation AUROC {auroc:.4f}, AUPRC {auprc:.4f}".format(**figures))
    model.load_state_dict(fit.best)

    validation = dataset.validation
    scale, shift = fit_calibration(predict(model, validation.snapshots), validation.examples.value)
    model.calibration_scale[:], model.calibration_shift[:] = scale, shift
    metrics = {
        name: ranking(part.examples.value, sigmoid(scale * predict(model, part.snapshots) + shift))
        for name, part in {"validation": validation, "test": dataset.test}.items()
        if part
    }
    provenance = Provenance(
        run=run.save_weights(model),
        created=dt.datetime.now(dt.UTC).date().isoformat(),
        version=version("slan"),
        architecture="slan",
        recipe=settings.recipe,
        seed=settings.training.seed,
        simulated=not settings.sources.data,
        credit=dataset.credit,
    )
    run.finish(Card(dataset.schema.inputs, dataset.task, dataset.resolution, dataset.summary, metrics, provenance))
    return run
