"""Labelled records, split, and matched to the inputs that the training patients have."""

from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.clock import milliseconds
from slan_runtime.evaluation.metrics import has_both_classes
from slan_runtime.ingest_report import IngestReport
from slan_runtime.outcomes.splits import Split, SplitRule
from slan_runtime.outcomes.task import Labels, Task, default_span, default_window
from slan_runtime.parsing.vocabulary import UNCLEAR
from slan_runtime.readers.tables.label_table import LabelTable
from slan_runtime.records.conversion import refuse_heavy_losses
from slan_runtime.records.reader import Reader
from slan_runtime.records.records import Records
from slan_runtime.records.splitting import labelled_patients, split_labels
from slan_runtime.schema.sensors import name_key
from slan_runtime.simulator.cohort import simulate
from slan_runtime.timeline.cohort import Cohort
from slan_runtime.timeline.measurements import resolve

from ..settings import DataSettings, Settings
from .adverse import is_adverse
from .inputs import choose_inputs, known_sensors, without_outliers
from .leakage import refuse_lengths

SIMULATED_STAYS = 2000


@dataclass(frozen=True)
class LabelledCohort:
    """What a data set is cut from. A study reads it once, and alters it for each trial."""

    cohort: Cohort
    labels: Labels
    table: LabelTable
    task: Task
    rule: SplitRule
    patients: tuple[np.ndarray, np.ndarray]
    """The patient and the `Split` of each row of the table."""
    lookalikes: tuple[str, ...]
    adverse: bool

    @property
    def rolling(self) -> bool:
        return self.task.is_rolling(self.labels)


def read_material(settings: Settings, report: IngestReport) -> LabelledCohort:
    sources, task = settings.sources, settings.data.task
    reader = Reader(known_sensors(settings.data), report, sources.site)
    if sources.data:
        records = reader.records(
            sources.data, stays=sources.stays, labels=sources.labels, outcome=task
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
        records = reader.records(measurements, labels=labels, outcome=task)
    return gather(records, settings.data, report)


def gather(records: Records, data: DataSettings, report: IngestReport) -> LabelledCohort:
    table, rule = records.require_labels(), SplitRule(data.split, data.split_seed)
    if not has_both_classes(table.value):
        raise SlanError(
            f"{table.sheet.name}: every label in {table.outcome!r} is {table.value[0, 0]:g}; "
            "training needs patients of both classes."
        )
    if (data.horizon or data.gap) and table.kind != "binary":
        raise SlanError(
            f"--horizon and --gap are for one yes-or-no event, and this is {table.kind}."
        )
    if data.horizon and data.gap >= data.horizon:
        raise SlanError("The gap leaves no time for an event within the horizon; shorten it.")
    split = split_labels(records, rule)
    stay = table.match(records.stays.patient, records.stays.name)
    training = np.zeros(len(records.stays.patient), bool)
    training[stay[(stay >= 0) & (split == Split.TRAIN)]] = True
    schema = choose_inputs(records, training, data, report)
    if data.remove_outliers and table.outliers:
        whole = records.cohort(schema, IngestReport(), check_spelling=False)
        labels, rows = (
            table.attach(whole, split, IngestReport()),
            resolve(whole.measurements, schema),
        )
        trained_on = np.isin(rows.stay, labels.stay[labels.split == Split.TRAIN])
        schema = without_outliers(schema, rows[trained_on], table.outliers)
    cohort = records.cohort(schema, report, check_spelling=False)
    readings = resolve(cohort.measurements, schema, report)
    refuse_heavy_losses(readings, schema, report)

    labels = table.attach(cohort, split, report)
    if not len(own := labels[labels.split == Split.TRAIN]):
        raise SlanError(f"{table.sheet.name}: no stay with measurements is in the training split.")
    window = data.window or default_window(cohort, own, data.horizon)
    refuse_lengths(cohort, own, data.allow)
    span = default_span(window, data.horizon)
    task = Task(table.outcome, window, data.horizon, data.gap, table.kind, table.parts, span)
    in_window = readings[readings.time <= milliseconds(window)]
    adverse = is_adverse(in_window, own, schema, task) if data.adverse is None else data.adverse
    if adverse and task.exclusive:
        raise SlanError("Classes have no order from safe to adverse; leave out --adverse.")
    lookalikes = tuple(
        name
        for name in sorted(records.names())
        if not schema.find(name) and (schema.resembling(name) or name_key(name) in UNCLEAR)
    )
    patients = labelled_patients(records), split
    return LabelledCohort(cohort, labels, table, task, rule, patients, lookalikes, adverse)
