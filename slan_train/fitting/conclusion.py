"""After the last epoch: calibrate, measure, and write the model's card."""

import datetime as dt
import math
from importlib.metadata import version

import numpy as np

from slan_runtime.evaluation.calibration import calibrate
from slan_runtime.evaluation.drift import profiles
from slan_runtime.evaluation.logistic import sigmoid
from slan_runtime.evaluation.metrics import figures
from slan_runtime.inference.card import Card, Provenance
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import Moments, latest_step
from slan_runtime.timeline.steps import Steps

from ..model.predictor import Predictor
from ..runs import Run
from ..scans.scan import predict
from .dataset import Dataset


def conclude(run: Run, model: Predictor, dataset: Dataset, steps: Steps) -> None:
    """`steps` are those of the training stays. The test split is only measured."""
    settings = run.settings
    training = settings.training_for(dataset.stays)
    parts = {"validation": dataset.validation} | ({"test": dataset.test} if dataset.test else {})
    logits = {name: predict(model, model.members, part.snapshots) for name, part in parts.items()}
    prior = None if training.oversample else (1.0, 0.0)
    calibration = calibrate(logits["validation"], dataset.validation.examples, prior)
    model.calibration_scale[:], model.calibration_shift[:] = calibration.scale, calibration.shift
    metrics = {}
    for name, part in parts.items():
        risk = sigmoid(calibration.scale * logits[name].astype(np.float64) + calibration.shift)
        metrics[name] = figures(part.examples.value[part.last], risk[part.last])

    limits = dataset.limits
    if training.last_hour_share == 1 and not dataset.timed:
        limits += (
            f"It was trained for hour {dataset.task.window:g} alone, so earlier "
            "risks are not calibrated.",
        )
    provenance = Provenance(
        run=run.save_weights(model),
        created=dt.datetime.now(dt.UTC).date().isoformat(),
        version=version("slan"),
        architecture="slan",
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
        fewest_sensors=_fewest_sensors(steps, dataset),
        calibration=calibration,
        cohort=dataset.summary,
        metrics=metrics,
        profiles=profiles(steps, dataset.schema, dataset.examples),
        limits=limits,
        provenance=provenance,
    )
    run.finish(card)


def _fewest_sensors(steps: Steps, dataset: Dataset) -> int:
    """What all but the 5% least measured stays had at the first reported hour, within limits."""
    early = Moments(np.arange(len(steps)), np.full(len(steps), milliseconds(dataset.task.hours[0])))
    step, sensors = latest_step(steps, early), len(dataset.schema.series)
    usual = np.quantile(np.where(step >= 0, steps.sensors_seen[step], 0), 0.05)
    return int(np.clip(usual, min(math.ceil(sensors / 10), 5), math.ceil(sensors / 3)))
