"""The examples that a fit learns from and is evaluated on."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.arrays import Columns
from slan_runtime.clock import milliseconds
from slan_runtime.evaluation.metrics import headline_rows
from slan_runtime.evaluation.utility import UtilityScore
from slan_runtime.model_file.card import CohortSummary
from slan_runtime.outcomes.labels import Examples, Labels
from slan_runtime.outcomes.measures import has_both_classes
from slan_runtime.outcomes.splits import PatientSplit, Split, patients_digest, split_digest
from slan_runtime.outcomes.task import Task
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.doubt import trusted
from slan_runtime.timeline.forks import Runs
from slan_runtime.timeline.measurements import Measurements, standing
from slan_runtime.timeline.snapshots import Bedside

from ..settings import Settings, TrainingSettings
from .held_out import HeldOut
from .inputs import with_unlearned
from .labelled_cohort import LabelledCohort
from .late_results import VALIDATED_PER_STAY, LateResults, draw_per_stay
from .sampling import default_resolution


class Inapplicable(SlanError):
    """The model does not suit the task."""


@dataclass(frozen=True)
class Dataset:
    """A labelled cohort, cut into training, validation and test examples."""

    schema: Schema
    task: Task
    rolling: bool
    """Whether the right answer changes during a stay."""
    adverse: bool
    resolution: float
    """Hours per step."""
    readings: Measurements
    """What the bedside gives a model of each training stay at its last example."""
    examples: Examples
    """The training examples. Here and in `readings`, the training stays are numbered from 0."""
    late: LateResults | None
    """The examples for which `readings` hold a result too early, if there are any."""
    auxiliary: np.ndarray
    """[labels, targets], to which `examples.row` points."""
    validation: HeldOut
    validation_sample: HeldOut
    """The validation examples that are measured after each epoch."""
    hourly_examples: Examples
    """The validation stays at every hour at risk, on which the alert budget is spent."""
    hourly_bedside: Bedside
    test: HeldOut | None
    summary: CohortSummary
    patients: PatientSplit
    lookalikes: tuple[str, ...]
    credit: str
    limits: tuple[str, ...]

    @property
    def stays(self) -> int:
        """The number of training stays."""
        return int(self.examples.stay[-1]) + 1

    @property
    def held_out(self) -> dict[str, HeldOut]:
        """The validation split, and then the test split if there is one, by name."""
        return {"validation": self.validation} | ({"test": self.test} if self.test else {})

    def stay_classes(self) -> np.ndarray:
        """Each training stay's class as a whole number. An event at any hour counts."""
        first = np.searchsorted(self.examples.stay, np.arange(self.stays))
        return self.task.outcome_kind.class_of(np.maximum.reduceat(self.examples.value, first))

    def digest(self) -> str:
        """A digest that tells whether a resumed run still sees the data that it started with."""
        tables = [self.readings, self.examples, self.validation.examples]
        if self.late:
            tables.append(self.late.cohort.measurements)
        description = repr((self.schema.inputs, self.task, self.summary)).encode()
        return digest_of(description + np.ascontiguousarray(self.auxiliary).tobytes(), tables)


def digest_of(prefix: bytes, tables: Iterable[Columns]) -> str:
    """The SHA-256 of some bytes and of every numeric column of these tables."""
    digest = hashlib.sha256(prefix)
    for table in tables:
        for column in table.columns():
            if column.dtype != object:  # whose bytes are addresses, which differ between runs
                digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()


def make_dataset(labelled: LabelledCohort, settings: Settings) -> Dataset:
    """Cut the examples that the settings ask for from a labelled cohort."""
    task = labelled.task
    table = labelled.table
    settings = settings.for_outcome(rolling=labelled.rolling)
    _require_applicable(labelled, settings)
    cohort = _with_model_inputs(labelled, settings)
    labels = {part: labelled.labels[labelled.labels.split == part] for part in Split}
    training = settings.training_for(len(np.unique(labels[Split.TRAIN].stay)))

    examples = {
        part: task.examples(cohort, labels[part], _hours(part, labelled, settings, training))
        for part in Split
    }
    excluded = Counter[str]()
    at_end = {part: task.examples(cohort, labels[part], [task.window], excluded) for part in Split}
    _require_both_classes(examples, at_end, labelled)

    trained_cohort, trained_on = _training_stays(cohort, examples[Split.TRAIN])
    readings = standing(trained_cohort.measurements, cohort.schema)
    resolution = settings.data.resolution
    if resolution is None:
        asked = trained_on if labelled.rolling else None
        valid = readings[np.isfinite(readings.value)]
        resolution = default_resolution(valid, task.time_scale, asked)
    step_length = milliseconds(resolution)
    readings = readings[trusted(readings, Runs.unforked(len(trained_cohort.stays)), step_length)]
    awaited = trained_cohort.awaits_result(trained_on)

    def held_out(part: Split) -> HeldOut:
        return _held_out(labelled, cohort, labels[part], examples[part], step_length)

    validation = held_out(Split.VALIDATION)
    watched = task.every_hour if settings.model.streams else [task.window]
    hourly = task.examples(cohort, labels[Split.VALIDATION], watched)
    auxiliary = table.auxiliary if training.auxiliary_weight else None
    return Dataset(
        schema=cohort.schema,
        task=task,
        rolling=labelled.rolling,
        adverse=labelled.adverse,
        resolution=resolution,
        readings=readings,
        examples=trained_on,
        late=LateResults(trained_cohort, awaited) if awaited.any() else None,
        auxiliary=np.empty((len(table.value), 0)) if auxiliary is None else auxiliary,
        validation=validation,
        validation_sample=_sample(validation, cohort),
        hourly_examples=hourly,
        hourly_bedside=cohort.at(hourly, step_length, open_steps=False),
        test=held_out(Split.TEST) if has_both_classes(examples[Split.TEST].value) else None,
        summary=CohortSummary(
            stays={part.name.lower(): len(np.unique(examples[part].stay)) for part in Split},
            prevalence=tuple(labels[Split.TRAIN].value.mean(0, np.float64).tolist()),
            excluded={} if task.horizon else dict(excluded),
            split=labelled.rule,
            split_digest=split_digest(*labelled.patients),
            patients_digest=patients_digest(labelled.patients.patient),
        ),
        patients=labelled.patients,
        lookalikes=labelled.lookalikes,
        credit=table.credit,
        limits=table.limits,
    )


def _require_applicable(labelled: LabelledCohort, settings: Settings) -> None:
    one_label_per_stay = len(np.unique(labelled.labels.stay)) == len(labelled.labels)
    if not settings.model.streams and (labelled.task.horizon or not one_label_per_stay):
        raise Inapplicable(
            f"{settings.model.arch} reads a whole stay at once, so it cannot follow labels that "
            "change; choose another --arch."
        )


def _with_model_inputs(labelled: LabelledCohort, settings: Settings) -> Cohort:
    """The cohort, whose sensors keep their worse sides only if the model is to learn them."""
    cohort = labelled.cohort
    if labelled.adverse and settings.model.ordered:
        return with_unlearned(cohort, labelled.table.lacking, settings.data)
    unordered = Schema(sensor.without_order() for sensor in cohort.schema.inputs)
    return dataclasses.replace(cohort, schema=unordered)


def _hours(
    part: Split, labelled: LabelledCohort, settings: Settings, training: TrainingSettings
) -> list[float]:
    """The hours at which a split has examples."""
    task = labelled.task
    learns_early_hours = training.last_hour_share < 1 and settings.model.streams
    if not (labelled.rolling or learns_early_hours):
        return [task.window]
    return task.every_hour if part == Split.TRAIN else task.evaluated_hours


def _require_both_classes(
    examples: dict[Split, Examples], at_end: dict[Split, Examples], labelled: LabelledCohort
) -> None:
    window = labelled.task.window
    for part in (Split.TRAIN, Split.VALIDATION):
        if not has_both_classes(examples[part].value):
            raise SlanError(
                f"The {part.name.lower()} split has {len(at_end[part])} stays at risk at hour "
                f"{window:g}, not of both classes; add patients, or shorten --window or --gap."
            )
    if not labelled.rolling and not has_both_classes(at_end[Split.TRAIN].value):
        raise SlanError(
            f"At hour {window:g}, {len(at_end[Split.TRAIN])} training stays are at risk, not of "
            "both classes, so that hour cannot be learnt; shorten --window or --gap."
        )


def _training_stays(cohort: Cohort, examples: Examples) -> tuple[Cohort, Examples]:
    """Only the stays that have examples, numbered from 0, as known at their last example."""
    kept = np.bincount(examples.stay, minlength=len(cohort.stays)) > 0
    number = np.cumsum(kept, dtype=np.int32) - 1
    rows = cohort.known_by(examples)
    rows = rows.replace(stay=number[rows.stay])
    cohort = dataclasses.replace(cohort, stays=cohort.stays[kept], measurements=rows)
    return cohort, examples.replace(stay=number[examples.stay])


def _held_out(
    labelled: LabelledCohort, cohort: Cohort, labels: Labels, examples: Examples, step_length: int
) -> HeldOut:
    # A scan runs each fork from its stay's start, and a horizon could have an open step every hour.
    bedside = cohort.at(examples, step_length, open_steps=not labelled.task.horizon)
    examples = examples[bedside.has_risk]
    return HeldOut(
        examples,
        bedside.select(bedside.has_risk),
        headline_rows(examples, labelled.rolling),
        UtilityScore.of(labelled.table.gain, labels, examples),
    )


def _sample(validation: HeldOut, cohort: Cohort) -> HeldOut:
    """The headline examples, with only a few per stay of those that awaited a result."""
    examples = validation.examples
    everyone = validation.headline_rows.astype(float)
    awaited = np.zeros(len(examples), bool)
    awaited[validation.headline_rows] = cohort.awaits_result(examples[validation.headline_rows])
    drawn = draw_per_stay(examples.stay, awaited, np.random.default_rng(0), VALIDATED_PER_STAY)
    stands_for = np.where(awaited, 0, everyone)
    stands_for[drawn.example] = drawn.stands_for
    lost_a_class = not has_both_classes(examples.value[stands_for > 0])
    return validation.sample(everyone if lost_a_class else stands_for)
