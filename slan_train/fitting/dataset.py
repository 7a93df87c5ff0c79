"""Labelled records, split and cut to a task."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from slan_runtime import SlanError
from slan_runtime.evaluation.metrics import has_both_classes, headline_rows, ranking
from slan_runtime.inference.card import CohortSummary
from slan_runtime.readers.records import Records
from slan_runtime.readers.splitting import labelled_patients, split_labels
from slan_runtime.readers.values import refuse_heavy_losses
from slan_runtime.readers.vocabulary import UNCLEAR
from slan_runtime.schema.sensors import Schema, name_key
from slan_runtime.timeline.account import Account
from slan_runtime.timeline.clock import milliseconds
from slan_runtime.timeline.cohort import Cohort, Snapshots
from slan_runtime.timeline.labels import Examples, Task, default_window
from slan_runtime.timeline.measurements import Measurements, resolve
from slan_runtime.timeline.splits import Split, SplitRule, split_digest

from ..settings import Settings
from .giveaways import refuse_giveaways, refuse_lengths
from .inputs import choose_inputs
from .sampling import default_resolution


@dataclass(frozen=True)
class HeldOut:
    examples: Examples
    snapshots: Snapshots
    last: np.ndarray
    """Marks the examples of the last hour that has both outcomes; all, for labels that change."""

    def headline(self, risk: np.ndarray) -> dict[str, float]:
        return ranking(self.examples.value[self.last], risk[self.last])


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    task: Task
    timed: bool
    """Whether the labels change over time."""
    resolution: float
    readings: Measurements
    """Of the training stays, numbered from 0, each at the time that it became available."""
    examples: Examples
    """Of those stays."""
    auxiliary: np.ndarray
    """[labels, targets], to which `examples.row` points."""
    validation: HeldOut
    test: HeldOut | None
    summary: CohortSummary
    lookalikes: tuple[str, ...]
    credit: str
    limits: tuple[str, ...]

    @property
    def stays(self) -> int:
        return int(self.examples.stay[-1]) + 1

    def digest(self) -> str:
        """Tells whether a resumed run still sees the data that it started with."""
        digest = hashlib.sha256(repr((self.schema.inputs, self.task, self.summary)).encode())
        for table in (self.readings, self.examples, self.validation.examples):
            for column in table.columns():
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()


def make_dataset(records: Records, settings: Settings, account: Account) -> Dataset:
    table, data = records.require_labels(), settings.data
    if not has_both_classes(table.value):
        raise SlanError(
            f"{table.sheet.name}: every label in {table.outcome!r} is {table.value[0]:g}; "
            "training needs patients of both classes."
        )
    rule = SplitRule(data.split, data.split_seed)
    split = split_labels(records, rule)
    stay = table.match(records.stays.patient, records.stays.name)
    training = np.zeros(len(records.stays.patient), bool)
    training[stay[(stay >= 0) & (split == Split.TRAIN)]] = True
    training_settings = settings.training_for(max(training.sum(), 1))
    schema = choose_inputs(records, training, data, account)
    cohort = records.cohort(schema, account, check_spelling=False)
    refuse_heavy_losses(resolve(cohort.measurements, schema, account), schema, account)
    labels = table.attach(cohort, split, account)

    parts = {part: labels[labels.split == part] for part in Split}
    if not len(parts[Split.TRAIN]):
        raise SlanError(f"{table.sheet.name}: no stay with measurements is in the training split.")
    window = data.window or default_window(cohort, parts[Split.TRAIN])
    if data.horizon and data.gap >= data.horizon:
        raise SlanError("The gap leaves no time for an event within the horizon; shorten it.")
    refuse_lengths(cohort, parts[Split.TRAIN], data.allow)
    task = Task(table.outcome, window, data.horizon, data.gap)
    every_hour = training_settings.last_hour_share < 1
    hours = dict.fromkeys(Split, task.hours if every_hour else [window])
    if every_hour:
        hours[Split.TRAIN] = task.every_hour
    examples = {part: task.examples(cohort, own, hours[part]) for part, own in parts.items()}
    excluded: Counter[str] = Counter()
    last = {part: task.examples(cohort, own, [window], excluded) for part, own in parts.items()}
    for part in (Split.TRAIN, Split.VALIDATION):
        if not has_both_classes(examples[part].value):
            raise SlanError(
                f"The {part.name.lower()} split has {len(last[part])} stays at risk at hour "
                f"{window:g}, not of both classes; add patients, or shorten --window or --gap."
            )
    readings, own = _training_readings(cohort, examples[Split.TRAIN])
    refuse_giveaways(readings, own, headline_rows(own, labels.timed), schema, data.allow)
    resolution = (
        default_resolution(readings, window) if data.resolution is None else data.resolution
    )

    def held_out(part: Split) -> HeldOut:
        own = examples[part]
        return HeldOut(
            own, cohort.snapshots(own, milliseconds(resolution)), headline_rows(own, labels.timed)
        )

    summary = CohortSummary(
        stays={part.name.lower(): len(np.unique(own.stay)) for part, own in examples.items()},
        prevalence=float(parts[Split.TRAIN].value.mean()),
        excluded=dict(excluded),
        split=rule,
        split_digest=split_digest(labelled_patients(records), split),
    )
    test = held_out(Split.TEST) if has_both_classes(examples[Split.TEST].value) else None
    lookalikes = tuple(
        n
        for n in sorted(records.names())
        if not schema.find(n) and (schema.resembling(n) or name_key(n) in UNCLEAR)
    )
    auxiliary = table.auxiliary if training_settings.auxiliary_weight else None
    auxiliary = np.empty((len(table.value), 0)) if auxiliary is None else auxiliary
    return Dataset(
        schema,
        task,
        labels.timed,
        resolution,
        readings,
        own,
        auxiliary,
        held_out(Split.VALIDATION),
        test,
        summary,
        lookalikes,
        table.credit,
        table.limits,
    )


def _training_readings(cohort: Cohort, examples: Examples) -> tuple[Measurements, Examples]:
    rows = cohort.as_arrived(examples)
    number = (
        np.cumsum(np.bincount(examples.stay, minlength=len(cohort.stays)) > 0, dtype=np.int32) - 1
    )
    return rows.replace(stay=number[rows.stay]), examples.replace(stay=number[examples.stay])
