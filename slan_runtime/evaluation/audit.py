"""A server's audit trail against outcomes: the risks and alerts that it issued, and when."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from ..arrays import count_up_to, run_starts
from ..clock import HOUR, NEVER, Clock, milliseconds
from ..errors import SlanError
from ..ingest_report import IngestReport
from ..outcomes.task import Labels, Task
from ..readers.tables.label_table import LabelTable
from ..readers.tables.stay_table import StayTable, numbered
from ..records.reader import Reader, SiteFile, Table
from ..schema.sensors import Schema, Sensor
from ..scoring.alerts import LEVELS
from ..store.store import Store
from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements
from . import metrics
from .results import MetricsBuilder, Result

_SCHEMA = Schema([Sensor("risk")])


@dataclass(frozen=True)
class _Trail:
    task: Task
    models: list[str]
    stays: StayTable
    issues: pd.DataFrame
    """By stay and time: the stay's number, `at` since its hour 0, `risks` and `alert`."""

    @classmethod
    def read(cls, path: Path) -> _Trail:
        """That of the models with the latest model's task, for the stays that still stand."""
        with Store(path) as store, store.database.transaction(writing=False):
            execute = store.database.execute
            task = execute(
                "SELECT task FROM issued JOIN models ON models.id = model ORDER BY issued.id "
                "DESC LIMIT 1"
            ).fetchone()
            if not task:
                raise SlanError(f"{path} has no audit trail; only `slan serve` writes one.")
            models = [
                digest for (digest,) in execute("SELECT digest FROM models WHERE task = ?", task)
            ]
            stays = execute(
                "SELECT stays.id, patient, name, since, until FROM stays JOIN charts ON "
                "charts.id = chart "
                "WHERE declared AND clock = 'UTC' ORDER BY 1"
            ).fetchall()
            issues = execute(
                "SELECT stays.id, at - since, risks, alert FROM issued JOIN models ON "
                "models.id = issued.model "
                "JOIN stays ON stays.chart = issued.chart AND since = issued.start "
                "WHERE task = ? AND time NOT NULL ORDER BY 1, 2, issued.id",
                task,
            )
            frame = pd.DataFrame(issues, columns=["stay", "at", "risks", "alert"])
        if frame.empty:
            raise SlanError(f"{path}: no admitted patient has had a risk yet.")
        rows = np.array(stays, object)
        (patient, name), (ids, start, end) = rows.T[1:3], rows.T[[0, 3, 4]].astype(np.int64)
        frame["stay"] = np.searchsorted(ids, frame["stay"])
        name = name if all(name) else numbered(patient, np.full(len(name), "", object), start)
        table = StayTable(patient, name, start, end, Clock.UTC, source=str(path))
        return cls(msgspec.json.decode(task[0], type=Task), models, table, frame)

    def cohort(self) -> Cohort:
        """Each issue stands in for a reading, which tells when a stay was followed."""
        stay, at = self.issues["stay"].to_numpy(np.int32), self.issues["at"].to_numpy().clip(0)
        zero = np.zeros(len(stay), np.int8)
        rows = Measurements(stay, at, zero, zero, zero, zero)
        return Cohort(_SCHEMA, Clock.UTC, self.stays.stays(self.stays.start), rows)


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def evaluate_trail(
    path: Path, labels: Table, outcome: str | None, site: SiteFile, report: IngestReport
) -> Result:
    """At each reported hour, a stay counts with the last risk that had been issued by then."""
    trail = _Trail.read(path)
    task, cohort, issues = trail.task, trail.cohort(), trail.issues
    table: LabelTable = (
        Reader(_SCHEMA, report, site).labels(labels, outcome, task).placed_in(trail.stays)
    )
    table.require_fits(task, report)
    own = table.attach(cohort, np.zeros(len(table.value), np.int8), report)
    excluded = Counter[str]()
    if not task.horizon:
        task.examples(cohort, own, [task.window], excluded)
    examples = task.examples(cohort, own, task.judged_hours)
    latest = (
        count_up_to(
            issues["stay"].to_numpy(), issues["at"].to_numpy(), examples.stay, examples.time
        )
        - 1
    )
    risks = [msgspec.msgpack.decode(content) for content in issues["risks"].iloc[latest]]
    risk = np.array(risks).reshape(len(examples), len(task.outputs))
    given = ~np.isnan(risk[:, 0])
    if not given.all():
        report.note(f"{np.sum(~given):,} moments are left out, since their risk was withheld.")
    result = Result(
        task=task.describe(),
        kind=task.kind,
        label=table.outcome,
        split="audit trail",
        models=trail.models,
        excluded=dict(excluded),
    )
    if metrics.has_both_classes(examples.value[given]):
        result |= MetricsBuilder(
            task, examples[given], risk[given], cohort.stays.patient, task.is_rolling(own)
        ).overall()
    else:
        report.note("There is no AUROC: the stays at risk at the reported hours lack one outcome.")
    return result | {"lead_times": [] if task.exclusive else _lead_times(trail, cohort, own)}


def _lead_times(trail: _Trail, cohort: Cohort, labels: Labels) -> list[Result]:
    """Per stay. An alert counts if it came before the event: its time, or else the stay's end."""
    positive = labels.value[:, 0] == 1
    event = np.minimum.reduce([labels.event, labels.time, cohort.stays.length[labels.stay]])
    stays = pd.DataFrame({"positive": positive, "event": np.where(positive, event, NEVER)}).groupby(
        labels.stay
    )
    positive, event = stays["positive"].any(), stays["event"].min()
    issues, results = trail.issues[trail.issues["stay"].isin(event.index)], []
    until = event.reindex(issues["stay"]).to_numpy()
    earliest = until - (milliseconds(trail.task.horizon) if trail.task.horizon else 2 * NEVER)
    timely = (issues["at"] < until) & ((issues["at"] >= earliest) | (until == NEVER))
    for level, name in enumerate(LEVELS[1:], 1):
        alerts = issues[timely & issues["alert"].isin(LEVELS[level:])]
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
