"""A run from start to finish: read, fit, calibrate, measure."""

from pathlib import Path
from typing import Any

from slan_runtime import SlanError
from slan_runtime.evaluation.metrics import headline_rows
from slan_runtime.ingest_report import IngestReport, listing
from slan_runtime.model_file.card import describe_steps

from ..data.dataset import Dataset, make_dataset
from ..data.labelled_cohort import LabelledCohort, read_labelled_cohort
from ..data.leakage import refuse_leaks
from ..runs import Run
from ..settings import Settings
from .distributed import Processes, join_processes
from .finalize import finalize
from .trainer import Progress, Silent, Trainer


def train(
    settings: Settings, out: Path | None, progress: Progress, device: str = "auto"
) -> Run | None:
    """Train a model into a new run folder, which is made only once the data is accepted.

    Of several processes, only the first returns the run.
    """
    with join_processes(device) as processes:
        if not processes.is_first:
            progress = Silent()
        elif out:
            Run.require_unused(out)
        dataset = load_dataset(settings, progress)
        settings = settings.for_outcome(rolling=dataset.rolling)
        run = Run.start(out, settings) if processes.is_first else None
        _complete(run, settings, dataset, None, progress, processes)
        return run


def resume(run: Run, progress: Progress, device: str = "auto") -> Run | None:
    """Continue from the last finished epoch, to the result that an unbroken run would reach."""
    if run.finished:
        raise SlanError(f"{run.folder} has finished; there is nothing to resume.")
    with join_processes(device) as processes:
        if not processes.is_first:
            progress = Silent()
        checkpoint = run.checkpoint()
        dataset = load_dataset(run.settings, progress)
        if run.format == 1:
            progress.note("Version 0.1 began this run, so a change in its data would go unnoticed.")
        elif checkpoint and checkpoint["data"] != dataset.digest():
            raise SlanError(f"The data has changed since {run.folder} started; start a new run.")
        written = run if processes.is_first else None
        _complete(written, run.settings, dataset, checkpoint, progress, processes)
        return written


def load_dataset(settings: Settings, progress: Progress) -> Dataset:
    """Read the data that the settings name, and make a checked data set of it."""
    report = IngestReport()
    return checked_dataset(read_labelled_cohort(settings, report), settings, report, progress)


def checked_dataset(
    labelled: LabelledCohort, settings: Settings, report: IngestReport, progress: Progress
) -> Dataset:
    """Make the data set, check that no input gives its labels away, and say what it holds."""
    dataset = make_dataset(labelled, settings)
    headline = dataset.examples[headline_rows(dataset.examples, dataset.rolling)]
    refuse_leaks(dataset.readings, headline, dataset.schema, settings.data.allow)
    for line in [
        *report.lines(),
        f"Task: {dataset.task.describe()}. {describe_steps(dataset.resolution)}",
        *_order_lines(labelled, settings),
        f"Inputs: {listing(dataset.schema.names, 60)}.",
        *dataset.summary.lines(),
    ]:
        progress.note(line)
    return dataset


def _order_lines(labelled: LabelledCohort, settings: Settings) -> list[str]:
    """Say whether the model learns that sicker is worse, where that is a choice."""
    has_order = any(sensor.worse for sensor in labelled.cohort.schema.series)
    if not (has_order and settings.model.ordered and labelled.task.outcome_kind.can_be_adverse):
        return []
    why = "by the training data" if settings.data.adverse is None else "by the settings"
    if not labelled.adverse:
        return [
            f"The outcome is not adverse {why}, so a more abnormal reading may lower the risk. "
            "If it is, give --adverse."
        ]
    return [
        f"The outcome is adverse {why}, so the model learns that a more abnormal reading does not "
        "lower the risk. If it is not, give --no-adverse."
    ]


def _complete(
    run: Run | None,
    settings: Settings,
    dataset: Dataset,
    checkpoint: dict[str, Any] | None,
    progress: Progress,
    processes: Processes,
) -> None:
    """Fit the model. The process that has the `run` also saves each epoch, and the result."""
    trainer = Trainer(dataset, settings, processes)
    if checkpoint:
        trainer.load_state_dict(checkpoint)
    if run is None:
        trainer.fit(progress)
        return

    where = processes.device.type
    if processes.count > 1:
        where += f" in {processes.count} processes"
    progress.note(
        f"Training {run.folder} on {where}: {settings.model.arch}, recipe {settings.recipe}."
    )
    digest = dataset.digest()

    def save_checkpoint() -> None:
        run.save_checkpoint({"data": digest} | trainer.state_dict(), trainer.history)

    trainer.fit(progress, save_checkpoint)
    finalize(run, trainer)
