"""After the last epoch: calibrate, measure, and write the model's card."""

import datetime as dt
import math
from importlib.metadata import version

import numpy as np
from msgspec.structs import asdict, replace

from slan_runtime.arrays import run_starts
from slan_runtime.clock import HOUR, milliseconds
from slan_runtime.evaluation.calibration import calibrate, calibrated, uncalibrated
from slan_runtime.evaluation.drift import profiles
from slan_runtime.evaluation.thresholds import Hourly, choose_alerts
from slan_runtime.ingest_report import listing
from slan_runtime.model_file.card import Calibration, Card, Provenance
from slan_runtime.timeline.forks import Moments
from slan_runtime.timeline.snapshots import sensors_seen_by
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..data.held_out import predict_in_parts
from ..runs import Run
from .trainer import Trainer


def finalize(run: Run, trainer: Trainer) -> None:
    """Calibrate a fitted model on validation, choose its alerts, and finish the run.

    The test split is only measured.
    """
    settings = run.settings
    dataset = trainer.dataset
    logits = {name: part.logits(trainer.predict) for name, part in dataset.held_out.items()}
    calibration, metrics = calibrate_and_measure(
        dataset, logits, as_trained=not trainer.training.oversample
    )
    fewest_sensors = _fewest_sensors(trainer.steps, dataset)
    if dataset.task.outcome_kind.can_alert:
        risk = calibrated(logits["validation"], calibration, dataset.task)[:, 0]
        hourly = _hourly(trainer, calibration, fewest_sensors)
        alerts = choose_alerts(
            dataset.validation.examples, risk, hourly, settings.data.alert_budget
        )
        calibration = replace(calibration, alerts=alerts)
    trainer.model.calibrate(calibration)

    provenance = Provenance(
        run=run.save_weights(trainer.model),
        created=dt.datetime.now(dt.UTC).date().isoformat(),
        version=version("slan"),
        architecture=settings.model.arch,
        recipe=settings.recipe,
        seed=trainer.training.seed,
        members=settings.model.members,
        auxiliary_targets=dataset.auxiliary.shape[1],
        simulated=not settings.sources.data,
        credit=dataset.credit,
    )
    card = Card(
        sensors=dataset.schema.inputs,
        lookalikes=dataset.lookalikes,
        task=dataset.task,
        resolution=dataset.resolution,
        fewest_sensors=fewest_sensors,
        calibration=calibration,
        cohort=dataset.summary,
        metrics=metrics,
        profiles=profiles(trainer.steps, dataset.schema, dataset.examples),
        limits=_limits(dataset, calibration),
        provenance=provenance,
        adverse=dataset.adverse,
        architecture=asdict(settings.model),
    )
    run.save_split(dataset.patients)
    run.finish(card)


def calibrate_and_measure(
    dataset: Dataset, logits: dict[str, np.ndarray], *, as_trained: bool
) -> tuple[Calibration, dict[str, dict[str, float]]]:
    """Calibrate on validation, and then measure each held-out split that has `logits`.

    `as_trained` tells that the logits should be about calibrated as they are.
    """
    task = dataset.task
    validation = dataset.validation
    prior = uncalibrated(task) if as_trained else None
    calibration = calibrate(
        logits["validation"], validation.examples, task, prior, validation.utility
    )
    figures = {
        name: dataset.held_out[name].figures(logits[name], calibration, task) for name in logits
    }
    return calibration, figures


def _hourly(trainer: Trainer, calibration: Calibration, fewest_sensors: int) -> Hourly:
    dataset = trainer.dataset
    bedside = dataset.hourly_bedside
    logits = predict_in_parts(bedside.select(bedside.has_risk), trainer.predict)
    risk = np.full(len(dataset.hourly_examples), np.nan)
    risk[bedside.has_risk] = calibrated(logits, calibration, dataset.task)[:, 0]
    return Hourly.of(dataset.hourly_examples, bedside, risk, fewest_sensors)


def _fewest_sensors(steps: Steps, dataset: Dataset) -> int:
    """How many sensors all but 5% of the stays had at the first reported hour, within limits."""
    task = dataset.task
    time = np.full(dataset.stays, milliseconds(task.hours[0]))
    if dataset.rolling and not task.horizon:
        time = dataset.examples.time[run_starts(dataset.examples.stay)]
    early = Moments(np.arange(dataset.stays), time)
    if dataset.late:
        steps = dataset.late.cohort.up_to(early).steps(milliseconds(dataset.resolution))
    usual = np.quantile(sensors_seen_by(steps, early), 0.05)
    sensors = len(dataset.schema.series)
    return int(np.clip(usual, min(math.ceil(sensors / 10), 5), math.ceil(sensors / 3)))


def _limits(dataset: Dataset, calibration: Calibration) -> tuple[str, ...]:
    """The caveats of the data, and those that training found."""
    task = dataset.task
    limits = list(dataset.limits)
    first_hour = dataset.examples.time.min() / HOUR
    if first_hour > task.window / 2:
        limits.append(
            f"It was trained from hour {first_hour:g} on, so earlier risks are not calibrated."
        )
    flat = [name for name, scale in zip(task.outputs, calibration.scale, strict=True) if not scale]
    if flat:
        limits.append(
            "On validation it ranked no better than chance, so everyone gets one risk of: "
            f"{listing(flat)}."
        )
    unlearned = [sensor.name for sensor in dataset.schema.series if not sensor.learned]
    if unlearned:
        limits.append(
            f"The training data has no {listing(unlearned)}, so only values near a critical limit "
            "move the risk or the alert."
        )
    return tuple(limits)
