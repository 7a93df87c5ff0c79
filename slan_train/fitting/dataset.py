"""Labelled records, split and cut to a task."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.evaluation.metrics import has_both_classes
from slan_runtime.inference.manifest import CohortSummary
from slan_runtime.readers.records import Records
from slan_runtime.schema.sensors import Schema
from slan_runtime.timeline.account import Account
from slan_runtime.timeline.arrays import sort_order
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import Cohort, Snapshots
from slan_runtime.timeline.labels import Examples, Task, default_window
from slan_runtime.timeline.measurements import Measurements, resolve
from slan_runtime.timeline.splits import Split, split_digest

from ..settings import Settings
from .inputs import choose_inputs


@dataclass(frozen=True)
class HeldOut:
    examples: Examples
    snapshots: Snapshots


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    task: Task
    resolution: float
    readings: Measurements
    """Of the training stays, numbered from 0, each at the time that it became available."""
    examples: Examples
    """Of those stays."""
    validation: HeldOut
    test: HeldOut | None
    summary: CohortSummary
    credit: str

    @property
    def stays(self) -> int:
        return int(self.examples.stay[-1]) + 1

    def digest(self) -> str:
        """Tells whether a resumed run still sees the data that it started with."""
        digest = hashlib.sha256(repr((self.schema.inputs, self.task, self.summary)).encode())
        for table in (self.readings, self.examples, self.validation.examples):
            for column in table.columns():
                digest.update(np.ascontiguousarray(column))
        return digest.hexdigest()


def make_dataset(records: Records, settings: Settings, account: Account) -> Dataset:
    table, data = records.require_labels(), settings.data
    if not has_both_classes(table.value):
        raise SlanError(
            f"{table.sheet.name}: every label in {table.outcome!r} is {table.value[0]:g}; training "
            "needs patients of both classes."
        )
    split = records.split(data.split_seed)
    stay = table.match(records.stays.patient, records.stays.name)
    training = np.zeros(len(records.stays.patient), bool)
    training[stay[(stay >= 0) & (split == Split.TRAIN)]] = True
    schema = choose_inputs(records, training, data, account)
    cohort = records.cohort(schema, account, check_spelling=False)
    account.used = len(resolve(cohort.measurements, schema, account))
    labels = table.attach(cohort, split, account)

    parts = {part: labels[labels.split == part] for part in Split}
    if not len(parts[Split.TRAIN]):
        raise SlanError(f"{table.sheet.name}: no stay with measurements is in the training split.")
    task = Task(table.outcome, data.window or default_window(cohort, parts[Split.TRAIN]))
    resolution = data.resolution or 0.0
    excluded: Counter[str] = Counter()
    examples = {part: task.examples(cohort, own, [task.window], excluded) for part, own in parts.items()}
    for part in (Split.TRAIN, Split.VALIDATION):
        if not has_both_classes(examples[part].value):
            raise SlanError(
                f"The {part.name.lower()} split has {len(examples[part])} stays at risk at hour "
                f"{task.window:g}, not of both classes; add patients, or shorten the window."
            )

    def held_out(part: Split) -> HeldOut:
        return HeldOut(examples[part], cohort.snapshots(examples[part], milliseconds(resolution)))

    summary = CohortSummary(
        stays={part.name.lower(): len(np.unique(own.stay)) for part, own in examples.items()},
        prevalence=float(examples[Split.TRAIN].value.mean()),
        excluded=dict(excluded),
        split_seed=data.split_seed,
        split_digest=split_digest(records.labelled_patients(), split),
    )
    test = held_out(Split.TEST) if has_both_classes(examples[Split.TEST].value) else None
    readings, own = _training_readings(cohort, examples[Split.TRAIN])
    return Dataset(schema, task, resolution, readings, own, held_out(Split.VALIDATION), test, summary, records.credit)


def _training_readings(cohort: Cohort, examples: Examples) -> tuple[Measurements, Examples]:
    """One pass over a stay serves all its examples, so a late result enters when it arrived."""
    rows = resolve(cohort.known_by(examples), cohort.schema)
    number = np.cumsum(np.bincount(examples.stay, minlength=len(cohort.stays)) > 0, dtype=np.int32) - 1
    rows = rows.replace(stay=number[rows.stay])
    if rows.delay.any():
        rows = rows.replace(time=rows.time + rows.delay, delay=np.zeros_like(rows.delay))
        rows = rows[sort_order(rows.stay, rows.time, rows.sensor)]
    return rows, examples.replace(stay=number[examples.stay])
