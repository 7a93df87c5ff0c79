"""Is the model good here? An exported model on labelled data from any site."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..clock import milliseconds
from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..model_file.card import Card
from ..outcomes.labels import Labels
from ..outcomes.measures import has_both_classes, ranking_measure
from ..outcomes.splits import Split
from ..records.records import Records
from ..schema.sensors import Schema
from ..timeline.cohort import Cohort
from ..timeline.steps import build_steps
from . import drift, metrics
from .by_event import by_event
from .news2 import News2
from .order_check import check_order
from .predictions import Predictions, SiteData
from .results import MetricsBuilder, Result
from .thresholds import alert_rates
from .utility import UtilityScore

_AGE_BANDS = {
    "under 45": (0, 45),
    "45 to 64": (45, 65),
    "65 to 79": (65, 80),
    "80 and over": (80, np.inf),
}
_FEWEST_PER_CLASS = 5


def evaluate(
    model: Model,
    records: Records,
    report: IngestReport,
    *,
    split: str | None = None,
    compare: Sequence[str] = (),
) -> Result:
    """Evaluate a model on labelled records; docs/evaluation.md lists the result's keys.

    `split` is "test", "all", or None for the test split wherever there is one. `compare` names
    columns of the labels that hold existing scores.
    """
    card = model.card
    task = card.task
    table = records.require_labels()
    site = SiteData.of(model, records, report)
    split = _choose_split(site, split, table.sheet.name)
    labels = site.labels[site.labels.split == Split.TEST] if split == "test" else site.labels
    includes_training_patients = site.same_patients and split == "all"
    if includes_training_patients:
        report.note("These figures include the model's own training patients.")

    predictions = Predictions.of(model, site.cohort, labels)
    examples = predictions.examples
    builder = MetricsBuilder(
        task, examples, predictions.risk, site.cohort.stays.patient, task.is_rolling(labels)
    )
    overall = builder.overall()
    utility = UtilityScore.of(table.gain, labels, examples)
    threshold = card.calibration.utility_threshold
    if utility and threshold is not None:
        overall["utility"] = utility.utility(predictions.risk[:, 0], threshold)
        overall["intervals"]["utility"] = utility.interval(predictions.risk[:, 0], threshold)
    events = None
    if task.outcome_kind.can_alert:
        news2 = News2.of(records, site.cohort) if card.adverse else None
        events = by_event(model, site.cohort, labels, news2)

    return {
        "task": task.describe(),
        "kind": task.kind,
        "label": table.outcome,
        "split": split,
        **overall,
        "excluded": predictions.excluded,
        "subgroups": _by_subgroup(builder, model.schema, predictions.static),
        "compared": [
            _compare_score(builder, name, score[examples.row])
            for name, score in table.scores(compare).items()
        ],
        "alerts": _alerts(card, predictions, events) if events else [],
        "by_event": events,
        **_input_checks(model, site.cohort, labels),
        "includes_training_patients": includes_training_patients,
        "simulated": card.provenance.simulated,
    }


def _choose_split(site: SiteData, asked: str | None, labels_name: str) -> str:
    if asked == "all":
        return asked
    site.require_known_split()
    if site.has_split and (site.labels.split == Split.TEST).any():
        return "test"
    if asked == "test":
        raise SlanError(
            f"{labels_name} names no test split, and these are not the labels that the model "
            "was trained with; add a split column, or use --split all on new patients."
        )
    return "all"


def _by_subgroup(builder: MetricsBuilder, schema: Schema, static: np.ndarray) -> list[Result]:
    results = []
    for name, members in _subgroups(schema, static):
        rows = builder.headline_rows & members
        if rows.any():
            results.append({"group": name} | builder.subset(rows, _FEWEST_PER_CLASS))
    return results


def _subgroups(schema: Schema, static: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Name and mark each band of age, and each category of a static feature such as sex."""
    for sensor, column in zip(schema.static, static.T, strict=True):
        if sensor.name == "Age":
            for band, (low, high) in _AGE_BANDS.items():
                yield f"Age {band}", (low <= column) & (column < high)
        for number in sorted(set(sensor.categories.values())):
            yield f"{sensor.name} {sensor.show(number)}", column == number


def _compare_score(builder: MetricsBuilder, name: str, score: np.ndarray) -> Result:
    """An existing score beside the model's first output, on the stays that have that score."""
    rows = builder.headline_rows & ~np.isnan(score)
    outcome = builder.examples.value[rows, 0]
    stay = builder.examples.stay[rows]
    result = Result(score=name, stays=len(np.unique(stay)))
    if not has_both_classes(outcome):
        return result
    measure = ranking_measure(outcome, score[rows])
    return result | {
        **metrics.ranking(outcome, score[rows]),
        "intervals": metrics.bootstrap(measure, builder.patients[stay]),
        "events": metrics.count_events(outcome, stay),
        "model": metrics.ranking(outcome, builder.risk[rows, 0]),
    }


def _alerts(card: Card, predictions: Predictions, events: Result) -> list[Result]:
    """Each level or above, as scoring shows it: over the evaluated hours, and by event."""
    results = []
    for level, alert in enumerate(card.calibration.alerts, 1):
        rates = alert_rates(predictions.shown.level >= level, predictions.examples.value[:, 0])
        results.append(
            {"threshold": alert.threshold, **rates._asdict(), **events["alerts"][level - 1]}
        )
    return results


def _input_checks(model: Model, cohort: Cohort, labels: Labels) -> Result:
    """How the charting within the window differs from training, and how the order is kept."""
    task = model.card.task
    moments = task.examples(cohort, labels, task.every_hour)
    readings = cohort.up_to(moments).readings(model.resolution)
    steps = build_steps(readings, len(cohort.stays), model.schema, model.resolution)
    here = drift.profiles(steps, model.schema, moments)
    differences = drift.differences(model.card, here, drift.days_covered(moments))

    first_half = readings[readings.time <= milliseconds(task.share_of_time_scale(1 / 2))]
    if len(first_half):
        steps = build_steps(first_half, len(cohort.stays), model.schema, model.resolution)
    return {
        "differences": [difference._asdict() for difference in differences],
        "order": check_order(model.session, steps),
    }
