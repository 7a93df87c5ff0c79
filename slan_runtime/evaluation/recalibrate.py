"""A model file with its calibration and thresholds refitted to a site's own patients."""

import numpy as np
import onnx
from msgspec.structs import replace

from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..model_file.manifest import seal
from ..outcomes.splits import Split
from ..parsing.vocabulary import same_outcome
from ..records.records import Records
from ..scoring.alerts import meaningful
from ..scoring.assessments import assess
from .calibration import calibrate, calibrated
from .metrics import beats_chance, count_events, figures, headline_rows
from .predictions import Predictions, SiteData
from .thresholds import Hourly, choose_alerts
from .utility import UtilityScore


def recalibrate(
    content: bytes,
    model: Model,
    records: Records,
    report: IngestReport,
    budget: float | None = None,
) -> tuple[bytes, dict[str, dict[str, float]]]:
    """The new file, and the figures before and after on the patients that the fit did not see."""
    site, card = SiteData.of(model, records, report), model.card
    site.require_known_split()
    # On its own training patients a model is too sure of itself, and would be calibrated to that.
    used = [Split.VALIDATION] if site.trained_on else [Split.TRAIN, Split.VALIDATION]
    labels = site.labels[np.isin(site.labels.split, used)]
    fitting = Predictions.of(model, site.cohort, labels)
    held_out = Predictions.of(model, site.cohort, site.labels[site.labels.split == Split.TEST])
    stakes = UtilityScore.of(records.require_labels().gain, labels, fitting.examples)
    calibration = calibrate(fitting.logit, fitting.examples, card.task, card.calibration, stakes)

    outputs = zip(fitting.examples.value.T, fitting.risk.T, strict=True)
    ranks_well = any(beats_chance(*output, fitting.examples.stay) for output in outputs)
    if not ranks_well or not any(calibration.scale):
        raise SlanError(
            "On these patients the model does not clearly rank better than chance, so its risks "
            "cannot be calibrated. Check the labels with `slan evaluate`."
        )
    label, limits = records.require_labels().outcome, card.limits
    if not same_outcome(label, card.task.outcome):
        limits += (f"It was calibrated on a label named {label}.",)

    def risk(logit: np.ndarray) -> np.ndarray:
        return calibrated(logit, calibration, card.task)

    if not card.task.exclusive:
        hours = card.task.examples(site.cohort, labels, card.task.every_hour)
        bedside = site.cohort.in_one_pass(hours, model.resolution)
        shown, logit = assess(model.session, hours, bedside)
        alerting = meaningful(card.fewest_sensors, risk(logit)[:, 0], shown.sensors_seen)
        hourly = Hourly(hours, alerting, bedside.crisis != "")
        alerts = choose_alerts(fitting.examples, risk(fitting.logit)[:, 0], hourly, budget)
        calibration = replace(calibration, alerts=alerts)

    last = headline_rows(held_out.examples, card.task.is_rolling(site.labels))
    outcome = held_out.examples.value[last]
    summary = {
        name: {
            **held_out.examples[last].extent(),
            "events": count_events(outcome, held_out.examples.stay[last]),
            "prevalence": float(outcome.mean()),
            "mean_risk": float(risks.mean()),
        }
        | figures(outcome, risks, exclusive=card.task.exclusive)
        for name, risks in {
            "before": held_out.risk[last],
            "after": risk(held_out.logit[last]),
        }.items()
    }

    manifest = model.session.manifest
    card = replace(
        card,
        calibration=replace(calibration, site_digest=site.digest),
        limits=limits,
        metrics={"site test": summary["after"]},
    )
    check = replace(manifest.check, risk=risk(np.array(manifest.check.logit)).tolist())
    proto = onnx.load_from_string(content)
    values = {"calibration_scale": calibration.scale, "calibration_shift": calibration.shift}
    for tensor in proto.graph.initializer:
        if tensor.name in values:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(np.array(values[tensor.name], np.float32), tensor.name)
            )
    onnx.helper.set_model_props(proto, replace(manifest, card=card, check=check).metadata())
    return seal(proto.SerializeToString()), summary
