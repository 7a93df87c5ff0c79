"""Is the model good here? An exported model on labelled data from any site."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..clock import milliseconds
from ..errors import SlanError
from ..ingest_report import IngestReport
from ..model import Model
from ..model_file.card import Card
from ..outcomes.splits import Split
from ..outcomes.task import Labels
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

_AGES = {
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
    """`split` is "test", "all", or None for the test split wherever there is one."""
    site, table = SiteData.of(model, records, report), records.require_labels()
    if split != "all":
        site.require_known_split()
    tested = site.labels.split == Split.TEST
    split = split or ("test" if site.has_split and tested.any() else "all")
    if split == "test" and not (site.has_split and tested.any()):
        raise SlanError(
            f"{table.sheet.name} names no test split, and these are not the labels that the model "
            "was trained with; add a split column, or use --split all on new patients."
        )
    if site.same_patients and split == "all":
        report.note("These figures include the model's own training patients.")
    labels = site.labels[tested] if split == "test" else site.labels
    trial = Predictions.of(model, site.cohort, labels)
    examples, patient = trial.examples, site.cohort.stays.patient[trial.examples.stay]

    task, threshold = model.card.task, model.card.calibration.utility_threshold
    judge = MetricsBuilder(
        task, examples, trial.risk, site.cohort.stays.patient, task.is_rolling(labels)
    )
    overall, last = judge.overall(), judge.last
    if threshold is not None and (stakes := UtilityScore.of(table.gain, labels, examples)):
        overall["utility"] = stakes.utility(trial.risk[:, 0], threshold)
        overall["intervals"]["utility"] = stakes.interval(trial.risk[:, 0], threshold)
    news2 = News2.of(records, site.cohort) if model.card.adverse else None
    events = None if task.exclusive else by_event(model, site.cohort, labels, news2)
    return {
        "task": task.describe(),
        "kind": task.kind,
        "label": table.outcome,
        "split": split,
        **overall,
        "excluded": trial.excluded,
        "subgroups": [
            {"group": name} | judge.part(last & rows, _FEWEST_PER_CLASS)
            for name, rows in _subgroups(model.schema, trial.static)
            if (last & rows).any()
        ],
        "compared": [
            _beside(name, score[examples.row], trial, last, patient)
            for name, score in table.scores(compare).items()
        ],
        "alerts": _alerts(model.card, trial, events) if events else [],
        "by_event": events,
        **_inputs(model, site.cohort, labels),
        "includes_training_patients": site.same_patients and split == "all",
        "simulated": model.card.provenance.simulated,
    }


def _subgroups(schema: Schema, static: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Bands of age, and each category of a static feature, such as sex or unit."""
    for sensor, column in zip(schema.static, static.T, strict=True):
        if sensor.name == "Age":
            yield from (
                (f"Age {name}", (low <= column) & (column < high))
                for name, (low, high) in _AGES.items()
            )
        for number in sorted({*sensor.categories.values()}):
            yield f"{sensor.name} {sensor.show(number)}", column == number


def _beside(
    name: str, score: np.ndarray, trial: Predictions, last: np.ndarray, patient: np.ndarray
) -> Result:
    """An existing score and the model's first output, on the stays that have that score."""
    rows = last & ~np.isnan(score)
    outcome = trial.examples.value[rows, 0]
    result = Result(score=name, stays=len(np.unique(trial.examples.stay[rows])))
    if metrics.has_both_classes(outcome):
        bounds = metrics.intervals(outcome, score[rows], patient[rows], ranking_only=True)
        result |= metrics.ranking(outcome, score[rows]) | {"intervals": bounds}
        result["events"] = metrics.count_events(outcome, trial.examples.stay[rows])
        result["model"] = metrics.ranking(outcome, trial.risk[rows, 0])
    return result


def _alerts(card: Card, trial: Predictions, events: Result) -> list[Result]:
    """Each level or above, as scoring shows it: over the judged hours, and by event."""
    results = []
    for level, alert in enumerate(card.calibration.alerts, 1):
        rates = alert_rates(trial.shown.level >= level, trial.examples.value[:, 0])
        results.append(
            Result(threshold=alert.threshold, sensitivity=rates[0], precision=rates[1])
            | events["alerts"][level - 1]
        )
    return results


def _inputs(model: Model, cohort: Cohort, labels: Labels) -> Result:
    """How the charting within the window differs from training, and how the order is kept."""
    task = model.card.task
    moments = task.examples(cohort, labels, task.every_hour)
    readings = cohort.as_arrived(moments)
    steps, early = (
        build_steps(rows, len(cohort.stays), model.schema, model.resolution)
        for rows in (readings, readings[readings.time <= milliseconds(task.hours[2])])
    )
    here = drift.profiles(steps, model.schema, moments)
    differing = drift.differences(model.card, here, drift.days_covered(moments))
    return {
        "differences": [{"sensor": name, "how": how} for name, how in differing],
        "order": check_order(model.session, early if len(early.time) else steps),
    }
