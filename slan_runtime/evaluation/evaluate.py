"""Is the model good here? An exported model on labelled data from any site."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import SlanError
from ..inference.batches import run_steps
from ..model import Model
from ..readers.records import Records
from ..schema.sensors import Schema
from ..timeline.account import Account
from ..timeline.clock import milliseconds
from ..timeline.cohort import Cohort
from ..timeline.labels import Labels
from ..timeline.splits import Split
from ..timeline.steps import build_steps
from . import drift, metrics
from .calibration import alert_rates
from .results import Judge, Result
from .trial import SiteData, Trial
from .utility import Stakes

_AGES = {
    "under 45": (0, 45),
    "45 to 64": (45, 65),
    "65 to 79": (65, 80),
    "80 and over": (80, np.inf),
}
_FEWEST_PER_CLASS = 5
_QUIET_SHARE = 1 / 12
"""Of the window: after this long below a threshold, crossing it is a new alert."""


def evaluate(
    model: Model,
    records: Records,
    account: Account,
    *,
    split: str | None = None,
    compare: Sequence[str] = (),
) -> Result:
    """`split` is "test", "all", or None for the test split wherever there is one."""
    site, table = SiteData.of(model, records, account), records.require_labels()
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
        account.note("These figures include the model's own training patients.")
    labels = site.labels[tested] if split == "test" else site.labels
    trial = Trial.of(model, site.cohort, labels)
    examples, patient = trial.examples, site.cohort.stays.patient[trial.examples.stay]

    task, threshold = model.card.task, model.card.calibration.utility_threshold
    judge = Judge(task, examples, trial.risk, site.cohort.stays.patient, labels.timed)
    overall, last = judge.overall(), judge.last
    if threshold is not None and (stakes := Stakes.of(table.gain, labels, examples)):
        overall["utility"] = stakes.utility(trial.risk[:, 0], threshold)
        overall["intervals"]["utility"] = stakes.interval(trial.risk[:, 0], threshold)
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
        **_on_the_ward(model, site.cohort, labels, trial),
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
    name: str, score: np.ndarray, trial: Trial, last: np.ndarray, patient: np.ndarray
) -> Result:
    """An existing score and the model's first output, on the stays that have that score."""
    rows = last & ~np.isnan(score)
    outcome = trial.examples.value[rows, 0]
    result = Result(score=name, stays=len(np.unique(trial.examples.stay[rows])))
    if metrics.has_both_classes(outcome):
        bounds = metrics.intervals(outcome, score[rows], patient[rows], ranking_only=True)
        result |= metrics.ranking(outcome, score[rows]) | {"intervals": bounds}
        result["model"] = metrics.ranking(outcome, trial.risk[rows, 0])
    return result


def _on_the_ward(model: Model, cohort: Cohort, labels: Labels, trial: Trial) -> Result:
    """Alerts and charting, over every step of the time at risk."""
    card = model.card
    moments = card.task.examples(cohort, labels, card.task.every_hour)
    steps = build_steps(
        cohort.as_arrived(moments), len(cohort.stays), model.schema, model.resolution
    )
    risk, days = run_steps(model.session, steps)["risk"][:, 0], drift.days_covered(moments)
    ok, stay = card.status(steps.time, steps.sensors_seen) == 0, steps.stay_of_step

    alerts = []
    for alert in card.calibration.alerts:
        above = np.flatnonzero(ok & (risk >= alert.threshold))
        continues = stay[above[1:]] == stay[above[:-1]]
        quiet = steps.time[above[1:]] - steps.time[above[:-1] + 1]
        new = (
            len(above) - (continues & (quiet < milliseconds(card.task.window * _QUIET_SHARE))).sum()
        )
        sensitivity, precision = alert_rates(
            trial.risk[:, 0], trial.examples.value[:, 0], alert.threshold
        )
        alerts.append(
            {
                "name": alert.name,
                "threshold": alert.threshold,
                "sensitivity": sensitivity,
                "precision": precision,
                "per_100_patient_days": float(100 * new / days),
            }
        )
    differing = drift.differences(card, drift.profiles(steps, model.schema, moments), days)
    return {
        "alerts": alerts,
        "differences": [{"sensor": name, "how": how} for name, how in differing],
    }
