"""A server's audit trail against outcomes: the risks and alerts that it issued, and when."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..arrays import run_starts
from ..clock import HOUR, NEVER, Clock, milliseconds
from ..errors import SlanError
from ..ingest_report import IngestReport
from ..outcomes.labels import Labels
from ..outcomes.task import Task
from ..readers.tables.label_table import LabelTable
from ..readers.tables.stay_table import StayTable
from ..records.reader import Reader, Table
from ..rules.site import SiteFile
from ..rules.values import Measurement
from ..schema.sensors import Schema, Sensor
from ..scoring.alerts import LEVELS
from ..store.stays import StoredStay
from ..store.store import Store
from ..timeline.cohort import Cohort
from ..timeline.forks import Moments, Runs
from ..timeline.measurements import Measurements
from ..ward.census import Census
from . import metrics
from .results import MetricsBuilder, Result

_SCHEMA = Schema([Sensor("risk")])


@dataclass(frozen=True)
class _JudgedLog:
    """The audit log's entries that can be judged, with their stays."""

    task: Task
    models: list[str]
    stays: StayTable
    entries: pd.DataFrame
    """By stay and time: the stay's number, `at` since its hour 0, `risks` and `alert`."""

    @classmethod
    def read(cls, path: Path) -> _JudgedLog:
        """The entries for the latest model's task, in the stays that still stand."""
        stays: list[tuple[str, StoredStay]] = []
        rows = []
        with Store(path) as store:
            census = Census(store, site=None)
            with store.transaction(writing=False):
                task = store.audit_log.latest_task()
                for chart in store.charts.all_owners():
                    numbers = {}
                    for stay in store.stays.of_patient(chart.id):
                        if stay.start != NEVER and chart.clock is Clock.UTC:
                            numbers[stay.start] = len(stays)
                            stays.append((census.name(chart.id), stay))
                    rows += [
                        (
                            numbers[entry.start],
                            entry.at - entry.start,
                            entry.risks,
                            entry.alert,
                            entry.model,
                        )
                        for entry in store.audit_log.of_patient(chart.id)
                        if entry.task == task and entry.start in numbers and entry.time is not None
                    ]
        if not task:
            raise SlanError(f"{path} has no audit trail; only `slan serve` writes one.")
        if not rows:
            raise SlanError(f"{path}: no admitted patient has had a risk yet.")
        entries = pd.DataFrame(rows, columns=["stay", "at", "risks", "alert", "model"])
        models = entries.pop("model").unique().tolist()
        entries = entries.sort_values(["stay", "at"], kind="stable", ignore_index=True)
        return cls(task, models, StayTable.of(stays, Clock.UTC, str(path)), entries)

    def cohort(self) -> Cohort:
        """The stays. Each entry stands in for a reading, to tell how long they were followed."""
        marks = Measurements.of([Measurement(0, 0, 0)])[np.zeros(len(self.entries), int)]
        rows = marks.replace(
            stay=self.entries["stay"].to_numpy(np.int32), time=self.entries["at"].to_numpy().clip(0)
        )
        return Cohort(_SCHEMA, Clock.UTC, self.stays.stays(self.stays.start), rows)


def is_store(path: Path) -> bool:
    """Whether the path is a SQLite file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def evaluate_trail(
    path: Path, labels: Table, outcome: str | None, site: SiteFile, report: IngestReport
) -> Result:
    """At each reported hour, a stay counts with the last risk that had been issued by then."""
    log = _JudgedLog.read(path)
    task = log.task
    cohort = log.cohort()
    entries = log.entries
    table: LabelTable = (
        Reader(_SCHEMA, report, site).labels(labels, outcome, task).placed_in(log.stays)
    )
    table.require_fits(task, report)
    attached = table.attach(cohort, np.zeros(len(table.value), np.int8), report)
    excluded = Counter[str]()
    if not task.horizon:
        task.examples(cohort, attached, [task.window], excluded)
    examples = task.examples(cohort, attached, task.evaluated_hours)
    issued = Moments(entries["stay"].to_numpy(), entries["at"].to_numpy())
    latest = Runs.unforked(len(cohort.stays)).latest(issued, examples)
    risk = np.array([*entries["risks"], [np.nan] * len(task.outputs)])[latest]
    given = ~np.isnan(risk[:, 0])
    if not given.all():
        report.note(f"{np.sum(~given):,} moments are left out, since their risk was withheld.")
    result = Result(
        task=task.describe(),
        kind=task.kind,
        label=table.outcome,
        split="audit trail",
        models=log.models,
        excluded=dict(excluded),
    )
    if metrics.has_both_classes(examples.value[given]):
        result |= MetricsBuilder(
            task, examples[given], risk[given], cohort.stays.patient, task.is_rolling(attached)
        ).overall()
    else:
        report.note("There is no AUROC: the stays at risk at the reported hours lack one outcome.")
    can_alert = task.outcome_kind.can_alert
    return result | {"lead_times": _lead_times(log, cohort, attached) if can_alert else []}


def _lead_times(log: _JudgedLog, cohort: Cohort, labels: Labels) -> list[Result]:
    """Per stay. An alert counts if it came before the event: its time, or else the stay's end."""
    positive = labels.value[:, 0] == 1
    event = np.minimum.reduce([labels.event, labels.time, cohort.stays.length[labels.stay]])
    stays = pd.DataFrame({"positive": positive, "event": np.where(positive, event, NEVER)}).groupby(
        labels.stay
    )
    positive = stays["positive"].any()
    event = stays["event"].min()
    entries = log.entries[log.entries["stay"].isin(event.index)]
    results = []
    until = event.reindex(entries["stay"]).to_numpy()
    earliest = until - (milliseconds(log.task.horizon) if log.task.horizon else 2 * NEVER)
    timely = (entries["at"] < until) & ((entries["at"] >= earliest) | (until == NEVER))
    for level, name in enumerate(LEVELS[1:], 1):
        alerts = entries[timely & entries["alert"].isin(LEVELS[level:])]
        first = alerts[run_starts(alerts["stay"].to_numpy())].set_index("stay")["at"]
        caught = first[positive[first.index].to_numpy()]
        lead = ((event[caught.index] - caught) / HOUR)[event[caught.index] != NEVER]
        results.append(
            {
                "name": name,
                "stays": len(event),
                "events": int(positive.sum()),
                "alerted": len(first),
                "caught": len(caught),
                "lead_hours": lead.quantile([0.25, 0.5, 0.75]).tolist() if len(lead) else None,
            }
        )
    return results
