"""After the last epoch: calibrate, measure, and write the model's card."""

import datetime as dt
import math
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from slan_runtime.arrays import run_starts
from slan_runtime.clock import HOUR, milliseconds
from slan_runtime.evaluation.calibration import calibrate, calibrated, uncalibrated
from slan_runtime.evaluation.drift import profiles
from slan_runtime.evaluation.thresholds import Hourly, choose_alerts
from slan_runtime.ingest_report import listing
from slan_runtime.model_file.card import Calibration, Card, Provenance
from slan_runtime.scoring.alerts import meaningful
from slan_runtime.timeline.forks import Moments, Runs
from slan_runtime.timeline.snapshots import Snapshots, latest_step, sensors_seen
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..model.predictor import Predictor
from ..runs import Run
from ..scans.scan import predict


def conclude(run: Run, model: Predictor, dataset: Dataset, steps: Steps) -> None:
    """`steps` are those of the training stays. The test split is only measured."""
    settings = run.settings
    training = settings.training_for(dataset.stays)
    logits = {
        name: predict(model, model.members, part.snapshots)
        for name, part in dataset.held_out.items()
    }
    calibration, metrics = judge(dataset, logits, as_trained=not training.oversample)
    fewest_sensors = _fewest_sensors(steps, dataset)
    if not dataset.task.exclusive:
        risk = calibrated(logits["validation"], calibration, dataset.task)[:, 0]
        hourly = _hourly(model, dataset, calibration, fewest_sensors)
        budget = settings.data.alert_budget
        alerts = choose_alerts(dataset.validation.examples, risk, hourly, budget)
        calibration = replace(calibration, alerts=alerts)
    model.calibrate(calibration)

    limits, first = dataset.limits, dataset.examples.time.min() / HOUR
    if first > dataset.task.window / 2:
        limits += (f"It was trained from hour {first:g} on, so earlier risks are not calibrated.",)
    if flat := [
        n for n, scale in zip(dataset.task.outputs, calibration.scale, strict=True) if not scale
    ]:
        limits += (
            "On validation it ranked no better than chance, so everyone gets one risk of: "
            f"{listing(flat)}.",
        )
    if unlearned := [sensor.name for sensor in dataset.schema.series if not sensor.learned]:
        limits += (
            f"The training data has no {listing(unlearned)}, so only values near a critical limit "
            "move the risk or the alert.",
        )
    provenance = Provenance(
        run=run.save_weights(model),
        created=dt.datetime.now(dt.UTC).date().isoformat(),
        version=version("slan"),
        architecture=settings.model.arch,
        recipe=settings.recipe,
        seed=training.seed,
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
        profiles=profiles(steps, dataset.schema, dataset.examples),
        limits=limits,
        provenance=provenance,
        adverse=dataset.adverse,
    )
    run.save_split(*dataset.patients)
    run.finish(card)


def judge(
    dataset: Dataset, logits: dict[str, np.ndarray], *, as_trained: bool
) -> tuple[Calibration, dict[str, dict[str, float]]]:
    """The calibration from validation, and under it the figures of each split that has `logits`.

    `as_trained` tells that the logits should be about calibrated as they are.
    """
    task, validation = dataset.task, dataset.validation
    prior = uncalibrated(task) if as_trained else None
    calibration = calibrate(
        logits["validation"], validation.examples, task, prior, validation.stakes
    )
    parts = dataset.held_out
    return calibration, {
        name: parts[name].figures(own, calibration, task) for name, own in logits.items()
    }


def _hourly(
    model: Predictor, dataset: Dataset, calibration: Calibration, fewest_sensors: int
) -> Hourly:
    examples, bedside = dataset.hourly
    has_risk = bedside.step >= 0
    logits = predict(model, model.members, Snapshots(bedside.steps, bedside.step[has_risk]))
    risk = np.full(len(examples), np.nan)
    risk[has_risk] = calibrated(logits, calibration, dataset.task)[:, 0]
    risk = meaningful(fewest_sensors, risk, bedside.sensors_seen_then)
    return Hourly(examples, risk, bedside.crisis != "")


def _fewest_sensors(steps: Steps, dataset: Dataset) -> int:
    """What all but the 5% least measured stays had at the first reported hour, within limits."""
    early = Moments(np.arange(len(steps)), np.full(len(steps), milliseconds(dataset.task.hours[0])))
    if dataset.rolling and not dataset.task.horizon:
        early = dataset.examples[run_starts(dataset.examples.stay)]
    seen = sensors_seen(steps, Runs.unforked(len(steps)), np.full(len(steps), -1))
    usual = np.quantile(np.append(seen, 0)[latest_step(steps, early)], 0.05)
    sensors = len(dataset.schema.series)
    return int(np.clip(usual, min(math.ceil(sensors / 10), 5), math.ceil(sensors / 3)))
