"""The examples that a fit learns from and is judged on."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.clock import milliseconds
from slan_runtime.evaluation.calibration import calibrated, uncalibrated
from slan_runtime.evaluation.metrics import (
    count_events,
    figures,
    has_both_classes,
    headline_rows,
    ranking,
)
from slan_runtime.evaluation.utility import UtilityScore
from slan_runtime.model_file.card import Calibration, CohortSummary
from slan_runtime.outcomes.splits import Split, patients_digest, split_digest
from slan_runtime.outcomes.task import Examples, Task
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import Measurements
from slan_runtime.timeline.snapshots import Bedside, Snapshots

from ..settings import Settings
from .inputs import with_unlearned
from .labelled_cohort import LabelledCohort
from .sampling import default_resolution


@dataclass(frozen=True)
class HeldOut:
    examples: Examples
    snapshots: Snapshots
    last: np.ndarray
    """Marks the examples of the last hour that has both outcomes; all, for a rolling outcome."""
    stakes: UtilityScore | None

    def headline(self, logits: np.ndarray, task: Task) -> dict[str, float]:
        scores = calibrated(logits, uncalibrated(task), task) if task.exclusive else logits
        return ranking(self.examples.value[self.last], scores[self.last])

    def figures(self, logits: np.ndarray, calibration: Calibration, task: Task) -> dict[str, float]:
        risk = calibrated(logits, calibration, task)
        found = figures(self.examples.value[self.last], risk[self.last], exclusive=task.exclusive)
        if self.stakes and calibration.utility_threshold is not None:
            found["utility"] = self.stakes.utility(risk[:, 0], calibration.utility_threshold)
        judged = self.examples[self.last]
        return found | judged.extent() | {"events": count_events(judged.value, judged.stay)}


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    task: Task
    rolling: bool
    """Whether the right answer changes during a stay."""
    adverse: bool
    resolution: float
    readings: Measurements
    """Of the training stays, numbered from 0, each at the time that it became available."""
    examples: Examples
    """Of those stays."""
    auxiliary: np.ndarray
    """[labels, targets], to which `examples.row` points."""
    validation: HeldOut
    hourly: tuple[Examples, Bedside]
    """The validation stays at every hour at risk, on which the alert budget is spent."""
    test: HeldOut | None
    summary: CohortSummary
    patients: tuple[np.ndarray, np.ndarray]
    """As in `LabelledCohort`."""
    lookalikes: tuple[str, ...]
    credit: str
    limits: tuple[str, ...]

    @property
    def stays(self) -> int:
        return int(self.examples.stay[-1]) + 1

    @property
    def held_out(self) -> dict[str, HeldOut]:
        return {"validation": self.validation} | ({"test": self.test} if self.test else {})

    def digest(self) -> str:
        """Tells whether a resumed run still sees the data that it started with."""
        digest = hashlib.sha256(repr((self.schema.inputs, self.task, self.summary)).encode())
        for table in (self.readings, self.examples, self.validation.examples):
            for column in table.columns():
                digest.update(np.ascontiguousarray(column).data)
        digest.update(np.ascontiguousarray(self.auxiliary).tobytes())
        return digest.hexdigest()


def make_dataset(material: LabelledCohort, settings: Settings) -> Dataset:
    cohort, labels, table, task = material.cohort, material.labels, material.table, material.task
    rolling = material.rolling
    settings = settings.settled(rolling)
    if material.adverse and settings.model.ordered:
        cohort = with_unlearned(cohort, table.lacking, settings.data)
    else:
        unordered = Schema(sensor.without_order() for sensor in cohort.schema.inputs)
        cohort = dataclasses.replace(cohort, schema=unordered)
    parts = {part: labels[labels.split == part] for part in Split}
    training = settings.training_for(len(np.unique(parts[Split.TRAIN].stay)))
    if not settings.model.streams and (task.horizon or len(np.unique(labels.stay)) < len(labels)):
        raise Inapplicable(
            f"{settings.model.arch} reads a whole stay at once, so it cannot follow labels that "
            "change; choose another --arch."
        )
    every_hour = rolling or (training.last_hour_share < 1 and settings.model.streams)
    hours = dict.fromkeys(Split, task.judged_hours if every_hour else [task.window])
    if every_hour:
        hours[Split.TRAIN] = task.every_hour
    examples = {part: task.examples(cohort, parts[part], hours[part]) for part in Split}
    excluded: Counter[str] = Counter()
    last = {part: task.examples(cohort, parts[part], [task.window], excluded) for part in Split}
    for part in (Split.TRAIN, Split.VALIDATION):
        if not has_both_classes(examples[part].value):
            raise SlanError(
                f"The {part.name.lower()} split has {len(last[part])} stays at risk at hour "
                f"{task.window:g}, not of both classes; add patients, or shorten --window or --gap."
            )
    if not rolling and not has_both_classes(last[Split.TRAIN].value):
        raise SlanError(
            f"At hour {task.window:g}, {len(last[Split.TRAIN])} training stays are at risk, not of "
            "both classes, so that hour cannot be learnt; shorten --window or --gap."
        )

    readings, trained_on = _training_readings(cohort, examples[Split.TRAIN])
    if (resolution := settings.data.resolution) is None:
        resolution = default_resolution(readings, task.time_scale, trained_on if rolling else None)
    step_length = milliseconds(resolution)

    def held_out(part: Split) -> HeldOut:
        # A scan would run a stay from its start for each fork, and a horizon has one every hour.
        look = cohort.in_one_pass if task.horizon else cohort.at
        snapshots = look(examples[part], step_length).unforked()
        has_risk = snapshots.step >= 0
        judged = examples[part][has_risk]
        return HeldOut(
            judged,
            Snapshots(snapshots.steps, snapshots.step[has_risk]),
            headline_rows(judged, rolling),
            UtilityScore.of(table.gain, parts[part], judged),
        )

    watched = task.every_hour if settings.model.streams else [task.window]
    hourly = task.examples(cohort, parts[Split.VALIDATION], watched)
    summary = CohortSummary(
        stays={part.name.lower(): len(np.unique(own.stay)) for part, own in examples.items()},
        prevalence=tuple(parts[Split.TRAIN].value.mean(0, np.float64).tolist()),
        excluded={} if task.horizon else dict(excluded),
        split=material.rule,
        split_digest=split_digest(*material.patients),
        patients_digest=patients_digest(material.patients[0]),
    )
    auxiliary = table.auxiliary if training.auxiliary_weight else None
    return Dataset(
        cohort.schema,
        task,
        rolling,
        material.adverse,
        resolution,
        readings,
        trained_on,
        np.empty((len(table.value), 0)) if auxiliary is None else auxiliary,
        held_out(Split.VALIDATION),
        (hourly, cohort.in_one_pass(hourly, step_length)),
        held_out(Split.TEST) if has_both_classes(examples[Split.TEST].value) else None,
        summary,
        material.patients,
        material.lookalikes,
        table.credit,
        table.limits,
    )


class Inapplicable(SlanError):
    """The model does not suit the task."""


def _training_readings(cohort: Cohort, examples: Examples) -> tuple[Measurements, Examples]:
    rows = cohort.as_arrived(examples)
    number = (
        np.cumsum(np.bincount(examples.stay, minlength=len(cohort.stays)) > 0, dtype=np.int32) - 1
    )
    return rows.replace(stay=number[rows.stay]), examples.replace(stay=number[examples.stay])
