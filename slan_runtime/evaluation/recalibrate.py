"""A model file with its calibration and thresholds refitted to a site's own patients."""

from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..model_file.card import Calibration, Card
from ..model_file.manifest import Manifest, seal
from ..outcomes.labels import Examples, Labels
from ..outcomes.splits import Split
from ..outcomes.task import Task
from ..parsing.vocabulary import same_outcome
from ..records.records import Records
from ..scoring.assessments import assess
from ..timeline.cohort import Cohort
from .calibration import calibrate, calibrated
from .metrics import beats_chance, count_events, figures, headline_rows
from .predictions import Predictions, SiteData
from .thresholds import Hourly, choose_alerts
from .utility import UtilityScore


class Recalibrated(NamedTuple):
    """A new model file, and its figures on the patients that the fit did not see."""

    content: bytes
    before: dict[str, float]
    after: dict[str, float]


def recalibrate(
    content: bytes,
    model: Model,
    records: Records,
    report: IngestReport,
    budget: float | None = None,
) -> Recalibrated:
    """Refit the calibration and the alerts of the `model`, whose file holds `content`."""
    card = model.card
    task = card.task
    table = records.require_labels()
    site = SiteData.of(model, records, report)
    site.require_known_split()
    # On its own training patients a model is too sure of itself, and would be calibrated to that.
    used = [Split.VALIDATION] if site.trained_on else [Split.TRAIN, Split.VALIDATION]
    labels = site.labels[np.isin(site.labels.split, used)]
    fitting = Predictions.of(model, site.cohort, labels)
    held_out = Predictions.of(model, site.cohort, site.labels[site.labels.split == Split.TEST])

    utility = UtilityScore.of(table.gain, labels, fitting.examples)
    calibration = calibrate(fitting.logit, fitting.examples, task, card.calibration, utility)
    if not (_beats_chance_in_any_output(fitting) and any(calibration.scale)):
        raise SlanError(
            "On these patients the model does not clearly rank better than chance, so its risks "
            "cannot be calibrated. Check the labels with `slan evaluate`."
        )
    if task.outcome_kind.can_alert:
        risk = calibrated(fitting.logit, calibration, task)[:, 0]
        hourly = _hourly(model, site.cohort, labels, calibration)
        alerts = choose_alerts(fitting.examples, risk, hourly, budget)
        calibration = replace(calibration, alerts=alerts)

    rows = headline_rows(held_out.examples, task.is_rolling(site.labels))
    examples = held_out.examples[rows]
    before = _summary(examples, held_out.risk[rows], task)
    after = _summary(examples, calibrated(held_out.logit[rows], calibration, task), task)
    limits = card.limits
    if not same_outcome(table.outcome, task.outcome):
        limits += (f"It was calibrated on a label named {table.outcome}.",)
    card = replace(
        card,
        calibration=replace(calibration, site_digest=site.digest),
        limits=limits,
        metrics={"site test": after},
    )
    return Recalibrated(_with_card(content, model.session.manifest, card), before, after)


def _beats_chance_in_any_output(predictions: Predictions) -> bool:
    examples = predictions.examples
    return any(
        beats_chance(outcome, risk, examples.stay)
        for outcome, risk in zip(examples.value.T, predictions.risk.T, strict=True)
    )


def _hourly(model: Model, cohort: Cohort, labels: Labels, calibration: Calibration) -> Hourly:
    task = model.card.task
    examples = task.examples(cohort, labels, task.every_hour)
    bedside = cohort.at(examples, model.resolution, open_steps=False)
    _, logit = assess(model.session, examples, bedside)
    risk = calibrated(logit, calibration, task)[:, 0]
    return Hourly.of(examples, bedside, risk, model.card.fewest_sensors)


def _summary(examples: Examples, risk: np.ndarray, task: Task) -> dict[str, float]:
    return {
        **examples.extent(),
        "events": count_events(examples.value, examples.stay),
        "prevalence": float(examples.value.mean()),
        "mean_risk": float(risk.mean()),
        **figures(examples.value, risk, task.outcome_kind),
    }


def _with_card(content: bytes, manifest: Manifest, card: Card) -> bytes:
    """The file with this card, and with its calibration in the graph and the embedded stay."""
    calibration = card.calibration
    proto = onnx.load_from_string(content)
    values = {"calibration_scale": calibration.scale, "calibration_shift": calibration.shift}
    for tensor in proto.graph.initializer:
        if tensor.name in values:
            array = np.array(values[tensor.name], np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    risk = calibrated(np.array(manifest.check.logit), calibration, card.task)
    check = replace(manifest.check, risk=risk.tolist())
    onnx.helper.set_model_props(proto, replace(manifest, card=card, check=check).metadata())
    return seal(proto.SerializeToString())
