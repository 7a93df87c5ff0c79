"""A run from start to finish: read, fit, calibrate, measure."""

from pathlib import Path
from typing import Any, Protocol

import torch

from slan_runtime import SlanError
from slan_runtime.evaluation.drift import samples
from slan_runtime.evaluation.metrics import headline_rows
from slan_runtime.ingest_report import IngestReport, listing
from slan_runtime.model_file.card import describe_steps
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset, make_dataset
from ..data.labelled_cohort import LabelledCohort, read_material
from ..data.leakage import refuse_giveaways
from ..model.predictor import Predictor
from ..runs import Run
from ..settings import Settings
from .batches import Epochs
from .distributed import Team, join_team
from .finalize import conclude
from .loop import Fit


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def start(self, total: int, done: int) -> None:
        """The number of batches in the whole fit, at most, and how many a resumed one has done."""

    def advance(self) -> None: ...


class Silent:
    def note(self, text: str) -> None: ...

    def start(self, total: int, done: int) -> None: ...

    def advance(self) -> None: ...


def train(
    settings: Settings, out: Path | None, progress: Progress, device: str = "auto"
) -> Run | None:
    """Start a run, once the data is accepted. In a team, only the first process returns it."""
    with join_team(device) as team:
        if team.rank:
            progress = Silent()
        elif out:
            Run.require_unused(out)
        dataset = load_dataset(settings, progress)
        settings = settings.settled(dataset.rolling)
        run = None if team.rank else Run.start(out, settings)
        return _complete(run, settings, dataset, None, progress, team)


def resume(run: Run, progress: Progress, device: str = "auto") -> Run | None:
    """Continue from the last finished epoch, to the result that an unbroken run would reach."""
    if run.finished:
        raise SlanError(f"{run.folder} has finished; there is nothing to resume.")
    with join_team(device) as team:
        progress, checkpoint = Silent() if team.rank else progress, run.checkpoint()
        dataset = load_dataset(run.settings, progress)
        if run.format == 1:
            progress.note("Version 0.1 began this run, so a change in its data would go unnoticed.")
        elif checkpoint and checkpoint["data"] != dataset.digest():
            raise SlanError(f"The data has changed since {run.folder} started; start a new run.")
        return _complete(
            None if team.rank else run, run.settings, dataset, checkpoint, progress, team
        )


def load_dataset(settings: Settings, progress: Progress) -> Dataset:
    report = IngestReport()
    return checked_dataset(read_material(settings, report), settings, report, progress)


def checked_dataset(
    material: LabelledCohort, settings: Settings, report: IngestReport, progress: Progress
) -> Dataset:
    """The data set, once no input gives its labels away, with a few notes on what it is."""
    dataset = make_dataset(material, settings)
    judged = headline_rows(dataset.examples, dataset.rolling)
    refuse_giveaways(
        dataset.readings, dataset.examples, judged, dataset.schema, settings.data.allow
    )
    task = f"Task: {dataset.task.describe()}. {describe_steps(dataset.resolution)}"
    for line in [
        *report.lines(),
        task,
        *_order_lines(material, settings),
        f"Inputs: {listing(dataset.schema.names, 60)}.",
        *dataset.summary.lines(),
    ]:
        progress.note(line)
    return dataset


def _order_lines(material: LabelledCohort, settings: Settings) -> list[str]:
    has_order = any(sensor.worse for sensor in material.cohort.schema.series)
    if not (has_order and settings.model.ordered) or material.task.exclusive:
        return []
    why = "by the training data" if settings.data.adverse is None else "by the settings"
    if not material.adverse:
        return [
            f"The outcome is not adverse {why}, so a more abnormal reading may lower the risk. "
            "If it is, give --adverse."
        ]
    return [
        f"The outcome is adverse {why}, so the model learns that a more abnormal reading does not "
        "lower the risk. If it is not, give --no-adverse."
    ]


def new_predictor(dataset: Dataset, steps: Steps, settings: Settings) -> Predictor:
    """An untrained model whose scaling comes from the training stays alone."""
    torch.manual_seed(settings.training_for(dataset.stays).seed)
    model = Predictor(dataset.schema, dataset.task, settings.model, dataset.auxiliary.shape[1])
    values = samples(steps, model.sensors)
    model.series.fit(values[: model.sensors])
    model.static.scaling.fit(values[model.sensors :])
    return model


def _complete(
    run: Run | None,
    settings: Settings,
    dataset: Dataset,
    checkpoint: dict[str, Any] | None,
    progress: Progress,
    team: Team,
) -> Run | None:
    training, digest = settings.training_for(dataset.stays), dataset.digest()
    epochs = Epochs(dataset, training)
    model = new_predictor(dataset, epochs.charts.plain, settings).to(team.device)
    fits = [
        Fit(model, member, dataset, training, epochs, team) for member in range(len(model.members))
    ]
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        for fit, state in zip(fits, checkpoint["fits"], strict=True):
            fit.load_state_dict(state)

    where = team.device.type + (f" in {team.size} processes" if team.size > 1 else "")
    progress.note(
        f"Training {run and run.folder} on {where}: {settings.model.arch}, "
        f"recipe {settings.recipe}."
    )
    progress.start(
        len(fits) * training.epochs * epochs.batches,
        sum(len(fit.history) for fit in fits) * epochs.batches,
    )
    for number, fit in enumerate(fits, 1):
        while not fit.finished:
            entry = fit.epoch(progress.advance)
            if run:
                states = {
                    "data": digest,
                    "model": model.state_dict(),
                    "fits": [f.state_dict() for f in fits],
                }
                run.save_checkpoint(states, [past for f in fits for past in f.history])
            line = "Epoch {epoch}: loss {loss:.4f}, validation AUROC {auroc:.4f}, AUPRC {auprc:.4f}"
            progress.note(f"Member {number}. " * (len(fits) > 1) + line.format(**entry))
    if run:
        conclude(run, model, dataset, epochs.charts.plain)
    return run
