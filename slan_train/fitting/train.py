"""A run from start to finish: read, fit, calibrate, measure."""

import datetime as dt
import math
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from slan_runtime import SlanError
from slan_runtime.evaluation.calibration import calibrate
from slan_runtime.evaluation.drift import profiles, samples
from slan_runtime.evaluation.logistic import sigmoid
from slan_runtime.evaluation.metrics import figures
from slan_runtime.inference.card import Calibration, Card, Provenance, describe_steps
from slan_runtime.readers.records import Records
from slan_runtime.readers.tables import Reader
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.account import Account
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import Moments, latest_step
from slan_runtime.timeline.steps import Steps, build_steps

from ..model.predictor import Predictor
from ..runs import Run
from ..scans.scan import predict
from ..settings import Settings
from .batches import Epochs
from .dataset import Dataset, make_dataset
from .devices import training_device
from .inputs import known_sensors
from .loop import Fit
from .schedule import Schedule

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
    for line in [
        *account.lines(),
        f"Task: {dataset.task.describe()}.",
        *dataset.summary.lines(),
        describe_steps(dataset.resolution),
    ]:
        progress.note(line)
    return dataset


def new_predictor(dataset: Dataset, steps: Steps, settings: Settings) -> Predictor:
    """An untrained model whose scaling comes from the training stays alone."""
    torch.manual_seed(settings.training.seed)
    model = Predictor(
        dataset.schema, dataset.task.window, settings.model, dataset.auxiliary.shape[1]
    )
    values = samples(steps, model.sensors)
    model.series.scaling.fit(values[: model.sensors])
    model.static.scaling.fit(values[model.sensors :])
    return model


def _read(settings: Settings, account: Account) -> Records:
    sources, task = settings.sources, settings.data.task
    reader = Reader(known_sensors(settings.data), account, sources.site)
    if sources.data:
        return reader.records(
            sources.data, stays=sources.stays, labels=sources.labels, outcome=task
        )
    if sources.stays or sources.labels:
        raise SlanError(
            "--labels and --stays need DATA; name the measurements that they belong to."
        )
    account.note(
        "No DATA was given, so this is a SIMULATED cohort: good for trying things out only."
    )
    measurements, stays = simulate(SIMULATED_STAYS, seed=0)
    return reader.records(measurements, labels=stays, outcome=task)


def _complete(run: Run, dataset: Dataset, progress: Progress, device: torch.device) -> Run:
    settings = run.settings
    progress.note(f"Training {run.folder} on {device.type}, recipe {settings.recipe}.")
    model = _fit_members(run, dataset, progress, device)
    calibration, metrics = _calibrate(model, dataset, settings)
    steps = build_steps(
        dataset.readings, dataset.stays, dataset.schema, milliseconds(dataset.resolution)
    )
    provenance = Provenance(
        run=run.save_weights(model),
        created=dt.datetime.now(dt.UTC).date().isoformat(),
        version=version("slan"),
        architecture="slan",
        recipe=settings.recipe,
        seed=settings.training.seed,
        members=settings.model.members,
        auxiliary_targets=dataset.auxiliary.shape[1],
        simulated=not settings.sources.data,
        credit=dataset.credit,
    )
    last_hour_only = settings.training.last_hour_share == 1 and not dataset.timed
    warning = (
        f"It was trained for hour {dataset.task.window:g} alone, so earlier risks are not "
        "calibrated."
    )
    card = Card(
        sensors=dataset.schema.inputs,
        lookalikes=dataset.lookalikes,
        task=dataset.task,
        resolution=dataset.resolution,
        fewest_sensors=_fewest_sensors(steps, dataset),
        calibration=calibration,
        cohort=dataset.summary,
        metrics=metrics,
        profiles=profiles(steps, dataset.schema, dataset.examples),
        limits=dataset.limits + (warning,) * last_hour_only,
        provenance=provenance,
    )
    run.finish(card)
    return run


def _calibrate(
    model: Predictor, dataset: Dataset, settings: Settings
) -> tuple[Calibration, dict[str, dict[str, float]]]:
    """Fit on the validation split, and only then look at the test split."""
    parts = {"validation": dataset.validation} | ({"test": dataset.test} if dataset.test else {})
    logits = {name: predict(model, model.members, part.snapshots) for name, part in parts.items()}
    prior = None if settings.training.oversample else (1.0, 0.0)
    calibration = calibrate(logits["validation"], dataset.validation.examples, prior)
    model.calibration_scale[:], model.calibration_shift[:] = calibration.scale, calibration.shift
    metrics = {}
    for name, part in parts.items():
        risk = sigmoid(calibration.scale * logits[name] + calibration.shift)
        metrics[name] = figures(part.examples.value[part.last], risk[part.last])
    return calibration, metrics


def _fewest_sensors(steps: Steps, dataset: Dataset) -> int:
    """What all but the 5% least measured stays had at the first reported hour, within limits."""
    early = Moments(np.arange(len(steps)), np.full(len(steps), milliseconds(dataset.task.hours[0])))
    step = latest_step(steps, early)
    seen = np.where(step >= 0, steps.sensors_seen[step], 0)
    sensors = len(dataset.schema.series)
    return int(
        np.clip(np.quantile(seen, 0.05), min(math.ceil(sensors / 10), 5), math.ceil(sensors / 3))
    )


def _fit_members(run: Run, dataset: Dataset, progress: Progress, device: torch.device) -> Predictor:
    settings, digest = run.settings, dataset.digest()
    epochs = Epochs(dataset, settings.training)
    model = new_predictor(dataset, epochs.charts.plain, settings).to(device)
    fits = [
        Fit(model, member, dataset, settings.training, epochs)
        for member in range(len(model.members))
    ]
    if checkpoint := run.checkpoint():
        if checkpoint["data"] != digest:
            raise SlanError(f"The data has changed since {run.folder} started; start a new run.")
        model.load_state_dict(checkpoint["model"])
        for fit, state in zip(fits, checkpoint["fits"], strict=True):
            fit.load_state_dict(state)

    total = len(fits) * Schedule(settings.training, dataset.stays).epochs
    progress.start(total * epochs.batches, sum(len(fit.history) for fit in fits) * epochs.batches)
    for number, fit in enumerate(fits, 1):
        while not fit.finished:
            entry = fit.epoch(progress.advance)
            states = {
                "data": digest,
                "model": model.state_dict(),
                "fits": [f.state_dict() for f in fits],
            }
            run.save_checkpoint(states, [past for f in fits for past in f.history])
            line = "epoch {epoch}: loss {loss:.4f}, validation AUROC {auroc:.4f}, AUPRC {auprc:.4f}"
            progress.note(
                (f"Member {number}, " if len(fits) > 1 else "Finished ") + line.format(**entry)
            )
    return model
