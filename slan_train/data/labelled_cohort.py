"""Labelled records, split, and matched to the inputs that the training patients have."""

from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.clock import milliseconds
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.kinds import KINDS
from slan_runtime.outcomes.labels import Labels
from slan_runtime.outcomes.measures import has_both_classes
from slan_runtime.outcomes.splits import PatientSplit, Split, SplitRule
from slan_runtime.outcomes.task import Task, default_span, default_window
from slan_runtime.parsing.vocabulary import UNCLEAR
from slan_runtime.readers.tables.label_table import LabelTable
from slan_runtime.records.conversion import refuse_heavy_losses
from slan_runtime.records.reader import Reader
from slan_runtime.records.records import Records
from slan_runtime.records.splitting import labelled_patients, split_labels
from slan_runtime.schema.sensors import Schema, name_key
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import valid_readings

from ..settings import DataSettings, Settings
from .adverse import is_adverse
from .inputs import choose_inputs, known_sensors, without_outliers
from .leakage import refuse_stay_lengths

SIMULATED_STAYS = 2000


@dataclass(frozen=True)
class LabelledCohort:
    """What a data set is cut from. A study reads it once, and alters it for each trial."""

    cohort: Cohort
    labels: Labels
    table: LabelTable
    task: Task
    rule: SplitRule
    patients: PatientSplit
    lookalikes: tuple[str, ...]
    """Names in the data that resemble an input's, and are something else."""
    adverse: bool

    @property
    def rolling(self) -> bool:
        """Whether the right answer changes during a stay."""
        return self.task.is_rolling(self.labels)


def read_labelled_cohort(settings: Settings, report: IngestReport) -> LabelledCohort:
    """Read the files that the settings name or, if they name none, simulate a cohort."""
    sources = settings.sources
    outcome = settings.data.task
    reader = Reader(known_sensors(settings.data), report, sources.site)
    if sources.data:
        records = reader.records(
            sources.data, stays=sources.stays, labels=sources.labels, outcome=outcome
        )
    elif sources.stays or sources.labels:
        raise SlanError(
            "--labels and --stays need DATA; name the measurements that they belong to."
        )
    else:
        report.note(
            "No DATA was given, so this is a SIMULATED cohort, good only for trying things out."
        )
        measurements, labels = simulate(SIMULATED_STAYS, seed=0)
        records = reader.records(measurements, labels=labels, outcome=outcome)
    return label_cohort(records, settings.data, report)


def label_cohort(records: Records, data: DataSettings, report: IngestReport) -> LabelledCohort:
    """Split labelled records, and settle the inputs and the task from the training patients."""
    table = records.require_labels()
    _require_trainable(table, data)
    rule = SplitRule(data.split, data.split_seed)
    split = split_labels(records, rule)
    schema = _training_schema(records, split, data, report)
    cohort = records.cohort(schema, report, check_spelling=False)
    readings = valid_readings(cohort.measurements, schema, report)
    refuse_heavy_losses(readings, schema, report)

    labels = table.attach(cohort, split, report)
    training = labels[labels.split == Split.TRAIN]
    if not len(training):
        raise SlanError(f"{table.sheet.name}: no stay with measurements is in the training split.")
    window = data.window or default_window(cohort, training, data.horizon)
    refuse_stay_lengths(cohort, training, data.allow)
    span = default_span(window, data.horizon)
    task = Task(table.outcome, window, data.horizon, data.gap, table.kind, table.parts, span)

    adverse = data.adverse
    if adverse is None:
        in_window = readings[readings.time <= milliseconds(window)]
        adverse = task.outcome_kind.can_be_adverse and is_adverse(in_window, training, schema)
    lookalikes = tuple(
        name
        for name in sorted(records.names())
        if not schema.find(name) and (schema.resembling(name) or name_key(name) in UNCLEAR)
    )
    patients = PatientSplit(labelled_patients(records), split)
    return LabelledCohort(cohort, labels, table, task, rule, patients, lookalikes, adverse)


def _require_trainable(table: LabelTable, data: DataSettings) -> None:
    kind = KINDS[table.kind]
    if not has_both_classes(table.value):
        raise SlanError(
            f"{table.sheet.name}: every label in {table.outcome!r} is {table.value[0, 0]:g}; "
            "training needs patients of both classes."
        )
    if (data.horizon or data.gap) and not kind.can_have_horizon:
        raise SlanError(
            f"--horizon and --gap are for one yes-or-no event, and this is {kind.name}."
        )
    if data.horizon and data.gap >= data.horizon:
        raise SlanError("The gap leaves no time for an event within the horizon; shorten it.")
    if data.adverse and not kind.can_be_adverse:
        raise SlanError("Classes have no order from safe to adverse; leave out --adverse.")


def _training_schema(
    records: Records, split: np.ndarray, data: DataSettings, report: IngestReport
) -> Schema:
    """The model's inputs, from the training patients alone."""
    table = records.require_labels()
    stay = table.match(records.stays.patient, records.stays.name)
    is_training = np.zeros(len(records.stays.patient), bool)
    is_training[stay[(stay >= 0) & (split == Split.TRAIN)]] = True
    schema = choose_inputs(records, is_training, data, report)
    if not (data.remove_outliers and table.outliers):
        return schema
    cohort = records.cohort(schema, IngestReport(), check_spelling=False)
    labels = table.attach(cohort, split, IngestReport())
    readings = valid_readings(cohort.measurements, schema)
    trained_on = np.isin(readings.stay, labels.stay[labels.split == Split.TRAIN])
    return without_outliers(schema, readings[trained_on], table.outliers)
